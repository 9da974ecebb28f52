package jobs

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// ReplayOptions say how a replay differs from its original.
type ReplayOptions struct {
	Failed bool   // run only the jobs without a result, and keep the results of the rest
	Alone  bool   // give each job launches and arrays of its own
	Queue  string // the original's, when empty
}

// Replay stores a new run with the same jobs, from the stream alone. The new
// run owns copies of all that it needs, so the original may be deleted.
func (r *Run) Replay(ctx context.Context, opts ReplayOptions) (*Run, error) {
	t, complete, err := r.tally(ctx)
	if err != nil {
		return nil, err
	}
	n, sealed := r.Jobs()
	switch {
	case !sealed:
		return nil, &InvalidError{fmt.Errorf("run %s is still being added to", r.root.ID)}
	case opts.Failed && !complete:
		return nil, &InvalidError{fmt.Errorf("run %s is not complete: wait for it with `submit get`, or cancel it", r.root.ID)}
	}
	next := r.root
	next.ID, next.ReplayOf, next.Merged = NewID(), r.root.ID, opts.Failed
	next.Queue, next.Alone = cmp.Or(opts.Queue, next.Queue), next.Alone || opts.Alone
	if err := ValidQueue(next.Queue); err != nil {
		return nil, err
	}
	size := Summary{OutputBytes: max(t.Bytes, r.root.OutputBytes)}
	if size.InputBytes, err = r.inputBytes(ctx); err != nil {
		return nil, err
	}

	s := r.client.store
	replay, lease, err := r.client.create(ctx, &next, size, func(ctx context.Context, key store.Key) (store.Body, error) {
		if opts.Failed {
			if err := r.copyResults(ctx, key); err != nil {
				return store.Body{}, err
			}
		}
		return s.UploadRoot(ctx, key, r.body.Size(), r.root.Jobs, r.body.Filler(ctx))
	}, trace.WithLinks(trace.Link{SpanContext: r.spanContext()}))
	if err != nil {
		return nil, err
	}
	if r.root.Jobs == 0 {
		err = r.eachSegment(ctx, store.Range{Last: n - 1}, func(seg *segment) error {
			body, err := s.Upload(ctx, next.Key, seg.body.Size(), seg.body.Filler(ctx))
			if err != nil {
				return err
			}
			return replay.addSegment(ctx, seg.Range, ticket{Run: next.ID, Segment: seg.First, Columns: seg.columns}, body)
		})
	}
	if err != nil {
		lease.abandon(ctx, &next)
		return nil, err
	}
	return lease.launch(ctx, replay)
}

// inputBytes is the size of all values that the run has stored.
func (r *Run) inputBytes(ctx context.Context) (int64, error) {
	total := r.body.Size()
	if r.root.Jobs > 0 {
		return total, nil
	}
	for record, err := range r.client.store.Scan(ctx, store.Query{Filter: r.root.lane().Adds(), HeadersOnly: true}) {
		if err != nil {
			return 0, err
		}
		total += record.BodySize()
	}
	return total, nil
}

// copyResults gives another run all of this one's outcomes except the failures.
// Workers then walk down the copied splits, as they do after any crash, and run
// the batches that have no outcome.
func (r *Run) copyResults(ctx context.Context, key store.Key) error {
	s := r.client.store
	put := func(jobs store.Range, o outcome, body store.Body) error {
		return store.Ensure(ctx, s, store.Draft[outcome]{Subject: key.Outcome(jobs), Key: key, Header: o.header(), Head: o, Body: body})
	}
	for record, err := range s.Scan(ctx, store.Query{Filter: r.root.Key.Outcomes()}) {
		if err != nil {
			return err
		}
		jobs, err := store.ParseOutcome(record.Subject)
		if err != nil {
			continue // the seal
		}
		o, body, err := store.Decode[outcome](ctx, record)
		if err != nil {
			return err
		}
		var children []store.Range
		first, offset := jobs.First, int64(0)
		for _, p := range o.Parts {
			child := store.Range{First: first, Last: first + p.Count - 1}
			children, first = append(children, child), child.Last+1
			if p.Failure != nil {
				continue
			}
			var size int64
			for _, a := range p.Outputs {
				size += a.Size() * p.Count
			}
			copied, err := s.Upload(ctx, key, size, func(w io.Writer) error { return body.Copy(ctx, w, offset, size) })
			if offset += size; err == nil {
				err = put(child, outcome{Parts: []part{p}, Worker: o.Worker, Device: o.Device}, copied)
			}
			if err != nil {
				return err
			}
		}
		// A batch of several parts becomes a split, so that each can have an outcome or lack one.
		if children = append(children, o.Children...); len(children) > 1 {
			if err := put(jobs, outcome{Children: children}, store.Body{}); err != nil {
				return err
			}
		}
	}
	return nil
}
