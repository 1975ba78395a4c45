// Package module holds the executables and libraries of processes open, so that they can be read
// after a process has ended or a file was replaced, and knows where each process has mapped them.
package module

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/unwind"
)

// pageSize is the smallest page of any machine, and so the part of a file's start that is always mapped.
const pageSize = 4096

// Module is an ELF file that processes have mapped. Addresses are the file's own, before the bias
// by which a process has moved it.
type Module struct {
	// Path is where the process sees the file.
	Path    string
	BuildID string
	// Start and End span the file's segments.
	Start, End uint64
	// Header is the first bytes of the file, which tell it from another mapped at the same place.
	Header []byte
	// Root is the root folder of the first process that mapped it, if that is not ours.
	Root string

	file     *os.File
	openPath string
	closed   atomic.Bool
	// releaseRoot is set with Root.
	releaseRoot func()

	elf   *elf.File
	loads []*elf.Prog
	// rebuilt says that file is an image that we made, so the real one is not held open.
	rebuilt bool
	// These are read at their first use.
	tables        func() []*cfi.Table
	goTable       func() *goTable
	sizeless      func() map[string]uint64
	ownSymbols    atomic.Pointer[symbolTable]
	functionsOnce sync.Once
	functionTable symbolTable
	// tablesRead says that tables no longer needs the file.
	tablesRead atomic.Bool

	mu    sync.Mutex
	sites map[unwind.PC]*Site
	// snippets holds the few bytes of code that walks have asked for at an address.
	snippets map[uint64][]byte
}

