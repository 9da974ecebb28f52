// Package drivertest finds out what a driver gets right, by running small kernels
// whose answers are known. Each runs once for a driver: its verdict is kept on disk.
package drivertest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A Test is a program, and a way to see whether it does what it should.
type Test struct {
	name    string
	source  opencl.Source
	correct func(t trial) (bool, error)
	// passedBy names an adapter whose driver is known to pass, and so is spared the compile.
	passedBy string
}

// A trial is a test's kernel, built and ready to run.
type trial struct {
	ctx    context.Context
	acc    *opencl.Accelerator
	queue  *opencl.Queue
	kernel *opencl.Kernel
}

// With returns the same test, built with compiler options.
func (t Test) With(options string) Test {
	t.name += " " + options
	t.source.Options = options
	t.passedBy = ""
	return t
}

// A Driver answers for the driver of one device. Its methods are safe for concurrent use.
type Driver struct {
	acc      *opencl.Accelerator
	folder   string
	verdicts *refcache.Cache[string, bool]
}

// New returns a Driver that keeps its verdicts in a folder.
func New(acc *opencl.Accelerator, folder string) *Driver {
	return &Driver{acc: acc, folder: folder, verdicts: refcache.New[string](refcache.Limits{}, func(bool) {})}
}

// Passes reports whether the driver gets a test right.
func (d *Driver) Passes(ctx context.Context, t Test) (bool, error) {
	verdict, err := d.verdicts.Get(ctx, t.name, 0, func() (bool, error) {
		file := filepath.Join(d.folder, d.key(t))
		kept, _ := os.ReadFile(file)
		if passes, err := strconv.ParseBool(string(kept)); err == nil {
			return passes, nil
		}
		passes, err := d.run(ctx, t)
		if errors.Is(err, opencl.ErrBuild) {
			return false, nil // not kept on disk, as the cause may be a passing one
		}
		if err != nil {
			return false, err
		}
		if os.MkdirAll(d.folder, 0o700) == nil {
			_ = os.WriteFile(file, []byte(strconv.FormatBool(passes)), 0o600) // or the test runs again
		}
		return passes, nil
	})
	if err != nil {
		return false, fmt.Errorf("testing the driver (%s): %w", t.name, err)
	}
	defer verdict.Release()
	return verdict.Value(), nil
}

// key covers all that a verdict may depend on, which includes PoCL's choice of a compiler's passes.
func (d *Driver) key(t Test) string {
	info := d.acc.Info()
	settings := slices.DeleteFunc(os.Environ(), func(variable string) bool { return !strings.HasPrefix(variable, "POCL_") })
	slices.Sort(settings)
	parts := append([]string{info.Platform, info.Name, info.Version, info.Driver, t.name, t.source.Code, t.source.Options}, settings...)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func (d *Driver) run(ctx context.Context, t Test) (bool, error) {
	if t.passedBy != "" && t.passedBy == d.acc.Adapter().Name {
		return true, nil
	}
	program, err := d.acc.Build(ctx, t.source)
	if err != nil {
		return false, err
	}
	defer program.Release()
	kernel, err := program.Kernel(program.KernelNames()[0])
	if err != nil {
		return false, err
	}
	queue, err := d.acc.NewQueue(opencl.QueueProperties{})
	if err != nil {
		return false, err
	}
	defer queue.Release()
	// The kernels are short, and their memory must outlive them.
	return t.correct(trial{ctx: context.WithoutCancel(ctx), acc: d.acc, queue: queue, kernel: kernel})
}

// gives reports whether a launch leaves want in an array that starts as zeros.
func (t trial) gives(want []int32, r opencl.Range, args func(out opencl.Arg) []opencl.Arg) (bool, error) {
	out, err := opencl.Alloc[int32](t.ctx, t.queue, len(want), opencl.MemOptions{})
	if err != nil {
		return false, err
	}
	defer out.Release()
	if err := t.queue.Launch(t.kernel, r, args(out.Arg()), opencl.Sync{}); err != nil {
		return false, err
	}
	got, err := out.Read(t.ctx, t.queue)
	return slices.Equal(got, want), err
}
