package bpf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
)

// ProcessEventKind says what has happened to a process.
type ProcessEventKind uint8

// The kinds of process event.
const (
	// Fork says that the process Parent has started the process PID.
	Fork ProcessEventKind = iota + 1
	// Exec says that the process runs another program, and is now called Name.
	Exec
	// Mmap says that the process has the code Mapping.
	Mmap
	// Gap says that events of any process may be missing from this time on, until now.
	Gap
)

// ProcessEvent is a change to some process of the host. Its ids are 0 for one outside pmprof's pid namespace.
type ProcessEvent struct {
	Kind        ProcessEventKind
	Time        uint64
	PID, Parent int
	Name        string
	Mapping     proc.Mapping
}

const (
	// eventBufferSize takes the events of about 120 execs. pmprof is woken when a quarter is used.
	eventBufferSize = 128 << 10
	// largestRecord is the size of one with the longest path.
	largestRecord = unix.PathMax + 128
)

// eventBuffer is a perf event that samples nothing, and only reports what processes do on one CPU.
type eventBuffer struct {
	fd      int
	memory  []byte
	control *unix.PerfEventMmapPage
	data    []byte
}

func openEventBuffer(cpu int) (*eventBuffer, error) {
	fd, err := openPerfEvent(cpu, unix.PerfEventAttr{
		Config: unix.PERF_COUNT_SW_DUMMY, Sample_type: unix.PERF_SAMPLE_TIME, Clockid: unix.CLOCK_MONOTONIC, Wakeup: eventBufferSize / 4,
		Read_format: unix.PERF_FORMAT_TOTAL_TIME_ENABLED,
		Bits: unix.PerfBitUseClockID | unix.PerfBitSampleIDAll | unix.PerfBitWatermark |
			unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask,
	})
	if err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, int(arch.PageSize)+eventBufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &eventBuffer{fd: fd, memory: memory, control: view[unix.PerfEventMmapPage](memory), data: memory[arch.PageSize:]}, nil
}

func (b *eventBuffer) close() {
	_ = unix.Munmap(b.memory)
	_ = unix.Close(b.fd)
}

// isDetached says that the event's CPU has gone offline, even if it is back. The event's time then stands still.
func (b *eventBuffer) isDetached() bool {
	var first, second [16]byte
	_, _ = unix.Read(b.fd, first[:])
	_, _ = unix.Read(b.fd, second[:])
	return first == second
}

// appendTo takes the events that have come.
func (b *eventBuffer) appendTo(events []ProcessEvent) []ProcessEvent {
	position := b.control.Data_tail
	var lastTime uint64
	for end := atomic.LoadUint64(&b.control.Data_head); position < end; {
		record := b.data[position%eventBufferSize:]
		size := int(binary.NativeEndian.Uint16(record[6:]))
		if size > len(record) { // It goes on at the buffer's start.
			record = append(bytes.Clone(record), b.data[:size-len(record)]...)
		}
		if event := parseProcessEvent(record[:size]); event.Kind != 0 {
			events = append(events, event)
		}
		position += uint64(size)
		lastTime = binary.NativeEndian.Uint64(record[size-8:])
	}
	// The kernel tells of a loss only once there is room again, which is too late for the copies made meanwhile.
	if atomic.LoadUint64(&b.control.Data_head)-b.control.Data_tail > eventBufferSize-largestRecord {
		events = append(events, ProcessEvent{Kind: Gap, Time: lastTime})
	}
	atomic.StoreUint64(&b.control.Data_tail, position)
	return events
}

// parseProcessEvent reads a record as perf_event_open(2) describes it: a header of 8 bytes, a body, and the time.
// It returns the zero event for one that is of no interest.
func parseProcessEvent(record []byte) ProcessEvent {
	const headerSize, timeSize = 8, 8
	if len(record) < headerSize+timeSize {
		return ProcessEvent{}
	}
	order := binary.NativeEndian
	body := record[headerSize : len(record)-timeSize]
	id := func(offset int) int { return int(order.Uint32(body[offset:])) }
	word := func(offset int) uint64 { return order.Uint64(body[offset:]) }
	time := order.Uint64(record[len(record)-timeSize:])
	switch kind := order.Uint32(record); {
	case kind == unix.PERF_RECORD_FORK && len(body) >= 8 && id(0) != id(4):
		return ProcessEvent{Kind: Fork, Time: time, PID: id(0), Parent: id(4)}
	case kind == unix.PERF_RECORD_COMM && len(body) >= 8 && order.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		return ProcessEvent{Kind: Exec, Time: time, PID: id(0), Name: cString(body[8:])}
	case kind == unix.PERF_RECORD_MMAP2 && len(body) >= 64:
		mapping := proc.Mapping{
			Start: word(8), End: word(8) + word(16), Offset: word(24), Executable: true,
			Device: fmt.Sprintf("%02x:%02x", id(32), id(36)), Inode: word(40), Path: strings.TrimSuffix(cString(body[64:]), " (deleted)"),
		}
		return ProcessEvent{Kind: Mmap, Time: time, PID: id(0), Mapping: mapping}
	}
	return ProcessEvent{}
}
