package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/jobs"
)

// The peers, and plain PyOpenCL in one process, which has no queue at all.
var peerNames = []string{"ray", "dask", "celery", "direct"}

// comparison is one row of the table.
type comparison struct {
	name, unit string
	lower      bool // is better
	ours       float64
	peers      map[string]float64
}

// lead is how many times better clfleet is than the best of Ray, Dask and Celery.
func (c comparison) lead() float64 {
	all := []float64{c.peers["ray"], c.peers["dask"], c.peers["celery"]}
	if c.lower {
		return slices.Min(all) / c.ours
	}
	return c.ours / slices.Max(all)
}

func figure(v float64) string {
	switch {
	case v == 0:
		return ""
	case v >= 1000:
		return humanize.Comma(int64(v))
	}
	return fmt.Sprintf("%.3g", v)
}

// measurement is the figures of a peer's JSON line.
type measurement struct {
	Jobs    float64 `json:"jobs/s"`
	MiB     float64 `json:"MiB/s"`
	Latency float64 `json:"p50_ms"`
	First   float64 `json:"first_result_s"`
	Idle    float64 `json:"idle_pss_mib"`
}

func (b *bench) peer(ctx context.Context, args ...string) (m measurement, err error) {
	if b.peers == "" {
		return m, nil
	}
	cmd := exec.CommandContext(ctx, b.peers, append(args, fmt.Sprint("--seconds=", b.duration.Seconds()), fmt.Sprint("--repeats=", b.repeats))...)
	var log bytes.Buffer
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		return m, fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, log.Bytes())
	}
	out = bytes.TrimSpace(out)
	out = out[bytes.LastIndexByte(out, '\n')+1:]
	fmt.Fprintf(os.Stderr, "%s\n", out)
	return m, json.Unmarshal(out, &m)
}

