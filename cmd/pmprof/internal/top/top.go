// Package top is the live view of pmprof top: the hottest functions and statements, callers, threads and waits.
package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"golang.org/x/sys/unix"

	"pmprof/stacks"
)

// Sampler is the part of a driver.Sampler that the view uses. Its rounds must be labelled.
type Sampler interface {
	Run(ctx context.Context, each func(stacks.Round) error) error
	Info() stacks.Info
	Hold() (resume func())
}

// Session is what the view shows and controls. Its functions are called from several goroutines.
type Session struct {
	Sampler Sampler
	// ManyProcesses starts the view with the activity of each process, rather than with the functions.
	ManyProcesses bool
	// Reset is called when the user starts the counts again, and Save when they ask for a file.
	Reset func()
	Save  func() (path string, err error)
}

const summaryRows = 10

// Run samples and shows the view on the terminal until the user quits, ctx ends or the sampler
// does. It then restores the terminal, and prints the top of the first table there.
func Run(ctx context.Context, session Session) error {
	s := newScreen(session)
	s.canSuspend = isJob()
	program := tea.NewProgram(s, tea.WithoutSignalHandler(), tea.WithFPS(20))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer forwardSuspends(program)()

	restored, sampled := make(chan struct{}), make(chan error, 1)
	go func() {
		// This runs in a panic too, so that the terminal is restored before the panic is printed.
		defer func() {
			program.Quit()
			<-restored
		}()
		sampled <- session.Sampler.Run(ctx, func(round stacks.Round) error {
			s.tally.add(round)
			return nil
		})
	}()
	context.AfterFunc(ctx, program.Quit)

	_, screenErr := program.Run()
	close(restored)
	cancel(errors.New("the view was closed"))
	s.hold.set(false)
	err := <-sampled
	fmt.Print(s.summary(summaryRows))
	return cmp.Or(err, screenErr)
}

// hold pauses and resumes the sampler. Setting it twice to the same does nothing.
type hold struct {
	sampler Sampler
	resume  func()
}

func (h *hold) set(held bool) {
	switch {
	case held && h.resume == nil:
		h.resume = h.sampler.Hold()
	case !held && h.resume != nil:
		h.resume()
		h.resume = nil
	}
}

// forwardSuspends makes SIGTSTP act as Ctrl-Z, which in raw mode is only a key.
func forwardSuspends(program *tea.Program) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTSTP)
	go func() {
		for range signals {
			program.Send(suspendMsg{})
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// isJob says whether a shell with job control started pmprof, and not, say, ssh -t.
func isJob() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != unix.Getpgrp()
}

// suspend lets go of every thread first: one that pmprof had stopped would stay so until fg.
func (s *screen) suspend() tea.Cmd {
	if !s.canSuspend {
		s.say("cannot suspend: no shell is there to resume pmprof")
		return nil
	}
	s.hold.set(true)
	return tea.Exec(stopJob{}, func(error) tea.Msg { return resumedMsg{} })
}

// stopJob is a tea.ExecCommand, so it runs with the terminal restored. Bubble Tea's own suspend
// sends SIGTSTP, which no longer stops a Go program that has once caught it.
type stopJob struct{}

func (stopJob) SetStdin(io.Reader)  {}
func (stopJob) SetStdout(io.Writer) {}
func (stopJob) SetStderr(io.Writer) {}

func (stopJob) Run() error {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	if err := syscall.Kill(0, syscall.SIGSTOP); err != nil { // Like the terminal, this stops the whole job.
		return err
	}
	<-continued
	return nil
}
