package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

const (
	exitFailed      = 1 // a job failed, or the results could not be written
	exitUsage       = 2 // nothing was submitted
	exitUnavailable = 3 // no broker, no room or no device
)

// errReported ends a command whose failed jobs or differences have been printed.
var errReported = errors.New("not every job succeeded")

// usageError is a fault in the command line or in a file that it names.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func exitCode(err error) int {
	switch {
	case is[usageError](err), is[*jobs.InvalidError](err), is[*results.RefusedError](err),
		errors.Is(err, jobs.ErrConflict), errors.Is(err, jobs.ErrNotFound):
		return exitUsage
	case errors.Is(err, jobs.ErrUnavailable), errors.Is(err, jobs.ErrFull), errors.Is(err, opencl.ErrNoDevice):
		return exitUnavailable
	case errors.Is(err, errReported), panics.Is(err), errors.Is(err, jobs.ErrDeleted), errors.Is(err, jobs.ErrChanged), errors.Is(err, reduce.ErrOverflow),
		errors.Is(err, results.ErrInexact), is[*fs.PathError](err), is[*os.LinkError](err):
		return exitFailed
	}
	return exitUnavailable
}
