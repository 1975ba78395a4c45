// Package cfi reads DWARF call frame information, from .eh_frame and .debug_frame, and tells for an
// address how to find the caller's registers. Corrupt input gives no row; it cannot panic or hang.
//
// Delve's reader would not do: it misreads DW_CFA_restore and version 4 CIEs, ignores signal frames, and panics on bad input.
package cfi

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"
)

// Section is the content of a .eh_frame or .debug_frame section.
type Section struct {
	Data []byte
	// Address is where a .eh_frame section lies among the module's addresses.
	Address uint64
	// Debug says that it is a .debug_frame.
	Debug bool
	// PointerSize is 4 or 8.
	PointerSize uint64
}

// Table is the index of one section. It does not change, so any goroutine may use it.
type Table struct {
	section   Section
	functions []function
}

// function is a range of code, and the offset in the section of its frame description entry (FDE).
type function struct {
	start        uint64
	size, offset uint32
}

// cie is a common information entry, which holds what several FDEs share.
type cie struct {
	codeAlign, returnColumn uint64
	dataAlign               int64
	encoding                byte
	augmented, signal       bool
	program                 reader
}

// NewTable indexes a section. It keeps the entries before the first that is corrupt.
func NewTable(section Section) *Table {
	t := &Table{section: section}
	cies := map[int]*cie{}
	for offset := 0; offset < min(len(section.Data), math.MaxInt32); {
		body, cieOffset, ok := t.entry(offset)
		if !ok {
			break
		}
		if cieOffset >= 0 {
			c, known := cies[cieOffset]
			if !known {
				c = t.cie(cieOffset)
				cies[cieOffset] = c
			}
			start, size := t.readRange(&body, c)
			// The linker leaves the FDEs of discarded functions behind, at address 0.
			if !body.bad && start != 0 && size != 0 && size <= math.MaxUint32 {
				t.functions = append(t.functions, function{start, uint32(size), uint32(offset)})
			}
		}
		offset = len(body.data)
	}
	slices.SortFunc(t.functions, func(a, b function) int { return cmp.Compare(a.start, b.start) })
	return t
}

// entry returns a reader that ends with the entry at the offset, and for an FDE the offset of its
// CIE; for a CIE that is -1.
func (t *Table) entry(offset int) (body reader, cieOffset int, ok bool) {
	r := reader{data: t.section.Data, at: offset}
	length, idSize := r.unsigned(4), uint64(4)
	if length == math.MaxUint32 { // marks the 64-bit format
		length = r.unsigned(8)
		if t.section.Debug {
			idSize = 8
		}
	}
	start := r.at
	r.bytes(length)
	body = reader{data: r.data[:r.at], at: start, bad: r.bad}
	id := body.unsigned(idSize)
	// .debug_frame marks a CIE with an id of all ones, and gives an FDE the offset of its CIE.
	// .eh_frame marks it with 0, and gives an FDE the distance back to its CIE.
	switch {
	case t.section.Debug && id == math.MaxUint64>>(64-8*idSize), !t.section.Debug && id == 0:
		return body, -1, !body.bad
	case !t.section.Debug:
		id = uint64(start) - id
	}
	return body, int(id), !body.bad && id < uint64(len(r.data))
}

// cie returns nil for a CIE that is corrupt or of an unknown kind.
func (t *Table) cie(offset int) *cie {
	r, cieOffset, ok := t.entry(offset)
	if !ok || cieOffset >= 0 {
		return nil
	}
	version, augmentation := r.byte(), r.cString()
	if version >= 4 {
		r.bytes(2) // the sizes of an address and a segment selector
	}
	c := &cie{codeAlign: r.uleb(), dataAlign: r.sleb()}
	if version == 1 {
		c.returnColumn = r.unsigned(1)
	} else {
		c.returnColumn = r.uleb()
	}
	var data reader
	augmentation, c.augmented = strings.CutPrefix(augmentation, "z")
	if c.augmented {
		data.data = r.block()
	}
	for _, letter := range []byte(augmentation) {
		switch letter {
		case 'R':
			c.encoding = data.byte()
		case 'P':
			data.pointer(data.byte()&formMask, 0, t.section.PointerSize)
		case 'L':
			data.byte()
		case 'S':
			c.signal = true
		case 'B', 'G': // arm64's marks, without data
		default:
			return nil
		}
	}
	if r.bad || data.bad || version == 0 || version > 5 {
		return nil
	}
	c.program = r
	return c
}

// readRange returns the range of code that an FDE covers, and leaves body at its instructions.
func (t *Table) readRange(body *reader, c *cie) (start, size uint64) {
	if c == nil {
		body.bad = true
		return 0, 0
	}
	start = body.pointer(c.encoding, t.section.Address, t.section.PointerSize)
	size = body.pointer(c.encoding&formMask, 0, t.section.PointerSize)
	if c.augmented {
		body.block()
	}
	return start, size
}

func (t *Table) find(address uint64) (function, bool) {
	i := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].start > address }) - 1
	if i < 0 || address-t.functions[i].start >= uint64(t.functions[i].size) {
		return function{}, false
	}
	return t.functions[i], true
}

// Covered returns how many bytes of code the table has rules for.
func (t *Table) Covered() (bytes uint64) {
	for _, f := range t.functions {
		bytes += uint64(f.size)
	}
	return bytes
}

// Function returns the start of the function that holds the address.
func (t *Table) Function(address uint64) (start uint64, ok bool) {
	f, ok := t.find(address)
	return f.start, ok
}

// Size returns the size of the function that holds an address, or 0.
func (t *Table) Size(address uint64) uint64 {
	f, _ := t.find(address)
	return uint64(f.size)
}

// Row returns the rules in force at an address, or nil if there are none that can be read.
func (t *Table) Row(address uint64) *Row {
	f, ok := t.find(address)
	if !ok {
		return nil
	}
	body, cieOffset, _ := t.entry(int(f.offset))
	m := machine{section: &t.section, cie: t.cie(cieOffset), location: f.start, target: address}
	t.readRange(&body, m.cie)
	return m.row(body)
}

// FrameAddress returns the address of .eh_frame, given the .eh_frame_hdr that lies at address.
func FrameAddress(header []byte, address, pointerSize uint64) (uint64, bool) {
	r := reader{data: header}
	version, encoding := r.byte(), r.byte()
	r.bytes(2)
	frame := r.pointer(encoding, address, pointerSize)
	return frame, version == 1 && !r.bad
}
