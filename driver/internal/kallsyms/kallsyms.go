// Package kallsyms names the kernel's frames from /proc/kallsyms.
package kallsyms

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"strings"
	"sync"

	"pmprof/stacks"
)

// kernelTable holds the kernel's functions, by address.
type kernelTable struct {
	functions []kernelFunction
	// text has each function's name, and after a tab its module, if it is in one.
	text []byte
	// The scheduler's functions lie from schedulerStart to schedulerEnd.
	schedulerStart, schedulerEnd uint64
}

type kernelFunction struct {
	address    uint64
	start, end uint32
}

// ownKernel reads the running kernel's table at its first use.
var ownKernel = sync.OnceValues(func() (*kernelTable, error) {
	file, err := os.Open("/proc/kallsyms")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	table := parseKernelTable(file)
	if len(table.functions) == 0 {
		return nil, errors.New("the kernel hides its symbols; that takes CAP_SYSLOG, and kernel.kptr_restrict below 2")
	}
	return table, nil
})

// parseKernelTable reads lines such as "ffffffffc0a01230 t nft_do_chain\t[nf_tables]". Where symbols are
// hidden, every address is 0.
func parseKernelTable(from io.Reader) *kernelTable {
	const usualCount = 1 << 16
	table := &kernelTable{functions: make([]kernelFunction, 0, usualCount), text: make([]byte, 0, 24*usualCount)}
	for lines := bufio.NewScanner(from); lines.Scan(); {
		const kindAt, nameAt = 17, 19
		line := lines.Bytes()
		if len(line) < nameAt || strings.IndexByte("tTwW", line[kindAt]) < 0 {
			continue
		}
		name := line[nameAt:]
		if bytes.HasPrefix(name, []byte("__pfx_")) { // Each function has such a symbol for the padding before it.
			continue
		}
		var digits [8]byte
		_, err := hex.Decode(digits[:], line[:kindAt-1])
		address := binary.BigEndian.Uint64(digits[:])
		switch {
		case err != nil || address == 0:
		case string(name) == "__sched_text_start":
			table.schedulerStart = address
		case string(name) == "__sched_text_end":
			table.schedulerEnd = address
		default:
			start := uint32(len(table.text))
			table.text = append(table.text, name...)
			table.functions = append(table.functions, kernelFunction{address, start, uint32(len(table.text))})
		}
	}
	slices.SortStableFunc(table.functions, func(a, b kernelFunction) int { return cmp.Compare(a.address, b.address) })
	return table
}

// maxKernelFunction is the distance from a symbol beyond which an address is taken for code that was
// loaded after the table was read.
const maxKernelFunction = 64 << 10

func (t *kernelTable) frame(address uint64) stacks.Frame {
	frame := stacks.Frame{Module: "[kernel]", Kernel: true}
	i := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].address > address }) - 1
	if i < 0 || address-t.functions[i].address > maxKernelFunction {
		return frame
	}
	name, module, inModule := bytes.Cut(t.text[t.functions[i].start:t.functions[i].end], []byte("\t"))
	frame.Name = string(name)
	if inModule {
		frame.Module = string(module)
	}
	return frame
}

// Frames returns the kernel's frames at addresses that are given leaf first. The addresses themselves are
// not kept, since they would give away where the kernel lies.
//
// resumed says that they were copied as a thread resumed. They then become what /proc/PID/stack would have shown
// during its sleep, which leaves out the scheduler's functions and all that those have called.
func Frames(addresses []uint64, resumed bool) ([]stacks.Frame, error) {
	table, err := ownKernel()
	if err != nil {
		return nil, err
	}
	return table.frames(addresses, resumed), nil
}

func (t *kernelTable) frames(addresses []uint64, resumed bool) (frames []stacks.Frame) {
	pastScheduler := !resumed
	for i, address := range addresses {
		if i > 0 { // A return address can belong to the next function.
			address--
		}
		if resumed && t.schedulerStart <= address && address < t.schedulerEnd {
			pastScheduler = true
		} else if pastScheduler {
			frames = append(frames, t.frame(address))
		}
	}
	return frames
}
