package intake

import (
	"context"
	"crypto/rand"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// mostPartialBytes bounds reductions that grow with their jobs, as those with rows do.
const mostPartialBytes = 256 << 20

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
		largest = max(largest, g.ValueBytes+g.OutputBytes+g.ReducedBytes)
		room := max(min(threshold.ReducedBatchJobs*each, memory*3/8), threshold.BatchBytes*3/2)
		more = max(min(more, (room-kept)/max(each, 1)), 1-fit.Jobs, 0)
		if g.Err == nil {
			most := max(reduce.StoredBytes(c.Run.Plan, axes, &g.Group, 1), mostPartialBytes)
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
	fit.Window = min(max(min(threshold.WindowBytes, memory/2)/largest, 1), fit.Jobs)
	fit.Bytes = kept + partial + min(fit.Jobs, 2*fit.Window)*largest
	return fit, nil
}

// A storedPartial is reductions that lie apart, at the end of an outcome's body.
type storedPartial struct {
	name string
	body records.Body
	size int64
}

// A packedPartial is the reductions for an outcome, and the stored ones that they have taken in.
type packedPartial struct {
	block    records.Block
	replaced []storedPartial
}

// partialOf packs a result's reductions, and notes them in its outcome. Large ones take in those that
// the device has stored for the run, so that the store has a few of them however many batches there are.
func (c *Claim) partialOf(ctx context.Context, result *executor.Result, o *runstore.Outcome) (p packedPartial, err error) {
	if result.Reduced == nil {
		return p, nil
	}
	// A transient run's are freed as they are read.
	if p.block, err = blockOf(result.Reduced); err != nil || p.block.Count <= threshold.OwnPartialBytes || c.Run.Root.Transient {
		o.Reduced = p.block.Count
		return p, err
	}
	for own := p.block.Count; ; own = max(own, p.replaced[len(p.replaced)-1].size) {
		earlier, found := c.takeFromPile(own, o.Freed)
		// One that cannot be read now stays as it is.
		if !found || result.Reduced.Merge(earlier.body.Tail(ctx, earlier.size)) != nil {
			break
		}
		p.replaced = append(p.replaced, earlier)
		o.Replaces, o.Freed = append(o.Replaces, earlier.name), o.Freed+earlier.size
	}
	p.block, err = blockOf(result.Reduced)
	p.block.Apart, o.Partial, o.Reduced = true, rand.Text(), p.block.Count
	return p, err
}

// takeFromPile returns the run's newest stored reductions, unless it would cost too much to write them again with so many bytes.
func (c *Claim) takeFromPile(own, taken int64) (storedPartial, bool) {
	in, key := c.intake, c.batch.Lane.Key
	in.piling.Lock()
	defer in.piling.Unlock()
	pile, _ := in.piles.Get(key)
	if len(pile) == 0 {
		return storedPartial{}, false
	}
	newest := pile[len(pile)-1]
	grows := slices.ContainsFunc(c.Run.Plan.Reduced(), graph.Reduced.HasRows)
	if grows && (newest.size > 2*own || taken+newest.size > 4*mostPartialBytes) {
		return storedPartial{}, false
	}
	in.piles.Add(key, pile[:len(pile)-1])
	return newest, true
}

// pileUp notes reductions whose outcome stands, and deletes those that they replace.
func (c *Claim) pileUp(ctx context.Context, own storedPartial, replaced []storedPartial) {
	for _, p := range replaced {
		_ = p.body.From(p.body.Size() - p.size).Discard(ctx) // else it goes with its run
	}
	in, key := c.intake, c.batch.Lane.Key
	in.piling.Lock()
	defer in.piling.Unlock()
	pile, _ := in.piles.Get(key)
	in.piles.Add(key, append(pile, own))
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