// others measures a workload on every peer, each in its fastest mode or in the one that retries a lost job.
func (b *bench) others(ctx context.Context, workload string, retrying bool) (map[string]measurement, error) {
	all := map[string]measurement{}
	for _, name := range peerNames {
		args := []string{name, workload}
		if retrying && (name == "ray" || name == "dask") {
			args = append(args, "--mode=tasks")
		}
		var err error
		all[name], err = b.peer(ctx, args...)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func pick(all map[string]measurement, field func(measurement) float64) map[string]float64 {
	figures := map[string]float64{}
	for name, m := range all {
		figures[name] = field(m)
	}
	return figures
}

// onFleet measures a workload in an open run. The fleet lasts no longer, so it does not disturb the peers.
func (b *bench) onFleet(ctx context.Context, name string, w workload, measure func(*driver, time.Duration) (float64, error)) (value float64, err error) {
	err = b.withFleet(ctx, func(f fleet) error {
		return drive(ctx, f.Client, w, func(d *driver) error {
			value, err = b.warmMedian(name, func(duration time.Duration) (float64, error) { return measure(d, duration) })
			return err
		})
	})
	return value, err
}

func (b *bench) peersSuite(ctx context.Context) error {
	var rows []comparison
	for _, part := range []func(context.Context) ([]comparison, error){b.throughputRows, b.sweepRows, b.latencyRows, b.coldRows} {
		more, err := part(ctx)
		if err != nil {
			return err
		}
		rows = append(rows, more...)
	}
	b.heading("Workload", "Unit", "clfleet", "Ray", "Dask", "Celery", "PyOpenCL alone", "Against the best peer")
	for _, c := range rows {
		cells := []string{c.name, c.unit, figure(c.ours)}
		for _, name := range peerNames {
			cells = append(cells, figure(c.peers[name]))
		}
		lead := ""
		if c.peers["ray"] > 0 {
			lead = fmt.Sprintf("%.2g×", c.lead())
		}
		b.row(append(cells, lead)...)
	}
	if b.chart == "" {
		return nil
	}
	return writeChart(b.chart, rows)
}

func (b *bench) throughputRows(ctx context.Context) (rows []comparison, err error) {
	for _, w := range []struct {
		name  string
		load  func() workload
		batch int
		mib   float64 // in and out of one job, where that is what counts
	}{
		{"tiny", tiny, 256, 0},
		{"tiny-chunked", tiny, 16 * 256, 0}, // still one call a job, with as many in flight as the peers have
		{"chain", func() workload { return affine(chainSize, chainSteps) }, 64, 0},
		{"shared", shared, 32, 0},
		{"bulk", func() workload { return affine(bulkSize, 1) }, 2, 2 * 4 * bulkSize >> 20},
	} {
		if !b.wants(w.name) {
			continue
		}
		c := comparison{name: w.name, unit: "jobs/s"}
		if c.ours, err = b.onFleet(ctx, w.name, w.load(), func(d *driver, duration time.Duration) (float64, error) {
			return d.throughput(ctx, w.batch, duration)
		}); err != nil {
			return nil, err
		}
		all, err := b.others(ctx, w.name, false)
		if err != nil {
			return nil, err
		}
		c.peers = pick(all, func(m measurement) float64 { return m.Jobs + m.MiB })
		if w.mib == 0 {
			rows = append(rows, c)
			continue
		}
		c.ours, c.unit = c.ours*w.mib, "MiB/s"
		bare := comparison{name: "bulk, the broker alone", unit: c.unit}
		if err := b.withClient(ctx, func(client *jobs.Client) (err error) {
			bare.ours, err = b.bareBulk(ctx, client.Conn().JS)
			return err
		}); err != nil {
			return nil, err
		}
		rows = append(rows, c, bare)
	}
	return rows, nil
}

// sweepRate is the jobs a second of a scalar sweep, over the whole command.
func (b *bench) sweepRate(ctx context.Context, n int) (float64, error) {
	return b.warmMedian(fmt.Sprint("sweep of ", n), func(time.Duration) (float64, error) {
		took, err := b.runFile(ctx, scalarSweep, checkArray("y.npy", n, squarePlusOne), "--each", fmt.Sprint("a=0..", n-1))
		return float64(n) / took, err
	})
}

func (b *bench) sweepRows(ctx context.Context) ([]comparison, error) {
	if !b.wants("sweep") {
		return nil, nil
	}
	rate, err := b.sweepRate(ctx, 10_000_000)
	return []comparison{{name: "sweep of 10 million", unit: "jobs/s", ours: rate}}, err
}

func (b *bench) latencyRows(ctx context.Context) (rows []comparison, err error) {
	if !b.wants("latency") {
		return nil, nil
	}
	ours, err := b.onFleet(ctx, "latency", tiny(), func(d *driver, duration time.Duration) (float64, error) {
		return latency(duration, func() error { return d.roundTrip(ctx) })
	})
	if err != nil {
		return nil, err
	}
	bare := comparison{name: "latency, the broker alone", unit: "ms"}
	if err := b.withClient(ctx, func(client *jobs.Client) (err error) {
		bare.ours, err = b.bareLatency(ctx, client.Conn().JS)
		return err
	}); err != nil {
		return nil, err
	}
	for _, name := range []string{"latency", "latency, no retries"} {
		all, err := b.others(ctx, "latency", name == "latency")
		if err != nil {
			return nil, err
		}
		rows = append(rows, comparison{name, "ms", true, ours, pick(all, func(m measurement) float64 { return m.Latency })})
	}
	return append(rows, bare), nil
}

func (b *bench) coldRows(ctx context.Context) ([]comparison, error) {
	if !b.wants("cold") {
		return nil, nil
	}
	seconds, mib, err := b.cold(ctx)
	if err != nil {
		return nil, err
	}
	all, err := b.others(ctx, "cold", false)
	return []comparison{
		{"first result", "s", true, seconds, pick(all, func(m measurement) float64 { return m.First })},
		{"idle memory", "MiB", true, mib, pick(all, func(m measurement) float64 { return m.Idle })},
	}, err
}
