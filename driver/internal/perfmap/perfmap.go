// Package perfmap names generated code from /tmp/perf-PID.map. Node.js appends to that file, and Java writes it anew:
//
//	7f3a4c0412a0 1c4 JS:*fib /app/main.js:3:13
package perfmap

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"pmprof/driver/internal/proc"
)

// Map is the perf map of one process. The zero value is ready.
type Map struct {
	// AlwaysFramed says that all the generated code keeps a frame pointer.
	AlwaysFramed bool

	// pages lists the functions that touch each page, oldest first: addresses get reused. entries counts them.
	pages   map[uint64][]entry
	entries int
	// read is how much of the file was read, and ends holds the first and the last bytes of that part.
	read int64
	ends []byte
	// seen is the file as it was at the last look.
	seen os.FileInfo
	path string
}

type entry struct {
	start, size uint64
	name        string
}

const (
	// maxSize is the size of a function beyond which its line is taken for corrupt.
	maxSize = 64 << 20
	// maxEntries bounds a map. When it is full, the functions that were read so far lose their names.
	maxEntries = 1 << 21
	pageSize   = 4096
)

// At returns the function that holds an address. The name is "" if there is none.
func (p *Map) At(address uint64) (name string, start uint64) {
	for _, function := range slices.Backward(p.pages[address/pageSize]) {
		if address-function.start < function.size {
			return function.name, function.start
		}
	}
	return "", 0
}

// Empty says whether the map names nothing.
func (p *Map) Empty() bool { return len(p.pages) == 0 }

// Update reads the new lines. Anyone can write to /tmp, so the file must be the process owner's.
func (p *Map) Update(tid int) {
	if p.path == "" {
		status, _ := proc.ReadStatus(tid)
		p.path = fmt.Sprintf("root/tmp/perf-%d.map", status.InnerPID)
		p.AlwaysFramed = preservesFramePointer(tid)
	}
	file, err := os.OpenFile(proc.Path(tid, p.path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || p.unchanged(info) {
		return
	}
	status, _ := proc.ReadStatus(tid)
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != status.UIDs[1] {
		return
	}
	// A file that has changed without growing, or whose old part reads differently, was written anew.
	if p.seen != nil && (info.Size() <= p.seen.Size() || !bytes.Equal(endsOf(file, p.read), p.ends)) {
		p.pages = nil
		p.read = 0
	}
	p.seen = info
	p.add(io.NewSectionReader(file, p.read, info.Size()-p.read))
	p.ends = endsOf(file, p.read)
}

// preservesFramePointer says whether a process is a Java that was told to, on its command line or through
// $JAVA_TOOL_OPTIONS.
func preservesFramePointer(tid int) bool {
	return slices.ContainsFunc([]string{"cmdline", "environ"}, func(name string) bool {
		text, _ := proc.ReadLockingFile(tid, name)
		return bytes.Contains(text, []byte("-XX:+PreserveFramePointer"))
	})
}

func (p *Map) unchanged(now os.FileInfo) bool {
	return p.seen != nil && os.SameFile(p.seen, now) && p.seen.Size() == now.Size() && p.seen.ModTime().Equal(now.ModTime())
}

// endsOf returns the first and the last page of the start of a file.
func endsOf(file *os.File, length int64) []byte {
	size := min(length, pageSize)
	ends := make([]byte, 2*size)
	_, _ = file.ReadAt(ends[:size], 0) // What is missing stays zero, which no map holds.
	_, _ = file.ReadAt(ends[size:], length-size)
	return ends
}

// add leaves a line that has no end yet for the next time.
func (p *Map) add(from io.Reader) {
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		p.read += int64(len(line))
		if function, ok := parseLine(line); ok {
			p.insert(function)
		}
	}
}

// insert also drops the functions whose place the new one has taken.
func (p *Map) insert(function entry) {
	if p.pages == nil || p.entries >= maxEntries {
		p.pages = map[uint64][]entry{}
		p.entries = 0
	}
	end := function.start + function.size
	covered := func(old entry) bool { return function.start <= old.start && old.start+old.size <= end }
	for page := function.start / pageSize; page <= (end-1)/pageSize; page++ {
		p.entries -= len(p.pages[page])
		p.pages[page] = append(slices.DeleteFunc(p.pages[page], covered), function)
		p.entries += len(p.pages[page])
	}
}

func parseLine(line string) (entry, bool) {
	fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
	if len(fields) < 3 {
		return entry{}, false
	}
	start, startErr := strconv.ParseUint(strings.TrimPrefix(fields[0], "0x"), 16, 63)
	size, sizeErr := strconv.ParseUint(strings.TrimPrefix(fields[1], "0x"), 16, 63)
	return entry{start, size, strings.TrimSpace(fields[2])}, startErr == nil && sizeErr == nil && size > 0 && size <= maxSize
}
