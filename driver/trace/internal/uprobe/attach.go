package uprobe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/readplan"
)

// MaxInstructions is the length of the longest code that a probe can run.
const MaxInstructions = len(uprobeCode{}.Operations) - 1

// Probe says where a uprobe goes, and what it does at a hit.
type Probe struct {
	// Address is that of a module's file. So is Semaphore, the counter of a USDT probe, unless it is 0.
	Address, Semaphore uint64
	// Once reports only the first hit, without any memory. All probes of a group must agree on it, and the
	// rest does not apply.
	Once bool

	// Condition, unless it is nil, must not give 0. Otherwise nothing is copied.
	Condition bytecode.Code
	Stack     bool
	Plan      readplan.Plan
	// Hold has the thread stop for the follower at each hit.
	Hold bool
	// ReturnAddress, unless it is nil, has it stop too, unless that address and Result are a known Return.
	ReturnAddress bytecode.Code
	Result        uint8
}

// GroupID tells a group from all others. It is the upper half of the cookies, and a probe's index is the lower.
type GroupID uint32

// Group is the probes that were attached together, to one module of one process.
type Group struct {
	ID GroupID
	// Refused holds the indexes of the probes whose instructions the kernel cannot probe.
	Refused []int

	set     *Set
	pid     int
	path    string
	program *ebpf.Program
	points  []point
	// links holds each link with its points.
	links map[link.Link][]point
	// fired holds the probes that are Once and have been hit. It is true for those that are still in place.
	fired map[int]bool
}

// point is a probe as the kernel takes it.
type point struct{ offset, semaphore, cookie uint64 }

func (p point) index() int { return int(uint32(p.cookie)) }

var errDetached = errors.New("the run has ended")

// Attach puts probes into a process, and into no other. path leads to the file that it has mapped.
func (s *Set) Attach(pid int, path string, file *elffile.File, probes []Probe) (*Group, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.detached {
		return nil, errDetached
	}
	s.lastGroup++
	g := &Group{ID: s.lastGroup, set: s, pid: pid, path: path, program: s.loaded.OnHit, links: map[link.Link][]point{}, fired: map[int]bool{}}
	s.groups[g.ID] = g
	for i, probe := range probes {
		p := point{cookie: uint64(g.ID)<<32 | uint64(i)}
		var inFile bool
		if p.offset, inFile = file.FileOffset(probe.Address); !inFile {
			g.Refused = append(g.Refused, i)
			continue
		}
		if probe.Semaphore != 0 {
			p.semaphore, _ = file.FileOffset(probe.Semaphore)
		}
		g.points = append(g.points, p)
		if probe.Once {
			g.program = s.loaded.OnCall
		} else if err := s.configure(p.cookie, pid, probe); err != nil {
			g.detach()
			return nil, err
		}
	}
	if err := g.attach(g.points); err != nil {
		g.detach()
		return nil, err
	}
	return g, nil
}

func (s *Set) configure(cookie uint64, pid int, probe Probe) error {
	condition, errCondition := s.codeKey(probe.Condition)
	returnAddress, errReturn := s.codeKey(probe.ReturnAddress)
	settings := uprobeProbe{
		Pid: uint32(pid), Plan: s.plans.Key(probe.Plan), Condition: condition, ReturnAddress: returnAddress,
		Result: probe.Result, Stack: probe.Stack, Hold: probe.Hold,
	}
	if err := errors.Join(errCondition, errReturn, s.loaded.Probes.Put(cookie, &settings)); err != nil {
		return fmt.Errorf("fill a BPF map: %w", err)
	}
	return nil
}

