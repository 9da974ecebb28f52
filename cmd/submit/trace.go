package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/telemetry"
	"github.com/clfleet/clfleet/telemetry/forward"
)

func (a *app) traceCommand() *cobra.Command {
	writers := map[string]func(io.Writer, *telemetry.Trace) error{
		"text": telemetry.WriteWaterfall, "otlp": telemetry.WriteOTLP, "perfetto": telemetry.WritePerfetto,
	}
	format := "text"
	cmd := &cobra.Command{
		Use:               "trace RUN",
		Short:             "Show where a run's time went",
		Example:           "  submit trace nightly\n  submit trace nightly --format perfetto > nightly.json",
		Args:              needs("a run's id", 1, 1),
		ValidArgsFunction: a.completeRun,
		RunE: a.onRuns(func(ctx context.Context, run *jobs.Run) error {
			t, err := telemetry.Read(ctx, run.Client().Conn(), run.TraceID())
			if errors.Is(err, telemetry.ErrNotFound) {
				return usage(fmt.Errorf("run %s: %w", run.ID(), err))
			}
			if err != nil {
				return err
			}
			if t.Unreadable > 0 {
				a.note("left out as damaged or too new: " + results.Count(int64(t.Unreadable), "message"))
			}
			var text strings.Builder
			if err := writers[format](&text, t); err != nil {
				return err
			}
			return a.print("%s", &text)
		}),
	}
	choiceFlag(cmd, &format, "format", "a waterfall, OTLP/JSON lines, or trace events for ui.perfetto.dev", "text", "otlp", "perfetto")
	return cmd
}

func (a *app) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forward",
		Short: "Send the fleet's traces to an OTLP backend",
		Long: `Send the fleet's traces to an OTLP backend, until it is stopped.

The standard OTEL_EXPORTER_OTLP_* variables name the backend. An outage loses no spans.`,
		Example: "  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 submit forward",
		Args:    needs("no arguments", 0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.broker.Logger = a.logger(slog.LevelInfo)
			return a.connect(cmd.Context(), func(client *jobs.Client) error {
				err := forward.Run(cmd.Context(), client.Conn())
				if errors.Is(err, forward.ErrSettings) {
					return usage(err)
				}
				return err
			})
		},
	}
}
