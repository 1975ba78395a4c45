package module

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"

	"pmprof/driver/internal/elffile"
)

// ErrReplaced means that a file is not the one that a process had mapped under its name.
var ErrReplaced = errors.New("it is not the file that the process had mapped")

// Foreign returns the code of a file in a process that /proc does not show: one in a core file, or
// on another host. The process has the file from start on, where it has the given first bytes, as
// far as they are known. The cache takes over the file, and keeps it until its end.
func (c *Cache) Foreign(path string, file *os.File, start uint64, header []byte) ([]*Mapping, error) {
	parsed, err := elffile.New(path, file)
	if err != nil {
		return nil, err
	}
	if len(header) >= len(parsed.Header) && !bytes.HasPrefix(header, parsed.Header) {
		parsed.Close()
		return nil, ErrReplaced
	}
	return c.add(fileKey{path: path}, parsed).mappedAt(start), nil
}

// ForeignVDSO is Foreign for the vDSO, which is all in memory.
func (c *Cache) ForeignVDSO(start uint64, image []byte) []*Mapping {
	file := elffile.InMemory(vdso, image)
	if file == nil {
		return nil
	}
	return c.add(fileKey{path: vdso}, file).mappedAt(start)
}

// Unreadable returns a mapping whose frames are labelled with a path, but get no names.
func Unreadable(path string, start, end uint64) *Mapping {
	return &Mapping{Start: start, End: end, path: path}
}

func (m *Module) mappedAt(start uint64) (code []*Mapping) {
	bias := start - m.Start
	for _, load := range m.Loads {
		if load.Flags&elf.PF_X != 0 {
			code = append(code, &Mapping{Start: bias + load.Vaddr, End: bias + load.Vaddr + load.Memsz, Module: m, Bias: bias, HeaderAddress: start})
		}
	}
	return code
}
