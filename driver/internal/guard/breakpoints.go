package guard

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// sweeperName is the name of the guard of a gdb that plants breakpoints. Such a gdb must not be
// hurried or killed, nor simply told to exit.
const sweeperName = "pmguard-traps"

// Sweeper is pmprof's side of a guard that has gdb remove its breakpoints if pmprof dies.
type Sweeper struct {
	cmd      *exec.Cmd
	lifeline io.WriteCloser
}

// StartSweeper starts the guard of a gdb from gdb.StartFollowing that is about to attach to the
// process. With leased set, the guard also acts when pmprof is suspended.
func StartSweeper(session *gdb.Session, pid int, leased bool) (*Sweeper, error) {
	cmd, lifeline, _, err := spawn(sweeperName, session, pid, strconv.FormatBool(leased))
	if err != nil {
		return nil, err
	}
	return &Sweeper{cmd, lifeline}, nil
}

// Finish ends the guard. Unless gdb has detached, the guard first frees the process.
func (s *Sweeper) Finish(detached bool) {
	if detached {
		_, _ = s.lifeline.Write([]byte{'\n'}) // this fails only if the guard has done its work and exited
	}
	_ = s.lifeline.Close()
	_ = s.cmd.Wait()
}

// sweep is the main function of this kind of guard.
func sweep(target, debugger *os.Process, leased bool) {
	pmprof := os.Getppid()
	reportReady(sweeperName)
	if awaitDismissal(pmprof, leased) {
		return
	}
	in := os.NewFile(gdbInputFD, "gdb's input")
	_, _ = in.WriteString("\n") // pmprof may have died in the middle of a command
	session := &gdb.Session{Client: mi.NewClient(os.NewFile(gdbOutputFD, "gdb's output"), in, nil), PID: debugger.Pid}
	session.StopAll()
	_ = session.DetachAll() // there is nobody left to tell
	_ = debugger.Kill()
	for alive(debugger) {
		time.Sleep(pollInterval)
	}
	undoStop(target)
}

// awaitDismissal waits for pmprof. It returns true if pmprof needs no guard any more, and false if
// pmprof is gone or, with leased set, has been suspended for longer than the lease.
func awaitDismissal(pmprof int, leased bool) bool {
	lastAwake := time.Now()
	for leased && !readable(pmprofFD) {
		if proc.State(pmprof) != 'T' {
			lastAwake = time.Now()
		} else if time.Since(lastAwake) > lease {
			return false
		}
	}
	n, _ := unix.Read(pmprofFD, make([]byte, 1))
	return n > 0
}
