package worker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
)

const (
	// canaryLimit bounds the start of an executor, and its run of a trivial kernel.
	canaryLimit = time.Minute
	// A device rests before it tries to heal, for twice as long each time until a batch has worked.
	firstRest, longestRest = 250 * time.Millisecond, 30 * time.Second
)

// fallIll takes a device out of service until it has healed.
func (d *device) fallIll(err error) {
	if d.illness.Swap(&err) == nil {
		d.log.Error("the device is unwell, and takes no work until it has healed", "error", err)
	}
	d.intake.SetIllness(err)
	d.callTender()
}

func (d *device) callTender() {
	select {
	case d.needsTending <- struct{}{}:
	default:
	}
}

// tend replaces an executor that has died or is worn out, and heals the device when it is ill.
func (d *device) tend(ctx context.Context) {
	for ctx.Err() == nil {
		p := d.process.Load()
		switch {
		case d.illness.Load() != nil:
			d.withDeviceAlone(ctx, d.heal)
		case p.worn():
			d.withDeviceAlone(ctx, func(ctx context.Context) { _, _ = d.replace(ctx) })
		case !p.alive():
			_, _ = d.executor(ctx, false) // either makes the device ill if it fails
		default:
			select {
			case <-ctx.Done():
			case <-p.executor.Dead():
			case <-d.needsTending:
			}
		}
	}
}

// withDeviceAlone stops the intake, and calls do once no batch is running.
func (d *device) withDeviceAlone(ctx context.Context, do func(context.Context)) {
	slot := d.admission.enter(1)
	defer slot.leave()
	if slot.start(ctx, true) == nil {
		do(ctx)
	}
}

// heal starts new executors until one can build and run a trivial kernel.
func (d *device) heal(ctx context.Context) {
	for {
		relapses := d.relapses.Add(1) - 1
		sleep(ctx, min(firstRest<<min(relapses, 16), longestRest))
		d.worker.inputs.trim(0) // they hold memory and descriptors
		p, err := d.replace(ctx)
		if err == nil {
			err = d.runCanary(ctx, p, canary{salt: rand.Uint32()})
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			break
		}
		d.fallIll(err)
		d.intake.NoteChronic()
	}
	d.intake.SetIllness(nil)
	d.illness.Store(nil)
	d.log.Info("the device is well again")
}

// A canary is a trivial kernel. If it fails, the machine is at fault.
type canary struct {
	salt      uint32 // makes a source that no cache has
	buildOnly bool
}

// tryCanary runs the quickest canary that would fail if the machine had caused a trial's failure in a process.
func (d *device) tryCanary(ctx context.Context, p *process, t *trial) (err error) {
	if t.event != reported { // the process may have died of it
		p, err = d.executor(ctx, false)
		if err != nil {
			return err
		}
	}
	if t.failure.Code == executor.Timeout {
		return d.runCanary(ctx, p, canary{})
	}
	return d.runCanary(ctx, p, canary{salt: rand.Uint32(), buildOnly: t.event == reported})
}

func (d *device) runCanary(ctx context.Context, p *process, c canary) error {
	g, err := graph.New("canary").Code(fmt.Sprintf("kernel void canary(global uint *y) { *y = %du; }", c.salt)).
		Buffer("y", "uint[1]").Steps(graph.Kernel("canary(y)", "1")).Output("y").Build()
	if err != nil {
		return err
	}
	plan, err := graph.Compile(g)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, canaryLimit, errors.New("it did not end"))
	defer cancel()
	req := executor.Request{Plan: plan, Batches: []graph.Batch{{Count: 1}}, CheckOnly: c.buildOnly, Started: func() {}, Paused: func() {}}
	result, _, err := p.run(ctx, req, true)
	if err != nil {
		return fmt.Errorf("a trivial kernel fails: %w", err)
	}
	defer result.Release()
	if f := result.Parts[0].Failure; f != nil {
		return fmt.Errorf("a trivial kernel fails: %w", f)
	}
	return nil
}
