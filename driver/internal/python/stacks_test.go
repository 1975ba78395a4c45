package python_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/driver/internal/python"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// describe writes a sample as "thread: class, wait: root;leaf".
func describe(s *stacks.Sample) string {
	wait := ""
	if s.Wait != nil {
		wait = waiting.Describe(s.Wait)
	}
	return fmt.Sprintf("%s: %v, %s: %s", s.Thread.Name, new(waiting.Classifier).Class(s), wait, folded(s.Stack))
}

// awaitDump takes single rounds until each pattern matches a thread of one of them.
func awaitDump(t *testing.T, o driver.Options, labeler stacks.Labeler, patterns ...string) {
	t.Helper()
	o.Rounds = 1
	var lines, lacking []string
	defer func() {
		if t.Failed() {
			t.Logf("nothing matches\n%s\nin\n%s", strings.Join(lacking, "\n"), strings.Join(lines, "\n"))
		}
	}()
	testproc.Eventually(t, "the threads are as expected", func() bool {
		lines = nil
		run(t, o, labeler, func(round stacks.Round) {
			for i := range round.Samples {
				lines = append(lines, describe(&round.Samples[i]))
			}
		})
		lacking = slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
			return slices.ContainsFunc(lines, regexp.MustCompile(pattern).MatchString)
		})
		return len(lacking) == 0
	})
}

var waitsOfThreads = []string{
	`^MainThread: .*;<module>;`,
	`^pool_0: idle, waits for condition.*;Thread._bootstrap;Thread._bootstrap_inner;Thread.run;_worker;`,
	`^pool_2: idle, `,
	`^locked: locked, waits for lock .*;Thread.run;logged.<locals>.wrapper;Ledger.größe;Ledger.größe.<locals>.nested;`,
	`^joins: idle, waits for a thread to end: .*;Thread.join;`,
	`^queue-get: idle, .*;Queue.get;Condition.wait;`,
	`^simple-get: idle, .*;take;`,
	`^queue-put: blocked, .*;Queue.put;Condition.wait;`,
	`^future: blocked, .*;Future.result;Condition.wait;`,
	`^stuck-loop: blocked, .*;Handle._run;(.*;)?handler;`,
	`^idle-loop: idle, .*;BaseEventLoop._run_once;\w+.select;`,
	`^callback: .*;sort_in_c;(.*;)?ffi_call;(.*;)?qsort(_r)?;(.*;)?compare;[^;]*sleep|^callback: .*;sort_in_c;.*qsort.*;compare;[^;]*select`,
	`^python3[.\d]*: .*;from_c;`,
	`^deep: .*\[frames omitted\](;descend){100,};`,
}

func TestWaitsAndNamesOfThreads(t *testing.T) {
	everyPython(t, func(t *testing.T, interpreter string) {
		p := testproc.Start(t, interpreter, "testdata/waits.py")
		bothEngines(t, func(t *testing.T, engine driver.Engine) {
			awaitDump(t, driver.Options{PIDs: []int{p.PID}, Engine: engine}, stacks.Labeler{}, waitsOfThreads...)
		})
	})
}

func TestLabels(t *testing.T) {
	testproc.SkipIfShort(t, "Python")
	o := driver.Options{PIDs: []int{testproc.Start(t, debianPython, "testdata/waits.py").PID}, Engine: driver.Snapshot}
	source, _ := os.ReadFile("testdata/waits.py") // The test fails below without it.
	before, _, _ := strings.Cut(string(source), "# the line of the lock")
	awaitDump(t, o, stacks.Labeler{Lines: true}, fmt.Sprintf(`^locked: .*nested \(waits.py:%d\);`, strings.Count(before, "\n")+1))
	awaitDump(t, o, stacks.Labeler{InterpreterFrames: true},
		`^locked: locked, .*;_PyEval_EvalFrameDefault;Thread._bootstrap;.*nested;.*PyThread_acquire_lock_timed;`,
		`^pool_0: idle, .*;_worker;.*PyThread_acquire_lock_timed;`)
}

func TestThreadIsSelectedByItsNewName(t *testing.T) {
	testproc.SkipIfShort(t, "Python")
	bothEngines(t, func(t *testing.T, engine driver.Engine) {
		p := testproc.Start(t, debianPython, "testdata/waits.py")
		o := driver.Options{PIDs: []int{p.PID}, Engine: engine, Selection: stacks.Selection{Name: regexp.MustCompile("^(MainThread|locked|renamed)$")}}
		var names []string
		runUntil(t, o, stacks.Labeler{}, func(round stacks.Round) (done bool) {
			for _, s := range round.Samples {
				if !slices.Contains(names, s.Thread.Name) {
					names = append(names, s.Thread.Name)
					if s.Thread.Name == "locked" {
						p.Ask("renamed")
					}
				}
			}
			return slices.Contains(names, "renamed")
		})
		if slices.Sort(names); !slices.Equal(names, []string{"MainThread", "locked", "renamed"}) {
			t.Errorf("the threads were %q", names)
		}
	})
}

func TestInterpreterAsLibraryInAContainer(t *testing.T) {
	testproc.SkipIfShort(t, "Python")
	script, _ := os.ReadFile("testdata/waits.py") // The test fails below without it.
	program := testproc.Build(t, "testdata/embed.c", "-I/usr/include/python3.11", "-lpython3.11", "-no-pie", "-fno-pic")
	cmd := exec.Command(program, string(script))
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids}
	p := testproc.StartCommand(t, cmd)
	p.Line()
	bothEngines(t, func(t *testing.T, engine driver.Engine) {
		awaitDump(t, driver.Options{PIDs: []int{p.PID}, Engine: engine}, stacks.Labeler{},
			`^MainThread: .*;main;serve;<module>;`, `^pool_1: idle, .*;_worker;`, `^locked: locked, .*nested;`)
	})
}

