package names

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/unwind"
	"pmprof/internal/testproc"
)

var proofSize = flag.Int("proof", 1000, "how many copied stacks to hold against gdb")

func TestMain(m *testing.M) { testproc.Main(m) }

// TestWalkAgreesWithGDB has the walk and gdb unwind the same copies.
func TestWalkAgreesWithGDB(t *testing.T) {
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
			const script = "import json, re\nprint('ready', flush=True)\nwhile 1: re.sub(r'\\d', lambda m: m[0], json.dumps(sorted(range(99), key=str)))"
			return testproc.Start(t, "/usr/bin/python3.11", "-c", script).PID
		},
	}
	total, differing, astray := 0, 0, 0
	for name, start := range programs {
		t.Run(name, func(t *testing.T) {
			count := *proofSize/len(programs) + 1
			complete, wrong, lost := compare(t, start(t), count)
			total, differing, astray = total+count, differing+wrong, astray+lost
			if t.Logf("%d stacks, %d complete, %d differ", count, complete, wrong); complete < count*9/10 && !strings.HasPrefix(name, "musl") {
				t.Error("too few stacks are complete")
			}
		})
	}
	if t.Logf("%d of %d stacks differ, and in %d more gdb left the code where the walk went on", differing, total, astray); differing > total/1000 {
		t.Fail()
	}
}

func compare(t *testing.T, pid, count int) (complete, differing, astray int) {
	program, err := gdb.Find("")
	if err != nil {
		t.Fatal(err)
	}
	b, err := startBackend(gdb.Options{Program: program})
	if err != nil {
		t.Fatal(err)
	}
	defer b.close()
	library := module.NewLibrary()
	defer library.Close()
	copies, space := takeCopies(t, pid, count), library.NewSpace(pid)
	space.Reload()
	if err := b.layout.Match(space.Mappings()); err != nil {
		t.Fatal(err)
	}
	for _, c := range copies {
		var w unwind.Walk
		if w.Run(c.Registers, c.Memory, space); w.End == unwind.Complete {
			complete++
		}
		var ours []uint64
		for _, frame := range w.Frames {
			ours = append(ours, frame.Address)
		}
		b.show(c.view())
		// Past a root that only we know of, or where we stop, gdb goes on through garbage.
		theirs, names := physicalFrames(t, b, ours)
		if slices.Equal(ours, theirs) {
			continue
		}
		t.Logf("the walk found %x,\ngdb found %x: %s", ours, theirs, names)
		// In a stripped musl, gdb does not know the signal trampoline.
		left := slices.IndexFunc(theirs, func(pc uint64) bool { return module.Find(space.Mappings(), pc) == nil })
		if left > 0 && slices.Equal(ours[:left], theirs[:left]) && space.Site(w.Frames[left-1].PC).Row == unwind.SignalRow {
			astray++
		} else {
			differing++
		}
	}
	return complete, differing, astray
}

// physicalFrames returns as many frames as ours has, of those that gdb does not call inlined or a
// tail call. Asking it that is slow, and needless when the addresses leave no doubt.
func physicalFrames(t *testing.T, b *backend, ours []uint64) (addresses []uint64, names []string) {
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
func takeCopies(t *testing.T, pid, count int) (copies []*Copy) {
	ptrace.OnOwnThread(func() {
		tracer, err := ptrace.NewTracer()
		if err != nil {
			t.Error(err)
			return
		}
		defer tracer.Close()
		for tids := proc.ThreadIDs(pid); len(copies) < count; time.Sleep(rand.N(200 * time.Microsecond)) {
			stop := &ptrace.Stop{TID: tids[rand.IntN(len(tids))], Plan: ptrace.Plan{Stack: make([]byte, 128<<10)}}
			if status, _ := proc.ReadStatus(stop.TID); status.State != 'R' && rand.IntN(20) > 0 {
				continue
			}
			if err := tracer.Start(stop); err != nil {
				t.Error(fmt.Errorf("stop %d: %w", stop.TID, err))
				return
			}
			for tracer.Take() == nil {
				tracer.Wait(time.Now().Add(time.Second))
			}
			copies = append(copies, &Copy{Registers: stop.Registers(), Memory: unwind.Memory{stop.Copied}})
		}
	})
	return copies
}
