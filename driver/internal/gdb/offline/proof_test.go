package offline

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/epilogue"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
)

var proofSize = flag.Int("proof", 1000, "how many copied stacks to hold against gdb")

func TestMain(m *testing.M) { testproc.Main(m) }

// TestWalkAgreesWithGDB has the walk and gdb unwind the same copies.
func TestWalkAgreesWithGDB(t *testing.T) {
	testproc.SkipIfShort(t, "10 seconds")
	compiled := func(compiler, source string, flags ...string) func(*testing.T) int {
		return func(t *testing.T) int {
			program := testproc.BuildWith(t, compiler, testproc.Source(source), flags...)
			return testproc.Start(t, program, "mixed", "mixed", "mixed", "realigned-asleep", "signalled-asleep").PID
		}
	}
	programs := map[string]func(*testing.T) int{
		"gcc":                compiled("gcc", "shapes.c"),
		"gcc, not PIE":       compiled("gcc", "shapes.c", "-no-pie"),
		"gcc, static":        compiled("gcc", "shapes.c", "-static"),
		"gcc, stripped":      compiled("gcc", "shapes.c", "-s"),
		"clang":              compiled("clang", "shapes.c"),
		"clang, debug_frame": compiled("clang", "shapes.c", "-fno-asynchronous-unwind-tables"),
		"musl":               compiled("musl-gcc", "shapes.c"),
		"musl, static":       compiled("musl-gcc", "shapes.c", "-static"),
		"g++":                compiled("g++", "work.cc"),
		"clang++":            compiled("clang++", "work.cc"),
		"Rust":               compiled("rustc", "work.rs"),
		"Go":                 compiled("go", "work.go"),
		"redis-server":       func(t *testing.T) int { return testproc.StartRedis(t).PID },
		"python3.11": func(t *testing.T) int {
			testproc.SkipIfShort(t, "python3.11")
			const script = "import json, re\nprint('ready', flush=True)\nwhile 1: re.sub(r'\\d', lambda m: m[0], json.dumps(sorted(range(99), key=str)))"
			return testproc.Start(t, "/usr/bin/python3.11", "-c", script).PID
		},
	}
	var all, musl tally
	for name, start := range programs {
		t.Run(name, func(t *testing.T) {
			sum, got := &all, compare(t, start(t), *proofSize/(len(programs)-2)+1, asItIs)
			if strings.HasPrefix(name, "musl") {
				sum = &musl
			}
			sum.add(got)
			if t.Logf("%+v", got); got.complete < got.stacks*9/10 {
				t.Error("too few stacks are complete")
			}
		})
	}
	if t.Logf("with musl %+v, the others %+v", musl, all); all.differing+musl.differing > max(1, (all.stacks+musl.stacks)/1000) {
		t.Error("too many stacks differ")
	}
}

// TestWalkWithoutCFIAgreesWithGDB hides the CFI from the walk alone. gdb cannot get through code that
// really has none.
func TestWalkWithoutCFIAgreesWithGDB(t *testing.T) {
	got := compare(t, testproc.StartRedis(t).PID, *proofSize/5, func(space *module.Space) unwind.Code { return withoutCFI{&module.Lookup{Space: space}} })
	if t.Logf("%+v", got); got.complete < got.stacks*9/10 || got.differing > max(1, got.stacks/1000) {
		t.Fail()
	}
}

func asItIs(space *module.Space) unwind.Code { return &module.Lookup{Space: space} }

type withoutCFI struct{ *module.Lookup }

// Place keeps the rows of roots and signal frames, and of callers that never return, such as main.
func (w withoutCFI) Place(pc unwind.PC) *unwind.Place {
	place := w.Lookup.Place(pc)
	if place == nil || place.Root || place.Row == unwind.SignalRow {
		return place
	}
	inferred := epilogue.Row(w.Bytes, pc.Address, pc.Return)
	if inferred == nil && pc.Return {
		return place
	}
	return &unwind.Place{Inferred: inferred}
}

// tally counts stacks. Those that are partly compared have a frame without CFI, past which gdb guesses.
type tally struct{ stacks, complete, partly, differing int }

