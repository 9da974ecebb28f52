package intake

import (
	"context"
	"crypto/rand"
	"io"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// mostPartialBytes bounds reductions that grow with their jobs, as those with rows do.
func mostPartialBytes() int64 { return hostmemory.Fit(256<<20, 16) }

// PartialBytes estimates the stored reductions of the batch's first job.
func (c *Claim) PartialBytes(ctx context.Context) int64 {
	for g, err := range c.segment.Table.Groups(ctx, c.Run.Plan, c.first(1)) {
		if err == nil && g.Err == nil {
			return reduce.StoredBytes(c.Run.Plan, c.Run.Root.Axes(), &g.Group, 1)
		}
	}
	return 0
}

// FitWindows is Fit for jobs with reductions, whose inputs stream through windows. Only their outputs and reductions add up.
func (c *Claim) FitWindows(ctx context.Context, maxJobs, memory int64) (fit Fit, err error) {
	var kept, partial int64
	largest, axes := int64(1), c.Run.Root.Axes()
	for g, err := range c.segment.Table.Groups(ctx, c.Run.Plan, c.first(maxJobs)) {
		if err != nil {
			return Fit{}, err
		}
		more, each := int64(g.Count), g.OutputBytes
		if g.Err != nil {
			each = int64(len(g.Err.Error())/g.Count) + 1
		}
		bytes := g.ValueBytes + g.OutputBytes
		if len(c.Run.Plan.Nodes()) > 0 { // without steps, the inputs are reduced where they lie
			bytes += g.ReducedBytes
		}
		largest = max(largest, bytes)
		room := max(min(threshold.ReducedBatchJobs*each, memory*3/8), threshold.BatchBytes*3/2)
		more = max(min(more, (room-kept)/max(each, 1)), 1-fit.Jobs, 0)
		if g.Err == nil {
			most := max(reduce.StoredBytes(c.Run.Plan, axes, &g.Group, 1), mostPartialBytes())
			for more > 0 && reduce.StoredBytes(c.Run.Plan, axes, &g.Group, fit.Jobs+more) > most {
				more = more * 7 / 8
			}
			partial = reduce.StoredBytes(c.Run.Plan, axes, &g.Group, fit.Jobs+more)
		}
		fit.Jobs, kept = fit.Jobs+more, kept+more*each
		if more < int64(g.Count) {
			break
		}
	}
	// Each window unpacks and packs all of the reductions, which would outweigh adding a job or two.
	window := max(threshold.WindowBytes, partial/2)
	fit.Window = min(max(min(window, memory/2)/largest, 1), fit.Jobs)
	fit.Bytes = kept + partial + min(fit.Jobs, 2*fit.Window)*largest
	return fit, nil
}

// A storedPartial is reductions that lie apart, at the end of an outcome's body.
type storedPartial struct {
	name string
	body records.Body
	size int64
}

// A pile is the reductions that a device has stored apart for a run and not yet replaced, the newest last.
type pile struct {
	// turn is held from taking some until their successor is stored. Batches that overlapped would each leave their own.
	turn   *semaphore.Weighted
	stored []storedPartial
}

func (in *Intake) pileOf(key records.Key) *pile {
	fresh := &pile{turn: semaphore.NewWeighted(1)}
	if earlier, found, _ := in.piles.PeekOrAdd(key, fresh); found {
		in.piles.Get(key) // so that it stays
		return earlier
	}
	return fresh
}

// A packedPartial is the reductions for an outcome, and the stored ones that they have taken in.
type packedPartial struct {
	block    records.Block
	pile     *pile // whose turn it has, if they lie apart
	replaced []storedPartial
}

func (p *packedPartial) release() {
	if p.pile != nil {
		p.pile.turn.Release(1)
	}
}

// pack packs a result's reductions, and notes them in its outcome. Large ones take in those that
// the device has stored for the run, so that the store has a few of them however many batches there are.
func (p *packedPartial) pack(ctx context.Context, c *Claim, result *executor.Result, o *runstore.Outcome) (err error) {
	if result.Reduced == nil {
		return nil
	}
	// A transient run's are freed as they are read.
	if p.block, err = blockOf(result.Reduced); err != nil || p.block.Count <= threshold.OwnPartialBytes || c.Run.Root.Transient {
		o.Reduced = p.block.Count
		return err
	}
	pile := c.intake.pileOf(c.batch.Lane.Key)
	if err := pile.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	p.pile = pile
	grows := slices.ContainsFunc(c.Run.Plan.Reduced(), graph.Reduced.HasRows)
	for own := p.block.Count; len(pile.stored) > 0; {
		newest := pile.stored[len(pile.stored)-1]
		if grows && (newest.size > 2*own || o.Freed+newest.size > 4*mostPartialBytes()) { // writing it again would cost too much
			break
		}
		pile.stored = pile.stored[:len(pile.stored)-1]
		if result.Reduced.Merge(newest.body.Tail(ctx, newest.size)) != nil { // one that cannot be read now stays as it is
			break
		}
		p.replaced, own = append(p.replaced, newest), max(own, newest.size)
		o.Replaces, o.Freed = append(o.Replaces, newest.name), o.Freed+newest.size
	}
	p.block, err = blockOf(result.Reduced)
	p.block.Apart, o.Partial, o.Reduced = true, rand.Text(), p.block.Count
	return err
}

// pileUp notes that the reductions are stored, with an outcome that stands, and deletes those that they replace.
func (p *packedPartial) pileUp(ctx context.Context, own storedPartial) {
	for _, old := range p.replaced {
		_ = old.body.DiscardTail(ctx, old.size) // else it goes when its run is complete
	}
	p.pile.stored = append(p.pile.stored, own)
}

func blockOf(partial *reduce.Partial) (records.Block, error) {
	parts, err := partial.Packed()
	block := records.Block{Each: 1, Write: func(w io.Writer, offset, n int64) error {
		for _, part := range parts {
			skipped := min(offset, int64(len(part)))
			part = part[skipped:min(skipped+n, int64(len(part)))]
			if _, err := w.Write(part); err != nil {
				return err
			}
			offset, n = offset-skipped, n-int64(len(part))
		}
		return nil
	}}
	for _, part := range parts {
		block.Count += int64(len(part))
	}
	return block, err
}
