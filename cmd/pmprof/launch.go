package main

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// commandStdout is where a launched command prints: never into the profile.
func commandStdout(profileToStdout bool) *os.File {
	if profileToStdout {
		return os.Stderr
	}
	return os.Stdout
}

// commandStatus is the exit status that stands for a launched command's end, as in a shell.
func commandStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// launchResult is the error that ends a run with a launched command: pmprof's own failure if there
// was one, and otherwise the command's status.
func launchResult(status int, failure error) error {
	if exit, ok := errors.AsType[exitError](failure); ok {
		failure = exit.cause
	}
	switch {
	case failure != nil:
		return exitError{statusOwnFailure, failure}
	case status != 0:
		return exitError{status: status}
	}
	return nil
}

// newLaunch prepares a command that shares pmprof's input, terminal and process group.
func newLaunch(args []string, profileToStdout bool) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, commandStdout(profileToStdout), os.Stderr
	return cmd
}
