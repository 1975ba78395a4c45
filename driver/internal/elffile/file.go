// Package elffile holds an executable, a library or a debug file open, and reads its headers and its bytes.
package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
)

// pageSize is the smallest page of any machine, and so the part of a file's start that is always mapped.
const pageSize = 4096

// MaxHeader is the longest that File.Header can be.
const MaxHeader = pageSize

// File is an open ELF file. Addresses are the file's own, before the bias by which a process has moved it.
// Any goroutine may use it.
type File struct {
	// Path is where the process sees the file.
	Path string
	// Root leads to the root folder of that process. It is "" if that folder is ours.
	Root    string
	BuildID string
	// Start and End span the segments that are loaded, which are Loads.
	Start, End uint64
	Loads      []*elf.Prog
	// Header is the first bytes of the file, which tell it from another mapped at the same place.
	Header []byte
	// Rebuilt says that this is an image made from the segments, so the real file is not held open.
	Rebuilt bool

	file     *os.File
	elf      *elf.File
	openPath string
	closed   atomic.Bool
}

// New takes over an open file, and closes it if it fails.
func New(path string, file *os.File) (*File, error) {
	parsed, err := elf.NewFile(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f := &File{Path: path, file: file, openPath: OpenPath(file), elf: parsed}
	for _, prog := range parsed.Progs {
		switch {
		case prog.Type == elf.PT_LOAD:
			f.Loads = append(f.Loads, prog)
			f.End = max(f.End, prog.Vaddr+prog.Memsz)
		case prog.Type == elf.PT_NOTE && f.BuildID == "":
			f.BuildID = buildID(prog.Open())
		}
	}
	if len(f.Loads) == 0 {
		return nil, errors.Join(errors.New("it has no segments"), file.Close())
	}
	if note := parsed.Section(".note.gnu.build-id"); note != nil && f.BuildID == "" {
		f.BuildID = buildID(note.Open())
	}
	f.Start = f.Loads[0].Vaddr &^ (pageSize - 1)
	f.Header = f.header()
	return f, nil
}

// InMemory makes a file of an ELF image. It returns nil if that fails.
func InMemory(path string, image []byte) *File {
	fd, err := unix.MemfdCreate("module", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), path)
	if _, err := file.Write(image); err != nil {
		_ = file.Close()
		return nil
	}
	f, _ := New(path, file)
	return f
}

// header stops short of code and writable data, which relocations and probes may change.
func (f *File) header() []byte {
	first := f.Loads[0]
	if first.Off != 0 || first.Flags&elf.PF_W != 0 {
		return nil
	}
	size := min(first.Filesz, pageSize)
	for _, section := range f.elf.Sections {
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			size = min(size, section.Offset)
		}
	}
	header := make([]byte, size)
	n, _ := f.file.ReadAt(header, 0)
	return header[:n]
}

// buildID finds the GNU build id among notes.
func buildID(from io.Reader) string {
	notes, _ := io.ReadAll(io.LimitReader(from, pageSize))
	const name, kind = "\x03\x00\x00\x00GNU\x00", 4 // NT_GNU_BUILD_ID and its owner follow the id's size
	at := bytes.Index(notes, []byte(name))
	if at < kind {
		return ""
	}
	id, size := notes[at+len(name):], binary.LittleEndian.Uint32(notes[at-kind:])
	return hex.EncodeToString(id[:min(int(size), len(id))])
}

// Close closes the file. Every later read fails.
func (f *File) Close() {
	f.closed.Store(true)
	_ = f.file.Close()
}

// Closed says whether Close was called.
func (f *File) Closed() bool { return f.closed.Load() }

// OpenPath returns a path under which another process of ours can open this very file. Once the file
// is closed, that path may lead to another.
func (f *File) OpenPath() string { return f.openPath }

// OpenPath is File.OpenPath for any open file or folder.
func OpenPath(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

// ELF returns the parsed file, which can be read until Close.
func (f *File) ELF() *elf.File { return f.elf }

// IsAMD64 says whether the code is 64-bit x86.
func (f *File) IsAMD64() bool {
	return f.elf.Machine == elf.EM_X86_64 && f.elf.Class == elf.ELFCLASS64
}

// IsNative says whether the code is of the kind that the walk knows.
func (f *File) IsNative() bool {
	return f.elf.Machine == arch.Host.ELF && f.elf.Class == elf.ELFCLASS64
}

// HasSection says whether the file has a section with content.
func (f *File) HasSection(name string) bool {
	section := f.elf.Section(name)
	return section != nil && section.Type != elf.SHT_NOBITS
}

// PLTAt returns the section of the procedure linkage table that holds an address, or nil.
func (f *File) PLTAt(address uint64) *elf.Section {
	for _, section := range f.elf.Sections {
		if strings.HasPrefix(section.Name, ".plt") && address-section.Addr < section.Size {
			return section
		}
	}
	return nil
}

// HasDebugInfo says whether the file has DWARF of its own.
func (f *File) HasDebugInfo() bool {
	return f.HasSection(".debug_info") || f.HasSection(".zdebug_info")
}

// Read fills the buffer with the file's bytes at an address, and reports whether it could.
func (f *File) Read(address uint64, into []byte) bool {
	load := f.loadAt(address)
	if load == nil {
		return false
	}
	n, _ := load.ReadAt(into, int64(address-load.Vaddr))
	return n == len(into)
}

// FileOffset returns where in the file the byte at an address is.
func (f *File) FileOffset(address uint64) (offset uint64, found bool) {
	load := f.loadAt(address)
	if load == nil {
		return 0, false
	}
	return load.Off + address - load.Vaddr, true
}

func (f *File) loadAt(address uint64) *elf.Prog {
	for _, load := range f.Loads {
		if address-load.Vaddr < load.Filesz {
			return load
		}
	}
	return nil
}

// Bias returns how far a process has moved the file, given one of its mappings of code.
func (f *File) Bias(start, offset, size uint64) (uint64, bool) {
	for _, load := range f.Loads {
		if load.Flags&elf.PF_X != 0 && offset < load.Off+load.Filesz && load.Off < offset+size {
			return start - offset + load.Off - load.Vaddr, true
		}
	}
	return 0, false
}
