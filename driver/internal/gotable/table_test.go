package gotable

import "testing"

func FuzzFrameSizes(f *testing.F) {
	f.Add(append([]byte{0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8}, make([]byte, 100)...), uint16(0), uint64(5))
	f.Fuzz(func(t *testing.T, data []byte, index uint16, address uint64) {
		table := &Table{step: 1}
		size, known := table.FrameSize(&Function{frameSizes: frameSizes(data, int(index))}, address)
		if known && size < 0 {
			t.Errorf("a frame has %d bytes", size)
		}
	})
}
