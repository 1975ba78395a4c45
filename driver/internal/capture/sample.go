package capture

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Reasons for a capture to have no value.
const (
	notCopied = "the memory that it needs was not copied, since its address could not be foreseen"
	gdbFailed = "gdb failed while it worked on it"
)

// Sample is the captures of one copy. It implements rounds.Captured.
type Sample struct {
	gdb.Captured
	// LacksMemory says that a value is missing which the process had, and LacksRegisters that a stop would tell more
	// of a sleeping thread.
	LacksMemory, LacksRegisters bool

	capturer *Capturer
	layout   *layout
	guesses  *guesses
	tid      int
	// space is asked why memory is missing. It is nil once the sample has left the sampling goroutine.
	space     *module.Space
	addresses *walk.Addresses
	copy      walk.Copy
	size      int
	// frames holds the innermost frame at each site that has programs, or may turn out to.
	frames map[*module.Site]*frame

	// mayWait lets evaluate wait for gdb, and unfinished says that it would have had to.
	mayWait, unfinished bool
	// absent holds the addresses in modules whose pages the process did not have in memory.
	absent []uint64
	// betterNextTime says that another copy would hold memory that this one lacks.
	betterNextTime bool
	// forGDB holds the captures for which gdb wanted more than the copy, and depth the number of frames among which
	// it has to look for their functions.
	forGDB []stacks.Capture
	depth  int
}

func (c *Capturer) newSample(walked *read.Walked, addresses *walk.Addresses) *Sample {
	s := &Sample{
		capturer: c, layout: c.layoutOf(walked.Process), tid: walked.TID,
		space: walked.Process.Space, addresses: addresses, copy: walked.Copy,
	}
	s.guesses, _ = (*walked.Notes).(*guesses)
	lookup := &module.Lookup{Space: s.space, OnlyKnown: true}
	s.frames = framesAt(s.wantedSites(), s.copy, lookup)
	return s
}

// wantedSites returns the sites at which the innermost frames of the captures' functions may be.
func (s *Sample) wantedSites() (wanted []*module.Site) {
	for i, capture := range s.capturer.captures {
		if isGlobal(capture) {
			continue
		}
		for _, site := range s.addresses.Sites {
			compiled, known := s.capturer.knownAt(s.layout, site)
			if (!known || compiled.of(i) != nil) && !slices.Contains(wanted, site) {
				wanted = append(wanted, site)
			}
			if compiled.of(i) != nil {
				break
			}
		}
	}
	return wanted
}

// Finish returns the values, and counts them in the run's summary. It may wait for gdb.
func (s *Sample) Finish() map[string]string {
	if s.hasSlowWork() {
		s.doSlowWork()
	}
	s.capturer.meter.Captured(s.Values, s.Reasons)
	return s.Values
}

// Size returns about how many bytes the sample keeps in memory until it is finished.
func (s *Sample) Size() int { return s.size }

// Applies says whether the stack has any capture, with a value or without.
func (s *Sample) Applies() bool { return len(s.Values)+len(s.Reasons) > 0 }

// InFunction says whether the stack has the function of a capture.
func (s *Sample) InFunction() bool {
	return s.Applies() && slices.ContainsFunc(s.capturer.captures, func(capture stacks.Capture) bool {
		return !isGlobal(capture) && slices.Contains(s.names(), capture.Name)
	})
}

// SameCaptures says whether the same captures apply to two stacks.
func (s *Sample) SameCaptures(other *Sample) bool { return slices.Equal(s.names(), other.names()) }

func (s *Sample) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.Values)), maps.Keys(s.Reasons))
	slices.Sort(names)
	return names
}

func (s *Sample) hasSlowWork() bool { return s.unfinished || len(s.absent) > 0 }

// doSlowWork does what may wait for gdb or for a file.
func (s *Sample) doSlowWork() {
	if s.unfinished {
		s.mayWait = true
		s.evaluate()
	}
	for _, address := range s.absent {
		if bringIn(s.tid, address) {
			s.betterNextTime = true
			s.LacksMemory = true
		}
	}
	s.absent = nil
	s.dropCopy()
}

// bringIn has the kernel fetch a page of a module, such as that of a string which the process has not looked at
// itself, and says whether it did. Any other page may be one that a read would have to wait for without end.
func bringIn(tid int, address uint64) bool {
	return proc.ReadMemory(tid, address, make([]byte, 1)) == 1
}

// keepCopy lets an unfinished sample outlive the engine's buffers.
func (s *Sample) keepCopy() {
	s.space = nil
	if !s.unfinished {
		s.dropCopy()
		return
	}
	s.copy.Memory = s.copy.Memory.Clone()
	s.copy.Planned = s.copy.Planned.Clone()
	s.size = s.copy.Memory.Size() + s.copy.Planned.Size()
}

func (s *Sample) dropCopy() {
	s.copy = walk.Copy{}
	s.frames = nil
	s.space = nil
}

