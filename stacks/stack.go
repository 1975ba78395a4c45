// Package stacks is pmprof's data model: frames, interned stacks, samples and rounds, and the
// stages that label and filter them. It imports nothing else of the project.
//
// Engines and file readers yield the same stream of rounds, which passes through stages into
// a writer:
//
//	engine or file -> Round -> stages -> Writer
package stacks

import "slices"

// Frame is a place in code. Unknown values are "" or 0.
type Frame struct {
	// Label is the text shown for the frame. Engines and readers leave it empty; labelling sets it
	// and rules change it. A frame that a rule made up has nothing but a label.
	Label string
	// Name is the function's demangled name, with its parameter list where that is known.
	Name string
	// Module is the path of the executable or library as the process sees it, or a name in
	// brackets such as [vdso].
	Module string
	// BuildID is the module's GNU build id in hex.
	BuildID string
	File    string
	Line    int
	// Inlined says that the function was inlined into the frame before it.
	Inlined bool
	// Offset is set only for a frame without a name: the address in the module's file at which
	// its function starts.
	Offset uint64
	// Address is the frame's instruction, as an address of the module's file. With BuildID, it lets
	// the frame be named later on another machine. For a caller it lies within the call. Inlined
	// frames have the address of the function that holds them.
	Address uint64
	// Kernel says that the frame is the kernel's.
	Kernel bool
	// Language is Python for a function that an interpreter runs, and "" for native code.
	Language string
	// Interpreter marks a native frame of the interpreter itself, in a stack that also has the frames of the
	// program that it runs. Labelling hides such frames by default.
	Interpreter bool
}

// Names of the frames that stand for frames which are not there.
const (
	// Truncated is the root of a stack that could not be finished.
	Truncated = "[truncated]"
	// Lost is the whole stack of a thread whose copy the kernel could not hand over.
	Lost = "[lost]"
	// Omitted replaces the middle of a stack that is too deep to keep whole, or that a file lacks.
	Omitted = "[frames omitted]"
	// SignalHandler stands between a signal handler and the code that the signal interrupted.
	SignalHandler = "[signal handler]"
	// KernelThread is the root of the stack of a thread that belongs to no program.
	KernelThread = "[kernel thread]"
	// NoFrames is the label of a stack whose frames were all hidden, so that its samples still count.
	NoFrames = "[no frames]"
)

// Stack is a leaf frame and the stack that called it; nil is the empty stack. Stacks and their
// frames never change, so any goroutine may read them. Equal stacks from one Table are the same
// pointer, which makes a *Stack the key for any cache.
type Stack struct {
	parent *Stack
	frame  *Frame
	depth  int
}

// Parent returns the stack without its leaf. The stack must not be empty.
func (s *Stack) Parent() *Stack { return s.parent }

// Leaf returns the innermost frame. The stack must not be empty.
func (s *Stack) Leaf() *Frame { return s.frame }

// Depth returns the number of frames.
func (s *Stack) Depth() int {
	if s == nil {
		return 0
	}
	return s.depth
}

// Frames returns the frames in a new slice, root first.
func (s *Stack) Frames() []*Frame {
	frames := make([]*Frame, s.Depth())
	for ; s != nil; s = s.parent {
		frames[s.depth-1] = s.frame
	}
	return frames
}

// Labels returns each frame's Text in a new slice, root first.
func (s *Stack) Labels() []string {
	labels := make([]string, 0, s.Depth())
	for ; s != nil; s = s.parent {
		labels = append(labels, s.frame.Text())
	}
	slices.Reverse(labels)
	return labels
}

// Table interns frames and stacks. Its zero value is ready; one goroutine uses it at a time.
type Table struct {
	frames Interner[Frame]
	stacks map[edge]*Stack
}

type edge struct {
	parent *Stack
	frame  *Frame
}

// Frame returns the table's one copy of f.
func (t *Table) Frame(f Frame) *Frame { return t.frames.Intern(f) }

// Push returns the stack of parent calling leaf. Frames count as equal when their pointers are.
func (t *Table) Push(parent *Stack, leaf *Frame) *Stack {
	key := edge{parent, leaf}
	if known, ok := t.stacks[key]; ok {
		return known
	}
	if t.stacks == nil {
		t.stacks = map[edge]*Stack{}
	}
	added := &Stack{parent: parent, frame: leaf, depth: parent.Depth() + 1}
	t.stacks[key] = added
	return added
}

// Stack returns the stack of the frames, given root first.
func (t *Table) Stack(frames ...*Frame) *Stack { return t.pushAll(nil, frames) }

// pushAll returns the stack of s calling the frames, given outermost first.
func (t *Table) pushAll(s *Stack, frames []*Frame) *Stack {
	for _, f := range frames {
		s = t.Push(s, f)
	}
	return s
}

// Len returns how many frames and stacks the table holds.
func (t *Table) Len() int { return len(t.frames) + len(t.stacks) }
