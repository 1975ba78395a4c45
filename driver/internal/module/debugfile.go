package module

import (
	"bytes"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// SystemDebugDir is where distributions install debug files.
const SystemDebugDir = "/usr/lib/debug"

// DebugDirs returns the folders in which the module's debug file may be: the given ones, ours, and
// that of the process's own file system.
func (m *Module) DebugDirs(given []string) []string {
	dirs := append(slices.Clone(given), SystemDebugDir)
	if m.Root != "" {
		dirs = append(dirs, m.Root+SystemDebugDir)
	}
	return dirs
}

// HasIndexedDebugFile says whether a debug file is filed under the module's build id, where gdb
// finds it by itself.
func (m *Module) HasIndexedDebugFile(given []string) bool {
	return len(m.BuildID) > 2 && slices.ContainsFunc(m.DebugDirs(given), func(dir string) bool {
		_, err := os.Stat(dir + "/.build-id/" + m.BuildID[:2] + "/" + m.BuildID[2:] + ".debug")
		return err == nil
	})
}

// OpenDebugFile looks by name for a file with the module's symbols, and returns it open, or nil.
// gdb cannot do that, because it is not told the module's name. Only a file with the same build id,
// or with the checksum in the module's debug link, is taken.
func (m *Module) OpenDebugFile(given []string) *os.File {
	if m.HasSection(".debug_info") || m.HasIndexedDebugFile(given) {
		return nil
	}
	link, checksum := m.debugLink()
	home, name := filepath.Split(m.Path)
	folders := []string{m.Root + home, m.Root + home + ".debug/"}
	for _, dir := range m.DebugDirs(given) {
		folders = append(folders, dir+"/", dir+home)
	}
	for _, folder := range folders {
		for _, name := range []string{link, name + ".debug", name} {
			if info, err := os.Stat(folder + name); err != nil || !info.Mode().IsRegular() {
				continue
			}
			file, err := os.OpenFile(folder+name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
			if err != nil {
				continue
			}
			if other, err := newModule(name, file); err == nil {
				if m.isDebuggedBy(other, name == link, checksum) {
					return file
				}
				_ = file.Close()
			}
		}
	}
	return nil
}

func (m *Module) isDebuggedBy(other *Module, linked bool, checksum uint32) bool {
	switch {
	case !other.HasSection(".debug_info") && (m.HasSection(".symtab") || !other.HasSection(".symtab")):
		return false
	case m.BuildID != "" || !linked:
		return m.BuildID != "" && other.BuildID == m.BuildID
	}
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, other.file)
	return err == nil && sum.Sum32() == checksum
}

// debugLink reads .gnu_debuglink: a name, padding, and a checksum.
func (m *Module) debugLink() (name string, checksum uint32) {
	section := m.elf.Section(".gnu_debuglink")
	if section == nil {
		return "", 0
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), pageSize))
	if before, after, _ := bytes.Cut(data, []byte{0}); len(after) >= 4 {
		return filepath.Base(string(before)), m.elf.ByteOrder.Uint32(after[len(after)-4:])
	}
	return "", 0
}
