package read

import (
	"context"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// saved is a copy of a process that is gone, with the process's code.
type saved struct {
	walk.Copy
	code *walk.Process
	// reads counts how often its memory was asked for.
	reads int
}

// save copies the whole stack of sleeper.c, and then ends the process.
func save(t *testing.T, frames int) *saved {
	target := testproc.Start(t, testproc.Build(t, "testdata/sleeper.c"), strconv.Itoa(frames))
	var call *proc.Syscall
	testproc.Eventually(t, "it sleeps", func() bool {
		call = proc.SyscallOf(target.PID)
		return call != nil && call.SurvivesStop()
	})
	modules := module.NewCache()
	t.Cleanup(modules.Close)
	live := modules.NewSpace(target.PID)
	live.Reload()
	// A process's memory comes in whole pages, and read plans count on that.
	start := call.SP - arch.Host.RedZone
	pages := unwind.Memory{{Address: start &^ (arch.PageSize - 1), Data: make([]byte, 1<<20)}}
	pages[0].Data = pages[0].Data[:live.Read(pages[0].Address, pages[0].Data)]
	stack := unwind.Region{Address: start, Data: pages.From(start)}
	s := &saved{Copy: walk.Copy{Registers: call.Registers(), Memory: unwind.Memory{stack}, Exact: true}}
	space := modules.NewForeignSpace(func(address uint64, into []byte) int {
		s.reads++
		return copy(into, pages.From(address))
	})
	space.SetMappings(live.Mappings())
	s.code = walk.NewProcess(space)
	live.Close()
	target.Ends()
	_ = syscall.Kill(target.PID, syscall.SIGKILL)
	return s
}

// shape counts the frames of descend, which all but the innermost call from one site, and names the marks.
func shape(addresses *walk.Addresses) (descents int, marks []string) {
	counts := map[*module.Site]int{}
	for _, site := range addresses.Sites {
		counts[site]++
		descents = max(descents, counts[site]+1)
		if site.Module == nil {
			marks = append(marks, site.Frame.Name)
		}
	}
	return descents, marks
}

func TestASavedCopyIsReadWithoutItsProcess(t *testing.T) {
	s := save(t, 10)
	outcome := new(Step).Read(&Thread{Process: s.code}, s.Copy)
	if descents, marks := shape(outcome.Addresses); descents != 10 || marks != nil || outcome.ShortStack || s.reads != 0 {
		t.Errorf("got %d frames of descend and the marks %q, after %d reads: %+v", descents, marks, s.reads, outcome)
	}
}

func TestAShortCopyIsTruncatedAndTeachesTheNext(t *testing.T) {
	s := save(t, 400)
	thread, short := &Thread{Process: s.code}, s.Copy
	short.Memory = unwind.Memory{{Address: s.Memory[0].Address, Data: s.Memory[0].Data[:thread.Extent.Window()]}}
	var step Step
	outcome := step.Read(thread, short)
	if descents, marks := shape(outcome.Addresses); descents >= 400 || !slices.Equal(marks, []string{stacks.Truncated}) || !outcome.ShortStack {
		t.Errorf("got %d frames of descend and the marks %q: %+v", descents, marks, outcome)
	}
	outcome = step.Read(thread, step.Walker.CopyOffCPU(s.code, &thread.Extent, s.Registers))
	if descents, marks := shape(outcome.Addresses); descents != 400 || marks != nil {
		t.Errorf("the next copy has %d frames of descend and the marks %q", descents, marks)
	}
	if top := thread.Extent.Top; top <= s.Registers.SP()+400*100 || top > s.Memory[0].Address+uint64(len(s.Memory[0].Data)) {
		t.Errorf("the top of the stack is taken to be %#x", top)
	}
}

func TestAVeryDeepStackLosesItsMiddle(t *testing.T) {
	s := save(t, 5000)
	outcome, _ := new(Step).ReadOffCPU(&Thread{Process: s.code}, OffCPU{Registers: s.Registers, Exact: true})
	sites := outcome.Addresses.Sites
	if _, marks := shape(outcome.Addresses); len(sites) != 2*walk.KeptFrames+1 || sites[walk.KeptFrames].Frame.Name != stacks.Omitted || len(marks) != 1 {
		t.Errorf("got %d frames, with the marks %q", len(sites), marks)
	}
}

func TestAThreadThatRunsDuringItsCopyHasNoResult(t *testing.T) {
	s := save(t, 3)
	outcome, unmoved := new(Step).ReadOffCPU(&Thread{Process: s.code}, OffCPU{Registers: s.Registers, Unmoved: func() bool { return false }})
	if unmoved || outcome.Addresses != nil {
		t.Errorf("got %+v", outcome)
	}
}

func TestASleepIsKnownAgainOnlyByAllItsReturnAddresses(t *testing.T) {
	s := save(t, 5)
	var step Step
	step.Read(&Thread{Process: s.code}, s.Copy)
	var known walk.KnownSleeps[string]
	slots := step.Walker.Slots()
	known.Learn(s.Registers.PC(), s.Registers.SP(), slots, "first")
	at := &proc.Syscall{PC: s.Registers.PC(), SP: s.Registers.SP()}
	if stack, _ := known.Recognise(at, s.code); stack != "first" {
		t.Errorf("the same sleep is %q", stack)
	}
	s.Memory.From(slots[len(slots)-1].Address)[0]++
	if stack, found := known.Recognise(at, s.code); found {
		t.Errorf("a sleep with another root is %q", stack)
	}
}

// beyondTop wants a word that lies beyond the copied stack, and learns where from the first copy.
type beyondTop struct {
	address uint64
	copies  int
	found   bool
}

func (*beyondTop) Prepare(context.Context, []*walk.Process) error { return nil }
func (*beyondTop) Forget(*walk.Process)                           {}

func (b *beyondTop) Plan(_ *walk.Process, notes *any) readplan.Plan {
	if *notes == nil {
		return nil
	}
	return readplan.Plan{{Hops: []readplan.Hop{{Offset: int64(b.address), Size: 8}}}}
}

func (b *beyondTop) Extract(walked *Walked, _ *rounds.Result) Request {
	b.copies++
	*walked.Notes = true
	b.found = len(walked.Copy.From(b.address)) >= 8
	return Request{Short: !b.found}
}

func TestASleeperIsCopiedAgainWithThePlanThatItsCopyAskedFor(t *testing.T) {
	s := save(t, 3)
	wanted := &beyondTop{address: s.Memory[0].Address + uint64(len(s.Memory[0].Data)) - 8}
	step, thread := Step{Extractors: []Extractor{wanted}}, &Thread{Process: s.code}
	new(Step).Read(thread, s.Copy) // This teaches where the stack ends.
	if outcome, _ := step.ReadOffCPU(thread, OffCPU{Registers: s.Registers, Exact: true}); !wanted.found || wanted.copies != 2 || outcome.ShortPlan {
		t.Errorf("got %+v, and %+v", wanted, outcome)
	}
}