// evaluate works out the values, and learns from them what the thread's next copy should hold. Unless it may wait, it
// gives up at the first thing that needs gdb, and leaves the sample unfinished.
func (s *Sample) evaluate() {
	s.Captured = gdb.Captured{}
	s.unfinished = false
	globals := s.globals()
	var needed []bytecode.Chain
	var untranslated []stacks.Capture
	for i, capture := range s.capturer.captures {
		p, f := globals.of(i), leafOf(s.copy)
		if !isGlobal(capture) {
			p, f = s.innermost(i)
		}
		if _, given := s.Values[capture.Name]; given || s.unfinished { // Of captures with one name, the first value counts.
			continue
		}
		if p == nil && s.mayLieBeyond(capture) || p != nil && !s.run(capture.Name, p, f) {
			untranslated = append(untranslated, capture)
		}
		if p != nil && f != nil {
			needed = append(needed, s.chainsToGuess(capture, p, f)...)
		}
	}
	if s.unfinished || len(untranslated) > 0 && !s.canWait() {
		return
	}
	if len(untranslated) > 0 {
		needed = append(needed, s.readByGDB(untranslated)...)
	}
	s.learn(needed)
}

// chainsToGuess returns the chains that a capture has needed in this copy, unless every plan has them anyway.
func (s *Sample) chainsToGuess(capture stacks.Capture, p *program, f *frame) []bytecode.Chain {
	if isGlobal(capture) && s.Reasons[capture.Name] != notCopied {
		return nil
	}
	here := bytecode.Tracer{Frame: &f.Frame, Stack: s.copy.Memory[0]}
	p.trace(&here)
	chains := here.Chains()
	if isGlobal(capture) { // Its chains vary only if they depend on a value, such as an index.
		var anywhere bytecode.Tracer
		p.trace(&anywhere)
		if reflect.DeepEqual(chains, anywhere.Chains()) {
			return nil
		}
	}
	return chains
}

// canWait says whether evaluate may wait for gdb, and leaves the sample unfinished if not.
func (s *Sample) canWait() bool {
	s.unfinished = !s.mayWait
	return s.mayWait
}

func (s *Sample) globals() programs {
	globals := s.capturer.knownGlobals(s.layout)
	if globals == nil && s.canWait() {
		return s.capturer.compileGlobals(s.layout)
	}
	return globals
}

// innermost returns the program of a capture in the innermost frame of its function. The frame is nil if its
// registers could not be recovered.
func (s *Sample) innermost(capture int) (*program, *frame) {
	for _, site := range s.addresses.Sites {
		compiled, known := s.capturer.knownAt(s.layout, site)
		if !known && !s.canWait() {
			break
		}
		if !known {
			compiled = s.capturer.compileAt(s.layout, site)
		}
		if p := compiled.of(capture); p != nil {
			return p, s.frames[site]
		}
	}
	return nil, nil
}

// mayLieBeyond says whether a capture's function may be among the frames that only gdb can unwind to.
func (s *Sample) mayLieBeyond(capture stacks.Capture) bool {
	return s.addresses.Unfinished != nil && !isGlobal(capture) && s.canWait() && mayBeOn(s.capturer.namer.Name(s.addresses), capture)
}

// run adds a program's outcome to the sample, or returns false if gdb has to take over.
func (s *Sample) run(name string, p *program, f *frame) bool {
	switch {
	case p.missing != "":
		// An alternative that is meant for another program must not hide why the right one has failed.
		s.Miss(name, cmp.Or(s.Reasons[name], p.missing))
		return true
	case f == nil:
		return false
	case p.clobberedByCalls && f.inCall:
		s.Miss(name, gdb.Clobbered)
		return true
	case p.untranslated != "":
		s.capturer.noteSlow(name, p.untranslated)
		return false
	}
	f.Memory = &s.copy
	value, err := p.fetch(&f.Frame)
	if err != nil {
		s.Miss(name, s.explain(err))
		return true
	}
	text, formatted := p.format(value)
	if formatted {
		s.Give(name, text)
	}
	return formatted
}

// explain returns the reason for a program's failure, and notes what would mend it.
func (s *Sample) explain(err error) (reason string) {
	if errors.Is(err, bytecode.ErrRegister) {
		s.LacksRegisters = true
	}
	if address, lacks := errors.AsType[bytecode.MemoryError](err); lacks && s.processHad(uint64(address)) {
		s.LacksMemory = true
		return notCopied
	}
	return err.Error()
}

// processHad says whether a better plan could have copied the memory at an address.
func (s *Sample) processHad(address uint64) bool {
	if address < arch.PageSize {
		return false
	}
	if s.space == nil || s.space.Read(address, make([]byte, 1)) == 1 {
		return true
	}
	if module.FindModule(s.layout.mappings, address) != nil {
		s.absent = append(s.absent, address)
	}
	return false
}

// learn passes the chains that this copy needed on to the thread's guesses.
func (s *Sample) learn(needed []bytecode.Chain) {
	if len(needed) == 0 {
		return
	}
	s.capturer.mu.Lock()
	defer s.capturer.mu.Unlock()
	s.guesses.observe(needed, &s.copy)
	if (s.LacksMemory || len(s.absent) > 0 || s.guesses.plan == nil) && s.guesses.replan() {
		s.layout.latestGuess = s.guesses.plan
		s.betterNextTime = s.LacksMemory
	}
}
