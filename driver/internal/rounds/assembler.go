package rounds

import (
	"cmp"
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"pmprof/driver/internal/kallsyms"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// namedResult is a result with its frames.
type namedResult struct {
	stack, kernel *stacks.Stack
	truncated     bool
	values        map[string]string
}

// Assembler names readings, and puts whole rounds together from their changes. One goroutine uses it.
type Assembler struct {
	// SeesGoroutines says that the rounds have the parked goroutines too, or that the run has said why not.
	SeesGoroutines bool
	// ReadOnly says that the consumer changes no sample.
	ReadOnly bool
	// NoKernelFrames leaves the kernel's frames out, except for the kernel's own threads.
	NoKernelFrames bool

	namer *symbols.Namer
	meter *meter.Meter
	marks interpreterMarks
	gil   gilOwners
	// sawGIL says that some thread has held or awaited a GIL.
	sawGIL bool

	// samples has a sample for each thread, in the order in which they came. places runs alongside it,
	// and indexes leads to both from a thread's key.
	samples   []stacks.Sample
	places    []place
	indexes   map[int]int
	truncated int
	// handedOut is a reused copy of samples, which the consumer may change.
	handedOut []stacks.Sample

	kernelPaths stacks.Cache[string, *stacks.Stack]

	// frames counts the frames of all readings, and unnamed those without a name, by module.
	frames  int
	unnamed map[string]int
}

// place is what the assembler keeps beside each sample.
type place struct {
	key       int
	truncated bool
	gil       GILRole
}

// NewAssembler returns an assembler that counts its rounds in the meter.
func NewAssembler(namer *symbols.Namer, meter *meter.Meter) *Assembler {
	return &Assembler{namer: namer, meter: meter, indexes: map[int]int{}, unnamed: map[string]int{}}
}

// Name waits for the round's readings, and has their addresses named. That can take as long as gdb does.
func (a *Assembler) Name(round Taken) {
	for _, change := range round.Changes {
		if reading := change.Reading; reading != nil && reading.named == nil {
			<-reading.done
			reading.named = a.name(reading.result)
		}
	}
	for _, module := range round.Unused {
		a.namer.Forget(module)
	}
}

func (a *Assembler) name(result Result) *namedResult {
	named := &namedResult{}
	if result.Captured != nil {
		named.values = result.Captured.Finish()
	}
	if result.Addresses != nil {
		named.stack = a.namer.Name(result.Addresses)
	} else {
		named.stack = a.namer.Intern(result.Named)
	}
	if result.Interpreter != "" {
		named.stack = a.marks.mark(markedIn{named.stack, result.Interpreter})
	}
	if result.Addresses == walk.KernelThread { // The kernel's frames are all that it has, so they are always shown.
		var frames []stacks.Frame
		for kernel := a.nameKernel(&result); kernel != nil; kernel = kernel.Parent() {
			frames = append(frames, *kernel.Leaf())
		}
		named.stack = a.namer.Intern(append(frames, *named.stack.Leaf()))
	} else if !a.NoKernelFrames {
		named.kernel = a.nameKernel(&result)
	}
	for stack := named.stack; stack != nil; stack = stack.Parent() {
		frame := stack.Leaf()
		named.truncated = frame.Name == stacks.Truncated || frame.Name == stacks.Lost
		a.noteUnseen(frame.Name, &result)
		if frame.Interpreter { // It is hidden, so it needs no name.
			continue
		}
		a.frames++
		if frame.Name == "" {
			a.countUnnamed(frame.Module)
		}
	}
	return named
}

// nameKernel remembers its results, since a few paths through the kernel make up most samples.
func (a *Assembler) nameKernel(result *Result) *stacks.Stack {
	const maxPaths = 1 << 14
	if len(result.Kernel) == 0 {
		return a.namer.Intern(result.KernelNamed)
	}
	key, _ := binary.Append(nil, binary.NativeEndian, result.Kernel)
	return a.kernelPaths.Load(string(key), func(string) *stacks.Stack {
		frames, err := kallsyms.Frames(result.Kernel, result.KernelOffCPU)
		if err != nil {
			a.meter.Note("the samples have no kernel frames: %v", err)
		}
		return a.namer.Intern(frames)
	}, maxPaths)
}

// Assemble applies the changes of a round that was named, and returns all its samples.
func (a *Assembler) Assemble(round Taken) stacks.Round {
	firstGap := len(a.samples)
	for _, change := range round.Changes {
		if index := a.apply(change); a.samples[index].Stack == nil {
			firstGap = min(firstGap, index)
		}
	}
	a.closeGaps(firstGap)
	a.meter.Delivered(len(a.samples), a.truncated)
	return stacks.Round{Time: round.Time, Samples: a.handOut(), Wakeups: round.Wakeups}
}

// handOut returns the samples for the consumer. With thousands of idle threads, a pass over them is most of a round's cost.
func (a *Assembler) handOut() []stacks.Sample {
	if a.ReadOnly && !a.sawGIL {
		return a.samples
	}
	a.handedOut = append(a.handedOut[:0], a.samples...)
	if a.sawGIL {
		a.gil.apply(a.handedOut, a.places)
	}
	return a.handedOut
}

// apply returns the index of the thread's sample. That has no stack if the thread leaves the rounds.
func (a *Assembler) apply(change Change) int {
	index, known := a.indexes[change.Key]
	if !known {
		index = len(a.samples)
		a.indexes[change.Key] = index
		a.samples = append(a.samples, stacks.Sample{})
		a.places = append(a.places, place{key: change.Key})
	}
	sample := stacks.Sample{Thread: change.Thread, Activity: change.Activity, Wait: change.Wait, Count: 1}
	truncated := false
	a.places[index].gil = 0
	if reading := change.Reading; reading != nil {
		sample.Stack = reading.named.stack
		sample.Kernel = reading.named.kernel
		sample.Vars = reading.named.values
		truncated = reading.named.truncated
		a.places[index].gil = reading.result.GIL
		a.sawGIL = a.sawGIL || reading.result.GIL != 0
	}
	if a.places[index].truncated {
		a.truncated--
	}
	if truncated {
		a.truncated++
	}
	a.samples[index] = sample
	a.places[index].truncated = truncated
	return index
}

// closeGaps removes the samples without a stack, of which there is none before first.
func (a *Assembler) closeGaps(first int) {
	kept := first
	for index := first; index < len(a.samples); index++ {
		key := a.places[index].key
		if a.samples[index].Stack == nil {
			delete(a.indexes, key)
			continue
		}
		a.samples[kept] = a.samples[index]
		a.places[kept] = a.places[index]
		a.indexes[key] = kept
		kept++
	}
	a.samples = a.samples[:kept]
	a.places = a.places[:kept]
}

func (a *Assembler) countUnnamed(module string) {
	const maxModules = 1000
	if len(a.unnamed) >= maxModules && a.unnamed[module] == 0 {
		module = "others"
	}
	a.unnamed[module]++
}

// NoteUnnamed warns if many frames so far have no name, and says in which modules most of them are.
func (a *Assembler) NoteUnnamed() {
	const mostModules = 5
	var modules []string
	share := 0.0
	for module, count := range a.unnamed {
		share += float64(count) / float64(a.frames)
		modules = append(modules, module)
	}
	slices.SortFunc(modules, func(x, y string) int { return cmp.Or(a.unnamed[y]-a.unnamed[x], cmp.Compare(x, y)) })
	modules = modules[:min(len(modules), mostModules)]
	for i := range modules {
		modules[i] = path.Base(modules[i])
	}
	a.meter.NoteIf(share >= 0.1, "%.0f%% of the frames have no name, for lack of symbols in %s; 'pmprof doctor -p PID' tells what to install",
		share*100, strings.Join(modules, ", "))
}
