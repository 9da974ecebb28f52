package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
)

// sanitizeFlag adds --sanitize, which sets the queue, to a command that has --queue and --device.
func sanitizeFlag(cmd *cobra.Command, queue *string) {
	sanitize := cmd.Flags().Bool("sanitize", false, "run on this machine under Oclgrind, whose reports fail the job")
	cmd.MarkFlagsMutuallyExclusive("sanitize", "queue")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *sanitize && cmd.Flags().Changed("device") {
			return usage(errors.New("--sanitize runs on Oclgrind's device, so leave out --device"))
		}
		if *sanitize {
			*queue = jobs.SanitizeQueue
		}
		return nil
	}
}
