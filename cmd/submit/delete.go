package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

func (a *app) deleteCommand() *cobra.Command {
	var ended bool
	var age string
	cmd := &cobra.Command{
		Use:               "delete RUN... | --ended",
		Short:             "Stop a run and free its storage",
		Long:              "Stop a run and free its storage on the broker and in the spool. Output files stay where they are.",
		Example:           "  submit delete nightly\n  submit delete --ended --older-than 2d",
		ValidArgsFunction: a.completeRun,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case ended:
				return needs("either runs' ids or --ended", 0, 0)(cmd, args)
			case cmd.Flags().Changed("older-than"):
				return errors.New("--older-than goes with --ended")
			}
			return needs("a run's id or --ended", 1, -1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if !ended {
				return a.onRuns(func(ctx context.Context, run *jobs.Run) error {
					if err := run.Delete(ctx); err != nil {
						return err
					}
					return a.print("run %s is deleted", run.ID())
				})(cmd, args)
			}
			var before time.Time
			if cmd.Flags().Changed("older-than") {
				var err error
				before, err = parseSince(age, time.Now())
				if err != nil {
					return usage(fmt.Errorf("--older-than %w", err))
				}
			}
			return a.connect(cmd.Context(), func(client *jobs.Client) error {
				ids, err := client.DeleteEnded(cmd.Context(), before)
				return errors.Join(a.print("deleted %s", results.Count(int64(len(ids)), "run")), err)
			})
		},
	}
	cmd.Flags().BoolVar(&ended, "ended", false, "delete every run that has ended, whoever submitted it, fetched or not")
	cmd.Flags().StringVar(&age, "older-than", "", "with --ended, only those that ended before `DURATION|TIME`, such as 2d")
	return cmd
}
