package waits_test

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// glibcWaits has a pattern for each thread of waits.c, over "KIND CALL OBJECT by OWNER".
var glibcWaits = map[string]string{
	"mutex":         "lock futex plain by keeper",
	"recursive":     "lock futex recursive by keeper",
	"robust":        "lock futex robust by keeper",
	"inheriting":    "lock futex inheriting by keeper",
	"member":        `lock futex account\+8 by keeper`,
	"timed":         "lock futex recursive by keeper",
	"abandoned":     "lock futex abandoned",
	"shared":        "lock futex 0x[0-9a-f]+000 by other",
	"reader":        "lock futex written by keeper",
	"writer":        "lock futex written by keeper",
	"after_readers": "lock futex being_read",
	"handmade":      "other futex lookalike",
	"condition":     `condition futex queue\+64`,
	"semaphore":     "condition futex empty",
	"join":          "join futex by keeper",
	"joiner":        "join futex by joined deadlocked",
	"joined":        "lock futex joiners_lock by joiner deadlocked",
	"left":          "lock futex second by right deadlocked",
	"right":         "lock futex first by left deadlocked",
	"child":         "child wait4 other by other",
	"any_child":     "child wait4",
	"flock":         "lock flock /.*/whole by other",
	"fcntl":         "lock fcntl /.*/ranges by other",
	"ofd":           "lock fcntl /.*/ranges by third",
	"full_pipe":     `pipe write pipe:\[\d+\]`,
	"fifo":          "pipe read /.*/fifo",
	"open":          "file open(at)? lonely",
	"terminal":      "file read /dev/(pts/)?ptmx",
	"tcp":           "socket read 127.0.0.1:PORT",
	"accept":        `socket read 127.0.0.1:\d+`,
	"udp":           "socket recvfrom 127.0.0.1:PORT",
	"unix_client":   "socket read server.sock",
	"unix_server":   "socket accept server.sock",
	"eventfd":       "other read eventfd",
	"poll":          `poll \w+`,
	"timer":         `timer \w+`,
	"keeper":        `(signal pause|poll ppoll)`,
}

func with(base, changes map[string]string) map[string]string {
	all := maps.Clone(base)
	maps.Copy(all, changes)
	return all
}

// Until a stop makes it read again, the thread "reused" sleeps on a pipe that its descriptor no longer leads to.
var undisturbed = map[string]string{"reused": "pipe read"}

var muslWaits = with(glibcWaits, map[string]string{
	"mutex": "lock futex plain", "member": `lock futex account\+8`, "reader": "lock futex written", "writer": "lock futex written",
	"condition": "condition futex",
})

// target is waits.c with every thread asleep.
type target struct {
	pid  int
	port string
}

func startTarget(t *testing.T, program string, wrapper ...string) target {
	t.Helper()
	command := slices.Concat(wrapper, []string{program, t.TempDir()})
	p := testproc.StartCommand(t, exec.Command(command[0], command[1:]...))
	started := target{p.PID, p.Line()}
	if len(wrapper) > 0 {
		started.pid = proc.Children(p.PID, p.PID)[0]
	}
	awaitSleep(t, started.pid)
	p.Ask("")
	awaitSleep(t, started.pid)
	return started
}

func awaitSleep(t *testing.T, pid int) {
	t.Helper()
	var last string
	testproc.Eventually(t, "every thread stays asleep", func() bool {
		before := last
		last = ""
		for _, tid := range proc.ThreadIDs(pid) {
			call := proc.SyscallOf(tid)
			if status, _ := proc.ReadStatus(tid); call == nil || status.State != 'S' {
				last = ""
				return false
			}
			last += fmt.Sprint(*call)
		}
		return last == before
	})
}

func eachRound(t *testing.T, o driver.Options, each func(stacks.Round)) {
	t.Helper()
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	if err := sampler.Run(context.Background(), func(round stacks.Round) error { each(round); return nil }); err != nil {
		t.Fatal(err)
	}
}

