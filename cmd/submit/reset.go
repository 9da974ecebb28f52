package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

func (a *app) resetCommand() *cobra.Command {
	var level string
	cmd := &cobra.Command{
		Use:   "reset WORKER --level LEVEL",
		Short: "Reset a worker's devices, without losing a job",
		Long: `Reset a worker's devices, without losing a job. Each level includes those before it.

  soft      finish all command queues
  context   also clear the compile cache and events
  hard      also free all memory and make a new context
  full      also start a new executor and discover the device again`,
		Example: "  submit workers\n  submit reset WORKER --level hard",
		Args:    needs("a worker's id, as `submit workers` lists it", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.connect(cmd.Context(), func(client *jobs.Client) error {
				reports, err := client.Reset(cmd.Context(), args[0], opencl.ResetLevel(level))
				for _, r := range reports {
					err = errors.Join(err, a.print("%s: %s reset in %s: %s", r.Device, r.Level, telemetry.Brief(r.Duration), strings.Join(r.Actions, "; ")))
				}
				return err
			})
		},
	}
	choiceFlag(cmd, &level, "level", "how much to throw away",
		string(opencl.ResetSoft), string(opencl.ResetContext), string(opencl.ResetHard), string(opencl.ResetFull))
	cobra.CheckErr(cmd.MarkFlagRequired("level"))
	return cmd
}
