package main

import (
	"fmt"
)

const (
	statusFailure = 1
	statusMisuse  = 2
	// statusOwnFailure replaces the two above when the exit status is a launched command's.
	statusOwnFailure = 125
)

// exitError ends pmprof with a status other than statusFailure. Its cause, if any, is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }
func (e exitError) Unwrap() error { return e.cause }