// codeKey puts code into the kernel, unless it is there, and returns its key. That is 0 for nil.
func (s *Set) codeKey(code bytecode.Code) (uint32, error) {
	if code == nil {
		return 0, nil
	}
	var encoded uprobeCode
	for i, instruction := range code {
		if instruction.Operation == bytecode.OpRegister {
			instruction.Operand = uint64(slices.Index(arch.Host.Saved, uint8(instruction.Operand)))
		}
		encoded.Operations[i] = uint8(instruction.Operation)
		encoded.Operands[i] = instruction.Operand
	}
	if key, known := s.codes[encoded]; known {
		return key, nil
	}
	key := uint32(len(s.codes) + 1)
	if err := s.loaded.Codes.Put(key, &encoded); err != nil {
		return 0, err
	}
	s.codes[encoded] = key
	return key, nil
}

// unsupported is the kernel's own ENOTSUPP.
const unsupported = unix.Errno(524)

// attach links points, in as few links as the kernel allows. One instruction that it cannot probe fails a whole link,
// so that is searched for by halving.
func (g *Group) attach(points []point) error {
	if len(points) == 0 {
		return nil
	}
	if g.set.AttachesMany || len(points) == 1 {
		l, err := g.link(points)
		refused := errors.Is(err, unsupported) || errors.Is(err, unix.ENOEXEC) || errors.Is(err, unix.EINVAL) || errors.Is(err, ebpf.ErrNotSupported)
		switch {
		case err == nil:
			g.links[l] = points
			return nil
		case !refused:
			return err
		case len(points) == 1:
			g.Refused = append(g.Refused, points[0].index())
			return nil
		}
	}
	if err := g.attach(points[:len(points)/2]); err != nil {
		return err
	}
	return g.attach(points[len(points)/2:])
}

func (g *Group) link(points []point) (link.Link, error) {
	file, err := link.OpenExecutable(g.path)
	if err != nil {
		return nil, err
	}
	if !g.set.AttachesMany {
		p := points[0]
		return file.Uprobe("", g.program, &link.UprobeOptions{Address: p.offset, RefCtrOffset: p.semaphore, Cookie: p.cookie, PID: g.pid})
	}
	options := link.UprobeMultiOptions{PID: uint32(g.pid)}
	for _, p := range points {
		options.Addresses = append(options.Addresses, p.offset)
		options.RefCtrOffsets = append(options.RefCtrOffsets, p.semaphore)
		options.Cookies = append(options.Cookies, p.cookie)
	}
	return file.UprobeMulti(nil, g.program, &options)
}

// Fired takes a hit of a probe that is Once. A link can only be replaced as a whole, so a probe that has fired stays
// until one of its link turns out to be hot.
func (g *Group) Fired(h *Hit) error {
	g.set.mu.Lock()
	defer g.set.mu.Unlock()
	if _, known := g.fired[h.Index]; !known {
		g.fired[h.Index] = true
	}
	if h.Outcome != Hot || !g.fired[h.Index] {
		return nil
	}
	for old, points := range g.links {
		if !slices.ContainsFunc(points, func(p point) bool { return p.index() == h.Index }) {
			continue
		}
		var waiting []point
		for _, p := range points {
			if _, fired := g.fired[p.index()]; fired {
				g.fired[p.index()] = false
			} else {
				waiting = append(waiting, p)
			}
		}
		// The new link comes first, so that no call is missed.
		if err := g.attach(waiting); err != nil {
			return err
		}
		delete(g.links, old)
		g.set.closeLater(old)
		break
	}
	return nil
}

// Detach removes the group's probes. They may still report hits for a moment.
func (g *Group) Detach() {
	g.set.mu.Lock()
	defer g.set.mu.Unlock()
	g.detach()
}

func (g *Group) detach() {
	g.closeLinks()
	delete(g.set.groups, g.ID)
	for _, p := range g.points {
		if _, fired := g.fired[p.index()]; fired {
			_ = g.set.loaded.Calls.Delete(p.cookie)
		} else if g.program == g.set.loaded.OnHit {
			_ = g.set.loaded.Probes.Delete(p.cookie)
		}
	}
}

func (g *Group) closeLinks() {
	for l := range g.links {
		g.set.closeLater(l)
	}
	clear(g.links)
}
