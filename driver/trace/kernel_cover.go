package trace

import (
	"errors"
	"maps"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/driver/trace/internal/follow"
	"pmprof/driver/trace/internal/uprobe"
)

// kernelCoverer catches the first call of each function with uprobes.
type kernelCoverer struct {
	*coverer
	*kernelSession
	// covered holds the modules of each process that have their probes.
	covered map[*image]map[placed]bool
	// owners holds the process that each one's calls count for. For the child of a vfork, that is the parent.
	owners map[*image]*process
}

func newKernelCoverer(c *coverer) *kernelSession {
	k := &kernelCoverer{coverer: c, covered: map[*image]map[placed]bool{}, owners: map[*image]*process{}}
	k.kernelSession = newKernelSession(c.run, k)
	return k.kernelSession
}

func (k *kernelCoverer) prepare(m *module.Module, program bool) error {
	k.watch(m, program)
	return nil
}

func (k *kernelCoverer) started(p, parent *image) {
	k.covered[p] = map[placed]bool{}
	k.owners[p] = p.process
	if parent != nil {
		p.modules = maps.Clone(parent.modules)
		if p.sharesMemory {
			k.owners[p] = k.owners[parent]
		}
	}
	k.list(k.owners[p])
}

func (k *kernelCoverer) addProbes(p *image) (err error) {
	for _, m := range p.code.Mappings() {
		if m.Module != nil && !k.covered[p][placeOf(m)] {
			k.covered[p][placeOf(m)] = true
			err = errors.Join(err, k.cover(p, m))
		}
	}
	return err
}

// cover gives a probe to each function of a module that is watched.
func (k *kernelCoverer) cover(p *image, m *module.Mapping) error {
	owner := k.owners[p]
	var probes []uprobe.Probe
	var starts []uint64
	for _, s := range k.watch(m.Module, m.Module.Path == p.program).symbols {
		if at, safe := k.uprobeFor(m.Module, s.Start); safe {
			probes = append(probes, uprobe.Probe{Address: at.Address, Once: true})
			starts = append(starts, s.Start)
		}
	}
	var a *attachment
	a, err := k.attach(p, m, probes, func(h *uprobe.Hit) {
		if h.Outcome == uprobe.FirstCall {
			k.reached(owner, m.Module, starts[h.Index])
		}
		if err := a.Fired(h); err != nil && proc.Alive(p.PID) {
			k.note("hot functions of %s keep their probes, and run slowly: %v", m.Module.Path, err)
		}
	})
	if a != nil {
		a.onDetach = func() { delete(k.covered[p], placeOf(m)) }
	}
	return err
}

func (k *kernelCoverer) ended(p *image, _ time.Time) {
	delete(k.covered, p)
	delete(k.owners, p)
}

func (k *kernelCoverer) forgetCode(*walk.Process) {}

func (k *kernelCoverer) released(follow.Event) {}

func (k *kernelCoverer) threadEnded(int, time.Time) {}
