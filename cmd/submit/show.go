package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
)

func (a *app) showCommand() *cobra.Command {
	var job int64
	var dir string
	cmd := &cobra.Command{
		Use:               "show RUN --job N",
		Short:             "Show one job's values, files and outcome, or save it to run again",
		Example:           "  submit show nightly --job 412\n  submit show nightly --job 412 --save bug",
		Args:              needs("a run's id", 1, 1),
		ValidArgsFunction: a.completeRun,
		RunE: a.onRuns(func(ctx context.Context, run *jobs.Run) error {
			space, err := run.Space(ctx)
			if err != nil {
				return err
			}
			values, err := space.Job(ctx, job)
			if err != nil {
				return err
			}
			outcome, err := run.Outcome(ctx, job)
			if err != nil {
				return err
			}
			if err := a.print("%s", describeJob(run, space, job, values, outcome)); err != nil || dir == "" {
				return err
			}
			command, err := saveJob(ctx, run, space, job, values, dir)
			if err != nil {
				return err
			}
			if space.Tiles != nil {
				a.note("the saved tile runs as a whole array, so origin(), before() and after() are 0 there")
			}
			return a.print("\nThis runs it again:\n%s", command)
		}),
	}
	cmd.Flags().Int64Var(&job, "job", 0, "the job's number `N`, counted from 0")
	cmd.Flags().StringVar(&dir, "save", "", "write its job file, sources and inputs to `DIR`")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("job"), cmd.MarkFlagDirname("save")))
	return cmd
}

func describeJob(run *jobs.Run, space *jobs.Space, job int64, values jobs.Values, o *jobs.Outcome) string {
	rows := [][]string{{"run", run.ID()}, {"job", strconv.FormatInt(job, 10)}}
	if space.Tiles != nil {
		rows = append(rows, []string{"tile", space.Tiles.Name(job)})
	}
	for _, v := range values {
		text := v.Name + "=" + v.Text
		if shape := jobs.Describe(v.Array); v.Value.Valid() {
			rows = append(rows, []string{"value", text})
		} else if v.Text == shape {
			rows = append(rows, []string{"input", text})
		} else {
			rows = append(rows, []string{"input", text + ", " + shape})
		}
	}
	if o == nil {
		return table(append(rows, []string{"outcome", "none yet"}))
	}
	for _, out := range o.Outputs {
		rows = append(rows, []string{"output", out.Name + ", " + jobs.Describe(out.Array)})
	}
	rows = append(rows, []string{"worker", cmp.Or(o.Worker, "none")}, []string{"device", cmp.Or(o.Device, "none")})
	if o.Failure == nil {
		return table(append(rows, []string{"outcome", "done"}))
	}
	return table(append(rows, []string{"outcome", string(o.Failure.Code)})) + o.Failure.Message
}
