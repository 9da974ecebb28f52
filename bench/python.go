package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// usePython has the peers' environment find our commands.
func (b *bench) usePython() error {
	if b.peers == "" {
		return errors.New("the Python client runs in the peers' environment")
	}
	return os.Setenv("PATH", b.bin+string(os.PathListSeparator)+os.Getenv("PATH"))
}

// script runs a suite that is written in Python, and prints its own table.
func (b *bench) script(ctx context.Context, args ...string) error {
	if err := b.usePython(); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, b.peers, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// hostsSuite measures clfleet beside a hand-written PyOpenCL host. hosts/hosts.py has both sides.
func (b *bench) hostsSuite(ctx context.Context) error {
	return b.script(ctx, "hosts", "--rows="+b.only, fmt.Sprint("--frames=", b.frames), fmt.Sprint("--repeats=", b.repeats))
}

// volumesSuite measures a stencil from Zarr to Zarr beside Dask. hosts/volumes.py runs both commands.
func (b *bench) volumesSuite(ctx context.Context) error {
	return b.script(ctx, "volumes", fmt.Sprint("--runs=", b.repeats+1))
}

// pythonSuite measures the Python client beside the peers. peers/ours.py has its side.
func (b *bench) pythonSuite(ctx context.Context) error {
	if err := b.usePython(); err != nil {
		return err
	}
	rate := func(m measurement) float64 { return m.Jobs + m.MiB }
	b.heading("Workload", "Unit", "clfleet", "Ray", "Dask", "Celery", "PyOpenCL alone", "Against the best peer")
	theirs := map[string]map[string]measurement{}
	for _, w := range []struct {
		name, ours, theirs, unit string
		field                    func(measurement) float64
	}{
		{"tiny, a future a job", "tiny", "tiny", "jobs/s", rate},
		{"tiny-chunked, a map", "tiny-chunked", "tiny-chunked", "jobs/s", rate},
		{"chain, a map", "chain", "chain", "jobs/s", rate},
		{"bulk, futures", "bulk", "bulk", "MiB/s", rate},
		{"bulk, from fleet.empty", "bulk-empty", "bulk", "MiB/s", rate},
		{"one call", "latency", "latency", "ms", func(m measurement) float64 { return m.Latency }},
		{"from the import to a first result", "cold", "cold", "s", func(m measurement) float64 { return m.First }},
	} {
		if !b.wants(w.theirs) {
			continue
		}
		ours, err := b.peer(ctx, "clfleet", w.ours)
		if err == nil && theirs[w.theirs] == nil {
			theirs[w.theirs], err = b.others(ctx, w.theirs, false)
		}
		if err != nil {
			return err
		}
		c := comparison{lower: w.unit == "ms" || w.unit == "s", peers: pick(theirs[w.theirs], w.field)}
		cells := []string{w.name, w.unit, figure(w.field(ours))}
		for _, name := range peerNames {
			cells = append(cells, figure(c.peers[name]))
		}
		b.row(append(cells, c.lead(w.field(ours)))...)
	}
	return nil
}
