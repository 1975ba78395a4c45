package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
)

// maxImageSize is the largest file that is rebuilt.
const maxImageSize = 1 << 30

var order = binary.LittleEndian

// WithSections returns the file, or in its place one that has section headers if it has none.
func (f *File) WithSections() *File {
	if len(f.elf.Sections) > 1 {
		return f
	}
	rebuilt := Rebuild(f.Path, f.Start, func(address uint64, into []byte) bool {
		offset, found := f.FileOffset(address)
		n, _ := f.file.ReadAt(into, int64(offset))
		return found && n == len(into)
	})
	if rebuilt == nil {
		return f
	}
	f.Close()
	return rebuilt
}

// Rebuild makes a file from the segments of a 64-bit file that is loaded at start, or returns nil. What is
// not loaded is lost, but the CFI, the exported symbols and the build id are there. Section headers are made
// up for them, since gdb and debug/elf need those.
func Rebuild(path string, start uint64, read func(address uint64, into []byte) bool) *File {
	var header elf.Header64
	page := make([]byte, pageSize)
	if !read(start, page) || !bytes.HasPrefix(page, []byte(elf.ELFMAG+"\x02\x01")) {
		return nil
	}
	mapped := bytes.Clone(page)
	_, _ = binary.Decode(page, order, &header)
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	_, _ = binary.Encode(page, order, &header)
	parsed, err := elf.NewFile(bytes.NewReader(page))
	if err != nil {
		return nil
	}
	r := rebuilder{progs: parsed.Progs, sections: make([]elf.Section64, 1), names: []byte{0}}
	// Another library may take its place meanwhile.
	if !r.copySegments(start, read) || !bytes.HasPrefix(mapped, r.at(start-r.bias, min(r.firstSize(), pageSize))) {
		return nil
	}
	copy(r.image, page[:binary.Size(header)])
	parsed, err = elf.NewFile(bytes.NewReader(r.image))
	if err != nil {
		return nil
	}
	r.progs = parsed.Progs // now they can be read
	r.addSections()
	f := InMemory(path, r.finish(header))
	if f != nil {
		f.Header = mapped[:len(f.Header)]
		f.Rebuilt = true
	}
	return f
}

type rebuilder struct {
	progs    []*elf.Prog
	bias     uint64
	image    []byte
	sections []elf.Section64
	names    []byte
}

func (r *rebuilder) copySegments(start uint64, read func(address uint64, into []byte) bool) bool {
	for _, prog := range r.progs {
		if prog.Type != elf.PT_LOAD {
			continue
		}
		if r.image == nil {
			r.bias = start - prog.Vaddr&^(pageSize-1)
		}
		if prog.Off > maxImageSize || prog.Filesz > maxImageSize {
			return false
		}
		r.image = append(r.image, make([]byte, max(0, int(prog.Off+prog.Filesz)-len(r.image)))...)
		if prog.Filesz > 0 && !read(r.bias+prog.Vaddr, r.image[prog.Off:][:prog.Filesz]) {
			return false
		}
	}
	return len(r.image) >= binary.Size(elf.Header64{})
}

func (r *rebuilder) firstSize() uint64 {
	return r.progs[slices.IndexFunc(r.progs, func(prog *elf.Prog) bool { return prog.Type == elf.PT_LOAD })].Filesz
}

func (r *rebuilder) addSections() {
	text := uint32(0)
	for _, prog := range r.progs {
		switch {
		case prog.Type == elf.PT_LOAD && prog.Flags&elf.PF_X != 0 && text == 0:
			text = r.add(".text", elf.SHT_PROGBITS, prog.Vaddr, prog.Filesz)
			r.sections[text].Flags |= uint64(elf.SHF_EXECINSTR)
		case prog.Type == elf.PT_NOTE && buildID(prog.Open()) != "":
			r.add(".note.gnu.build-id", elf.SHT_NOTE, prog.Vaddr, prog.Filesz)
		}
	}
	if address, size := frameSpan(r.progs, 8); size > 0 {
		r.add(".eh_frame", elf.SHT_PROGBITS, address, frameLength(r.at(address, size)))
	}
	r.addSymbols(text)
}

