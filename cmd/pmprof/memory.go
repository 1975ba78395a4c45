package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

// sizeFlag is --max-memory, in bytes.
type sizeFlag int64

const (
	defaultMaxMemory = 2 << 30
	leastMaxMemory   = 16 << 20
	memoryPeriod     = 50 * time.Millisecond
)

func (s *sizeFlag) register(cmd *cobra.Command) {
	*s = defaultMaxMemory
	cmd.Flags().Var(s, "max-memory", "end the run with what it has when pmprof and gdb together take this `SIZE`")
}

func (s *sizeFlag) Type() string { return "size" }

func (s *sizeFlag) String() string {
	if *s >= 1<<30 {
		return fmt.Sprintf("%.4gGiB", float64(*s)/(1<<30))
	}
	return fmt.Sprintf("%.4gMiB", float64(*s)/(1<<20))
}

var sizeText = regexp.MustCompile(`^(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

func (s *sizeFlag) Set(text string) error {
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
	*s = sizeFlag(min(size, 1<<60))
	return nil
}

// watch calls exceeded when pmprof and its helpers take more than the size. It calls it again only
// if they go on growing, since what was sampled must still be written.
func (s sizeFlag) watch(helpers func() []int, exceeded func(cause error)) (stop func()) {
	if s == 0 {
		return func() {}
	}
	debug.SetMemoryLimit(int64(s) / 4 * 3) // so that garbage alone does not end a run
	cause := fmt.Errorf("pmprof and gdb took more than %s of memory (--max-memory)", &s)
	done := make(chan struct{})
	go func() {
		ticker := time.NewTicker(memoryPeriod)
		defer ticker.Stop()
		for limit := int64(s); ; {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			used := privateMemory(os.Getpid())
			for _, pid := range helpers() {
				used += privateMemory(pid)
			}
			if used > limit {
				limit = used + int64(s)/4
				exceeded(cause)
			}
		}
	}()
	return sync.OnceFunc(func() { close(done) })
}

// privateMemory leaves out mapped files, which the kernel can drop when it needs the room.
func privateMemory(pid int) int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)) // a helper may have just ended
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}
