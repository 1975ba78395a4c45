package module

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
)

// ErrReplaced means that a file is not the one that a process had mapped under its name.
var ErrReplaced = errors.New("it is not the file that the process had mapped")

// Foreign returns the code of a file in a process that /proc does not show: one in a core file, or
// on another host. The process has the file from start on, where it has the given first bytes, as
// far as they are known. The library takes over the file, and keeps it until its end.
func (l *Cache) Foreign(path string, file *os.File, start uint64, header []byte) ([]*Mapping, error) {
	m, err := newModule(path, file)
	if err != nil {
		return nil, err
	}
	if len(header) >= len(m.Header) && !bytes.HasPrefix(header, m.Header) {
		m.Close()
		return nil, ErrReplaced
	}
	l.add(fileKey{path: path}, m)
	return m.mappedAt(start), nil
}

// ForeignVDSO is Foreign for the vDSO, which is all in memory.
func (l *Cache) ForeignVDSO(start uint64, image []byte) []*Mapping {
	m := inMemory(vdso, image)
	if m == nil {
		return nil
	}
	l.add(fileKey{path: vdso}, m)
	return m.mappedAt(start)
}

// Unreadable returns a mapping whose frames are labelled with a path, but get no names.
func Unreadable(path string, start, end uint64) *Mapping {
	return &Mapping{Start: start, End: end, path: path}
}

func (m *Module) mappedAt(start uint64) (code []*Mapping) {
	bias := start - m.Start
	for _, load := range m.loads {
		if load.Flags&elf.PF_X != 0 {
			code = append(code, &Mapping{Start: bias + load.Vaddr, End: bias + load.Vaddr + load.Memsz, Module: m, Bias: bias, HeaderAddress: start})
		}
	}
	return code
}