// newModule takes over the file.
func newModule(path string, file *os.File) (*Module, error) {
	parsed, err := elf.NewFile(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	m := &Module{Path: path, file: file, openPath: FilePath(file), elf: parsed, sites: map[unwind.PC]*Site{}, snippets: map[uint64][]byte{}}
	for _, prog := range parsed.Progs {
		switch {
		case prog.Type == elf.PT_LOAD:
			m.loads = append(m.loads, prog)
			m.End = max(m.End, prog.Vaddr+prog.Memsz)
		case prog.Type == elf.PT_NOTE && m.BuildID == "":
			m.BuildID = buildID(prog.Open())
		}
	}
	if len(m.loads) == 0 {
		return nil, errors.Join(errors.New("it has no segments"), file.Close())
	}
	if note := parsed.Section(".note.gnu.build-id"); note != nil && m.BuildID == "" {
		m.BuildID = buildID(note.Open())
	}
	m.Start = m.loads[0].Vaddr &^ (pageSize - 1)
	m.Header = m.header()
	m.tables = sync.OnceValue(m.readTables)
	m.goTable = sync.OnceValue(m.readGoTable)
	m.sizeless = sync.OnceValue(m.readSizeless)
	return m, nil
}

// header stops short of code and writable data, which relocations and probes may change.
func (m *Module) header() []byte {
	first := m.loads[0]
	if first.Off != 0 || first.Flags&elf.PF_W != 0 {
		return nil
	}
	size := min(first.Filesz, pageSize)
	for _, section := range m.elf.Sections {
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			size = min(size, section.Offset)
		}
	}
	header := make([]byte, size)
	n, _ := m.file.ReadAt(header, 0)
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

// Close closes the module's files. Its sites stay valid, and every read of it fails.
func (m *Module) Close() {
	if m.closed.Swap(true) {
		return
	}
	_ = m.file.Close()
	if m.releaseRoot != nil {
		m.releaseRoot()
	}
}

// Closed says whether Close was called.
func (m *Module) Closed() bool { return m.closed.Load() }

// OpenPath returns a path under which another process of ours can open this very file. Once the module
// is closed, that path may lead to another.
func (m *Module) OpenPath() string { return m.openPath }

// FilePath is OpenPath for any open file.
func FilePath(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

// IsAMD64 says whether the code is 64-bit x86.
func (m *Module) IsAMD64() bool {
	return m.elf.Machine == elf.EM_X86_64 && m.elf.Class == elf.ELFCLASS64
}

// IsNative says whether the code is of the kind that the walk knows.
func (m *Module) IsNative() bool {
	return m.elf.Machine == arch.Host.ELF && m.elf.Class == elf.ELFCLASS64
}

// HasSection says whether the file has a section with content.
func (m *Module) HasSection(name string) bool {
	section := m.elf.Section(name)
	return section != nil && section.Type != elf.SHT_NOBITS
}

// HasCFI says whether a fair part of the module's code has call frame information. Even one that was
// built without has some, from the start-up code and libgcc.
func (m *Module) HasCFI() bool {
	if m.goTable() != nil && m.IsAMD64() { // Go's own table stands in for it.
		return true
	}
	var covered, code uint64
	for _, table := range m.tables() {
		covered += table.Covered()
	}
	for _, section := range m.elf.Sections {
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			code += section.Size
		}
	}
	const small = 512 // the size of start-up code
	return covered+small >= code/4
}

// Read fills the buffer with the file's bytes at an address, and reports whether it could.
func (m *Module) Read(address uint64, into []byte) bool {
	load := m.loadAt(address)
	if load == nil {
		return false
	}
	n, _ := load.ReadAt(into, int64(address-load.Vaddr))
	return n == len(into)
}

func (m *Module) loadAt(address uint64) *elf.Prog {
	for _, load := range m.loads {
		if address-load.Vaddr < load.Filesz {
			return load
		}
	}
	return nil
}

// bias returns how far a process has moved the module, given one of its mappings of code.
func (m *Module) bias(start, offset, size uint64) (uint64, bool) {
	for _, load := range m.loads {
		if load.Flags&elf.PF_X != 0 && offset < load.Off+load.Filesz && load.Off < offset+size {
			return start - offset + load.Off - load.Vaddr, true
		}
	}
	return 0, false
}

func (m *Module) pointerSize() uint64 {
	if m.elf.Class == elf.ELFCLASS32 {
		return 4
	}
	return 8
}

// maxCFISize is the size of a section beyond which it is taken for corrupt.
const maxCFISize = 512 << 20

func (m *Module) readTables() []*cfi.Table {
	var tables []*cfi.Table
	add := func(from io.Reader, address uint64, debug bool) {
		data, _ := io.ReadAll(io.LimitReader(from, maxCFISize)) // what was read before an error still serves
		if len(data) > 4 {
			tables = append(tables, cfi.NewTable(cfi.Section{Data: data, Address: address, Debug: debug, PointerSize: m.pointerSize()}))
		}
	}
	if section := m.elf.Section(".eh_frame"); section != nil {
		add(section.Open(), section.Addr, false)
	} else if address, size := frameSpan(m.elf.Progs, m.pointerSize()); size > 0 {
		load := m.loadAt(address)
		add(io.NewSectionReader(load, int64(address-load.Vaddr), int64(size)), address, false)
	}
	for _, name := range []string{".debug_frame", ".zdebug_frame"} {
		if section := m.elf.Section(name); section != nil {
			add(section.Open(), 0, true)
		}
	}
	m.tablesRead.Store(true)
	return tables
}

// frameSpan finds .eh_frame without section headers. It may run to the end of its segment.
func frameSpan(progs []*elf.Prog, pointerSize uint64) (address, size uint64) {
	for _, prog := range progs {
		if prog.Type != elf.PT_GNU_EH_FRAME {
			continue
		}
		header, _ := io.ReadAll(io.LimitReader(prog.Open(), 16))
		address, ok := cfi.FrameAddress(header, prog.Vaddr, pointerSize)
		for _, load := range progs {
			if ok && load.Type == elf.PT_LOAD && address-load.Vaddr < load.Filesz {
				return address, load.Vaddr + load.Filesz - address
			}
		}
	}
	return 0, 0
}
