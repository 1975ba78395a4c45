package module

import (
	"bytes"
	"debug/elf"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// SystemDebugDir is where distributions install debug files.
const SystemDebugDir = "/usr/lib/debug"

// Identity is what the search for a module's debug file goes by.
type Identity struct {
	// Path and Root are as in a Module. BuildID is in hex, or "".
	Path, Root, BuildID string
	// link and checksum are the module's debug link, if it has one.
	link     string
	checksum uint32
}

// DebugFile is a file with a module's symbols. It must be closed.
type DebugFile struct {
	*Module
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

// ELF returns the parsed file, which can be read until the module is closed.
func (m *Module) ELF() *elf.File { return m.elf }

// HasDebugInfo says whether the file has DWARF of its own.
func (m *Module) HasDebugInfo() bool {
	return m.HasSection(".debug_info") || m.HasSection(".zdebug_info")
}

// OpenDebugFile looks for a file that tells more of the module than it does itself, and returns it or nil.
func (m *Module) OpenDebugFile(given []string) *DebugFile {
	if m.HasDebugInfo() {
		return nil
	}
	id := Identity{Path: m.Path, Root: m.Root, BuildID: m.BuildID}
	id.link, id.checksum = m.debugLink()
	return id.OpenDebugFile(given, !m.HasSection(".symtab"))
}

// OpenDebugFile looks for the module's debug info in the given folders, in ours, in that of the process's own
// file system, and beside the module. Only a file with the same build id, or with the checksum in the
// module's debug link, is taken. With orSymbols, one that has only a symbol table will do if there is no other.
func (id Identity) OpenDebugFile(given []string, orSymbols bool) (found *DebugFile) {
	for _, c := range id.candidates(given) {
		other := id.open(c.path)
		switch {
		case other == nil:
		case other.HasDebugInfo():
			if found != nil {
				found.Close()
			}
			return &DebugFile{other, c.way}
		case found == nil && orSymbols && other.HasSection(".symtab"):
			found = &DebugFile{other, c.way}
		default:
			other.Close()
		}
	}
	return found
}

// candidates returns the places at which the debug file may be.
func (id Identity) candidates(given []string) (all []candidate) {
	dirs := append(slices.Clone(given), SystemDebugDir)
	if id.Root != "" {
		dirs = append(dirs, id.Root+SystemDebugDir)
	}
	home, name := filepath.Split(id.Path)
	folders := []string{id.Root + home, id.Root + home + ".debug/"}
	for _, dir := range dirs {
		if len(id.BuildID) > 2 {
			all = append(all, candidate{dir + "/.build-id/" + id.BuildID[:2] + "/" + id.BuildID[2:] + ".debug", ByBuildID})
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
func (id Identity) open(path string) *Module {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return id.Adopt(file)
}

// Adopt takes over a file, and returns it as a module if it is of the same build. Otherwise it returns nil.
func (id Identity) Adopt(file *os.File) *Module {
	other, err := newModule(id.Path, file)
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
func (m *Module) debugLink() (name string, checksum uint32) {
	section := m.elf.Section(".gnu_debuglink")
	if section == nil {
		return "", 0
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), pageSize))
	before, after, _ := bytes.Cut(data, []byte{0})
	if len(after) < 4 {
		return "", 0
	}
	return filepath.Base(string(before)), m.elf.ByteOrder.Uint32(after[len(after)-4:])
}