// describe names the owner by asking /proc about its id, which proves that the id is one of ours.
func describe(wait *stacks.Wait) string {
	if wait == nil {
		return "nothing"
	}
	words := []string{string(wait.Kind), wait.Call, wait.Object}
	if wait.Owner != 0 {
		status, _ := proc.ReadStatus(wait.Owner)
		words = append(words, "by", status.Name)
	}
	if wait.Deadlocked {
		words = append(words, "deadlocked")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// expect checks a round. Threads go by their ids, since a core file has no names.
func (p target) expect(t *testing.T, round stacks.Round, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, s := range round.Samples {
		status, _ := proc.ReadStatus(s.Thread.TID)
		got[status.Name] = describe(s.Wait)
	}
	for name, pattern := range want {
		if !regexp.MustCompile("^" + strings.ReplaceAll(pattern, "PORT", p.port) + "$").MatchString(got[name]) {
			t.Errorf("%s: got %q, want %q", name, got[name], pattern)
		}
	}
}

func (p target) expectDump(t *testing.T, engine driver.Engine, want map[string]string) {
	t.Helper()
	eachRound(t, driver.Options{PIDs: []int{p.pid}, Engine: engine, Rounds: 1}, func(round stacks.Round) { p.expect(t, round, want) })
}

func TestEveryKindOfWaitAndOwner(t *testing.T) {
	for _, engine := range []driver.Engine{driver.Auto, driver.Snapshot, driver.GDB} {
		t.Run(string(engine), func(t *testing.T) {
			p := startTarget(t, testproc.Build(t, "testdata/waits.c"))
			if engine == driver.GDB { // Attaching stops every thread, and leaves the timed waits in restart_syscall.
				p.expectDump(t, engine, glibcWaits)
			} else {
				p.expectDump(t, engine, with(glibcWaits, undisturbed))
			}
		})
	}
}

func TestOtherBuilds(t *testing.T) {
	testproc.SkipIfShort(t, "musl-gcc")
	for name, c := range map[string]struct {
		compiler, flag string
		want           map[string]string
	}{
		"frame pointers": {"gcc", "-fno-omit-frame-pointer", glibcWaits},
		"static glibc":   {"gcc", "-static", glibcWaits},
		"musl":           {"musl-gcc", "-O2", muslWaits},
		"static musl":    {"musl-gcc", "-static", muslWaits},
		"stripped":       {"gcc", "-s", map[string]string{"mutex": `lock futex 0x\w+ by keeper`, "handmade": `other futex 0x\w+`}},
	} {
		t.Run(name, func(t *testing.T) {
			startTarget(t, testproc.BuildWith(t, c.compiler, "testdata/waits.c", c.flag)).expectDump(t, driver.Auto, c.want)
		})
	}
}

// A second container has the same ids, and must not be taken for the first.
func TestInAContainer(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	container := []string{"unshare", "--pid", "--net", "--fork", "--mount-proc", "sh", "-c", `ip link set lo up && exec "$0" "$1"`}
	program := testproc.Build(t, "testdata/waits.c")
	startTarget(t, program, container...)
	p := startTarget(t, program, container...)
	eachRound(t, driver.Options{PIDs: []int{p.pid}, Rounds: 1}, func(round stacks.Round) {
		p.expect(t, round, glibcWaits)
		for _, s := range round.Samples {
			if owner, err := proc.ReadStatus(s.Wait.Owner); err == nil && owner.TGID != p.pid && owner.Parent != p.pid {
				t.Errorf("%s waits for a thread of the other container", s.Thread.Name)
			}
		}
	})
}

func TestACoreFile(t *testing.T) {
	p := startTarget(t, testproc.Build(t, "testdata/waits.c"))
	core := filepath.Join(t.TempDir(), "core")
	if out, err := exec.Command(testproc.GDB(), "-nx", "-batch", "-p", strconv.Itoa(p.pid), "-ex", "gcore "+core).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	want := map[string]string{"shared": `lock futex 0x\w+`, "flock": "lock flock", "timer": "timer clock_nanosleep"}
	for _, name := range strings.Fields("mutex robust inheriting timed abandoned reader handmade condition join left right") {
		want[name] = glibcWaits[name]
	}
	eachRound(t, driver.Options{Core: core}, func(round stacks.Round) { p.expect(t, round, want) })
}

func TestAPageFault(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	p := target{pid: testproc.Start(t, testproc.Build(t, "testdata/fault.c")).PID}
	awaitSleep(t, p.pid)
	p.expectDump(t, driver.Auto, map[string]string{"fault": "fault"})
}

// The kernel engine relies on a waiter being woken at each change, so only the snapshot engine can follow relay.c.
func TestTheOwnerChangesWhileAWaiterSleeps(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, "testdata/relay.c"))
	owners := map[string]bool{}
	eachRound(t, driver.Options{PIDs: []int{p.PID}, Engine: driver.Snapshot, Rounds: 60, Rate: 200}, func(round stacks.Round) {
		for _, s := range round.Samples {
			if s.Thread.Name == "starved" && s.Wait != nil && s.Wait.Owner != 0 {
				owners[s.Wait.OwnerName] = true
			}
		}
	})
	if !maps.Equal(owners, map[string]bool{"one": true, "two": true}) {
		t.Errorf("the owners were %v", owners)
	}
}

func TestAStrippedRustMutexIsALockAndACondvarIsNot(t *testing.T) {
	p := target{pid: testproc.Start(t, testproc.Build(t, "testdata/rustlocks.rs", "-Cstrip=symbols")).PID}
	awaitSleep(t, p.pid)
	for _, engine := range []driver.Engine{driver.Auto, driver.Snapshot} {
		p.expectDump(t, engine, map[string]string{"mutex": `lock futex 0x\w+`, "condvar": `other futex 0x\w+`})
	}
}
