package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// MemoryLimit is --max-memory, in bytes. It is the value of a flag.
type MemoryLimit int64

// DefaultMemoryLimit also stands in for a limit of zero.
const DefaultMemoryLimit MemoryLimit = 2 << 30

const (
	leastMaxMemory = 16 << 20
	// Each check of the memory takes CPU time that the target may want. So the next one comes only when the
	// limit could have been reached by growing fastestGrowth bytes a second, but within these intervals.
	fastestGrowth                     = 4 << 30
	shortestInterval, longestInterval = 50 * time.Millisecond, 500 * time.Millisecond
)

// Type names the value in help texts.
func (s *MemoryLimit) Type() string { return "size" }

func (s *MemoryLimit) String() string {
	if *s >= 1<<30 {
		return fmt.Sprintf("%.4gGiB", float64(*s)/(1<<30))
	}
	return fmt.Sprintf("%.4gMiB", float64(*s)/(1<<20))
}

var sizeText = regexp.MustCompile(`^(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

// Set reads a size such as 512M.
func (s *MemoryLimit) Set(text string) error {
	match := sizeText.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return errors.New("give a size such as 512M or 2GiB")
	}
	size, _ := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		size *= float64(int64(1) << (10 * (1 + strings.Index("kmgt", match[2]))))
	}
	if size < leastMaxMemory {
		return errors.New("pmprof cannot work in less than 16MiB; give a size such as 512M or 2GiB")
	}
	*s = MemoryLimit(min(size, 1<<60))
	return nil
}

// MemoryWatch checks the memory of pmprof and its helpers.
type MemoryWatch struct {
	// Stop ends the watch.
	Stop  func()
	cause atomic.Pointer[error]
}

// Err is not nil once the size was exceeded.
func (w *MemoryWatch) Err() error {
	if cause := w.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Outside is what takes memory for pmprof beyond its own process.
type Outside interface {
	// Helpers returns the pids of the processes that work for it.
	Helpers() []int
	// KernelMemory returns the bytes that the kernel holds for it.
	KernelMemory() int64
}

// Watch calls exceeded when pmprof and what is outside it, unless that is nil, take more than the size. It
// calls it again only if they go on growing, since what was sampled must still be written.
func (s MemoryLimit) Watch(outside Outside, exceeded func(cause error)) *MemoryWatch {
	s = cmp.Or(s, DefaultMemoryLimit)
	debug.SetMemoryLimit(int64(s) / 4 * 3) // so that garbage alone does not end a run
	cause := fmt.Errorf("the run took more than %s of memory (--max-memory)", &s)
	ctx, stop := context.WithCancel(context.Background())
	w := &MemoryWatch{Stop: stop}
	go func() {
		for limit := int64(s); ctx.Err() == nil; {
			used := usedMemory(outside)
			if used > limit && !freeMemory(outside, limit) {
				limit = used + int64(s)/4
				w.cause.Store(&cause)
				exceeded(cause)
			}
			seconds := min(float64(limit-used)/fastestGrowth, longestInterval.Seconds())
			time.Sleep(max(time.Duration(seconds*float64(time.Second)), shortestInterval))
		}
	}()
	return w
}

// freeMemory has a live run end the gdb that names its frames, unless pmprof is over the limit by itself. It says
// whether that was done.
func freeMemory(outside Outside, limit int64) bool {
	run, isLive := outside.(interface{ FreeMemory() bool })
	return isLive && privateMemory(os.Getpid())+outside.KernelMemory() <= limit && run.FreeMemory()
}

func usedMemory(outside Outside) int64 {
	used := privateMemory(os.Getpid())
	if outside == nil {
		return used
	}
	for _, pid := range outside.Helpers() {
		used += privateMemory(pid)
	}
	return used + outside.KernelMemory()
}

// privateMemory leaves out mapped files, which the kernel can drop when it needs the room.
func privateMemory(pid int) int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)) // a helper may have just ended
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}
