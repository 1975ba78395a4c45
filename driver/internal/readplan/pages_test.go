package readplan

import (
	"encoding/binary"
	"testing"

	"pmprof/driver/internal/arch"
)

// list is a linked list with a node at the start of each of the pages 1 to nodes. It counts its reads.
type list struct {
	nodes, value uint64
	reads        int
}

func (l *list) fill(address uint64, into []byte) bool {
	if address > l.nodes*pageSize {
		return false
	}
	binary.LittleEndian.PutUint64(into, address+pageSize)
	binary.LittleEndian.PutUint64(into[8:], l.value)
	return true
}

func (l *list) Read(address uint64, into []byte) int {
	l.reads++
	if !l.fill(address, into) {
		return 0
	}
	return len(into)
}

func (l *list) ReadPages(addresses []uint64, into []byte) (copied uint32) {
	l.reads++
	for i, address := range addresses {
		if l.fill(address, into[i*pageSize:]) {
			copied |= 1 << i
		}
	}
	return copied
}

func TestPagesOfTheLastRunAreFetchedAtOnceAndAfresh(t *testing.T) {
	plan := Plan{{Hops: []Hop{{Offset: pageSize, Size: 16}, {Size: 16}}, Repeat: MaxReads}}
	result := NewResult()
	// The last read of each run is of the page that is missing.
	for run, c := range []struct{ nodes, reads int }{{10, 11}, {10, 2}, {12, 3}, {5, 2}, {100, 96}, {100, 70}} {
		source := &list{nodes: uint64(c.nodes), value: uint64(run)}
		result.Run(plan, new(arch.Registers), 0, source)
		if len(result.Memory) != c.nodes || source.reads != c.reads {
			t.Errorf("run %d: %d nodes in %d reads, want %+v", run, len(result.Memory), source.reads, c)
		}
		for _, node := range result.Memory {
			if wordAt(node.Data, 0) != node.Address+pageSize || wordAt(node.Data, 8) != uint64(run) {
				t.Errorf("run %d: the node at %#x is %x", run, node.Address, node.Data)
			}
		}
	}
}
