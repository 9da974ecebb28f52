package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/dashboard"
	"github.com/clfleet/clfleet/jobs"
)

// tokenVariable has no flag, so that the token stays out of the process list.
const tokenVariable = "CLFLEET_DASHBOARD_TOKEN"

func (a *app) dashboardCommand() *cobra.Command {
	var address string
	var hosts []string
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a live page of the fleet's runs and workers",
		Long: `Serve a live, read-only page of the fleet's runs and workers, until it is stopped.

The printed link has a token, without which the page is refused. It is new at each
start, unless ` + tokenVariable + ` gives one.`,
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
			token := os.Getenv(tokenVariable)
			shown := "$" + tokenVariable // a service's log is no place for it
			if token == "" {
				token = rand.Text()
				shown = token
			}
			return a.connect(ctx, func(client *jobs.Client) error {
				a.say("the dashboard is at http://%s/?token=%s", reachable(l.Addr().(*net.TCPAddr)), shown)
				return dashboard.Serve(ctx, l, client, dashboard.Access{Token: token, Hosts: hosts})
			})
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8420", "serve the page at `ADDR`")
	cmd.Flags().StringArrayVar(&hosts, "allow-host", nil, "answer to this host `NAME`, besides localhost and IP addresses")
	return cmd
}

// reachable returns an address at which a browser on this machine finds a listener.
func reachable(listener *net.TCPAddr) *net.TCPAddr {
	if listener.IP.IsUnspecified() {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: listener.Port}
	}
	return listener
}
