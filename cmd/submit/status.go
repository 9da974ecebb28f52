package main

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/telemetry"
)

const recentRuns = 20

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	var filter jobs.RunFilter
	var state string
	cmd := &cobra.Command{
		Use:               "status [RUN]",
		Short:             "Show one run or the recent ones, and why a run waits",
		Example:           "  submit status\n  submit status --search blur --state failed\n  submit status nightly --json",
		Args:              needs("at most one run's id", 0, 1),
		ValidArgsFunction: a.completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				if state != "" {
					filter.States = []jobs.State{jobs.State(state)}
				}
				return a.listRuns(cmd.Context(), filter, asJSON)
			}
			if state != "" || filter.Search != "" {
				return usage(errors.New("--search and --state choose among all runs: leave out the run's id"))
			}
			return a.onRuns(func(ctx context.Context, run *jobs.Run) error {
				return a.showRun(ctx, run, asJSON)
			})(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON: an object for one run, else a list")
	cmd.Flags().IntVar(&filter.Limit, "limit", recentRuns, "list the newest `N` runs, or all for 0")
	cmd.Flags().StringVar(&filter.Search, "search", "", "list only the runs with this `TEXT` in their id or name")
	choiceFlag(cmd, &state, "state", "list only the runs in this state",
		string(jobs.Queued), string(jobs.Running), string(jobs.Waiting), string(jobs.Succeeded), string(jobs.Failed), string(jobs.Cancelled))
	return cmd
}

func (a *app) listRuns(ctx context.Context, filter jobs.RunFilter, asJSON bool) error {
	limit := filter.Limit
	if limit > 0 {
		filter.Limit++ // to learn whether there are more
	}
	return a.connect(ctx, func(client *jobs.Client) error {
		runs, err := client.Runs(ctx, filter)
		if limit > 0 && len(runs) > limit {
			runs = runs[:limit]
			defer a.note("there are older runs: --limit 0 lists all, and --search and --state choose among them")
		}
		switch {
		case err != nil:
			return err
		case asJSON:
			return a.printJSON(append([]jobs.Status{}, runs...))
		case len(runs) == 0 && (filter.Search != "" || filter.States != nil):
			return a.print("no stored run matches")
		case len(runs) == 0:
			return a.print("no runs are stored")
		}
		rows := [][]string{{"RUN", "NAME", "STATE", "JOBS", "DONE", "FAILED", "CANCELLED", "CREATED", "WAITING"}}
		for _, s := range runs {
			rows = append(rows, []string{
				s.Run, s.Name, string(s.State), humanize.Comma(s.Jobs), humanize.Comma(s.Done), humanize.Comma(s.Failed),
				humanize.Comma(s.Cancelled), humanize.Time(s.Created), cmp.Or(s.Waiting, s.Slurm),
			})
		}
		return a.print("%s", table(rows))
	})
}

func (a *app) showRun(ctx context.Context, run *jobs.Run, asJSON bool) error {
	s, err := run.Status(ctx)
	if err != nil {
		return err
	}
	var failures results.Report
	if s.Failed+s.Cancelled > 0 {
		if failures, err = results.FailuresSoFar(ctx, run); err != nil {
			return err
		}
	}
	if asJSON {
		errs, err := firstErrors(ctx, &failures)
		if err != nil {
			return err
		}
		return a.printJSON(struct {
			jobs.Status
			Errors []jobError `json:"errors"`
		}{s, errs})
	}
	params := tell.Params(ctx, run)
	var rows [][]string
	add := func(shown bool, label, value string) {
		if shown {
			rows = append(rows, []string{label, value})
		}
	}
	add(true, "run", s.Run)
	add(true, "name", s.Name)
	add(len(params) > 0, "params", strings.Join(params, ", "))
	add(s.ReplayOf != "", "replay of", s.ReplayOf)
	add(true, "state", string(s.State))
	add(true, "progress", tell.Counts(s.Jobs, s.Done, s.Failed, s.Cancelled))
	add(s.Open, "open", "more jobs may come")
	add(s.Rate > 0, "rate", humanize.CommafWithDigits(s.Rate, 2)+" jobs/s")
	add(s.Left > 0, "time left", telemetry.Brief(s.Left))
	add(s.Waiting != "", "waiting", s.Waiting)
	add(s.Waiting == "" && s.Slurm != "", "slurm", s.Slurm)
	add(true, "queue", s.Queue+", at "+string(s.Priority)+" priority")
	add(true, "created", s.Created.Local().Format(time.DateTime))
	add(true, "updated", s.Updated.Local().Format(time.DateTime))
	text, err := tell.Failures(ctx, &failures)
	if err != nil {
		return err
	}
	return a.print("%s%s", table(rows), text)
}
