package readplan

import (
	"encoding/binary"
	"slices"
	"testing"

	"pmprof/driver/internal/arch"
)

// words is memory of one page at address 0, with zeros but for a few words.
type words map[uint64]uint64

func (w words) Read(address uint64, into []byte) int {
	page := make([]byte, arch.PageSize)
	for at, word := range w {
		binary.LittleEndian.PutUint64(page[at:], word)
	}
	return copy(into, page[min(address, arch.PageSize):])
}

func TestAPlanFollowsPointersAsFarAsTheyGo(t *testing.T) {
	memory := words{0x10: 0x20, 0x18: 0x50, 0x20: 0x30, 0x50: 0x60, 0x60: 1 << 30, 0x70: 0x70}
	word := Hop{Size: 8}
	var registers arch.Registers
	registers.Set(3, 0x8)
	for name, c := range map[string]struct {
		chain Chain
		want  []uint64
	}{
		"a list":              {Chain{Hops: []Hop{{Offset: 0x10, Size: 8}, word}, Repeat: 9}, []uint64{0x10, 0x20, 0x30}},
		"a branch":            {Chain{Hops: []Hop{{Offset: 0x10, Size: 16, Branch: [2]Branch{{Pointer: 8, Size: 8}, {Size: 8}}}}}, []uint64{0x10, 0x50, 0x60}},
		"a register":          {Chain{Origin: Register, Register: 3, Hops: []Hop{{Offset: 0x48, Size: 8}, word, word}}, []uint64{0x50, 0x60}},
		"an unknown register": {Chain{Origin: Register, Register: 4, Hops: []Hop{{Offset: 0x10, Size: 8}}}, nil},
		"no thread pointer":   {Chain{Origin: ThreadPointer, Hops: []Hop{{Offset: 0x10, Size: 8}}}, nil},
		"a cycle":             {Chain{Hops: []Hop{{Offset: 0x70, Size: 8}, word}, Repeat: 2 * MaxReads}, slices.Repeat([]uint64{0x70}, MaxReads)},
	} {
		result := NewResult()
		result.Run(Plan{c.chain}, &registers, 0, memory)
		var got []uint64
		for _, region := range result.Memory {
			got = append(got, region.Address)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: read at %#x, want %#x", name, got, c.want)
		}
	}
}
