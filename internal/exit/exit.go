// Package exit maps errors to the command's exit codes.
package exit

import (
	"errors"
	"fmt"
)

// Status ends the command with this code and prints nothing more.
type Status int

// The exit codes of the command.
const (
	OK          Status = 0
	Failed      Status = 1
	BadUsage    Status = 2
	CouldNotRun Status = 3
)

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks err as the user's mistake: bad usage or bad input. It keeps nil as nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// Usagef is Usage around fmt.Errorf.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

// Code is the exit code for err. An unmarked error means that the command could not run.
func Code(err error) Status {
	if status, ok := errors.AsType[Status](err); ok {
		return status
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return BadUsage
	}
	if err != nil {
		return CouldNotRun
	}
	return OK
}
