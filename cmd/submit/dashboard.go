package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/dashboard"
	"github.com/clfleet/clfleet/jobs"
)

func (a *app) dashboardCommand() *cobra.Command {
	var address string
	var hosts []string
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a live page of the fleet's runs and workers",
		Long: `Serve a live, read-only page of the fleet's runs and workers, until it is stopped.

The page has no login: whoever can reach the address sees run names and build logs.`,
		Example: "  submit dashboard\n  submit dashboard --listen :8420 --allow-host fleet.example.org",
		Args:    needs("no arguments", 0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
			if err != nil {
				return usage(fmt.Errorf("%w; give --listen a free HOST:PORT", err))
			}
			defer l.Close()
			if host, _, _ := net.SplitHostPort(address); host != "" {
				hosts = append(hosts, host)
			}
			return a.connect(ctx, func(client *jobs.Client) error {
				a.say("the dashboard is at http://%s", l.Addr())
				return dashboard.Serve(ctx, l, client, hosts...)
			})
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8420", "serve the page at `ADDR`")
	cmd.Flags().StringArrayVar(&hosts, "allow-host", nil, "answer to this host `NAME`, besides localhost and IP addresses")
	return cmd
}
