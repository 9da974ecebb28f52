package worker

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/threshold"
)

// takeDirect starts a batch of the worker's own client on an idle device, if that knows it to be short.
// It then runs as any other.
func (w *Worker) takeDirect(direct *runstore.Direct) (stop func(), taken bool) {
	for _, d := range w.devices {
		if stop, taken := d.takeDirect(direct); taken {
			return stop, true
		}
	}
	return nil, false
}

func (d *device) takeDirect(direct *runstore.Direct) (stop func(), taken bool) {
	w, jobs := d.worker, direct.Segment.Jobs
	// A device has an estimate only of a run whose jobs it has taken from the broker.
	e, known := d.estimates.Get(direct.Run.Root.Key)
	if !known || e.refused.Load() || d.illness.Load() != nil || w.taking.Err() != nil {
		return nil, false
	}
	cost, width := e.current(0)
	if cost == 0 || float64(jobs.Count())*cost > threshold.ShortCallMilliseconds/1e3 {
		return nil, false
	}
	inputs := &batchMemory{inputs: &w.inputs, device: d.info.GlobalMemory}
	if !inputs.holdShared(direct.Run) || !d.directs.TryRLock() {
		inputs.release()
		return nil, false
	}
	end := func() {
		inputs.release()
		d.directs.RUnlock()
	}
	slot, idle := d.admission.enterIfIdle(share(jobs.Count(), cost, width))
	if !idle {
		end()
		return nil, false
	}
	ctx, stop := context.WithCancel(w.running)
	b := &batch{claim: d.intake.ClaimDirect(direct), run: direct.Run, jobs: jobs, device: d, slot: slot, estimate: e, cost: cost, ctx: ctx, storing: w.running}
	d.inHand.Add(1)
	go func() {
		defer end()
		b.handle()
	}()
	return stop, true
}

var errNotCached = errors.New("the input is not in the worker's cache")

// holdShared keeps a run's shared inputs in the cache, and reports whether all are there. The store may no longer have them.
func (m *batchMemory) holdShared(run *runstore.Run) bool {
	for _, c := range run.Root.Columns {
		if !c.IsInput() || c.Size() == 0 {
			continue
		}
		if _, err := m.Shared(c.Hash, c.Size(), func([]byte) error { return errNotCached }); err != nil {
			return false
		}
	}
	return true
}
