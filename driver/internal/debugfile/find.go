// Package debugfile finds the separate file that has a module's debug info, on this host or on a debuginfod server.
package debugfile

import (
	"bytes"
	"debug/elf"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/elffile"
)

// SystemDir is where distributions install debug files.
const SystemDir = "/usr/lib/debug"

// Identity is what the search for a module's debug file goes by.
type Identity struct {
	// Path, Root and BuildID are those of the module's own file.
	Path, Root, BuildID string
	// link and checksum are the module's debug link, if it has one.
	link     string
	checksum uint32
}

// File is a debug file. It must be closed.
type File struct {
	*elffile.File
	Found Way
}

// Way is how a debug file was found.
type Way uint8

// The ways. gdb goes the first by itself, and the second if it is given the module under its real name.
const (
	ByBuildID Way = iota
	ByLink
	ByName
)

type candidate struct {
	path string
	way  Way
}

// Of returns a file that tells more of a module than the module does itself, or nil. It searches the given folders first.
func Of(module *elffile.File, given []string) *File {
	if module.HasDebugInfo() {
		return nil
	}
	id := Identity{Path: module.Path, Root: module.Root, BuildID: module.BuildID}
	id.link, id.checksum = debugLink(module.ELF())
	return id.find(given, !module.HasSection(".symtab"))
}

// find looks for the module's debug info in the given folders, in ours, in that of the process's own
// file system, and beside the module. Only a file with the same build id, or with the checksum in the
// module's debug link, is taken. With orSymbols, one that has only a symbol table will do if there is no other.
func (id Identity) find(given []string, orSymbols bool) (found *File) {
	for _, c := range id.candidates(given) {
		other := id.open(c.path)
		switch {
		case other == nil:
		case other.HasDebugInfo():
			if found != nil {
				found.Close()
			}
			return &File{other, c.way}
		case found == nil && orSymbols && other.HasSection(".symtab"):
			found = &File{other, c.way}
		default:
			other.Close()
		}
	}
	return found
}

// candidates returns the places at which the debug file may be.
func (id Identity) candidates(given []string) (all []candidate) {
	dirs := append(slices.Clone(given), SystemDir)
	if id.Root != "" {
		dirs = append(dirs, id.Root+SystemDir)
	}
	home, name := filepath.Split(id.Path)
	folders := []string{id.Root + home, id.Root + home + ".debug/"}
	for _, dir := range dirs {
		if len(id.BuildID) > 2 {
			all = append(all, candidate{dir + "/" + nameByBuildID(id.BuildID), ByBuildID})
		}
		folders = append(folders, dir+home)
	}
	for _, folder := range folders {
		all = append(all, candidate{folder + id.link, ByLink})
	}
	for _, folder := range slices.Concat(folders, dirs) {
		for _, name := range []string{id.link, name + ".debug", name} {
			all = append(all, candidate{folder + "/" + name, ByName})
		}
	}
	return all
}

// open returns the file at a path if it is of the module's build, or else nil.
func (id Identity) open(path string) *elffile.File {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return id.adopt(file)
}

// adopt takes over a file, and returns it if it is of the same build. Otherwise it closes it and returns nil.
func (id Identity) adopt(file *os.File) *elffile.File {
	other, err := elffile.New(id.Path, file)
	if err != nil {
		return nil
	}
	if id.BuildID != "" && other.BuildID == id.BuildID || id.BuildID == "" && id.linksTo(file) {
		return other
	}
	other.Close()
	return nil
}

func (id Identity) linksTo(file *os.File) bool {
	if filepath.Base(file.Name()) != id.link {
		return false
	}
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, file)
	return err == nil && sum.Sum32() == id.checksum
}

// debugLink reads .gnu_debuglink: a name, padding, and a checksum.
func debugLink(file *elf.File) (name string, checksum uint32) {
	section := file.Section(".gnu_debuglink")
	if section == nil {
		return "", 0
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), unix.PathMax))
	before, after, _ := bytes.Cut(data, []byte{0})
	if len(after) < 4 {
		return "", 0
	}
	return filepath.Base(string(before)), file.ByteOrder.Uint32(after[len(after)-4:])
}
