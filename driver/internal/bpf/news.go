package bpf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// NewsKind says what has happened.
type NewsKind uint8

// The kinds of news.
const (
	// Born says that the process Parent has started the thread TID of the process PID.
	Born NewsKind = iota + 1
	// Replaced says that the process has run exec, and is now called Name.
	Replaced
	// Mapped says that the process has the code Mapping.
	Mapped
	// Overflowed says that a buffer was full from this time on, so that later news may be missing. Lost
	// comes only when there is room again, and says that Count records did not fit.
	Overflowed
	Lost
	// Throttled says that the kernel has found a clock too fast, and has left out some of its ticks.
	Throttled
)

// News is a change to some process of the host. Its ids are 0 for one outside pmprof's pid namespace.
type News struct {
	Kind             NewsKind
	Time             uint64
	PID, TID, Parent int
	Name             string
	Mapping          proc.Mapping
	Count            uint64
}

// largestRecord is the size of one with the longest path.
const largestRecord = unix.PathMax + 128

// TakeNews appends the news that has come, in no particular order.
func (p *Probes) TakeNews(all []News) []News {
	for _, c := range p.clocks {
		position := c.control.Data_tail
		var last uint64
		for end := atomic.LoadUint64(&c.control.Data_head); position < end; {
			record := c.data[position%newsSize:]
			size := int(binary.NativeEndian.Uint16(record[6:]))
			if size > len(record) { // It goes on at the buffer's start.
				record = append(bytes.Clone(record), c.data[:size-len(record)]...)
			}
			if news := parseNews(record[:size]); news.Kind != 0 {
				all = append(all, news)
			}
			position += uint64(size)
			last = binary.NativeEndian.Uint64(record[size-8:])
		}
		if atomic.LoadUint64(&c.control.Data_head)-c.control.Data_tail > newsSize-largestRecord {
			all = append(all, News{Kind: Overflowed, Time: last})
		}
		atomic.StoreUint64(&c.control.Data_tail, position)
	}
	return all
}

// parseNews reads a record as perf_event_open(2) describes it: a header of 8 bytes, a body, and the time.
// It returns the zero News for one that is of no interest.
func parseNews(record []byte) News {
	const headerSize, timeSize = 8, 8
	if len(record) < headerSize+timeSize {
		return News{}
	}
	order := binary.NativeEndian
	body := record[headerSize : len(record)-timeSize]
	id := func(offset int) int { return int(order.Uint32(body[offset:])) }
	word := func(offset int) uint64 { return order.Uint64(body[offset:]) }
	text := func(offset int) string {
		before, _, _ := bytes.Cut(body[offset:], []byte{0})
		return string(before)
	}
	time := order.Uint64(record[len(record)-timeSize:])
	switch kind := order.Uint32(record); {
	case kind == unix.PERF_RECORD_FORK && len(body) >= 16:
		return News{Kind: Born, Time: time, PID: id(0), Parent: id(4), TID: id(8)}
	case kind == unix.PERF_RECORD_COMM && len(body) >= 8 && order.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		return News{Kind: Replaced, Time: time, PID: id(0), TID: id(4), Name: text(8)}
	case kind == unix.PERF_RECORD_MMAP2 && len(body) >= 64:
		mapping := proc.Mapping{
			Start: word(8), End: word(8) + word(16), Offset: word(24), Executable: true,
			Device: fmt.Sprintf("%02x:%02x", id(32), id(36)), Inode: word(40), Path: strings.TrimSuffix(text(64), " (deleted)"),
		}
		return News{Kind: Mapped, Time: time, PID: id(0), TID: id(4), Mapping: mapping}
	case kind == unix.PERF_RECORD_LOST && len(body) >= 16:
		return News{Kind: Lost, Time: time, Count: word(8)}
	case kind == unix.PERF_RECORD_THROTTLE:
		return News{Kind: Throttled, Time: time}
	}
	return News{}
}