func TestGILHasAnOwner(t *testing.T) {
	everyPython(t, func(t *testing.T, interpreter string) {
		if strings.Contains(interpreter, "freethreading") {
			t.Setenv("PYTHON_GIL", "1")
		}
		p := testproc.Start(t, interpreter, "testdata/gil.py")
		bothEngines(t, func(t *testing.T, engine driver.Engine) {
			awaitDump(t, driver.Options{PIDs: []int{p.PID}, Engine: engine}, stacks.Labeler{},
				`^hog: working, : .*;hog;match`, `^server-\d: locked, waits for lock GIL, held by hog \(\d+\): .*;serve;`)
		})
	})
}

func TestSharesAgreeWithTheProgramsClock(t *testing.T) {
	everyPython(t, func(t *testing.T, interpreter string) {
		if !*proof && interpreter != debianPython {
			return
		}
		p := testproc.Start(t, interpreter, "testdata/shares.py")
		// Rounds arrive late, so the program says between which two moments it has counted, and the run goes on past them.
		const counted, rate = 3 * time.Second, 2000
		var first, last map[string]int
		functions := map[time.Duration]string{}
		var end time.Duration
		began := time.Now()
		info := runUntil(t, driver.Options{PIDs: []int{p.PID}, Engine: driver.Kernel, Rate: rate}, stacks.Labeler{}, func(round stacks.Round) bool {
			functions[round.Time] = ""
			if frames := pythonFrames(round.Samples[0].Stack); len(frames) > 2 {
				functions[round.Time] = frames[2].Name
			}
			if first == nil {
				first = testproc.ParseCounts(p.Ask(""))
			} else if last == nil && time.Since(time.Unix(0, int64(first["now"]))) > counted {
				last = testproc.ParseCounts(p.Ask(""))
				end = time.Since(began)
			}
			return last != nil && round.Time > end
		})
		counts, rounds := map[string]int{}, 0
		for at, function := range functions {
			if now := int(info.Start.Add(at).UnixNano()); first["now"] <= now && now < last["now"] {
				counts[function]++
				rounds++
			}
		}
		for _, name := range []string{"parse", "Page.render", "nap"} {
			got := 100 * float64(counts[name]) / float64(rounds)
			want := 100 * float64(last[name]-first[name]) / float64(last["now"]-first["now"])
			t.Logf("%s: %.1f%% of the samples, and %.1f%% by the clock", name, got, want)
			if !(math.Abs(got-want) <= 3) {
				t.Errorf("%s is more than 3 points off", name)
			}
		}
	})
}

func TestUnknownVersionGetsNativeFramesAndANote(t *testing.T) {
	source := filepath.Join(t.TempDir(), "future.c")
	const text = `#include <stdio.h>
#include <unistd.h>
const unsigned long Py_Version = 0x036300f0;
char PyCode_Type[8];
void Py_GetVersion(void) {}
int main(void) { puts("ready"); fflush(stdout); for (;;) pause(); }`
	if err := os.WriteFile(source, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	p := testproc.Start(t, testproc.Build(t, source, "-rdynamic"))
	var stack string
	info := run(t, driver.Options{PIDs: []int{p.PID}, Engine: driver.Snapshot, Rounds: 1}, stacks.Labeler{}, func(round stacks.Round) {
		stack = folded(round.Samples[0].Stack)
	})
	if notes := strings.Join(info.Notes, "\n"); !strings.Contains(stack, ";main;") || !strings.Contains(notes, "no Python frames: it is Python 3.99") {
		t.Errorf("the stack is %s, and the notes are %q", stack, notes)
	}
}

func TestLinesAgreeWithTheInterpreters(t *testing.T) { everyPython(t, python.CheckLines) }

func TestOffsetsAgreeWithTheHeaders(t *testing.T) { everyPython(t, python.CheckOffsets) }

// Under a launched command nothing is known beforehand: not the interpreter, nor its child, nor threads that live for one request.
func TestCommandWithAChildAndShortThreads(t *testing.T) {
	testproc.SkipIfShort(t, "Python")
	const script = `
import os, threading, time
def request():
    time.sleep(0.02)
time.sleep(1)
os.fork()
while True:
    thread = threading.Thread(target=request)
    thread.start()
    thread.join()`
	bothEngines(t, func(t *testing.T, engine driver.Engine) {
		cmd := exec.Command(debianPython, "-c", script)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		t.Cleanup(func() {
			if cmd.Process != nil {
				_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
				_ = cmd.Wait()
			}
		})
		sleeping, named := map[int]int{}, 0
		runUntil(t, driver.Options{Command: cmd, Children: true, Engine: engine}, stacks.Labeler{}, func(round stacks.Round) (done bool) {
			for _, s := range round.Samples {
				if stack := folded(s.Stack); s.Thread.TID != s.Thread.PID && strings.Contains(stack, "sleep") {
					sleeping[s.Thread.PID]++
					named += strings.Count(stack, ";Thread.run;request;")
				}
			}
			return sleeping[cmd.Process.Pid] >= 100
		})
		total := 0
		for _, count := range sleeping {
			total += count
		}
		if len(sleeping) != 2 || named < total*9/10 {
			t.Errorf("%d samples have Python frames, of these by process: %v", named, sleeping)
		}
	})
}