func (t *tally) add(other tally) {
	*t = tally{t.stacks + other.stacks, t.complete + other.complete, t.partly + other.partly, t.differing + other.differing}
}

func compare(t *testing.T, pid, count int, code func(*module.Space) unwind.Code) (got tally) {
	program, err := gdb.Find("")
	if err != nil {
		t.Fatal(err)
	}
	b, err := startSession(gdb.Options{Program: program})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	library := module.NewCache()
	defer library.Close()
	space := library.NewSpace(pid)
	space.Reload()
	copies := takeCopies(t, pid, count, space.Mappings()[0].Module.GoroutinePlan())
	space.Reload()
	if err := b.Layout.Match(space.Mappings()); err != nil {
		t.Fatal(err)
	}
	for _, c := range copies {
		var w unwind.Walk
		got.stacks++
		if w.Run(c.Registers, c.Memory, code(space)); w.End == unwind.Complete {
			got.complete++
		}
		var ours []uint64
		for i, frame := range w.Frames {
			ours = append(ours, frame.Address)
			// gdb does not know the signal trampoline of a stripped musl either, nor the way on from Go's system stack.
			if site := space.Site(frame.PC); i+1 < len(w.Frames) && (site.Row == nil || site.Switch != nil || site.Row.Signal && !site.Module.HasCFI()) {
				got.partly++
				break
			}
		}
		b.show(viewOf(c))
		// Past a root that only we know of, or where we stop, gdb goes on through garbage.
		if theirs, names := physicalFrames(t, b, ours); !slices.Equal(ours, theirs) {
			t.Logf("the walk found %x,\ngdb found %x: %s", ours, theirs, names)
			got.differing++
		}
	}
	return got
}

// physicalFrames returns as many frames as ours has, of those that gdb does not call inlined or a
// tail call. Asking it that is slow, and needless when the addresses leave no doubt.
func physicalFrames(t *testing.T, b *session, ours []uint64) (addresses []uint64, names []string) {
	count := len(ours)
	frames, err := b.ListFrames(gdb.Patience, thread, 0, 10*count+50)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range frames {
		if !f.Inlined && len(addresses) < count {
			addresses = append(addresses, f.Address)
		}
	}
	if slices.Equal(addresses, ours) {
		return addresses, nil
	}
	addresses = nil
	for level, f := range frames {
		if len(addresses) == count {
			break
		}
		info, _ := b.Run(gdb.Patience, gdb.CLI("info frame level %d", level))
		if !strings.Contains(info.Text, " inlined into frame") && !strings.Contains(info.Text, " tail call frame") {
			addresses, names = append(addresses, f.Address), append(names, f.Name)
		}
	}
	return addresses, names
}

// takeCopies prefers threads that are running, whose stacks vary.
func takeCopies(t *testing.T, pid, count int, plan readplan.Plan) (copies []walk.Copy) {
	osthread.Run(func() {
		tracer, err := ptrace.NewTracer()
		if err != nil {
			t.Error(err)
			return
		}
		defer tracer.Close()
		memory := proc.NewMemory(pid)
		memory.Reopen()
		defer memory.Close()
		for tids := proc.ThreadIDs(pid); len(copies) < count; time.Sleep(rand.N(200 * time.Microsecond)) {
			stop := &ptrace.Stop{TID: tids[rand.IntN(len(tids))], Buffer: walk.Buffer{Source: memory, Stack: make([]byte, 128<<10)}}
			if status, _ := proc.ReadStatus(stop.TID); status.State != 'R' && rand.IntN(20) > 0 {
				continue
			}
			var planned unwind.Memory
			stop.Inspect = func(stop *ptrace.Stop) {
				if plan != nil {
					result, registers := readplan.NewResult(), stop.Context.Registers()
					result.Run(plan, &registers, arch.Host.ThreadPointer(stop.TID, &stop.Context), memory)
					planned = result.Memory
				}
			}
			if err := tracer.Start(stop); err != nil {
				t.Error(fmt.Errorf("stop %d: %w", stop.TID, err))
				return
			}
			for tracer.Take() == nil {
				tracer.Wait(time.Now().Add(time.Second))
			}
			c := stop.Copy()
			c.Memory = append(c.Memory, planned...)
			copies = append(copies, c)
		}
	})
	return copies
}
