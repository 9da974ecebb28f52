package runstore

import (
	"context"
	"io"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Copy returns the upload of a new run with this root, which owns copies of this run's
// values. For a Merged root it has this run's results too. CopySegments comes after it.
func (r *Run) Copy(ctx context.Context, root *Root, state State) (Upload, error) {
	inputs, err := r.inputBytes(ctx)
	size := Size{Inputs: inputs, Results: max(state.Tally.Bytes, r.Root.OutputBytes)}
	if root.Merged { // the results that are copied must fit before the root is stored, as inputs must
		size = Size{Inputs: inputs + state.Tally.Bytes, Results: size.Results - state.Tally.Bytes}
	}
	return Upload{Root: root, Size: size, Body: func(ctx context.Context, key records.Key) (records.Body, error) {
		if root.Merged {
			if err := r.copyResults(ctx, key); err != nil {
				return records.Body{}, err
			}
		}
		return r.store.Records.UploadRoot(ctx, key, r.body.Size(), r.Root.Jobs, r.body.Filler(ctx))
	}}, err
}

// CopySegments adds the jobs of this run, if it is an open one, to its copy.
func (r *Run) CopySegments(ctx context.Context, to *Run) error {
	if !r.Root.Open() {
		return nil
	}
	n, _ := r.Jobs()
	return r.EachSegment(ctx, records.Range{Last: n - 1}, func(s *Segment) error {
		body, err := r.store.Records.Upload(ctx, to.Root.Key, s.body.Size(), s.body.Filler(ctx))
		if err != nil {
			return err
		}
		return to.Add(ctx, &Segment{Jobs: s.Jobs, columns: s.columns, body: body})
	})
}

// copyResults gives another run all of this one's outcomes except the failures.
// Workers then walk down the copied splits, as they do after any crash, and run
// the batches that have no outcome.
func (r *Run) copyResults(ctx context.Context, key records.Key) error {
	streams := r.store.Records
	put := func(jobs records.Range, o Outcome, body records.Body) error {
		return records.Ensure(ctx, streams, records.Draft[Outcome]{Subject: key.Outcome(jobs), Key: key, Header: o.header(), Head: o, Body: body})
	}
	for record, err := range streams.Scan(ctx, records.Query{Filter: r.Root.Key.Outcomes()}) {
		if err != nil {
			return err
		}
		jobs, err := records.ParseOutcome(record.Subject)
		if err != nil {
			continue // the seal
		}
		o, body, err := records.Decode[Outcome](ctx, record)
		if err != nil {
			return err
		}
		children := o.Children
		first, offset := jobs.First, int64(0)
		for _, p := range o.Parts {
			child := records.Range{First: first, Last: first + p.Count - 1}
			children, first = append(children, child), child.Last+1
			if p.Failure != nil {
				continue
			}
			var size int64
			for _, a := range p.Outputs {
				size += a.Size() * p.Count
			}
			copied, err := streams.Upload(ctx, key, size, func(w io.Writer) error { return body.Copy(ctx, w, offset, size) })
			if err == nil {
				err = put(child, Outcome{Parts: []Part{p}, Worker: o.Worker, Device: o.Device}, copied)
			}
			if err != nil {
				return err
			}
			offset += size
		}
		// A batch of several parts becomes a split, so that each can have an outcome or lack one.
		if len(children) > 1 {
			if err := put(jobs, Outcome{Children: children}, records.Body{}); err != nil {
				return err
			}
		}
	}
	return nil
}
