package jobs

import (
	"cmp"
	"context"
	"errors"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// send stores one segment at a time, so that the stored jobs never have a gap. It ends with the lease.
func (w *Writer) send(held context.Context) {
	var err error
	for first := int64(0); err == nil; {
		var p *pending
		select {
		case <-w.more:
			w.change(func() { p, w.filling = w.filling, nil })
			err = panics.Catch(func() error { return w.store(held, first, p) })
			first += p.jobs
		case <-held.Done():
		}
		if held.Err() != nil && (p == nil || err != nil) {
			err = w.ending(held)
		}
		w.change(func() {
			w.spare = p
			if err == nil {
				w.safe = first
			} else {
				w.err, w.failed = err, err
			}
		})
	}
}

// ending says why the lease is over.
func (w *Writer) ending(held context.Context) error {
	cause := context.Cause(held)
	if errors.Is(cause, context.Canceled) {
		return ErrSealed
	}
	if !errors.Is(cause, ErrDeleted) {
		return cause
	}
	// A run loses its reservation when it is deleted, and also when it was cancelled and is complete.
	ctx, cancel := runstore.Detach(held)
	defer cancel()
	_, err := w.stored.Aborted(ctx)
	return cmp.Or(err, ErrSealed)
}

func (w *Writer) store(ctx context.Context, first int64, p *pending) error {
	jobs := span(first, p.jobs)
	var size int64
	for i := range p.columns {
		p.columns[i].Len, p.columns[i].Offset = p.jobs, size
		size += p.columns[i].Size()
	}
	if p.body == nil {
		body, err := w.client.store.Records.Upload(ctx, w.stored.Root.Key, size, records.Bytes(p.data...))
		if err != nil {
			return err
		}
		p.body = &body
	}
	body := *p.body
	s, err := w.stored.NewSegment(jobs, p.columns, body)
	if err != nil {
		return err
	}
	// The first job stands for the rest: reading back each job's values would cost more than sending them.
	var output int64
	for g, err := range s.Table.Groups(ctx, w.Plan(), records.Range{First: first, Last: first}) {
		if err != nil {
			return err
		}
		output = g.OutputBytes*p.jobs + int64(w.stored.Root.PartialBytes(w.Plan(), &g)*float64(p.jobs))
	}
	if err := w.lease.Spend(ctx, jobs.Last+1, runstore.Size{Inputs: size, Results: w.stored.Root.StoredResults(output)}); err != nil {
		return errors.Join(err, body.Discard(ctx))
	}
	return w.stored.Add(ctx, s)
}

// awaitEnd returns why the sender has ended, once it has.
func (w *Writer) awaitEnd() error {
	w.sender.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed
}
