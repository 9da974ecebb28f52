package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/jobs/internal/store"
	"github.com/clfleet/clfleet/telemetry"
)

// Submit checks a run and stores it. When it returns without an error, the
// run goes on whatever becomes of this process; when it fails, no job starts.
// A span in ctx becomes the parent of the run's trace.
func (c *Client) Submit(ctx context.Context, spec Spec) (*Run, error) {
	l, err := spec.layOut(c.plans.Compile)
	if err != nil {
		return nil, err
	}
	size, err := l.check(ctx)
	if err != nil {
		return nil, err
	}
	l.root.OutputBytes = size.OutputBytes

	run, err := c.Run(ctx, l.root.ID)
	if errors.Is(err, ErrNotFound) {
		var lease *lease
		if run, lease, err = c.create(ctx, &l.root, size, l.upload(c.store)); err == nil {
			return lease.launch(ctx, run)
		}
		if errors.Is(err, store.ErrTaken) {
			run, err = c.Run(ctx, l.root.ID)
		}
	} else if err == nil {
		err = l.writeBody(io.Discard)
	}
	if err != nil {
		return nil, err
	}
	if run.root.Hash != l.root.Hash {
		return nil, fmt.Errorf("run %s: %w", l.root.ID, ErrConflict)
	}
	// The first submitter may have died between the root and the ticket.
	if _, complete, err := run.tally(ctx); err != nil || complete {
		return run, err
	}
	return run, run.start(ctx)
}

// uploader stores all that a root needs under its key, and returns the root's body.
type uploader func(context.Context, store.Key) (store.Body, error)

func (l *layout) upload(s *store.Store) uploader {
	return func(ctx context.Context, key store.Key) (store.Body, error) {
		return s.UploadRoot(ctx, key, l.size, l.root.Jobs, l.writeBody)
	}
}

// create makes room for a run, uploads it and stores its root, or returns
// store.ErrTaken where the id is in use. The caller finishes the lease.
func (c *Client) create(ctx context.Context, r *root, size Summary, upload uploader, opts ...trace.SpanStartOption) (run *Run, l *lease, err error) {
	r.OwnTrace = !trace.SpanContextFromContext(ctx).IsValid()
	ctx, span := c.tracing.Tracer().Start(ctx, "send "+r.Queue, append(opts, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(r.attributes("send")...),
		trace.WithAttributes(attribute.String("clfleet.graph", r.Graph.Name), attribute.Int64("clfleet.jobs", r.Jobs)))...)
	defer func() { endSpan(span, err) }()
	r.Key, r.Trace = store.NewKey(), telemetry.Inject(ctx)

	l = c.lease(ctx, r)
	if run, err = c.createLeased(ctx, l, r, size, upload); err != nil {
		l.abandon(ctx, r)
		return nil, nil, err
	}
	return run, l, nil
}

func (c *Client) createLeased(ctx context.Context, l *lease, r *root, size Summary, upload uploader) (*Run, error) {
	if err := l.reserve(ctx, size, r.ReplayOf); err != nil {
		return nil, err
	}
	body, err := upload(ctx, r.Key)
	if err != nil {
		return nil, err
	}
	// Had this process been frozen for long, its upload might be gone by now.
	if err := l.update(ctx, func(h *hold) { h.Need = size.OutputBytes }); err != nil {
		return nil, err
	}
	if err := store.Ensure(ctx, c.store, store.Draft[*root]{Subject: store.Root(r.ID), Key: r.Key, Head: r, Body: body}); err != nil {
		return nil, err
	}
	run, err := c.Run(ctx, r.ID)
	if err != nil {
		return nil, err
	}
	if run.root.Key != r.Key {
		return nil, store.ErrTaken
	}
	return run, l.confirm(ctx, run)
}

// start publishes the one ticket from which all of a closed run's batches are cut.
func (r *Run) start(ctx context.Context) error {
	if r.root.Jobs == 0 {
		return nil
	}
	return r.client.publish(ctx, r.root.lane(), ticket{Run: r.root.ID}, store.Range{Last: r.root.Jobs - 1})
}

func (c *Client) publish(ctx context.Context, lane store.Lane, t ticket, jobs store.Range) error {
	return store.Ensure(ctx, c.store, store.Draft[ticket]{Subject: lane.Cut(jobs), Head: ticket{Run: t.Run, Segment: t.Segment, Hint: t.Hint}})
}
