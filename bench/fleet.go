package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

func (b *bench) home() string { return filepath.Join(b.dir, "home") }

// command runs in the scratch folder, on the embedded broker there.
func (b *bench) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = b.dir
	cmd.Env = append(os.Environ(), "CLFLEET_HOME="+b.home(), "NATS_URL=", "CLFLEET_SERVER=", "CLFLEET_JOIN=")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// background starts a process, and returns what ends it.
func background(cmd *exec.Cmd) (stop func(), err error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() }, nil
}

// fleet is the embedded broker, a worker process and a client.
type fleet struct {
	*jobs.Client
	worker int // its process id
}

func (b *bench) withClient(ctx context.Context, use func(*jobs.Client) error) error {
	for _, elsewhere := range []string{"NATS_URL", "CLFLEET_JOIN"} {
		if err := os.Unsetenv(elsewhere); err != nil {
			return err
		}
	}
	c, err := jobs.Connect(ctx, jobs.Config{Home: b.home()})
	if err != nil {
		return err
	}
	return errors.Join(use(c), c.Close())
}

func (b *bench) worker(ctx context.Context) *exec.Cmd {
	cmd := b.command(ctx, filepath.Join(b.bin, "worker"), append([]string{"--log-level", "warn", "--share", b.dir}, b.broker...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

func (b *bench) withFleet(ctx context.Context, use func(fleet) error) error {
	return b.withClient(ctx, func(c *jobs.Client) error {
		cmd := b.worker(ctx)
		stop, err := background(cmd)
		if err != nil {
			return err
		}
		defer stop()
		for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(20 * time.Millisecond) {
			if workers, err := c.Workers(ctx); err != nil {
				return err
			} else if len(workers) > 0 {
				return use(fleet{c, cmd.Process.Pid})
			}
		}
		return errors.New("the worker did not start")
	})
}

// submit runs the program, and returns how many seconds it took.
func (b *bench) submit(ctx context.Context, args ...string) (float64, error) {
	start := time.Now()
	if out, err := b.command(ctx, filepath.Join(b.bin, "submit"), append(args, b.broker...)...).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("submit %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return time.Since(start).Seconds(), nil
}

// runFile times `submit run` of a job file, from its start to outputs on disk, and checks them.
func (b *bench) runFile(ctx context.Context, jobFile string, check func(out string) error, args ...string) (float64, error) {
	id, out := jobs.NewID(), filepath.Join(b.dir, "out")
	if err := errors.Join(b.clear(out), os.WriteFile(filepath.Join(b.dir, "job.yaml"), []byte(jobFile), 0o600)); err != nil {
		return 0, err
	}
	took, err := b.submit(ctx, append([]string{"run", "job.yaml", "--id", id, "--out", out}, args...)...)
	if err == nil {
		err = check(out)
	}
	if err == nil {
		_, err = b.submit(ctx, "delete", id)
	}
	return took, err
}

// checkArray checks the n elements of an .npy file, which are its last bytes.
func checkArray[T uint32 | float32](file string, n int, want func(i int) T) func(string) error {
	return func(out string) error {
		data, err := os.ReadFile(filepath.Join(out, file))
		if err != nil {
			return err
		}
		expected := make([]T, n)
		for i := range expected {
			expected[i] = want(i)
		}
		if !bytes.HasSuffix(data, graph.ArrayOf(expected).Data) {
			return fmt.Errorf("%s is wrong", file)
		}
		return nil
	}
}

// family returns a process and its descendants.
func family(pid int) []int {
	all := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // a thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil {
				all = append(all, family(pid)...)
			}
		}
	}
	return all
}

// memoryMiB is the proportional set size of processes.
func memoryMiB(pids []int) (total float64) {
	for _, pid := range pids {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		_, rest, _ := strings.Cut(string(data), "\nPss:")
		var kib float64
		_, _ = fmt.Sscan(rest, &kib) // a process that has ended has none
		total += kib / 1024
	}
	return total
}

// processorTime is how long the threads of processes have run.
func processorTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, thread := range threads {
			data, _ := os.ReadFile(thread)
			var ran time.Duration
			_, _ = fmt.Sscan(string(data), &ran)
			total += ran
		}
	}
	return total
}
