// Package guard runs a small process that outlives pmprof and gdb, so that however they end, a
// process that gdb had attached to runs on.
//
// gdb stops a thread with SIGSTOP. If gdb is killed, or loses its pipes, before it has taken that
// signal back, the whole process stops. The guard keeps gdb's pipes open, asks gdb to detach once
// pmprof is done or gone, kills it if it does not, and undoes a stop that is left.
package guard

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"pmprof/driver/internal/gdb"
)

const (
	// The guard is this very program, run again under this name. It does not hold "pmprof", so
	// that killing by that name spares it.
	processName = "pmguard"

	// What pmprof tells the guard, a byte each.
	saysStopped = 'T'
	saysRunning = 'R'

	// heartbeat is how often pmprof repeats that, to show that it has not been frozen.
	heartbeat = 250 * time.Millisecond
)

// Guard is pmprof's side of a guard.
type Guard struct {
	says   chan byte
	exited chan struct{}
}

// Start starts a guard for a gdb that is about to attach to the process, and returns once the
// guard is at work. stopped says whether the process is stopped now, and so must stay stopped.
func Start(session *gdb.Session, pid int, stopped bool) (*Guard, error) {
	state := stateByte(stopped)
	cmd, lifeline, err := spawn(processName, session, pid, string(state))
	if err != nil {
		return nil, err
	}
	g := &Guard{says: make(chan byte), exited: make(chan struct{})}
	go func() {
		defer close(g.exited)
		beat := time.NewTicker(heartbeat)
		defer beat.Stop()
		for open := true; open; {
			_, _ = lifeline.Write([]byte{state}) // a guard that has acted is gone
			select {
			case state, open = <-g.says:
			case <-beat.C:
			}
		}
		_ = lifeline.Close()
		_ = cmd.Wait()
	}()
	return g, nil
}

// spawn runs this program again under a name, with gdb's pipes, and waits until it has printed a line.
func spawn(name string, session *gdb.Session, pid int, argument string) (cmd *exec.Cmd, lifeline io.WriteCloser, err error) {
	cmd = &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{name, strconv.Itoa(pid), strconv.Itoa(session.PID), argument},
		Env:         []string{"GOMAXPROCS=1"},
		Dir:         "/",
		ExtraFiles:  []*os.File{session.In, session.Out},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	lifeline, inErr := cmd.StdinPipe()
	ready, outErr := cmd.StdoutPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err == nil {
		if _, err = ready.Read(make([]byte, 1)); err != nil {
			err = fmt.Errorf("%w (%w)", err, cmd.Wait())
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("start the guard of process %d: %w", pid, err)
	}
	return cmd, lifeline, nil
}

// Stopped says whether someone else has stopped the process, in which case it must stay stopped.
func (g *Guard) Stopped(stopped bool) { g.says <- stateByte(stopped) }

// Finish has the guard end gdb and free the process, and waits until it has. Call it once.
func (g *Guard) Finish() {
	close(g.says)
	<-g.exited
}

func stateByte(stopped bool) byte {
	if stopped {
		return saysStopped
	}
	return saysRunning
}
