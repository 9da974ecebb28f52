package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
)

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "cancel RUN...",
		Short:             "Stop a run, and keep the results that it has",
		Example:           "  submit cancel nightly",
		Args:              needs("a run's id", 1, -1),
		ValidArgsFunction: a.completeRun,
		RunE: a.onRuns(func(ctx context.Context, run *jobs.Run) error {
			s, err := run.Status(ctx)
			if err != nil {
				return err
			}
			if s.State.Final() {
				return a.print("run %s had already ended: %s", s.Run, tell.Counts(s.Jobs, s.Done, s.Failed, s.Cancelled))
			}
			if err := run.Cancel(ctx); err != nil {
				return err
			}
			return a.print("run %s is cancelled", run.ID())
		}),
	}
}
