package waits

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// turns plays an engine that takes its rounds late, on turns.c.
type turns struct {
	testing.TB
	target  *testproc.Process
	files   *proc.Process
	tracker Tracker
	process *Process
	// path is the file that the target has open, and descriptor its number there.
	path       string
	descriptor uint64
	// first and second are the sleeps of the two waiters, as they were while the main thread held the mutex.
	first, second *foundAsleep
}

type foundAsleep struct {
	thread *proc.Thread
	proc.Sleep
}

func startTurns(t testing.TB) *turns {
	e := &turns{TB: t, path: filepath.Join(t.TempDir(), "wal.log")}
	e.target = testproc.StartCommand(t, exec.Command(testproc.Build(t, "testdata/turns.c"), e.path))
	e.descriptor, _ = strconv.ParseUint(e.target.Line(), 10, 32)
	var err error
	if e.files, err = proc.Open(e.target.PID); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.files.Close)
	e.first = e.awaitFutex("first")
	e.target.Ask("")
	e.second = e.awaitFutex("second")
	space := module.NewCache().NewSpace(e.target.PID)
	t.Cleanup(space.Close)
	space.Reload()
	for _, m := range space.Mappings() {
		if m.Module != nil {
			m.Module.Symbol(0) // Otherwise a scan reads the tables, at a time of its own.
		}
	}
	e.process = e.tracker.Process(e.target.PID, space.Mappings)
	t.Cleanup(e.process.Close)
	return e
}

func (e *turns) awaitFutex(name string) (found *foundAsleep) {
	testproc.Eventually(e, name+" waits", func() bool {
		for _, tid := range e.files.Threads() {
			thread := e.files.Thread(tid)
			e.Cleanup(thread.Close)
			runs, _ := thread.Runs()
			call, _ := thread.Syscall()
			if has, _ := thread.Name(); has == name && call != nil && call.Call == unix.SYS_FUTEX {
				found = &foundAsleep{thread, proc.Sleep{Syscall: *call, Runs: runs}}
				return thread.StillIn(&found.Sleep)
			}
		}
		return false
	})
	return found
}

// note ends a sleep, with the memory around its futex as it is now.
func (e *turns) note(f *foundAsleep) {
	f.Ended = true
	f.Noted = new(proc.Noted)
	proc.ReadMemory(e.target.PID, f.Args[0]-proc.NotedBefore, f.Noted.Memory[:])
}

func (e *turns) follow(f *foundAsleep) *Sleep {
	s := e.process.Examine(f.thread, &f.Sleep, stacks.Sleeping)
	s.Follow(nil)
	return s
}

// round takes a round, in which each of the sleeps must be for the mutex and have the owner.
func (e *turns) round(owner int, sleeps ...*Sleep) {
	e.Helper()
	e.tracker.BeginRound()
	e.tracker.Refresh(false, func(int, int) {})
	for _, s := range sleeps {
		if got := s.Wait(); got.Kind != stacks.WaitLock || got.Object != "turn" || got.Owner != owner {
			e.Errorf("thread %d has %+v, want the owner %d", s.thread.TID, got, owner)
		}
	}
}

func TestALaterOwnerIsNotShownAtAnEarlierInstant(t *testing.T) {
	for name, engineKnows := range map[string]bool{"the engine knows of the end": true, "it does not yet": false} {
		t.Run(name, func(t *testing.T) {
			e := startTurns(t)
			e.target.Ask("")
			e.note(e.first)
			e.first.Ended = engineKnows
			e.tracker.BeginBatch()
			first, second := e.follow(e.first), e.follow(e.second)
			e.round(0, first, second)
			first.End()
			e.round(e.first.thread.TID, second)
		})
	}
}

func TestAnEarlierOwnerHoldsUntilAWaiterIsWoken(t *testing.T) {
	e := startTurns(t)
	e.tracker.BeginBatch()
	first, second := e.follow(e.first), e.follow(e.second)
	e.round(e.target.PID, first, second)
	e.target.Ask("")
	e.first.Ended = true
	e.tracker.BeginBatch()
	e.round(e.target.PID, first, second)
	first.End()
	e.round(e.first.thread.TID, second)
}

func TestAWaitThatTimedOutHasTheOwnerThatWasNoted(t *testing.T) {
	e := startTurns(t)
	e.note(e.second)
	e.second.Noted.TimedOut = true
	e.target.Ask("")
	e.tracker.BeginBatch()
	e.round(e.target.PID, e.follow(e.second))
}

