//go:build !linux

package executor

import (
	"context"
	"fmt"
	"runtime"

	"github.com/clfleet/clfleet/gpu/opencl"
)

var errNeedsLinux = fmt.Errorf("%w: jobs run on Linux only, not on %s; set NATS_URL or CLFLEET_JOIN to submit to a fleet", opencl.ErrNoDevice, runtime.GOOS)

// A Process is an Executor in a confined child process. It exists on Linux only.
type Process struct{}

// Discover fails with opencl.ErrNoDevice.
func (Config) Discover(context.Context, ...string) ([]opencl.Info, error) { return nil, errNeedsLinux }

// Start fails with opencl.ErrNoDevice.
func Start(context.Context, string, Config) (*Process, error) { return nil, errNeedsLinux }

// Info is empty.
func (*Process) Info() opencl.Info { return opencl.Info{} }

// PID is zero.
func (*Process) PID() int { return 0 }

// Dead is never closed.
func (*Process) Dead() <-chan struct{} { return nil }

// Close does nothing.
func (*Process) Close() error { return nil }

// Run fails.
func (*Process) Run(context.Context, Request) (*Result, error) { return nil, errNeedsLinux }

// Status fails.
func (*Process) Status(context.Context) (Status, error) { return Status{}, errNeedsLinux }

// Reset fails.
func (*Process) Reset(context.Context, opencl.ResetLevel) (opencl.ResetReport, error) {
	return opencl.ResetReport{}, errNeedsLinux
}
