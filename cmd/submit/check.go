package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

func (a *app) checkCommand() *cobra.Command {
	var j jobArgs
	format := "text"
	cmd := &cobra.Command{
		Use:   "check FILE [NAME=VALUE...]",
		Short: "Check a job file, compile it and show its plan",
		Long: `Check a job file, compile it where this machine has a device, and show its plan.

It takes the values that run does, and stores no run. Inputs and params may be left out.
With all of them, it runs a few tiles of a job that has tiles, to find a halo that is too short.`,
		Example: "  submit check heat.yaml\n  submit check heat.yaml grid=plate.npy --format mermaid",
		RunE: func(cmd *cobra.Command, args []string) error {
			plan, assignments, err := j.load(args)
			if err != nil {
				return err
			}
			access, err := a.check(cmd.Context(), plan, assignments, j.tile)
			if err != nil {
				return err
			}
			schedule := plan.Schedule(graph.ScheduleOptions{ReadOnly: access})
			if format == "mermaid" {
				return a.print("%s", schedule.Mermaid())
			}
			return a.print("%s", schedule.Text())
		},
	}
	j.bind(cmd)
	choiceFlag(cmd, &format, "format", "how to show the plan", "text", "mermaid")
	cmd.Flags().AddFlag(a.workerFlags.Lookup("device"))
	return cmd
}

// check checks every job's values and compiles the first job. It returns which
// arguments the kernels only read, if it got that far.
func (a *app) check(ctx context.Context, plan *graph.Plan, assignments []sweep.Assignment, tile map[string]int) (graph.Access, error) {
	s, missing, err := sweep.Trial(plan, assignments)
	if err != nil {
		return nil, usage(err)
	}
	for _, note := range s.Notes {
		a.note(note)
	}
	if s.Spec.Graph == nil {
		a.note("the kernels are not compiled: give " + namesOf(missing))
		return nil, nil
	}
	s.Spec.Tile = tile
	if len(tile) > 0 && len(missing) == 0 {
		if _, err := s.Spec.Check(); err != nil {
			return nil, err
		}
	}
	if _, err := s.Spec.Space(); err != nil { // it lacks a name after "over" or "by"
		if len(missing) == 0 && len(s.Spec.Each)+len(s.Spec.Grid) > 0 {
			return nil, err
		}
		a.note("a run needs more: " + err.Error())
	}
	return a.compile(ctx, plan, s.Spec, missing)
}

// compile tries the first job on a device, if this machine has one. Values are made up for the names that are missing.
func (a *app) compile(ctx context.Context, plan *graph.Plan, spec jobs.Spec, missing []graph.NameInfo) (graph.Access, error) {
	batch, err := spec.Sample()
	if err != nil {
		return nil, err
	}

	config := a.worker.Driver(a.broker.Home)
	devices, err := config.Discover(ctx, a.worker.Device...)
	if errors.Is(err, opencl.ErrNoDevice) && len(a.worker.Device) == 0 {
		a.note(fmt.Sprintf("the kernels are not compiled: %v", err))
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	device, err := executor.Start(ctx, devices[0].ID, config)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	result, err := device.Run(ctx, executor.Request{Plan: plan, Batches: []graph.Batch{batch}, CheckOnly: true, Explain: true})
	if err != nil {
		return nil, err
	}
	defer result.Release()
	if len(missing) > 0 {
		a.note("made-up shapes and values stand in for " + namesOf(missing))
	}
	for _, note := range result.Notes {
		a.note(note)
	}
	switch failure := result.Parts[0].Failure; {
	case failure == nil:
		a.say("the kernels compile for %s, and their arguments fit", device.Info().Name)
		a.saySharing(result.Sharing)
	case failure.Code != executor.Build && blames(result.Parts[0], missing):
		a.note("the kernels compile, but their arguments cannot be checked without real values")
	default:
		return nil, usage(fmt.Errorf("%s: %s", failure.Code, failure.Message))
	}
	if plan.Cuts() == nil {
		return result.ReadOnly, nil
	}
	if len(missing) > 0 {
		a.note("the halos are checked only with real inputs")
		return result.ReadOnly, nil
	}
	found, err := spec.CheckHalos(ctx, device)
	if err != nil {
		return nil, err
	}
	a.say("%s", found)
	return result.ReadOnly, nil
}

func namesOf(infos []graph.NameInfo) string {
	var names []string
	for _, info := range infos {
		names = append(names, info.Name)
	}
	return strings.Join(names, ", ")
}

func (a *app) saySharing(kernels []executor.Sharing) {
	for _, k := range kernels {
		if k.Obstacle == "" {
			a.say("%s: jobs share its launches", k.Kernel)
		} else {
			a.say("%s: each job needs a launch of its own: %s", k.Kernel, k.Obstacle)
		}
	}
}

// blames reports whether a failure may be due to a value that was made up.
func blames(part executor.Part, madeUp []graph.NameInfo) bool {
	return slices.ContainsFunc(madeUp, func(name graph.NameInfo) bool {
		return !part.Static || slices.Contains(part.DependsOn, name.Name)
	})
}
