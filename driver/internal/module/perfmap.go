package module

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// perfMap names JIT code from /tmp/perf-PID.map, which the JIT appends to:
//
//	7f3a4c0412a0 1c4 JS:*fib /app/main.js:3:13
type perfMap struct {
	// pages lists the functions that touch each page, oldest first: addresses get reused.
	pages map[uint64][]jitFunction
	// read is how much of the file was read, and period when it was last looked at.
	read   int64
	period int
	path   string
	sites  map[stacks.Frame]*Site
}

type jitFunction struct {
	start, size uint64
	name        string
}

// maxJITSize is the size of a function beyond which its line is taken for corrupt.
const maxJITSize = 64 << 20

// site returns the one site of the function at an address, which has the frame's module.
func (p *perfMap) site(s *Space, frame stacks.Frame, address uint64) *Site {
	if p.period != s.period {
		p.period = s.period
		p.update(s.TID)
	}
	for _, function := range slices.Backward(p.pages[address/pageSize]) {
		if address-function.start < function.size {
			frame.Name = function.name
			break
		}
	}
	if p.sites == nil {
		p.sites = map[stacks.Frame]*Site{}
	}
	if p.sites[frame] == nil {
		p.sites[frame] = &Site{Place: unwind.Place{Generated: frame.Module == jit}, Frame: frame}
	}
	return p.sites[frame]
}

// update reads the new lines. Anyone can write to /tmp, so the file must be the process owner's.
func (p *perfMap) update(tid int) {
	if p.path == "" {
		status, _ := proc.ReadStatus(tid)
		p.path = fmt.Sprintf("root/tmp/perf-%d.map", status.InnerPID)
	}
	file, err := os.OpenFile(proc.Path(tid, p.path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == p.read {
		return
	}
	status, _ := proc.ReadStatus(tid)
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != status.UIDs[1] {
		return
	}
	if info.Size() < p.read { // it was written anew
		p.pages, p.read = nil, 0
	}
	p.add(io.NewSectionReader(file, p.read, info.Size()-p.read))
}

// add leaves a line that has no end yet for the next time.
func (p *perfMap) add(from io.Reader) {
	if p.pages == nil {
		p.pages = map[uint64][]jitFunction{}
	}
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		p.read += int64(len(line))
		if function, ok := parseJITLine(line); ok {
			for page := function.start / pageSize; page <= (function.start+function.size-1)/pageSize; page++ {
				p.pages[page] = append(p.pages[page], function)
			}
		}
	}
}

func parseJITLine(line string) (jitFunction, bool) {
	fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
	if len(fields) < 3 {
		return jitFunction{}, false
	}
	start, startErr := strconv.ParseUint(strings.TrimPrefix(fields[0], "0x"), 16, 63)
	size, sizeErr := strconv.ParseUint(strings.TrimPrefix(fields[1], "0x"), 16, 63)
	return jitFunction{start, size, strings.TrimSpace(fields[2])}, startErr == nil && sizeErr == nil && size > 0 && size <= maxJITSize
}
