package gdb

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
)

// Frame is a frame as gdb reports it.
type Frame struct {
	// Frame has no Module unless gdb named one, which it does only for frames without a file.
	stacks.Frame
	// Address is the pc of the leaf or of an interrupted frame, and otherwise a return address.
	// An inlined frame shares it with the frame that it is in.
	Address uint64
	// Locate sets these. Returned says that Address is a return address.
	Site     *module.Site
	Returned bool
}

// Frames reads the reply to -stack-list-frames, leaf first:
//
//	stack=[frame={level="0",addr="0x1149",func="spin",file="a.c",fullname="/src/a.c",line="7"},
//	       frame={level="1",addr="0x1149",func="work",...},frame={level="2",addr="0x7f24a",func="??"}]
//
// MI does not say which frames are inlined. They share their address with the next one, as do the
// frames of a recursion, which are told apart by repeating.
func Frames(reply mi.Record) []Frame {
	items := reply.Get("stack").Items
	frames := make([]Frame, len(items))
	for i, item := range items {
		f := &frames[i]
		f.Address = item.Uint("addr")
		f.Module = item.Str("from")
		f.File = cmp.Or(item.Str("fullname"), item.Str("file"))
		f.Line = int(item.Uint("line"))
		switch name := item.Str("func"); name {
		case "??":
		case "<signal handler called>":
			f.Name = stacks.SignalHandler
		default:
			f.Name = name
		}
	}
	for start := 0; start < len(frames); {
		end := start + 1
		for end < len(frames) && frames[end].Address == frames[start].Address {
			end++
		}
		markInlined(frames[start:end])
		start = end
	}
	return frames
}

// markInlined takes frames of one address. Each that equals the last is a physical frame.
func markInlined(run []Frame) {
	physical := run[len(run)-1]
	for i := range run {
		run[i].Inlined = run[i] != physical
	}
}

// FullName adds the parameter list to the name of the physical frame at an address. gdb leaves it
// out of backtraces wherever it has debug info.
func (s *Session) FullName(timeout time.Duration, f Frame, address uint64) (string, error) {
	if f.File == "" || f.Name == "" || strings.HasSuffix(f.File, ".c") || strings.HasSuffix(f.File, ".go") {
		return f.Name, nil
	}
	symbol, err := s.Symbol(timeout, address)
	if err != nil {
		return f.Name, err
	}
	symbol, _, _ = strings.Cut(symbol, " [clone ")
	// A template function's symbol starts with its return type.
	if i := strings.Index(symbol, f.Name+"("); i == 0 || i > 0 && symbol[i-1] == ' ' {
		return symbol[i:], nil
	}
	return f.Name, nil
}

// Symbol returns the name of the ELF symbol at an address, or "".
func (s *Session) Symbol(timeout time.Duration, address uint64) (string, error) {
	// "app::run(int) [clone .cold] + 12 in section .text of /proc/9/fd/7"
	reply, err := s.Run(timeout, CLI("info symbol %#x", address))
	if err != nil && !Refused(err) {
		return "", err
	}
	symbol, _, found := strings.Cut(reply.Text, " in section ")
	if !found {
		return "", nil
	}
	if i := strings.LastIndex(symbol, " + "); i >= 0 && strings.Trim(symbol[i+3:], "0123456789") == "" {
		symbol = symbol[:i]
	}
	return linkname.Demangle(symbol), nil
}

// targetID matches "LWP 7", "process 7", "Thread 5.7" and "Thread 0x7f31c0 (LWP 7)".
var targetID = regexp.MustCompile(`(?:LWP |process |Thread \d+\.|Thread )(\d+)\b`)

// TID returns the kernel's id of a thread in the reply to -thread-info.
func TID(thread mi.Item) (tid int, found bool) {
	match := targetID.FindStringSubmatch(thread.Str("target-id"))
	if match != nil {
		tid, _ = strconv.Atoi(match[1])
	}
	return tid, match != nil
}
