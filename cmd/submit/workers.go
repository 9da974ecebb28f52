package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

func (a *app) workersCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "workers",
		Short:   "List the workers with their devices, pools, health and sensors",
		Example: "  submit workers\n  submit workers --json",
		Args:    needs("no arguments", 0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.connect(cmd.Context(), func(client *jobs.Client) error {
				workers, lost, err := client.Fleet(cmd.Context())
				switch {
				case err != nil:
					return err
				case asJSON:
					return a.printJSON(append([]jobs.WorkerInfo{}, workers...))
				case len(workers)+len(lost) == 0:
					return a.print("no workers are connected")
				}
				return a.print("%s%s", workerTable(workers, lost), workerNotes(workers))
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list of those that are connected, with every counter")
	return cmd
}

func workerTable(workers []jobs.WorkerInfo, lost []jobs.LostWorker) string {
	rows := [][]string{{"WORKER", "QUEUES", "DEVICE", "HEALTH", "BATCHES", "POOL", "MEMORY", "SENSORS"}}
	for _, w := range workers {
		if len(w.Devices) == 0 {
			rows = append(rows, []string{w.ID, "-", "none", "ok"})
		}
		for _, d := range w.Devices {
			memory := d.Health.Memory
			rows = append(rows, []string{
				w.ID, strings.Join(w.Queues, ","), d.Info.ID + " (" + d.Info.Name + ")", describeHealth(w, d), strconv.Itoa(d.Batches),
				fmt.Sprintf("%d of %d busy, %.0f%% hits", d.Pool.Size-d.Pool.Idle, d.Pool.Size, 100*d.Pool.HitRate),
				humanize.IBytes(uint64(memory.Used)) + " of " + humanize.IBytes(uint64(memory.Limit)),
				describeSensors(d.Sensors),
			})
		}
	}
	for _, w := range lost {
		rows = append(rows, []string{w.ID, strings.Join(w.Queues, ","), strings.Join(w.Devices, ", "), "lost, last heard " + humanize.Time(w.Heard)})
	}
	return table(rows)
}

// workerNotes has what is too long for a table.
func workerNotes(workers []jobs.WorkerInfo) string {
	var text strings.Builder
	for _, w := range workers {
		if len(w.Shares) > 0 {
			text.WriteString(tell.Line("%s shares %s", w.ID, strings.Join(w.Shares, ", ")))
		}
		for _, d := range w.Devices {
			for _, r := range d.Refusals {
				text.WriteString(tell.Line("%s on %s refused jobs of run %s %s: it %s", d.Info.ID, w.ID, r.Run, humanize.Time(r.Time), r.Reason))
			}
		}
	}
	return text.String()
}

func describeHealth(w jobs.WorkerInfo, d jobs.DeviceInfo) string {
	state := "ok"
	switch {
	case d.Error != "":
		state = d.Error
	case !d.Health.Available:
		state = "unavailable"
	case w.Draining:
		state = "draining"
	}
	if d.Health.Errors > 0 {
		state += ", " + results.Count(d.Health.Errors, "error")
	}
	if d.Restarts > 0 {
		state += ", " + results.Count(d.Restarts, "restart")
	}
	return state
}

func describeSensors(s opencl.Sensors) string {
	var parts []string
	add := func(reading *float64, scale float64, unit string) {
		if reading != nil {
			parts = append(parts, fmt.Sprintf("%.0f%s", *reading*scale, unit))
		}
	}
	add(s.TemperatureC, 1, " °C")
	add(s.PowerW, 1, " W")
	add(s.Utilisation, 100, "% in use")
	if s.Throttled != nil && *s.Throttled {
		parts = append(parts, "throttled ("+strings.Join(s.ThrottleReasons, ", ")+")")
	}
	if parts == nil {
		return "none"
	}
	return strings.Join(parts, ", ")
}
