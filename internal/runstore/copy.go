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
	size := Size{Inputs: inputs, Results: root.StoredResults(max(state.Progress.Bytes, r.Root.OutputBytes))}
	if root.Merged { // the results that are copied must fit before the root is stored, as inputs must
		copied := root.StoredResults(state.Progress.Bytes)
		size = Size{Inputs: inputs + copied, Results: size.Results - copied}
	}
	return Upload{Root: root, Size: size, OwnInputs: r.ownsInputs(), Body: func(ctx context.Context, key records.Key) (records.Body, error) {
		if root.Merged {
			if err := r.copyResults(ctx, root); err != nil {
				return records.Body{}, err
			}
		}
		return r.copyValues(ctx, key)
	}}, err
}

// copyValues gives another run the root's body.
func (r *Run) copyValues(ctx context.Context, key records.Key) (records.Body, error) {
	var parts []records.Body
	var copied int64
	copyUpTo := func(end int64) error {
		part, err := r.store.Records.Duplicate(ctx, key, r.body, copied, end-copied, r.Root.Jobs)
		parts, copied = append(parts, part), end
		return err
	}
	for _, c := range r.Root.Columns {
		if !r.shares(c) || c.Offset < copied {
			continue
		}
		if err := copyUpTo(c.Offset); err != nil {
			return records.Body{}, err
		}
		part, err := r.store.Share(ctx, key, c.Hash, c.Size(), func(w io.Writer) error { return r.body.Copy(ctx, w, c.Offset, c.Size()) })
		if err != nil {
			return records.Body{}, err
		}
		parts, copied = append(parts, part), c.Offset+c.Size()
	}
	err := copyUpTo(r.body.Size())
	return r.store.Records.Join(parts...), err
}

// CopySegments adds the jobs of this run, if it is an open one, to its copy.
func (r *Run) CopySegments(ctx context.Context, to *Run) error {
	if !r.Root.Open() {
		return nil
	}
	n, _ := r.Jobs()
	return r.EachSegment(ctx, records.Range{Last: n - 1}, func(s *Segment) error {
		body, err := r.store.Records.Upload(ctx, to.Root.Key, s.body.Size(), func(w io.Writer) error { return s.body.Copy(ctx, w, 0, s.body.Size()) })
		if err != nil {
			return err
		}
		return to.Add(ctx, &Segment{Jobs: s.Jobs, columns: s.columns, body: body})
	})
}

// copyResults gives another run all of this one's outcomes except the failures.
// Workers then walk down the copied splits, as they do after any crash, and run
// the batches that have no outcome.
func (r *Run) copyResults(ctx context.Context, to *Root) error {
	replaced, err := r.replacedPartials(ctx)
	if err != nil {
		return err
	}
	for record, err := range r.store.Records.Scan(ctx, records.Query{Filter: r.Root.Key.Outcomes()}) {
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
		if replaced[o.Partial] {
			o.Reduced = 0
		}
		if o.Parts != nil {
			if o.Children, err = r.copyParts(ctx, to, jobs, o, body.Through(r.Access)); err != nil {
				return err
			}
		}
		// A batch of several parts becomes a split, so that each can have an outcome or lack one.
		if len(o.Children) > 1 {
			if err := records.Ensure(ctx, r.store.Records, draftOf(to.Key, jobs, Outcome{Children: o.Children}, records.Body{})); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyParts gives another run an outcome for each part of a batch that succeeded, and returns the jobs of all parts.
func (r *Run) copyParts(ctx context.Context, to *Root, jobs records.Range, o Outcome, body records.Body) (parts []records.Range, _ error) {
	pieces, err := r.pieces(Results{Outcome: o, Body: body}, Settlement{Jobs: jobs, stored: jobs})
	if err != nil {
		return nil, err
	}
	from := func(start int64) func(io.Writer, int64, int64) error {
		return func(w io.Writer, offset, n int64) error { return body.Copy(ctx, w, start+offset, n) }
	}
	for nth, p := range pieces {
		parts = append(parts, p.Jobs)
		if p.Failure != nil {
			continue
		}
		var blocks []records.Block
		for i, out := range p.Outputs {
			blocks = append(blocks, r.Block(i, out.Like, p.Jobs, from(out.Offset)))
		}
		if o.Reduced > 0 {
			blocks = append(blocks, records.Block{Count: o.Reduced, Each: 1, Write: from(body.Size() - o.Reduced)})
		}
		copied, err := r.store.Records.UploadResults(ctx, to.Key, r.store.ownAccess(to), to.Results(), blocks)
		if err != nil {
			return nil, err
		}
		own := Outcome{Parts: o.Parts[nth : nth+1], Reduced: o.Reduced, Worker: o.Worker, Device: o.Device}
		if err := records.Ensure(ctx, r.store.Records, draftOf(to.Key, p.Jobs, own, copied)); err != nil {
			return nil, err
		}
		o.Reduced = 0 // they go with the first part that succeeded
	}
	return parts, nil
}
