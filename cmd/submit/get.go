package main

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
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
			folder, w := results.Folder{Dir: f.dir(run.ID())}, waiter{app: a, run: run, began: time.Now()}
			save := folder.Save
			if now {
				save = folder.SaveNow
			}
			report, err := w.wait(ctx, func(wait results.Wait) (results.Report, error) { return save(ctx, run, wait) })
			if err != nil {
				return err
			}
			return w.report(ctx, &result{Report: report, dir: folder.Dir, soFar: now}, f.json)
		}),
	}
	f.bind(cmd)
	cmd.Flags().BoolVar(&now, "now", false, "write what is done so far, as partial files, and leave the run going")
	cmd.Flags().AddFlagSet(a.workerFlags)
	return cmd
}
