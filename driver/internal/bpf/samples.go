package bpf

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/unwind"
)

// Sample is a thread as a clock has copied it.
type Sample struct {
	Task
	// Memory holds the parts of its stacks that were in memory, from the stack pointer on.
	Memory unwind.Memory
	// room is where Memory lies.
	room []byte
}

// Size returns how many bytes were copied.
func (s *Sample) Size() int { return len(s.room) }

// sampleRing is the one buffer into which all clocks write. So its size need not grow much with the
// CPUs, most of which run other processes or none.
type sampleRing struct {
	consumed, produced *uint64
	// data is mapped twice in a row, so no record is split by its end.
	data []byte
	// partial holds for each CPU the sample whose chunks are coming in, and spare those that can be reused.
	partial, spare []*Sample
}

// sampleRingSize returns a power of two from 8 to 32 MiB.
func sampleRingSize(cpus int) int {
	const perCPU = 128 << 10
	return min(max(perCPU<<bits.Len(uint(cpus-1)), 2*MaxStack), 32<<20)
}

func (p *Probes) openSampleRing(size, cpus int) (*sampleRing, error) {
	page := int(arch.PageSize)
	ours, err := p.mmap(p.maps.ring.FD(), 0, page, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, err
	}
	kernels, err := p.mmap(p.maps.ring.FD(), int64(page), page+2*size, unix.PROT_READ)
	if err != nil {
		return nil, err
	}
	return &sampleRing{
		consumed: (*uint64)(unsafe.Pointer(&ours[0])), produced: (*uint64)(unsafe.Pointer(&kernels[0])),
		data: kernels[page:], partial: make([]*Sample, cpus),
	}, nil
}

// TakeSamples appends the samples that have come, but for those from before a time. Hand each to Recycle.
func (p *Probes) TakeSamples(samples []*Sample, since uint64) []*Sample {
	r := p.samples
	position := *r.consumed
	for end := atomic.LoadUint64(r.produced); position < end; {
		record := r.data[position%uint64(len(r.data)/2):]
		length := atomic.LoadUint32((*uint32)(unsafe.Pointer(&record[0])))
		if length&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			break
		}
		record = record[unix.BPF_RINGBUF_HDR_SZ:][:length]
		if head := (*header)(unsafe.Pointer(&record[0])); head.Time >= since {
			if whole := r.add(head, record); whole != nil {
				samples = append(samples, whole)
			}
		}
		position += uint64(unix.BPF_RINGBUF_HDR_SZ+length+7) &^ 7
	}
	atomic.StoreUint64(r.consumed, position)
	return samples
}

// add takes a record, and returns the sample that it completes, if it does.
func (r *sampleRing) add(head *header, record []byte) *Sample {
	s := r.partial[head.ReporterCPU]
	if s == nil {
		s = r.take()
		r.partial[head.ReporterCPU] = s
	}
	if s.Time != head.Time { // What it holds is of a sample that was lost.
		s.Time = head.Time
		s.Memory = s.Memory[:0]
		s.room = s.room[:0]
	}
	if head.isChunk != 0 {
		address := binary.NativeEndian.Uint64(record[unsafe.Offsetof(chunk{}.address):])
		s.addChunk(address, record[unsafe.Offsetof(chunk{}.data):])
		return nil
	}
	r.partial[head.ReporterCPU] = nil
	parseTask(record, &s.Task)
	return s
}

func (s *Sample) addChunk(address uint64, data []byte) {
	s.room = append(s.room, data...)
	size := len(data)
	if last := len(s.Memory) - 1; last >= 0 && s.Memory[last].Address+uint64(len(s.Memory[last].Data)) == address {
		address = s.Memory[last].Address
		size += len(s.Memory[last].Data)
		s.Memory = s.Memory[:last]
	}
	s.Memory = append(s.Memory, unwind.Region{Address: address, Data: s.room[len(s.room)-size:]})
}

func (r *sampleRing) take() *Sample {
	last := len(r.spare) - 1
	if last < 0 {
		return &Sample{}
	}
	s := r.spare[last]
	r.spare = r.spare[:last]
	return s
}

// Recycle takes back a sample that is no longer needed.
func (p *Probes) Recycle(s *Sample) {
	s.Time = 0
	if r := p.samples; len(r.spare) < 2*len(r.partial) {
		r.spare = append(r.spare, s)
	}
}
