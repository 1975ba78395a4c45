package perfscript

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/lines"
	"pmprof/stacks/linkname"
)

// frameLine is what perf says of one frame. All but the address is optional:
//
//	1282 inl+0x32 (inlined)
//	1282 work+0x32 (/opt/app)
//	7fba062f3217 [unknown] ([unknown])
type frameLine struct {
	address      uint64
	name, module string
	file         string
	line         int
	inlined      bool
	// ended says that an offset or a module follows the name, which shows that the name is whole.
	ended bool
	// garbled says that the text after the address is not understood.
	garbled bool
}

var symbolOffset = regexp.MustCompile(`\+0x[0-9a-f]+$`)

// parseFrame reports whether text starts as a frame does, with an address.
func parseFrame(text string) (f frameLine, ok bool) {
	word, symbol := cutFirstWord(text)
	address, err := strconv.ParseUint(word, 16, 64)
	if err != nil || !isHex(word) {
		return f, false
	}
	symbol, module := cutModule(symbol)
	name := symbolOffset.ReplaceAllString(symbol, "")
	f = frameLine{address: address, inlined: module == "inlined", ended: module != "" || name != symbol}
	if first, _ := cutFirstWord(name); isNumber(first) || strings.Contains(name, "+0x") {
		f.garbled = true
		return f, true
	}
	if name != "[unknown]" {
		f.name = linkname.DecodeRust(linkname.Demangle(name))
	}
	if module != "[unknown]" && !f.inlined {
		f.module = module
	}
	return f, true
}

// cutModule takes the last word in parentheses off text. Its own parentheses must pair, as those of
// "(/opt/app (deleted))" do.
func cutModule(text string) (symbol, module string) {
	if !strings.HasSuffix(text, ")") {
		return text, ""
	}
	depth := 0
	for i := len(text) - 1; i >= 0; i-- {
		switch text[i] {
		case ')':
			depth++
		case '(':
			depth--
		}
		if depth > 0 {
			continue
		}
		if i == 0 || text[i-1] == ' ' {
			return strings.TrimSpace(text[:i]), text[i+1 : len(text)-1]
		}
		break
	}
	return text, ""
}

// sourceLine matches what the field srcline puts below a frame: its source, or else its module and address.
var sourceLine = regexp.MustCompile(`^(.*:\d+|.*\[[0-9a-f]+\])( \(inlined\))?$`)

// addSource reports whether text is the frame's srcline, and if so takes what it says.
func (f *frameLine) addSource(text []byte) bool {
	part := sourceLine.FindSubmatch(text)
	if part == nil {
		return false
	}
	if file, line, ok := lines.SplitSource(string(part[1])); ok && file != "??" {
		f.file, f.line = file, line
	}
	f.inlined = f.inlined || len(part[2]) > 0
	f.ended = true
	return true
}

// kernelStart is below the kernel's addresses on the 64-bit machines, and above those of any process.
const kernelStart = 1 << 63

var (
	kernelFile = regexp.MustCompile(`/vmlinux[^/]*$|\.ko(\.\w+)?$`)
	// perf puts the kernel and its modules in brackets, but also these parts of a process.
	processRegions = []string{"[vdso", "[vsyscall", "[heap", "[stack", "[anon", "[uprobes", "[vectors", "[sigpage", "[JIT"}
)

func (f *frameLine) inKernel() bool {
	if strings.HasPrefix(f.module, "[") {
		return !slices.ContainsFunc(processRegions, func(start string) bool { return strings.HasPrefix(f.module, start) })
	}
	return f.address >= kernelStart || kernelFile.MatchString(f.module)
}

// stackTable makes stacks of frame lines. Its zero value is ready.
type stackTable struct{ table stacks.Table }

// stacks returns the process's stack and the kernel's, given the lines of a sample, leaf first.
func (t *stackTable) stacks(frames []frameLine) (process, kernel *stacks.Stack) {
	settleInlining(frames)
	inKernel := 0
	for inKernel < len(frames) && frames[inKernel].inKernel() {
		inKernel++
	}
	for i, f := range slices.Backward(frames) {
		if i < inKernel {
			kernel = t.push(kernel, f, true)
		} else {
			process = t.push(process, f, false)
		}
	}
	return process, kernel
}

// settleInlining gives inlined frames the module that perf leaves out for them. perf also calls a
// function inlined when its symbol has another name than its debug info. That one has no caller at
// the same address.
func settleInlining(frames []frameLine) {
	for i := len(frames) - 1; i >= 0; i-- {
		f := &frames[i]
		f.inlined = f.inlined && i+1 < len(frames) && frames[i+1].address == f.address
		if f.inlined {
			f.module = frames[i+1].module
		}
	}
}

func (t *stackTable) push(caller *stacks.Stack, f frameLine, inKernel bool) *stacks.Stack {
	frame := stacks.Frame{Name: f.name, Module: f.module, File: f.file, Line: f.line, Inlined: f.inlined, Kernel: inKernel}
	if !strings.HasSuffix(f.module, ".map") {
		return t.table.Push(caller, t.table.Frame(frame))
	}
	// In /tmp/perf-PID.map, Java's agent names inlined code "outer->inner".
	for name := range strings.SplitSeq(f.name, "->") {
		frame.Name = name
		caller = t.table.Push(caller, t.table.Frame(frame))
		frame.Inlined = true
	}
	return caller
}
