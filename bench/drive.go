package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// driver adds a workload's jobs to an open run, one call each, and checks each result.
type driver struct {
	workload
	run         *jobs.Writer
	next        func() (*jobs.Outcome, error, bool)
	args        []jobs.Arg
	added, done int64
	checked     int64 // which may be ahead of done, as an outcome has many jobs
}

// drive opens a run for use, and deletes it afterwards.
func drive(ctx context.Context, c *jobs.Client, w workload, use func(*driver) error) error {
	g, err := w.graph.Build()
	if err != nil {
		return err
	}
	if w.share != nil {
		if err := w.share(c); err != nil {
			return err
		}
	}
	run, err := c.Open(ctx, jobs.Spec{Graph: g, Set: w.set, Options: jobs.Options{Transient: w.transient}})
	if err != nil {
		return err
	}
	next, stop := iter.Pull2(run.Outcomes(ctx))
	err = use(&driver{workload: w, run: run, next: next})
	stop()
	return errors.Join(err, run.Seal(ctx), run.Delete(ctx))
}

func (d *driver) add(ctx context.Context, n int) error {
	for range n {
		d.args = d.inputs(d.added, d.args[:0])
		if _, err := d.run.Add(ctx, d.args...); err != nil {
			return err
		}
		d.added++
	}
	return nil
}

func (d *driver) collect(ctx context.Context, n int) error {
	for d.done += int64(n); d.checked < d.done; {
		o, err, _ := d.next()
		switch {
		case err != nil:
			return err
		case o.Failure != nil:
			return o.Failure
		}
		if err := o.Outputs[0].Use(ctx, func(data []byte) error { return d.check(o.First, o.Count, data) }); err != nil {
			return err
		}
		d.checked += o.Count
	}
	return nil
}

func (d *driver) check(first, count int64, data []byte) error {
	size := int64(len(data)) / count
	for i := range count {
		if !bytes.Equal(data[i*size:][:size], graph.ArrayOf(d.want(first+i)).Data) {
			return fmt.Errorf("job %d is wrong", first+i)
		}
	}
	return nil
}

// throughput keeps two batches in flight for a while, drains them on the clock, and returns jobs a second.
func (d *driver) throughput(ctx context.Context, batch int, duration time.Duration) (rate float64, err error) {
	start, before := time.Now(), d.done
	for adding := true; err == nil && (adding || d.done < d.added); adding = time.Since(start) < duration {
		if adding && d.added-d.done <= int64(batch) {
			err = d.add(ctx, batch)
		} else {
			err = d.collect(ctx, batch)
		}
	}
	return float64(d.done-before) / time.Since(start).Seconds(), err
}

func (d *driver) roundTrip(ctx context.Context) error {
	if err := d.add(ctx, 1); err != nil {
		return err
	}
	return d.collect(ctx, 1)
}

// latency returns the median milliseconds of a round trip.
func latency(duration time.Duration, roundTrip func() error) (float64, error) {
	var samples []float64
	for end := time.Now().Add(duration); time.Now().Before(end); {
		start := time.Now()
		if err := roundTrip(); err != nil {
			return 0, err
		}
		samples = append(samples, time.Since(start).Seconds()*1000)
	}
	return middle(samples), nil
}

// warmMedian is the median of timed runs, after two short ones that may go on compiling.
func (b *bench) warmMedian(name string, measure func(time.Duration) (float64, error)) (float64, error) {
	for range 2 {
		if _, err := measure(b.duration / 4); err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
	}
	return b.median(name, func() (float64, error) { return measure(b.duration) })
}
