package walk

import (
	"slices"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
)

// ones is memory in which every byte below end is 1.
type ones struct{ end uint64 }

func (o ones) Read(address uint64, into []byte) int {
	into = into[:min(uint64(len(into)), o.end-min(address, o.end))]
	for i := range into {
		into[i] = 1
	}
	return len(into)
}

func TestACopyEndsAtTheTopOfTheStackOrOfTheMemory(t *testing.T) {
	const sp = 0x100000
	for _, c := range []struct{ top, end, want uint64 }{
		{top: sp + 512, end: 2 * sp, want: 512},
		{top: 0, end: sp + 4096, want: 4096},
		{top: sp - 512, end: 2 * sp, want: FirstWindow - arch.Host.RedZone},
		{top: sp + 2*FirstWindow, end: 2 * sp, want: FirstWindow - arch.Host.RedZone},
	} {
		plan := Buffer{Source: ones{c.end}, Stack: make([]byte, FirstWindow), Top: c.top}
		plan.Fill(sp)
		if got := plan.Copy(arch.Registers{}).Memory.From(sp); uint64(len(got)) != c.want {
			t.Errorf("%+v: got %d bytes", c, len(got))
		}
	}
}

func TestAnExtentGrowsOnlyForMemoryThatIsThere(t *testing.T) {
	const sp, end = 0x100000, 0x900000
	process := NewProcess(module.NewCache().NewForeignSpace(ones{end}.Read))
	for name, c := range map[string]struct {
		walk           unwind.Walk
		again          bool
		window, others int
	}{
		"a whole stack":   {unwind.Walk{End: unwind.Complete, Top: sp + 64}, false, FirstWindow, 0},
		"a deeper stack":  {unwind.Walk{End: unwind.LacksMemory, Missing: sp + FirstWindow}, true, 4 * FirstWindow, 0},
		"a wild address":  {unwind.Walk{End: unwind.LacksMemory, Missing: end}, false, FirstWindow, 0},
		"a further stack": {unwind.Walk{End: unwind.LacksMemory, Moves: 1, Base: 8 * sp, Missing: 8 * sp}, true, FirstWindow, 1},
	} {
		w := Walker{Walk: c.walk, process: process, copy: Copy{Memory: unwind.Memory{{Address: sp}}}}
		var extent Extent
		if again := w.Adapt(&extent); again != c.again || extent.Window() != c.window || len(extent.Others) != c.others {
			t.Errorf("%s: got %v and %+v", name, again, extent)
		}
	}
}

func TestACopyThatHeldTwoStacksIsNotCutToTheFirst(t *testing.T) {
	w := Walker{Walk: unwind.Walk{End: unwind.Complete, Moves: 1, Top: 0x1040}, copy: Copy{Memory: unwind.Memory{{Address: 0x1000}}}}
	w.process = NewProcess(module.NewCache().NewForeignSpace(ones{}.Read))
	var extent Extent
	if w.Adapt(&extent); extent.Top != 0 {
		t.Errorf("the next copy ends at %#x", extent.Top)
	}
	extent.Others = []Span{{0x8000, 0x1000}}
	signalContext := uint64(arch.Host.SignalContextOffset + 8*len(arch.Host.SignalContext))
	if w.Adapt(&extent); extent.Top < w.Top+signalContext {
		t.Errorf("with the second stack known, the next copy ends at %#x, within a signal frame", extent.Top)
	}
}

func TestAHeaderIsCopiedWhileItsModuleIsNewOrOnceItWasReplaced(t *testing.T) {
	var list watchlist
	stable, replaced := &module.Mapping{HeaderAddress: 0x1000}, &module.Mapping{HeaderAddress: 0x2000}
	if !list.wants(stable) || !list.wants(replaced) || len(list.spans()) != 2 {
		t.Errorf("at first it copies %v", list.spans())
	}
	list.distrust(replaced)
	for range probation + 1 {
		list.tick()
	}
	if list.wants(stable) || !slices.Equal(list.spans(), []Span{{0x2000, headerSize}}) {
		t.Errorf("later it copies %v", list.spans())
	}
}
