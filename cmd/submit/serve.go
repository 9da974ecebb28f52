package main

import (
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/serve"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/worker"
)

// serveBatchMemory lets the local worker of a Python program overlap large jobs.
const serveBatchMemory = 256 << 20

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "serve",
		Short:  "Serve the Python client, whose socket is the standard input",
		Args:   cobra.NoArgs,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			leaveProcessGroup()
			conn, err := net.FileConn(os.Stdin)
			if err != nil {
				return usage(fmt.Errorf("serve is started by clfleet.connect() in Python: %w", err))
			}
			if a.worker.BatchMemory == localBatchMemory() {
				a.worker.BatchMemory = worker.Size(hostmemory.Fit(serveBatchMemory, 8))
			}
			return serve.Serve(cmd.Context(), conn, serve.Config{Broker: a.broker, Worker: a.worker, ExitCode: exitCode})
		},
	}
	cmd.Flags().AddFlagSet(a.workerFlags)
	return cmd
}
