package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/jobs"
)

// Size is a number of bytes, which settings write as 500MB or 2GiB.
type Size = broker.Size

// Config says what a worker serves, and with what. The zero value is a good default.
type Config struct {
	Queue  []string `desc:"queue to serve (default \"default\")"`
	Device []string `desc:"device to take, by id, type or part of its name (default: every GPU and accelerator, else the CPU)"`
	streams.Settings
	DeviceMemory Size     `desc:"most memory to use on each device (default: nine tenths)"`
	BatchMemory  Size     `desc:"host memory for the inputs and results of batches in hand; one larger job still runs (default 1GiB)"`
	InputCache   Size     `desc:"host memory for shared inputs that no batch is using (default 2GiB)"`
	DriverPath   []string `desc:"file or folder that executors may read, for a driver installed in an unusual place"`
	Objective    []string `desc:"latency objective for batches, such as p99=500ms; compliance is counted"`

	// Logger is silent when nil.
	Logger *slog.Logger `ignored:"true"`
	// MeterProvider gets the worker's instruments, if it is set.
	MeterProvider metric.MeterProvider `ignored:"true"`
	// Launch, if set, starts each of Device in place of an OpenCL executor: a simulated device, say.
	Launch func(ctx context.Context, device string) (Executor, error) `ignored:"true"`
}

func (c Config) withDefaults() Config {
	if len(c.Queue) == 0 {
		c.Queue = []string{jobs.DefaultQueue}
	}
	if c.MeterProvider == nil {
		c.MeterProvider = noop.NewMeterProvider()
	}
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.BatchMemory, c.InputCache = cmp.Or(c.BatchMemory, 1<<30), cmp.Or(c.InputCache, 2<<30)
	return c
}

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	for _, q := range c.Queue {
		if err := jobs.ValidQueue(q); err != nil {
			return err
		}
	}
	if c.DeviceMemory < 0 || c.BatchMemory < 0 || c.InputCache < 0 {
		return errors.New("a memory size is negative")
	}
	if c.Launch != nil && len(c.Device) == 0 {
		return errors.New("a worker with Launch needs a Device to launch")
	}
	_, err := c.executor("")
	return err
}

// Devices returns the devices that selectors pick, as a worker's executors would see them.
func (c Config) Devices(ctx context.Context, selectors ...string) ([]opencl.Info, error) {
	return executor.Config{Readable: c.DriverPath}.Discover(ctx, selectors...)
}

// CacheDir is the folder of a home in which kernels are compiled, or empty where there is no home.
func CacheDir(home string) string {
	if home == "" {
		return ""
	}
	return filepath.Join(home, "kernels")
}

func (c Config) executor(home string) (cfg executor.Config, err error) {
	cfg.MemoryLimit, cfg.Readable = int64(c.DeviceMemory), c.DriverPath
	cfg.CacheDir = CacheDir(home)
	for _, text := range c.Objective {
		objective, err := opencl.ParseObjective(text)
		if err != nil {
			return cfg, err
		}
		cfg.Objectives = append(cfg.Objectives, objective)
	}
	cfg.Pool, err = c.Config()
	return cfg, err
}
