package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/worker"
)

type listedDevice struct {
	opencl.Info
	Taken bool `json:"taken"` // by a worker with these settings
}

func (o options) takenDevices(ctx context.Context) ([]opencl.Info, error) {
	if slices.Contains(o.Device, worker.NoDevice) {
		return nil, nil
	}
	return o.Devices(ctx, o.Device...)
}

func devicesCommand(opts *options, started *bool) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "devices", Short: "List the OpenCL devices, best first, and which ones a worker would take", Args: cobra.NoArgs,
		Example: "  worker devices\n  worker devices --device nvidia --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := (Work{Device: opts.Device}).Validate(); err != nil {
				return err
			}
			*started = true
			taken, err := opts.takenDevices(cmd.Context())
			if err != nil {
				return err
			}
			all, err := opts.Devices(cmd.Context(), opencl.SelectEveryDriver)
			if err != nil {
				return err
			}
			var devices []listedDevice
			for _, info := range all {
				devices = append(devices, listedDevice{info, slices.ContainsFunc(taken, func(t opencl.Info) bool { return t.ID == info.ID })})
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(devices)
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			_, _ = fmt.Fprintln(table, "ID\tTAKEN\tTYPE\tNAME\tUNITS\tMEMORY\tDRIVER") // Flush has the error
			for _, d := range devices {
				_, _ = fmt.Fprintf(table, "%s\t%v\t%s\t%s\t%d\t%s\t%s\n", d.ID, d.Taken, d.Type, d.Name, d.ComputeUnits, humanize.IBytes(uint64(d.GlobalMemory)), d.Driver)
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list")
	return cmd
}
