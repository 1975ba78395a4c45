package gdb

import (
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// MaxDepth is the depth at which gdb's unwinding is given up.
const MaxDepth = 200_000

// Sites returns what is known of the code at a PC, or nil where there is no code.
type Sites func(pc unwind.PC) *module.Site

// Backtrace is the frames of a thread that can be trusted, leaf first. Their addresses lie within
// their current instructions.
type Backtrace struct {
	Frames   []Frame
	Complete bool
	// Returns holds the return addresses that gdb found.
	Returns []uint64

	// guessedFrom is the number of frames before the first that gdb found without CFI, or 0.
	guessedFrom int
}

// Backtrace reads the stack of a stopped thread. Where gdb has no CFI it guesses, and goes on
// through garbage, so its guesses are kept only if they lead through code to a root.
//
// If the first thousand frames do not reach the root, tryWalk is called, unless it is nil. If that returns true, the
// caller has the stack already. Then gdb does not look for the root, which among 100,000 frames takes it many seconds.
func (s *Session) Backtrace(timeout time.Duration, thread string, sites Sites, tryWalk func() bool) (*Backtrace, error) {
	const whole = 2 * walk.KeptFrames
	b := &Backtrace{}
	frames, err := s.ListFrames(timeout, thread, 0, whole)
	if err != nil {
		return b, err
	}
	Locate(frames, sites, false)
	deep := b.add(frames) && len(frames) > whole
	taken := !b.Complete && tryWalk != nil && tryWalk()
	if deep && !b.Complete && !taken {
		err = s.addRoot(timeout, thread, sites, b)
	}
	b.dropGuesses()
	return b, err
}

// Vet is Backtrace for all of a thread's frames, which were listed and located before.
func Vet(frames []Frame) *Backtrace {
	b := &Backtrace{}
	b.add(frames)
	b.dropGuesses()
	if len(b.Frames) > 2*walk.KeptFrames {
		b.Frames = slices.Replace(b.Frames, walk.KeptFrames, len(b.Frames)-walk.KeptFrames, omitted)
	}
	return b
}

var omitted = Frame{Frame: stacks.Frame{Name: stacks.Omitted}}

// Locate finds the sites of frames, up to the first that is not in code. returned says whether the first
// has a return address.
func Locate(frames []Frame, sites Sites, returned bool) {
	for i := range frames {
		f := &frames[i]
		f.Returned = returned
		f.Site = sites(unwind.PC{Address: f.Address, Return: returned})
		if f.Site == nil {
			return
		}
		if !f.Inlined {
			returned = f.Name != stacks.SignalHandler && f.Site.Frame.Name != stacks.SignalHandler
		}
	}
}

func (b *Backtrace) dropGuesses() {
	if !b.Complete && b.guessedFrom > 0 {
		b.Frames = b.Frames[:min(b.guessedFrom, len(b.Frames))]
	}
}

// ListFrames returns the frames from level first to last, as far as there are any.
func (s *Session) ListFrames(timeout time.Duration, thread string, first, last int) ([]Frame, error) {
	reply, err := s.Run(timeout, fmt.Sprintf("-stack-list-frames --thread %s --no-frame-filters %d %d", thread, first, last))
	if Refused(err) {
		return nil, nil
	}
	return Frames(reply), err
}

// addRoot adds the outermost frames of a deep stack, and omits its middle.
func (s *Session) addRoot(timeout time.Duration, thread string, sites Sites, b *Backtrace) error {
	b.Frames = b.Frames[:walk.KeptFrames]
	reply, err := s.Run(timeout, fmt.Sprintf("-stack-info-depth --thread %s %d", thread, MaxDepth))
	depth := int(reply.Uint("depth"))
	if Refused(err) || depth >= MaxDepth {
		return nil
	} else if err != nil {
		return err
	}
	frames, err := s.ListFrames(timeout, thread, depth-walk.KeptFrames, depth)
	b.Frames = append(b.Frames, omitted)
	Locate(frames, sites, true)
	b.add(frames)
	if !b.Complete {
		b.Frames = b.Frames[:walk.KeptFrames]
	}
	return err
}

// add takes located frames up to the root, or to the first that is not in code, and says if it took all.
func (b *Backtrace) add(frames []Frame) bool {
	for _, f := range frames {
		if f.Site == nil {
			return false
		}
		pc := unwind.PC{Address: f.Address, Return: f.Returned}
		b.Frames = append(b.Frames, Frame{Frame: f.Site.Join(f.Frame), Address: pc.Within(), Site: f.Site})
		if f.Inlined {
			continue
		}
		if f.Returned {
			b.Returns = append(b.Returns, f.Address)
		}
		if f.Site.Root {
			b.Complete = f.Site.Switch == nil // gdb cannot follow Go to its other stack.
			return false
		}
		if f.Site.Row == nil && b.guessedFrom == 0 {
			b.guessedFrom = len(b.Frames)
		}
	}
	return true
}

// Named returns frames with their full names and their addresses in their modules. The thread need not be stopped.
func (s *Session) Named(frames []Frame) ([]stacks.Frame, error) {
	named := make([]stacks.Frame, len(frames))
	for i, f := range frames {
		named[i] = f.Frame
		if !f.Inlined {
			var err error
			named[i].Name, err = s.knownFullName(f)
			if err != nil {
				return slices.Clip(named[:i]), err
			}
		}
		if f.Site != nil {
			named[i] = f.Site.Finish(named[i], s.options.DebugDirs)
		}
	}
	return named, nil
}

// knownFullName is FullName with a cache.
func (s *Session) knownFullName(f Frame) (string, error) {
	const maxCached = 1 << 16
	if name, known := s.fullNames[f.Frame]; known {
		return name, nil
	}
	name, err := s.FullName(Patience, f, f.Address)
	if err != nil {
		return "", err
	}
	s.fullNames.Put(f.Frame, name, maxCached)
	return name, nil
}

// Levels returns the frames whose index is their level in gdb: those before any that were omitted.
func (b *Backtrace) Levels() []Frame {
	if i := slices.IndexFunc(b.Frames, func(f Frame) bool { return f.Name == stacks.Omitted }); i >= 0 {
		return b.Frames[:i]
	}
	return b.Frames
}
