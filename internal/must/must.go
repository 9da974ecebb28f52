// Package must has the few checks and waits that every package's tests share.
package must

import (
	"errors"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen. It is far
// more than anything takes, so that a busy machine fails no test.
const Patience = 3 * time.Minute

const pollInterval = 10 * time.Millisecond

// Get returns the value, and panics on an error.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics on an error. It is for code that has no test at hand, or runs outside its goroutine.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Succeed ends the test on an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls until a condition holds, and ends the test if it never does.
// Its words complete "gave up waiting until".
func Eventually(t testing.TB, condition string, holds func() bool) {
	t.Helper()
	Retry(t, func() error {
		if holds() {
			return nil
		}
		return errors.New("gave up waiting until " + condition)
	})
}

// Retry calls a function until it succeeds, and ends the test with its last error if it never does.
func Retry(t testing.TB, try func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(pollInterval)
	}
}
