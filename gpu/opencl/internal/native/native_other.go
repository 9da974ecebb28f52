//go:build !linux

package native

import "time"

// Open reports that drivers cannot be loaded on this system.
func Open(...string) (Library, error) { return 0, ErrUnsupported }

// Symbol finds nothing, as no library is ever loaded.
func (Library) Symbol(string) uintptr { return 0 }

// KeepSignals runs f.
func KeepSignals(f func()) { f() }

// Nap sleeps for d.
func Nap(d time.Duration) { time.Sleep(d) }
