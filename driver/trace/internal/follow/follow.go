// Package follow keeps up with a tree of processes for the kernel engine of trace and cover. A uprobe belongs
// to one process, so a new process or program has to wait until it has its own.
//
// The waiting is done by ptrace, in a small process of its own called the follower. That process never writes
// to a target, and stops no thread to attach or to detach. It passes signals on without asking pmprof, so they do
// not wait for a pmprof that is busy. When it ends, however it ends, the kernel lets every thread go on.
// It ends by itself when a thread has waited too long, and the kernel kills it if it is stuck.
package follow

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Kind says what has happened.
type Kind uint8

// The kinds of event. After those from Launched to Held, a thread waits for Follower.Release.
const (
	// Attached is a process that was running already, and runs on.
	Attached Kind = iota
	// Ready comes after the last of those.
	Ready
	// Launched is a command before its first instruction.
	Launched
	// Forked is a new process, and Execed one that has a new program.
	Forked
	Execed
	// Held is a thread that a BPF program has sent a hold signal. That is SIGCHLD, or SIGSTOP if the thread
	// blocks SIGCHLD. The code SI_KERNEL tells either from a real one, and the thread never receives it.
	Held
	// Exited is a process, and ThreadExited any thread but its main one.
	Exited
	ThreadExited
	// Overdue is the last event if a thread has waited for longer than Target.MaxHold. All threads then go on.
	Overdue
	// Failed is the last event if the follower gives up for another reason, and Died if it ends without a word.
	Failed
	Died
)

// Event is something that has happened to a process.
type Event struct {
	Kind Kind
	// ID is the process, or for Held, ThreadExited and Overdue the thread.
	ID int
	// Parent is the process that has forked, or 0 if it was killed meanwhile. SharesMemory is set for a vfork.
	Parent       int
	SharesMemory bool
	// SP is a Held thread's stack pointer, and Float the register in which it would have a floating-point result.
	SP, Float uint64
	// Failure says why the follower gives up.
	Failure string
}

// Target is what to follow.
type Target struct {
	PID int
	// Launched says that it is a command which waits for a SIGCONT.
	Launched bool
	// Children adds the descendants that it has already.
	Children bool
	// MaxHold is how long a thread may wait for its release. It does not apply to the event Launched.
	MaxHold time.Duration
}

// Follower is pmprof's end of a follower.
type Follower struct {
	command  *exec.Cmd
	input    io.Closer
	requests *json.Encoder
	events   *json.Decoder
}

// Start starts a follower. enabled is a file that can be mapped into memory. The follower clears its first
// byte before it ends, and whoever sends hold signals must then stop.
func Start(enabled *os.File) (*Follower, error) {
	command := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{processName}, ExtraFiles: []*os.File{enabled},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // The terminal's signals must not reach it.
	}
	input, errIn := command.StdinPipe()
	output, errOut := command.StdoutPipe()
	err := errors.Join(errIn, errOut)
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the follower: %w", err)
	}
	return &Follower{command, input, json.NewEncoder(input), json.NewDecoder(output)}, nil
}

// PID returns the follower's own pid.
func (f *Follower) PID() int { return f.command.Process.Pid }

// Follow attaches to the target. Call it once.
func (f *Follower) Follow(target Target) { _ = f.requests.Encode(target) } // Next reports the follower's end.

// Release lets the thread of an event go on.
func (f *Follower) Release(e Event) { _ = f.requests.Encode(e.ID) }

// Next waits for an event. It may be called alongside the other methods.
func (f *Follower) Next() (e Event) {
	if f.events.Decode(&e) != nil {
		return Event{Kind: Died, Failure: "the process that follows forks and libraries has ended: it was killed, or was stuck"}
	}
	return e
}

// Close lets go of all processes.
func (f *Follower) Close() {
	_ = f.input.Close()
	_ = f.command.Wait()
}
