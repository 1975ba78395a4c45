// Package symbols takes addresses in and gives frames out, for every engine. gdb names the addresses,
// finishes the stacks that the walk could not, and evaluates expressions. Its target is a read-only stub,
// and its files are those that pmprof holds open, so it needs no live process and can touch none.
// Where gdb gives no name, or there is no gdb, the modules' symbol tables do.
package symbols

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// maxInterned bounds the namer's table of frames and stacks, which starts anew when it is full.
const maxInterned = 1 << 19

// Namer owns the gdb, which it starts at the first need and again after a failure. Any goroutine may use it.
type Namer struct {
	options gdb.Options
	note    func(format string, args ...any)
	// running can be reached while mu is held for a long command.
	running   atomic.Pointer[backend]
	abandoned atomic.Bool

	mu sync.Mutex
	// failures holds the times of gdb's latest failures, oldest first.
	failures []time.Time
	// forgotten counts the modules that were closed since gdb started.
	forgotten int
	// fatal holds the modules that gdb is not given any more, since it has failed twice at one address of theirs.
	fatal map[*module.Module]bool
	table stacks.Table
}

// New returns a namer, which tells note of gdb's failures.
func New(options gdb.Options, note func(format string, args ...any)) *Namer {
	return &Namer{options: options, note: note, fatal: map[*module.Module]bool{}}
}

// Abandon kills gdb. Frames that have no name yet get none.
func (n *Namer) Abandon() {
	n.abandoned.Store(true)
	if b := n.running.Load(); b != nil {
		b.Kill()
	}
}

// PID returns gdb's pid, or 0.
func (n *Namer) PID() int {
	if b := n.running.Load(); b != nil {
		return b.PID
	}
	return 0
}

// Close ends gdb.
func (n *Namer) Close() {
	n.Abandon()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endGDB()
}

// Name returns the frames at a walk's addresses. It waits for gdb if any of them is new.
func (n *Namer) Name(addresses *walk.Addresses) *stacks.Stack {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.renewFullTable()
	if stack := n.finish(addresses.Unfinished); stack != nil {
		return stack
	}
	var stack *stacks.Stack
	for _, site := range slices.Backward(addresses.Sites) {
		stack = n.push(stack, site)
	}
	return stack
}

// Intern returns the stack of frames that an attached gdb has named, leaf first.
func (n *Namer) Intern(frames []stacks.Frame) *stacks.Stack {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.renewFullTable()
	return n.intern(frames)
}

func (n *Namer) renewFullTable() {
	if n.table.Len() >= maxInterned {
		n.table = stacks.Table{}
	}
}

func (n *Namer) intern(frames []stacks.Frame) (stack *stacks.Stack) {
	for _, frame := range slices.Backward(frames) {
		stack = n.table.Push(stack, n.table.Frame(frame))
	}
	return stack
}

// Forget drops all that is known of a module, and closes it.
func (n *Namer) Forget(m *module.Module) {
	n.mu.Lock()
	defer n.mu.Unlock()
	m.Close()
	delete(n.fatal, m)
	b := n.running.Load()
	if b == nil {
		return
	}
	n.forgotten++
	if n.forgotten >= maxForgotten {
		n.endGDB()
	} else if err := b.layout.DropClosed(); err != nil {
		n.fail(err)
	}
}

// push adds a site's frames to a stack. mu must be held.
func (n *Namer) push(stack *stacks.Stack, site *module.Site) *stacks.Stack {
	for _, frame := range slices.Backward(n.framesAt(site)) {
		stack = n.table.Push(stack, frame)
	}
	return stack
}

// framesAt returns a site's frames, innermost first. mu must be held.
func (n *Namer) framesAt(site *module.Site) []*stacks.Frame {
	if site.Named != nil {
		return site.Named
	}
	if site.Module == nil || site.Frame.Name != "" { // Such a site may be shared with other namers.
		return []*stacks.Frame{n.table.Frame(site.Frame)}
	}
	frames, answered := n.ask(site)
	if !answered {
		frames = []stacks.Frame{site.Finish(site.Frame, n.options.DebugDirs)}
	}
	var named []*stacks.Frame
	for _, frame := range frames {
		named = append(named, n.table.Frame(frame))
	}
	if answered || n.options.Lacking != nil || n.fatal[site.Module] { // Otherwise a later gdb will know more.
		site.Named = named
	}
	return named
}

// ask has gdb name a site, if it can be asked. mu must be held.
func (n *Namer) ask(site *module.Site) (frames []stacks.Frame, answered bool) {
	m := site.Module
	if m.Closed() || n.fatal[m] {
		return nil, false
	}
	asked := 0
	answered = n.use(func(b *backend) (err error) {
		asked++
		frames, err = b.frames(site)
		return err
	})
	if !answered && asked == tries {
		n.fatal[m] = true
		n.note("gdb fails on %s, so its names come from its symbol table alone", m.Path)
	}
	return frames, answered
}
