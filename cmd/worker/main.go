// Command worker runs batches from a fleet's queues on this machine's OpenCL devices.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/settings"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// Connection and Work name the two groups of settings, which would otherwise both be Config.
type (
	Connection = jobs.Config
	Work       = worker.Config
)

type options struct {
	Connection
	Work
	Listen       string        `desc:"open the embedded broker to other machines at this address, and write a join file"`
	SlurmWorkers int           `desc:"with --listen: take no device, and while jobs wait, ask Slurm for up to so many workers, which leave when idle"`
	SlurmOption  []string      `desc:"option for sbatch, such as --gpus=1"`
	ExitWhenIdle time.Duration `desc:"drain and exit after so long without work, such as 2m"`
	HTTP         string        `desc:"serve /metrics, /healthz and /readyz at this address"`
	LogLevel     slog.Level    `desc:"least level to log: debug, info, warn or error"`
	LogFormat    string        `desc:"text or json"`
}

var defaults = options{LogFormat: "text"}

const example = `  worker                               serve this machine's runs on its GPUs
  worker --listen :4222                also let other machines in, with a join file
  worker --listen :4222 --device none  only let them in, as on a login node
  worker --listen :4222 --slurm-workers 8 --slurm-option=--gpus=1
                                       ask Slurm for them while jobs wait
  CLFLEET_JOIN=join.json worker        be one of those machines
  NATS_URL=nats://broker:4222 worker --queue big --device nvidia --http :9090`

func main() { os.Exit(run()) }

func run() int {
	opts, started := defaults, false
	root := &cobra.Command{
		Use:   "worker",
		Short: "Run jobs from a fleet's queues on this machine's OpenCL devices",
		Long: `Run jobs from a fleet's queues on this machine's OpenCL devices.

Every flag is also a variable: --max-queues is CLFLEET_MAX_QUEUES. SIGTERM or
Ctrl-C finishes the batches in hand; a second signal hands them back at once.`,
		Example: example, Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := opts.logger()
			if err := errors.Join(err, opts.check(), opts.checkSlurm()); err != nil {
				return err
			}
			started = true
			return serve(cmd.Context(), opts, log)
		},
	}
	root.AddCommand(devicesCommand(&opts, &started))
	err := settings.Bind(root.Flags(), &opts)
	if err == nil {
		for _, name := range []string{"device", "driver-path", "driver-env"} {
			root.PersistentFlags().AddFlag(root.Flags().Lookup(name))
		}
		err = root.ExecuteContext(context.Background())
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "worker:", err)
	switch {
	case errors.Is(err, opencl.ErrNoDevice), errors.Is(err, jobs.ErrUnavailable):
		return 3
	case started:
		return 1
	}
	return 2
}

func (o options) check() error {
	switch deviceless := slices.Contains(o.Device, worker.NoDevice); {
	case deviceless && o.Listen == "":
		return errors.New("--device none serves only the broker, so it needs --listen")
	case deviceless && o.ExitWhenIdle != 0 && o.SlurmWorkers == 0:
		return errors.New("--device none never has work, so it cannot go with --exit-when-idle")
	case o.ExitWhenIdle < 0:
		return errors.New("--exit-when-idle is negative")
	}
	return o.Validate()
}

func (o options) logger() (*slog.Logger, error) {
	level := &slog.HandlerOptions{Level: o.LogLevel}
	switch o.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, level)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, level)), nil
	}
	return nil, fmt.Errorf("the log format %q is not text or json", o.LogFormat)
}
