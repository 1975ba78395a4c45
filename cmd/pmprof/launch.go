package main

import (
	"os"
	"os/exec"
	"syscall"
)

// waitForStatus waits for a launched command, and returns the status that a shell would give for
// its end. A command that never started gives 0.
func waitForStatus(command *exec.Cmd) int {
	_ = command.Wait() // ProcessState says how it ended.
	if command.ProcessState == nil {
		return 0
	}
	status := command.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// launchResult is the error that ends a run with a launched command: pmprof's own failure if there
// was one, and otherwise the command's status.
func launchResult(status int, failure error) error {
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
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if profileToStdout { // The command must never print into the profile.
		cmd.Stdout = os.Stderr
	}
	return cmd
}
