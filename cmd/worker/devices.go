package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/gpu/opencl"
)

type listedDevice struct {
	opencl.Info
	Taken bool `json:"taken"` // by a worker with these settings
}

func devicesCommand(opts *options, started *bool) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "devices", Short: "List the OpenCL devices, best first, and which ones a worker would take", Args: cobra.NoArgs,
		Example: "  worker devices\n  worker devices --device nvidia --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			*started = true
			taken, err := opts.Devices(cmd.Context(), opts.Device...)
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
