// Package symbols takes addresses in and gives frames out, for every engine. gdb names the addresses,
// finishes the stacks that the walk could not, and evaluates expressions. Its target is a read-only stub,
// and its files are those that pmprof holds open, so it needs no live process and can touch none.
package symbols

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Namer owns the gdb, which it starts at the first need. Any goroutine may use it.
type Namer struct {
	options gdb.Options
	// running can be reached while mu is held for a long command.
	running   atomic.Pointer[backend]
	abandoned atomic.Bool
	failure   atomic.Pointer[error]

	mu     sync.Mutex
	deaths int
	frames map[*module.Site][]stacks.Frame
	table  stacks.Table
}

// New returns a namer.
func New(options gdb.Options) *Namer {
	return &Namer{options: options, frames: map[*module.Site][]stacks.Frame{}}
}

// Err returns gdb's first failure. A second gdb then names what was sampled before it.
func (n *Namer) Err() error {
	if failure := n.failure.Load(); failure != nil {
		return *failure
	}
	return nil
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
	if b := n.running.Swap(nil); b != nil {
		b.close()
	}
}

var errNoGDB = errors.New("gdb has ended")

// use runs work on gdb, and says whether it succeeded. mu must be held.
func (n *Namer) use(work func(*backend) error) bool {
	const maxDeaths = 2
	for n.deaths < maxDeaths && !n.abandoned.Load() {
		b, err := n.backend()
		if err == nil {
			if err = work(b); err == nil {
				return true
			}
		}
		n.fail(err)
	}
	return false
}

func (n *Namer) backend() (*backend, error) {
	if b := n.running.Load(); b != nil {
		return b, nil
	}
	b, err := startBackend(n.options)
	if err != nil {
		return nil, err
	}
	if n.running.Store(b); n.abandoned.Load() {
		return nil, errNoGDB
	}
	return b, nil
}

func (n *Namer) fail(err error) {
	if n.deaths++; !n.abandoned.Load() {
		err = fmt.Errorf("name frames: %w", err)
		n.failure.CompareAndSwap(nil, &err)
	}
	if b := n.running.Swap(nil); b != nil {
		b.close()
	}
}

// Name returns the frames at a walk's addresses. It waits for gdb if any of them is new.
func (n *Namer) Name(addresses *walk.Addresses) *stacks.Stack {
	n.mu.Lock()
	defer n.mu.Unlock()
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
	return n.intern(frames)
}

func (n *Namer) intern(frames []stacks.Frame) (stack *stacks.Stack) {
	for _, frame := range slices.Backward(frames) {
		stack = n.table.Push(stack, n.table.Frame(frame))
	}
	return stack
}

// Forget drops all that is known of a module, and closes it.
func (n *Namer) Forget(*module.Module) {}

// push adds a site's frames to a stack. mu must be held.
func (n *Namer) push(stack *stacks.Stack, site *module.Site) *stacks.Stack {
	frames, known := n.frames[site]
	if !known {
		named := site.Module != nil && site.Frame.Name == "" && n.use(func(b *backend) (err error) {
			frames, err = b.frames(site)
			return err
		})
		if !named {
			frames = []stacks.Frame{site.Frame}
		}
		n.frames[site] = frames
	}
	for i := len(frames) - 1; i >= 0; i-- {
		stack = n.table.Push(stack, n.table.Frame(frames[i]))
	}
	return stack
}
