//go:build !linux

package native

import "time"

// KeepSignals runs f.
func KeepSignals(f func()) { f() }

// Nap sleeps for d.
func Nap(d time.Duration) { time.Sleep(d) }
