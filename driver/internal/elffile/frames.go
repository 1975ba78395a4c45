package elffile

import (
	"debug/elf"
	"io"

	"pmprof/driver/internal/cfi"
)

// maxCFISize is the size of a section beyond which it is taken for corrupt.
const maxCFISize = 512 << 20

// ReadCFI reads the file's call frame information, from .eh_frame and from .debug_frame.
func (f *File) ReadCFI() (tables []*cfi.Table) {
	pointerSize := uint64(8)
	if f.elf.Class == elf.ELFCLASS32 {
		pointerSize = 4
	}
	add := func(from io.Reader, address uint64, debug bool) {
		data, _ := io.ReadAll(io.LimitReader(from, maxCFISize)) // what was read before an error still serves
		if len(data) > 4 {
			tables = append(tables, cfi.NewTable(cfi.Section{Data: data, Address: address, Debug: debug, PointerSize: pointerSize}))
		}
	}
	if section := f.elf.Section(".eh_frame"); section != nil {
		add(section.Open(), section.Addr, false)
	} else if address, size := frameSpan(f.elf.Progs, pointerSize); size > 0 {
		load := f.loadAt(address)
		add(io.NewSectionReader(load, int64(address-load.Vaddr), int64(size)), address, false)
	}
	for _, name := range []string{".debug_frame", ".zdebug_frame"} {
		if section := f.elf.Section(name); section != nil {
			add(section.Open(), 0, true)
		}
	}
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