// frameLength finds the end of .eh_frame, an entry of length 0.
func frameLength(data []byte) uint64 {
	at := 0
	for at+4 <= len(data) && order.Uint32(data[at:]) != 0 {
		at += 4 + int(order.Uint32(data[at:]))
	}
	return uint64(min(at, len(data)))
}

// addSymbols keeps the exported functions. The size of their table is not stored; it ends where
// the next table that the dynamic section names begins.
func (r *rebuilder) addSymbols(text uint32) {
	tags := r.dynamicTags()
	start := tags[elf.DT_SYMTAB]
	end := ^uint64(0)
	for _, tag := range []elf.DynTag{elf.DT_STRTAB, elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED, elf.DT_RELA} {
		if tags[tag] > start {
			end = min(end, tags[tag])
		}
	}
	size := (end - start) / elf.Sym64Size * elf.Sym64Size
	table := r.at(start, size)
	if len(table) == 0 || r.at(tags[elf.DT_STRTAB], tags[elf.DT_STRSZ]) == nil {
		return
	}
	for ; len(table) > 0; table = table[elf.Sym64Size:] {
		var symbol elf.Sym64
		_, _ = binary.Decode(table, order, &symbol)
		if symbol.Shndx != 0 && elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
			symbol.Shndx = uint16(text)
		} else {
			symbol.Shndx = 0
		}
		_, _ = binary.Encode(table, order, &symbol)
	}
	names := r.add(".dynstr", elf.SHT_STRTAB, tags[elf.DT_STRTAB], tags[elf.DT_STRSZ])
	symbols := &r.sections[r.add(".dynsym", elf.SHT_DYNSYM, start, size)]
	symbols.Link = names
	symbols.Info = 1
	symbols.Entsize = elf.Sym64Size
}

// dynamicTags undoes the bias that glibc adds to the addresses in the dynamic section.
func (r *rebuilder) dynamicTags() map[elf.DynTag]uint64 {
	tags := map[elf.DynTag]uint64{}
	for _, prog := range r.progs {
		if prog.Type != elf.PT_DYNAMIC {
			continue
		}
		var entry elf.Dyn64
		for from := io.Reader(prog.Open()); binary.Read(from, order, &entry) == nil && entry.Tag != 0; {
			if entry.Val >= r.bias {
				entry.Val -= r.bias
			}
			tags[elf.DynTag(entry.Tag)] = entry.Val
		}
	}
	return tags
}

// offset returns where a range of addresses lies in the image.
func (r *rebuilder) offset(address, size uint64) (uint64, bool) {
	for _, prog := range r.progs {
		if within := address - prog.Vaddr; prog.Type == elf.PT_LOAD && within < prog.Filesz && size <= prog.Filesz-within {
			return prog.Off + within, prog.Off+within+size <= uint64(len(r.image))
		}
	}
	return 0, false
}

func (r *rebuilder) at(address, size uint64) []byte {
	if offset, ok := r.offset(address, size); ok {
		return r.image[offset:][:size]
	}
	return nil
}

func (r *rebuilder) add(name string, kind elf.SectionType, address, size uint64) (index uint32) {
	offset, _ := r.offset(address, size)
	r.sections = append(r.sections, elf.Section64{
		Name: uint32(len(r.names)), Type: uint32(kind), Flags: uint64(elf.SHF_ALLOC),
		Addr: address, Off: offset, Size: size, Addralign: 4,
	})
	r.names = append(append(r.names, name...), 0)
	return uint32(len(r.sections) - 1)
}

func (r *rebuilder) finish(header elf.Header64) []byte {
	index := r.add(".shstrtab", elf.SHT_STRTAB, 0, 0)
	names := &r.sections[index]
	names.Flags = 0
	names.Off = uint64(len(r.image))
	names.Size = uint64(len(r.names))
	r.image = append(r.image, r.names...)
	header.Shoff = uint64(len(r.image))
	header.Shnum = uint16(len(r.sections))
	header.Shstrndx = uint16(index)
	header.Shentsize = uint16(binary.Size(elf.Section64{}))
	_, _ = binary.Encode(r.image, order, &header)
	image, _ := binary.Append(r.image, order, r.sections)
	return image
}
