package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// coldClient starts a broker and a worker, and prints a line at its first
// result. It prints the memory of all its processes once they have been idle.
func coldClient(ctx context.Context) error {
	c, err := jobs.Connect(ctx, jobs.Config{})
	if err != nil {
		return err
	}
	w, err := worker.Start(ctx, c, worker.Config{})
	if err != nil {
		return err
	}
	x, out := make([]float32, tinySize), make([]float32, tinySize)
	for i := range x {
		x[i], out[i] = float32(i), float32(3*i)
	}
	load := workload{
		graph: saxpyGraph(), want: func(int64) []float32 { return out },
		inputs: func(_ int64, args []jobs.Arg) []jobs.Arg {
			return append(args, jobs.Input("x", graph.ArrayOf(x)), jobs.Input("y", graph.ArrayOf(x)))
		},
	}
	err = drive(ctx, c, load, func(d *driver) error {
		err := d.roundTrip(ctx)
		fmt.Println("first")
		for range 8 {
			err = errors.Join(err, d.add(ctx, 64), d.collect(ctx, 64))
		}
		time.Sleep(2 * time.Second)
		fmt.Println(memoryMiB(family(os.Getpid()))) // the broker is a child too
		return err
	})
	return errors.Join(err, w.Drain(ctx), c.Close())
}

// cold returns the seconds to a new process's first result, and its idle MiB. Caches are warm and no process runs.
func (b *bench) cold(ctx context.Context) (seconds, mib float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, 0, err
	}
	var memory []float64
	measure := func() (float64, error) {
		time.Sleep(4 * time.Second) // the last broker exits
		cmd := b.command(ctx, self, "cold-client")
		cmd.Stderr = os.Stderr
		out, err := cmd.StdoutPipe()
		start := time.Now()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return 0, err
		}
		lines := bufio.NewReader(out)
		_, lineErr := lines.ReadString('\n')
		first := time.Since(start).Seconds()
		_, scanErr := fmt.Fscan(lines, &mib)
		memory = append(memory, mib)
		return first, errors.Join(cmd.Wait(), lineErr, scanErr)
	}
	if _, err := measure(); err != nil {
		return 0, 0, err
	}
	memory = nil
	seconds, err = b.median("cold", measure)
	if err != nil {
		return 0, 0, err
	}
	return seconds, middle(memory), nil
}
