// Package panics turns a panic into an error, so that a bug which one run meets
// ends no worker, server or other run.
//
// Whoever starts work on a run's behalf catches its panics, and Logs them. Code
// in between passes the error up like any other, and frees what it holds with defer.
package panics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Error is a panic that was caught.
type Error struct {
	Message string
	Stack   string
}

func (e *Error) Error() string { return "a bug in clfleet: panic: " + e.Message }

// Recover sets *err to the panic of the function that defers it, if there is one.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &Error{Message: fmt.Sprint(value), Stack: string(debug.Stack())}
	}
}

// Catch returns the error of f, or its panic.
func Catch(f func() error) (err error) {
	defer Recover(&err)
	return f()
}

// Is reports whether an error comes of a panic.
func Is(err error) bool { return errors.As(err, new(*Error)) }

// Log logs the stack of an error that comes of a panic, and ignores any other.
func Log(log *slog.Logger, err error) {
	if e, ok := errors.AsType[*Error](err); ok {
		log.Error("a bug in clfleet; please report it", "panic", e.Message, "stack", e.Stack)
	}
}

// A Group is an errgroup.Group in which a goroutine's panic is its error.
// With a bare goroutine, no caller's Catch would see that panic.
type Group struct{ *errgroup.Group }

// NewGroup returns a Group without a context.
func NewGroup() Group { return Group{new(errgroup.Group)} }

// WithContext is errgroup.WithContext.
func WithContext(ctx context.Context) (Group, context.Context) {
	g, ctx := errgroup.WithContext(ctx)
	return Group{g}, ctx
}

// Go calls f in a new goroutine.
func (g Group) Go(f func() error) { g.Group.Go(func() error { return Catch(f) }) }

// Each calls do for each number below n, on up to so many goroutines, of which the caller's is one.
// It starts no more calls once one has failed, and returns the error or the panic of the lowest number.
func Each(n, goroutines int, do func(i int) error) error {
	faults := make([]error, n)
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
			faults[i] = Catch(func() error { return do(i) })
			if faults[i] != nil {
				next.Store(int64(n))
			}
		}
	}
	var others sync.WaitGroup
	for range min(goroutines, n) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
	return cmp.Or(faults...)
}
