// Submit runs OpenCL job files on a clfleet fleet, or on this machine, and
// fetches their results. See docs/submit.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/settings"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// localBatchMemory keeps submit small while it also works on its run.
func localBatchMemory() worker.Size { return worker.Size(hostmemory.Fit(96<<20, 8)) }

// app is what all commands share.
type app struct {
	*console
	signals *signals
	broker  jobs.Config
	worker  worker.Config // for the worker that a local run starts
	// workerFlags set it, on the commands that may use a device.
	workerFlags *pflag.FlagSet
	// started is set once the command line has been accepted.
	started bool
}

func main() {
	hostmemory.BoundRuntime(2)
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	ctx, signals := watchSignals()
	defer signals.close()
	a := &app{console: &console{}, signals: signals, worker: worker.Config{BatchMemory: localBatchMemory()}}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if sig, ok := errors.AsType[signalError](context.Cause(ctx)); ok {
		return sig.exitCode()
	}
	if !a.started {
		err = usage(fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath()))
	}
	if !errors.Is(err, errReported) {
		a.say("submit: %v", err)
	}
	return exitCode(err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "submit",
		Short: "Run OpenCL job files on a fleet, or on this machine",
		Long: `Submit runs OpenCL job files on a fleet of workers and fetches their results.

With NATS_URL or --server it uses that NATS server. Otherwise it uses a broker of its
own, and this machine's devices.

Exit codes: 0 success, 1 a job failed, 2 bad input, 3 no broker, room or device.`,
		Example: `  submit run blur.yaml img=photo.png sigma=2
  submit run blur.yaml --each 'img=photos/*.png' --out blurred
  submit status`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	a.workerFlags = pflag.NewFlagSet("local worker", pflag.ContinueOnError)
	all := pflag.NewFlagSet("worker", pflag.ContinueOnError)
	badSetting := errors.Join(settings.Bind(root.PersistentFlags(), &a.broker), settings.Bind(all, &a.worker))
	all.VisitAll(func(f *pflag.Flag) {
		// The local worker serves its run's queue, and nobody reads its metrics. It opens only its run's files.
		if f.Name != "queue" && f.Name != "objective" && f.Name != "share" {
			f.Hidden = f.Name != "device"
			a.workerFlags.AddFlag(f)
		}
	})
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		a.started = true
		if badSetting != nil {
			return usage(badSetting)
		}
		return usage(a.worker.Validate())
	}
	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.runCommand(), a.checkCommand(), a.getCommand(), a.statusCommand(), a.showCommand(), a.cancelCommand(), a.replayCommand(),
		a.traceCommand(), a.forwardCommand(), a.workersCommand(), a.resetCommand(), a.deleteCommand(), a.dashboardCommand(),
		a.serveCommand(),
	)
	return root
}

// logger tells of lost connections and of a local worker's troubles.
func (a *app) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(a.console, &slog.HandlerOptions{Level: level}))
}

// connect calls use with a connection to the broker.
func (a *app) connect(ctx context.Context, use func(*jobs.Client) error) error {
	if a.broker.Logger == nil {
		a.broker.Logger = a.logger(slog.LevelWarn)
	}
	client, err := jobs.Connect(ctx, a.broker)
	if err != nil {
		return err
	}
	defer client.Close() // at worst some spans are lost
	return use(client)
}

// onRuns makes a command that calls use with each run that its arguments name.
func (a *app) onRuns(use func(context.Context, *jobs.Run) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, ids []string) error {
		ctx := cmd.Context()
		for _, id := range ids {
			if err := jobs.ValidID(id); err != nil {
				return usage(err)
			}
		}
		return a.connect(ctx, func(client *jobs.Client) error {
			var errs []error
			for _, id := range ids {
				errs = append(errs, onRun(ctx, client, id, use))
			}
			return errors.Join(errs...)
		})
	}
}

func onRun(ctx context.Context, client *jobs.Client, id string, use func(context.Context, *jobs.Run) error) error {
	run, err := client.Run(ctx, id)
	if errors.Is(err, jobs.ErrNotFound) {
		return fmt.Errorf("%w; `submit status` lists the runs", err)
	}
	if err != nil {
		return err
	}
	return use(ctx, run)
}
