package main

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/jobs"
)

// outputFlags belong to the commands that write a run's outputs.
type outputFlags struct {
	out  string
	json bool
}

func (f *outputFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.out, "out", "", "write the outputs to `DIR` (default out/<run id>)")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the counts and the first errors as JSON")
	cobra.CheckErr(cmd.MarkFlagDirname("out"))
}

func (f *outputFlags) dir(id string) string { return cmp.Or(f.out, filepath.Join("out", id)) }

func (a *app) getCommand() *cobra.Command {
	var f outputFlags
	var now bool
	cmd := &cobra.Command{
		Use:   "get RUN",
		Short: "Wait for a run and write its outputs",
		Long: `Wait for a run and write its outputs. It needs neither the job file nor, unless the run
is in place, the inputs. A run in place goes to its own folder by default.

Ctrl-C stops the wait and leaves the run as it is.`,
		Example:           "  submit get nightly --out results",
		Args:              needs("a run's id", 1, 1),
		ValidArgsFunction: a.completeRun,
		RunE: a.onRuns(func(ctx context.Context, run *jobs.Run) error {
			f.out = cmp.Or(f.out, run.Options().Folder)
			w := waiter{app: a, client: run.Client(), run: run, target: outdir.Target{Dir: f.dir(run.ID())}, began: time.Now()}
			wait := w.wait
			if now {
				wait = w.look
			}
			result, err := wait(ctx)
			if err != nil {
				return err
			}
			return a.report(ctx, result, f.json)
		}),
	}
	f.bind(cmd)
	cmd.Flags().BoolVar(&now, "now", false, "write what is done so far, as partial files, and leave the run going")
	cmd.Flags().AddFlagSet(a.workerFlags)
	return cmd
}

// look writes what a run has done so far.
func (w *waiter) look(ctx context.Context) (*result, error) {
	status, err := w.run.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.State.Final() {
		return w.wait(ctx)
	}
	w.target.Owners, err = outdir.Owners(ctx, w.client, w.run)
	if err != nil {
		return nil, err
	}
	report, err := outdir.FetchNow(ctx, w.run, w.target)
	if err != nil {
		return nil, err
	}
	// If the run has just ended, these files may have replaced the whole ones of a command that waited for it.
	if status, err := w.run.Status(ctx); err == nil && status.State.Final() {
		return w.wait(ctx)
	}
	return &result{Report: report, run: w.run, dir: w.target.Dir, took: time.Since(w.began)}, nil
}
