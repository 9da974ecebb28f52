package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// The peers, and plain PyOpenCL in one process, which has no queue at all.
var peerNames = []string{"ray", "dask", "celery", "direct"}

// comparison is one row of the table.
type comparison struct {
	name, unit string
	lower      bool // is better
	ours       float64
	transient  float64 // ours in a transient run, where that was measured
	peers      map[string]float64
}

// lead is how many times better clfleet is than the best of Ray, Dask and Celery.
func (c comparison) lead(ours float64) string {
	if ours == 0 || c.peers["ray"] == 0 {
		return ""
	}
	all := []float64{c.peers["ray"], c.peers["dask"], c.peers["celery"]}
	if c.lower {
		return fmt.Sprintf("%.2g×", slices.Min(all)/ours)
	}
	return fmt.Sprintf("%.2g×", ours/slices.Max(all))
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
	Jobs     float64 `json:"jobs/s"`
	MiB      float64 `json:"MiB/s"`
	Latency  float64 `json:"p50_ms"`
	First    float64 `json:"first_result_s"`
	Idle     float64 `json:"idle_pss_mib"`
	Pictures float64 `json:"pictures/s"`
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
func (b *bench) others(ctx context.Context, workload string, retrying bool, more ...string) (map[string]measurement, error) {
	all := map[string]measurement{}
	for _, name := range peerNames {
		args := append([]string{name, workload}, more...)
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

// onFleet measures a workload in an open run of each kind. The fleet lasts no longer, so it does not disturb the peers.
func (b *bench) onFleet(ctx context.Context, name string, w workload, measure func(*driver, time.Duration) (float64, error)) (stored, transient float64, err error) {
	once := func(kind string) (value float64, err error) {
		w.transient = kind == "transient"
		if w.share != nil && !w.transient {
			return 0, nil
		}
		err = b.withFleet(ctx, func(f fleet) error {
			return drive(ctx, f.Client, w, func(d *driver) error {
				value, err = b.warmMedian(name+", "+kind, func(duration time.Duration) (float64, error) { return measure(d, duration) })
				return err
			})
		})
		return value, err
	}
	transient, err = once("transient")
	if err == nil {
		stored, err = once("stored")
	}
	return stored, transient, errors.Join(err, files.SyncAll(b.dir))
}

func (b *bench) peersSuite(ctx context.Context) error {
	var rows []comparison
	for _, part := range []func(context.Context) ([]comparison, error){b.throughputRows, b.sweepRows, b.fileRows, b.pictureRows, b.latencyRows, b.coldRows} {
		more, err := part(ctx)
		if err != nil {
			return err
		}
		rows = append(rows, more...)
	}
	b.heading("Workload", "Unit", "Stored", "Transient", "Ray", "Dask", "Celery", "PyOpenCL alone", "Stored, against the best peer", "Transient")
	for _, c := range rows {
		cells := []string{c.name, c.unit, figure(c.ours), figure(c.transient)}
		for _, name := range peerNames {
			cells = append(cells, figure(c.peers[name]))
		}
		b.row(append(cells, c.lead(c.ours), c.lead(c.transient))...)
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
		{"chain", func() workload { return affine(chainSize, chainSteps, false) }, 64, 0},
		{"shared", shared, 32, 0},
		{"bulk", func() workload { return affine(bulkSize, 1, false) }, 2, 2 * 4 * bulkSize >> 20},
	} {
		if !b.wants(w.name) {
			continue
		}
		c := comparison{name: w.name, unit: "jobs/s"}
		measure := func(d *driver, duration time.Duration) (float64, error) { return d.throughput(ctx, w.batch, duration) }
		c.ours, c.transient, err = b.onFleet(ctx, w.name, w.load(), measure)
		if err != nil {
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
		c.ours, c.transient, c.unit = c.ours*w.mib, c.transient*w.mib, "MiB/s"
		lent := comparison{name: "bulk, from shared memory", unit: c.unit, peers: c.peers}
		_, lent.transient, err = b.onFleet(ctx, lent.name, affine(bulkSize, 1, true), measure)
		if err != nil {
			return nil, err
		}
		lent.transient *= w.mib
		bare := comparison{name: "bulk, the disk alone", unit: c.unit}
		bare.ours, err = b.warmMedian("the disk", b.diskRate)
		if err != nil {
			return nil, err
		}
		rows = append(rows, c, lent, bare)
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
	ours, transient, err := b.onFleet(ctx, "latency", tiny(), func(d *driver, duration time.Duration) (float64, error) {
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
		rows = append(rows, comparison{name, "ms", true, ours, transient, pick(all, func(m measurement) float64 { return m.Latency })})
	}
	direct := comparison{name: "latency, own worker", unit: "ms", lower: true, peers: rows[1].peers}
	err = b.withClient(ctx, func(client *jobs.Client) (err error) {
		direct.transient, err = b.directLatency(ctx, client, tiny())
		return err
	})
	return append(rows, direct, bare), err
}

// directLatency times a transient future whose client has a worker of its own.
func (b *bench) directLatency(ctx context.Context, client *jobs.Client, w workload) (float64, error) {
	g, err := w.graph.Build()
	if err != nil {
		return 0, err
	}
	own, err := worker.Start(ctx, client, worker.Config{})
	if err != nil {
		return 0, err
	}
	program, d := client.Program(jobs.Spec{Graph: g, Options: jobs.Options{Transient: true}}), driver{workload: w}
	call := func() error {
		d.added++
		result, err := program.Future(ctx, w.inputs(d.added, nil)...).Wait(ctx)
		if err != nil {
			return err
		}
		return d.check(d.added, 1, result.Output("out").Data)
	}
	ms, err := b.warmMedian("latency, own worker", func(duration time.Duration) (float64, error) { return latency(duration, call) })
	return ms, errors.Join(err, own.Drain(ctx))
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
		{"first result", "s", true, seconds, 0, pick(all, func(m measurement) float64 { return m.First })},
		{"idle memory", "MiB", true, mib, 0, pick(all, func(m measurement) float64 { return m.Idle })},
	}, err
}
