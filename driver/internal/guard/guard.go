// Package guard runs a small process that outlives pmprof and gdb, so that however they end, a
// process that gdb had attached to runs on.
//
// A thread is stopped with a SIGSTOP, for gdb to take. If gdb is killed, or loses its pipes, before it has,
// the whole process stops. The guard keeps gdb's pipes open, asks gdb to detach once pmprof is done or
// gone, kills it if it does not, and undoes a stop that is left. The SIGSTOPs are sent by the guard too, so
// that none can arrive after it has cleaned up.
package guard

import (
	"encoding/binary"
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

	// Each message from pmprof to the guard is a number of four bytes: the id of a thread to stop, or
	// one of these, which say whether someone else has stopped the process.
	stoppedMessage, runningMessage = -1, -2

	// heartbeat is how often pmprof repeats the process's state, to show that it has not been frozen.
	heartbeat = 250 * time.Millisecond
	// answerPatience is how long pmprof waits for the guard to confirm that it has sent a SIGSTOP.
	answerPatience = 10 * time.Second
)

// Guard is pmprof's side of a guard.
type Guard struct {
	PID int

	// lifeline is the guard's standard input. When it closes, the guard knows that pmprof is done or gone.
	lifeline io.WriteCloser
	answers  *os.File
	states   chan int32
	exited   chan struct{}
}

// Start starts a guard for a gdb that is about to attach to the process, and returns once the
// guard is at work. stopped says whether the process is stopped now, and so must stay stopped.
func Start(session *gdb.Session, pid int, stopped bool) (*Guard, error) {
	state := stateMessage(stopped)
	cmd, lifeline, answers, err := spawn(processName, session, pid, strconv.FormatBool(stopped))
	if err != nil {
		return nil, err
	}
	g := &Guard{PID: cmd.Process.Pid, lifeline: lifeline, answers: answers, states: make(chan int32), exited: make(chan struct{})}
	go func() {
		defer close(g.exited)
		beat := time.NewTicker(heartbeat)
		defer beat.Stop()
		for open := true; open; {
			g.send(state)
			select {
			case state, open = <-g.states:
			case <-beat.C:
			}
		}
		_ = lifeline.Close()
		_ = cmd.Wait()
	}()
	return g, nil
}

func (g *Guard) send(message int32) {
	_ = binary.Write(g.lifeline, binary.NativeEndian, message) // this fails only if the guard has done its work and exited
}

// Interrupt has the guard send a SIGSTOP to a thread that gdb traces.
func (g *Guard) Interrupt(tid int) error {
	g.send(int32(tid))
	_ = g.answers.SetReadDeadline(time.Now().Add(answerPatience))
	if _, err := g.answers.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("gdb ended, or its guard did (%w)", err)
	}
	return nil
}

// spawn runs this program again under a name, with gdb's pipes, and waits until it has printed a line.
func spawn(name string, session *gdb.Session, pid int, argument string) (cmd *exec.Cmd, lifeline io.WriteCloser, answers *os.File, err error) {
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
	err = errors.Join(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		if _, err = ready.Read(make([]byte, 1)); err != nil {
			err = fmt.Errorf("%w (%w)", err, cmd.Wait())
		}
	}
	if err != nil {
		return nil, nil, nil, fmt.Errorf("start the guard of process %d: %w", pid, err)
	}
	return cmd, lifeline, ready.(*os.File), nil
}

// Stopped says whether someone else has stopped the process, in which case it must stay stopped.
func (g *Guard) Stopped(stopped bool) { g.states <- stateMessage(stopped) }

// Finish has the guard end gdb and free the process, and waits until it has. Call it once.
func (g *Guard) Finish() {
	close(g.states)
	<-g.exited
}

func stateMessage(stopped bool) int32 {
	if stopped {
		return stoppedMessage
	}
	return runningMessage
}
