package proc

import (
	"strconv"
	"strings"
)

const deletedMark = " (deleted)"

// Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset uint64
	Executable, Shared bool
	Device             string
	// Inode is 0 for memory that no file backs.
	Inode uint64
	// Path is a file's path, even if it was deleted; a name in brackets; or "".
	Path string
}

// ReadMaps returns the mappings of the process that has the thread, by address.
func ReadMaps(tid int) ([]Mapping, error) {
	text, err := ReadLockingFile(tid, "maps")
	return parseMaps(string(text)), err
}

// parseMaps reads lines such as
//
//	7f1c2e028000-7f1c2e17d000 r-xp 00026000 fe:00 1835042    /opt/my app/libc.so.6 (deleted)
func parseMaps(text string) []Mapping {
	var mappings []Mapping
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 5 || len(fields[1]) != 4 {
			continue
		}
		m := Mapping{Executable: fields[1][2] == 'x', Shared: fields[1][3] == 's', Device: fields[3]}
		start, end, _ := strings.Cut(fields[0], "-")
		m.Start, _ = strconv.ParseUint(start, 16, 64)
		m.End, _ = strconv.ParseUint(end, 16, 64)
		m.Offset, _ = strconv.ParseUint(fields[2], 16, 64)
		m.Inode, _ = strconv.ParseUint(fields[4], 10, 64)
		if len(fields) == 6 {
			path := strings.ReplaceAll(strings.TrimLeft(fields[5], " "), `\012`, "\n")
			m.Path = strings.Clone(strings.TrimSuffix(path, deletedMark)) // Frames keep it for longer than the file's text.
		}
		mappings = append(mappings, m)
	}
	return mappings
}
