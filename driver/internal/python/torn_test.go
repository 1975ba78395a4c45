package python_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver"
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/python"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// churn checks stacks of churn.py against the comments in its source.
type churn struct {
	lines []string
	// checked counts the stacks, missing those without Python frames, and impossible the wrong ones by what is wrong.
	checked, missing int
	impossible       map[string]int
	seen             map[string]bool
}

func newChurn(t *testing.T) *churn {
	source, err := os.ReadFile("testdata/churn.py")
	if err != nil {
		t.Fatal(err)
	}
	return &churn{lines: strings.Split(string(source), "\n"), impossible: map[string]int{}, seen: map[string]bool{}}
}

// check takes Python frames, root first. A function that is not known may only be one of the two that live for a moment.
func (c *churn) check(frames []*stacks.Frame) {
	c.checked++
	if len(frames) == 0 || frames[0].Name == stacks.Omitted {
		c.missing++
		return
	}
	var path []string
	callees := []string{"<module>"}
	for _, f := range frames {
		path = append(path, fmt.Sprintf("%s:%d", f.Name, f.Line))
		c.seen[f.Name] = true
		shortLived := slices.Contains(callees, "aaaa") || slices.Contains(callees, "bbbb")
		if !slices.Contains(callees, f.Name) && (f.Name != "" || !shortLived) {
			c.impossible[strings.Join(path, ";")]++
			return
		}
		_, comment, _ := strings.Cut(c.lines[max(f.Line-1, 0)], "# calls ")
		callees = strings.Fields(comment)
	}
}

func (c *churn) verdict(t *testing.T) {
	t.Logf("%d stacks: %d kinds of impossible ones, and %.2f%% without Python frames",
		c.checked, len(c.impossible), 100*float64(c.missing)/float64(c.checked))
	for path, count := range c.impossible {
		t.Errorf("%d times the impossible stack %s", count, path)
	}
	if c.missing > 5+3*c.checked/100 {
		t.Errorf("%d of %d stacks have no Python frames", c.missing, c.checked)
	}
}

// Every instruction of the interpreter is a moment at which a sample can be taken, so this takes one at each.
func TestNoStackIsTornAtAnyInstruction(t *testing.T) {
	everyPython(t, func(t *testing.T, interpreter string) {
		steps := 10_000
		if *proof {
			steps = 100_000
		}
		p := testproc.Start(t, interpreter, "testdata/churn.py")
		modules := module.NewCache()
		defer modules.Close()
		thread := &read.Thread{Process: walk.NewProcess(modules.NewSpace(p.PID)), PID: p.PID, TID: p.PID}
		defer thread.Process.Close()
		thread.Process.Reload()
		step := read.Step{Extractors: []read.Extractor{python.New(t.Errorf)}}
		c := newChurn(t)
		singleStep(t, p.PID, steps, func(at read.OffCPU) {
			outcome, _ := step.ReadOffCPU(thread, at)
			var frames []*stacks.Frame
			for _, site := range slices.Backward(outcome.Addresses.Sites) {
				if isPython(&site.Frame) {
					frames = append(frames, &site.Frame)
				}
			}
			c.check(frames)
		})
		c.verdict(t)
		if len(c.seen) < 5 {
			t.Errorf("the steps reached only %v", c.seen)
		}
	})
}

func singleStep(t *testing.T, pid, steps int, each func(read.OffCPU)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	must(unix.PtraceSeize(pid))
	defer func() { must(unix.PtraceDetach(pid)) }()
	must(unix.PtraceInterrupt(pid))
	for i := 0; ; i++ {
		_, err := unix.Wait4(pid, nil, unix.WALL, nil)
		must(err)
		if i == steps {
			return
		}
		var context arch.Context
		must(unix.PtraceGetRegs(pid, (*unix.PtraceRegs)(unsafe.Pointer(&context))))
		each(read.OffCPU{Registers: context.Registers(), ThreadPointer: arch.Host.ThreadPointer(pid, &context), Exact: true})
		must(unix.PtraceSingleStep(pid))
	}
}

func TestNoSampleIsTorn(t *testing.T) {
	everyPython(t, func(t *testing.T, interpreter string) {
		bothEngines(t, func(t *testing.T, engine driver.Engine) {
			o, wanted := driver.Options{Engine: engine, Rate: 2000}, 300
			if *proof && engine == driver.Kernel {
				o.Rate, wanted = driver.MaxRate, 100_000
			}
			o.PIDs = []int{testproc.Start(t, interpreter, "testdata/churn.py").PID}
			c := newChurn(t)
			// A thread that waits for a CPU shows one copy in many rounds, and that is checked once.
			var previous *stacks.Stack
			runUntil(t, o, stacks.Labeler{}, func(round stacks.Round) (done bool) {
				if s := round.Samples[0]; s.Stack.Leaf().Name != stacks.Lost && (s.Stack != previous || s.Activity == stacks.OnCPU) {
					c.check(pythonFrames(s.Stack))
					previous = s.Stack
				}
				return c.checked >= wanted
			})
			if c.checked < wanted {
				t.Errorf("only %d of %d samples were taken", c.checked, wanted)
			}
			c.verdict(t)
		})
	})
}
