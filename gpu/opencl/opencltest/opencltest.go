// Package opencltest opens a real device for tests.
package opencltest

import (
	"os"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// Device returns the device that CLFLEET_TEST_DEVICE selects, or else the best
// one, which is PoCL on a machine without a GPU. Without any, the test fails.
func Device(tb testing.TB) opencl.Device {
	tb.Helper()
	devices, err := opencl.Select(strings.Fields(os.Getenv("CLFLEET_TEST_DEVICE"))...)
	if err != nil {
		tb.Fatal(err)
	}
	return devices[0]
}

// Open opens Device until the test ends.
func Open(tb testing.TB, opts opencl.Options) *opencl.Accelerator {
	tb.Helper()
	a, err := opencl.Open(Device(tb), opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := a.Close(); err != nil {
			tb.Error(err)
		}
		if h := a.Handles(); h.Total() != 0 {
			tb.Errorf("handles are live after Close: %+v", h)
		}
	})
	return a
}
