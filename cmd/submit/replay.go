package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

type replayFlags struct {
	outputFlags
	jobs.ReplayOptions
	compare bool
	since   string
}

func (a *app) replayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay RUN | --since DURATION|TIME",
		Short: "Run a stored run again",
		Long: `Run a stored run again, as a new run. It needs neither the job file nor, unless the run
is in place, the inputs.

With --since, each finished run since then is replayed in turn, into a folder of its own.`,
		Example: `  submit replay nightly --failed --out results
  submit replay nightly --compare --alone
  submit replay --since 7d --compare`,
		ValidArgsFunction: a.completeRun,
		Args: func(cmd *cobra.Command, args []string) error {
			if f.since != "" {
				return needs("either a run's id or --since", 0, 0)(cmd, args)
			}
			return needs("a run's id or --since", 1, 1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.since != "" {
				return a.replaySince(cmd.Context(), &f)
			}
			return a.onRuns(func(ctx context.Context, run *jobs.Run) error {
				_, err := a.replay(ctx, run, &f)
				return err
			})(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.Failed, "failed", false, "run only the failed and cancelled jobs, and write the merged whole")
	flags.BoolVar(&f.compare, "compare", false, "report the jobs whose outputs differ from the original's")
	flags.BoolVar(&f.Alone, "alone", false, aloneHelp)
	flags.StringVar(&f.Queue, "queue", "", "run on the workers of the queue `NAME` (default: the original's)")
	flags.StringVar(&f.since, "since", "", "replay every run since `DURATION|TIME`, such as 7d or 2026-03-01")
	sanitizeFlag(cmd, &f.Queue)
	f.bind(cmd)
	flags.AddFlagSet(a.workerFlags)
	return cmd
}

// replay reports whether it ran to its end with no Ctrl-C.
func (a *app) replay(ctx context.Context, original *jobs.Run, f *replayFlags) (ended bool, err error) {
	w := waiter{app: a, run: original, began: time.Now()}
	if f.compare {
		status, err := original.Status(ctx)
		if err != nil {
			return false, err
		}
		if !status.State.Final() {
			return false, usage(fmt.Errorf("run %s is not complete, so there is nothing to compare with: wait for it with `submit get`", status.Run))
		}
	}
	f.ID = jobs.NewID()
	folder := results.Folder{Dir: f.dir(f.ID)}
	if f.out != "" && f.since != "" {
		folder.Dir = filepath.Join(f.out, f.ID)
	}
	r := &result{dir: folder.Dir}
	r.Report, err = w.wait(ctx, func(wait results.Wait) (results.Report, error) {
		return folder.Replay(ctx, original, f.ReplayOptions, wait)
	})
	if err != nil {
		return false, err
	}
	if f.compare && !w.interrupted {
		r.comparison, err = a.compare(ctx, original, r.Run, !f.json)
		if err != nil {
			return false, err
		}
	}
	return !w.interrupted, w.report(ctx, r, f.json)
}

func (a *app) replaySince(ctx context.Context, f *replayFlags) error {
	since, err := parseSince(f.since, time.Now())
	if err != nil {
		return usage(fmt.Errorf("--since %w", err))
	}
	return a.connect(ctx, func(client *jobs.Client) error {
		runs, err := client.Runs(ctx, jobs.RunFilter{Since: since})
		if err != nil {
			return err
		}
		runs = slices.DeleteFunc(runs, func(s jobs.Status) bool {
			return s.ReplayOf != "" || !s.State.Final() || f.Failed && s.State == jobs.Succeeded
		})
		a.say("replaying %s since %s", results.Count(int64(len(runs)), "run"), since.Format(time.DateTime))
		var outcome error
		for _, status := range slices.Backward(runs) {
			a.say("replaying run %s", status.Run)
			original, err := client.Run(ctx, status.Run)
			if errors.Is(err, jobs.ErrNotFound) {
				a.note("it has left the store since the list was made")
				continue
			}
			if err != nil {
				return err
			}
			ended, err := a.replay(ctx, original, f)
			outcome = cmp.Or(err, outcome)
			if !ended {
				break
			}
		}
		return outcome
	})
}
