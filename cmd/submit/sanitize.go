package main

import (
	"errors"

	"github.com/spf13/cobra"
)

// sanitizeQueue holds the runs that are for Oclgrind. No worker serves it, so
// such a run is done by the command that waits for it, and by nobody else.
const sanitizeQueue = "clfleet-sanitize"

// sanitizeFlag adds --sanitize, which sets the queue, to a command that has --queue and --device.
func sanitizeFlag(cmd *cobra.Command, queue *string) {
	sanitize := cmd.Flags().Bool("sanitize", false, "run on this machine under Oclgrind, whose reports fail the job")
	cmd.MarkFlagsMutuallyExclusive("sanitize", "queue")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *sanitize && cmd.Flags().Changed("device") {
			return usage(errors.New("--sanitize runs on Oclgrind's device, so leave out --device"))
		}
		if *sanitize {
			*queue = sanitizeQueue
		}
		return nil
	}
}
