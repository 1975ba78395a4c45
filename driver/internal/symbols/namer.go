// Package symbols takes addresses in and gives frames out, for every engine. gdb names the addresses of modules that
// have debug info. The symbol tables name all others, so a run on stripped programs starts no gdb.
package symbols

import (
	"regexp"
	"slices"
	"sync"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// maxInterned bounds the namer's table of frames and stacks, which starts anew when it is full.
const maxInterned = 1 << 19

// Namer names each site once. Any goroutine may use it.
type Namer struct {
	// Debugger is the gdb that the namer asks. Captures are compiled by the same one.
	*offline.Debugger
	options gdb.Options

	// mu guards the table, and the Named field of every site.
	mu    sync.Mutex
	table stacks.Table
}

// New returns a namer, which tells note of gdb's failures. It must be closed.
func New(options gdb.Options, note func(format string, args ...any)) *Namer {
	return &Namer{Debugger: offline.New(options, note), options: options}
}

// Name returns the frames at a walk's addresses. It waits for gdb if any of them is new.
func (n *Namer) Name(addresses *walk.Addresses) (stack *stacks.Stack) {
	if addresses.Unfinished != nil {
		if frames := n.Unwind(addresses.Unfinished); frames != nil {
			return n.Intern(frames)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.table.ForgetIfFull(maxInterned)
	for _, site := range slices.Backward(addresses.Sites) {
		for _, frame := range slices.Backward(n.framesAt(site)) {
			stack = n.table.Push(stack, frame)
		}
	}
	return stack
}

// NameSite returns the functions that are inlined at a site, innermost first, and the one that they are in.
func (n *Namer) NameSite(site *module.Site) []*stacks.Frame {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.framesAt(site)
}

// Intern returns the stack of frames that have their names already, leaf first.
func (n *Namer) Intern(frames []stacks.Frame) (stack *stacks.Stack) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.table.ForgetIfFull(maxInterned)
	for _, frame := range slices.Backward(frames) {
		stack = n.table.Push(stack, n.table.Frame(frame))
	}
	return stack
}

// framesAt is NameSite for a caller that holds mu.
func (n *Namer) framesAt(site *module.Site) (named []*stacks.Frame) {
	if site.Named != nil {
		return site.Named
	}
	if site.Module == nil || site.Frame.Name != "" { // Such a site may be shared with other namers.
		return []*stacks.Frame{n.table.Frame(site.Frame)}
	}
	frames, final := n.lookUp(site)
	for _, frame := range frames {
		named = append(named, n.table.Frame(frame))
	}
	if final {
		site.Named = named
	}
	return named
}

// mangledD matches the symbols of D, which only gdb can demangle.
var mangledD = regexp.MustCompile(`^_D\d`)

// lookUp asks gdb only if that may know more than the symbol tables. final is false if a later gdb may know more.
func (n *Namer) lookUp(site *module.Site) (frames []stacks.Frame, final bool) {
	bySymbol := func() stacks.Frame { return site.Finish(site.Frame, n.options.DebugDirs) }
	final = true
	if n.options.Debuginfod || site.Module.HasDWARF(n.options.DebugDirs) || mangledD.MatchString(bySymbol().Name) {
		frames, final = n.Frames(site)
	}
	if frames == nil {
		frames = []stacks.Frame{bySymbol()}
	}
	return frames, final
}