func TestWithUnseenWaitersAnOwnerTakesTwoReadings(t *testing.T) {
	e := startTurns(t)
	e.tracker.SomeThreads = true
	e.target.Ask("")
	e.tracker.BeginBatch()
	second := e.follow(e.second)
	e.round(0, second)
	e.round(0, second)
	e.tracker.BeginBatch()
	e.round(e.first.thread.TID, second)
}

// ended returns a sleep in a call on the target's descriptor, which is over.
func (e *turns) ended(call int64, noted proc.Noted) *foundAsleep {
	at := e.first.Syscall
	at.Call, at.Args[0] = call, e.descriptor
	return &foundAsleep{e.first.thread, proc.Sleep{Syscall: at, Ended: true, Noted: &noted}}
}

func TestAnEndedSleepNamesOnlyTheFileThatWasNoted(t *testing.T) {
	e := startTurns(t)
	same := statLink(e.path)
	other := proc.File{Device: same.Device, Mode: same.Mode, Inode: same.Inode + 1}
	pipe := proc.File{Device: pipeDevice(), Mode: unix.S_IFIFO, Inode: 77}
	e.tracker.BeginBatch()
	for _, c := range []struct {
		call   int64
		noted  proc.Noted
		kind   stacks.WaitKind
		object string
	}{
		{unix.SYS_FSYNC, proc.Noted{File: same, Path: "wal.log"}, stacks.WaitFile, e.path},
		{unix.SYS_FSYNC, proc.Noted{File: other, Path: "wal.log"}, stacks.WaitFile, ".../wal.log"},
		{unix.SYS_FSYNC, proc.Noted{File: same, Path: "deleted"}, stacks.WaitFile, ".../deleted"},
		{unix.SYS_FLOCK, proc.Noted{File: same, Path: "wal.log"}, stacks.WaitLock, e.path},
		{unix.SYS_READ, proc.Noted{File: pipe}, stacks.WaitPipe, "pipe:[77]"},
		{unix.SYS_READ, proc.Noted{File: proc.File{Device: 15, Inode: 1}, Path: "[timerfd]"}, stacks.WaitTimer, ""},
		{unix.SYS_READ, proc.Noted{}, stacks.WaitOther, ""},
		{unix.SYS_OPENAT, proc.Noted{Path: "/mnt/slow"}, stacks.WaitFile, "/mnt/slow"},
	} {
		if got := e.follow(e.ended(c.call, c.noted)).Wait(); got.Kind != c.kind || got.Object != c.object {
			t.Errorf("%+v with %q: got %+v, want %s %q", c.noted.File, c.noted.Path, got, c.kind, c.object)
		}
	}
}

func TestReleasedLocksOfGlibcAreStillLocks(t *testing.T) {
	const start, timeout = 0x7000, 0x9000
	var released window
	binary.NativeEndian.PutUint64(released[:], uint64(os.Getpid())) // Something else lies before it.
	for name, c := range map[string]struct{ offset, expected, timeout uint64 }{
		"a mutex with a timeout": {0, 2, timeout}, "a reader": {8, 3, 0}, "a writer after readers": {8, 2, 0}, "a writer": {12, 3, 0},
	} {
		call := proc.Syscall{Args: [6]uint64{start + c.offset, futexWaitBitset | futexPrivate, c.expected, c.timeout}}
		if got := recognise(&call, &released, caller{library: "libc.so.6", isLibc: true}); got.kind != stacks.WaitLock || got.offset != c.offset {
			t.Errorf("%s: got %s at offset %d", name, got.kind, got.offset)
		}
	}
}

// BenchmarkEndedSleep gives the cost of a round with one short sleep that is like the one before.
func BenchmarkEndedSleep(b *testing.B) {
	e := startTurns(b)
	e.note(e.first)
	e.tracker.BeginBatch()
	file := e.ended(unix.SYS_FSYNC, proc.Noted{File: statLink(e.path), Path: "wal.log"})
	for name, sleep := range map[string]*foundAsleep{"mutex": e.first, "file": file} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				e.tracker.BeginRound()
				s := e.follow(sleep)
				e.tracker.Refresh(false, func(int, int) {})
				s.End()
			}
		})
	}
}
