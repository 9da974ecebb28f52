package main

import (
	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/sweep"
)

// jobArgs is the part of a command line that says which jobs to run.
type jobArgs struct {
	swept []sweep.Assignment
	tile  tileFlag
}

func (j *jobArgs) bind(cmd *cobra.Command) {
	cmd.Args, cmd.ValidArgsFunction = needs("a job file", 1, -1), completeJobFile
	cmd.Flags().SortFlags = false
	cmd.Flags().Var(sweepFlag{sweep.Each, &j.swept}, "each", "a job per value of `NAME=VALUES`; several go together row by row")
	cmd.Flags().Var(sweepFlag{sweep.Rows, &j.swept}, "rows", "a job per row of `FILE.csv`, whose columns are named after params and inputs")
	cmd.Flags().Var(sweepFlag{sweep.Grid, &j.swept}, "grid", "every job once for each value of `NAME=VALUES`")
	j.tile = tileFlag{}
	cmd.Flags().Var(j.tile, "tile", "a tile's size without its halo, as `DIM=SIZE,...`; other dimensions stay whole (default: by shapes and chunks)")
}

// load reads the job file, and joins the other arguments to the flags.
func (j *jobArgs) load(args []string) (*graph.Plan, []sweep.Assignment, error) {
	g, err := jobfile.Load(args[0])
	if err != nil {
		return nil, nil, usage(err)
	}
	var all []sweep.Assignment
	for _, text := range args[1:] {
		all = append(all, sweep.Assignment{Mode: sweep.Set, Text: text})
	}
	plan, err := graph.Compile(g)
	return plan, append(all, j.swept...), usage(err)
}
