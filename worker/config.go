package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/jobs"
)

// Size is a number of bytes, which settings write as 500MB or 2GiB.
type Size = broker.Size

// NoDevice is the only Device of a worker that runs no jobs. It still reconciles the store.
const NoDevice = "none"

// Config says what a worker serves, and with what. The zero value is a good default.
type Config struct {
	Queue  []string `desc:"queue to serve (default \"default\")"`
	Device []string `desc:"device to take, by id, type or part of its name, or none (default: every GPU and accelerator, else the CPU)"`
	streams.Settings
	DeviceMemory  Size     `desc:"most memory to use on each device (default: nine tenths)"`
	BatchMemory   Size     `desc:"host memory for the inputs and results of batches in hand; one larger job still runs (default: 1GiB, or an eighth of the memory limit)"`
	InputCache    Size     `desc:"host memory for decoded chunks, and for shared inputs that no batch is using (default: 2GiB, or an eighth of the memory limit)"`
	Share         []string `desc:"folder whose files runs may read and write in place; it has the same path on the submitter's machine"`
	DriverPath    []string `desc:"file or folder that executors may read, for a driver installed in an unusual place"`
	DriverEnv     []string `desc:"further environment variable for the executor's driver; a name that ends in _ is a prefix"`
	NoWorkarounds bool     `desc:"build kernels as they are, also where tests show that the driver may miscompile them"`
	Objective     []string `desc:"latency objective for batches, such as p99=500ms; compliance is counted"`

	// Sanitize runs jobs under Oclgrind, in place of any device. Its reports fail them.
	Sanitize bool `ignored:"true"`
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
	c.BatchMemory = cmp.Or(c.BatchMemory, Size(hostmemory.Fit(1<<30, 8)))
	c.InputCache = cmp.Or(c.InputCache, Size(hostmemory.Fit(2<<30, 8)))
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
	if len(c.Device) > 1 && slices.Contains(c.Device, NoDevice) {
		return errors.New("the device none cannot go with others")
	}
	if _, err := resolveShares(c.Share); err != nil {
		return err
	}
	_, err := c.executor("")
	return err
}

// Devices returns the devices that selectors pick, as a worker's executors would see them.
func (c Config) Devices(ctx context.Context, selectors ...string) ([]opencl.Info, error) {
	return c.Driver("").Discover(ctx, selectors...)
}

// Driver returns how a worker's executors find and use the driver. They compile
// kernels in a folder of home, or in the user's cache folder where that is empty.
func (c Config) Driver(home string) executor.Config {
	cfg := executor.Config{Readable: c.DriverPath, DriverEnv: c.DriverEnv, NoWorkarounds: c.NoWorkarounds, Sanitize: c.Sanitize}
	if home != "" {
		cfg.CacheDir = filepath.Join(home, "kernels")
	}
	return cfg
}

func (c Config) executor(home string) (cfg executor.Config, err error) {
	cfg = c.Driver(home)
	cfg.MemoryLimit = int64(c.DeviceMemory)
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
