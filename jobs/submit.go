package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/telemetry"
)

// Submit checks a run and stores it. When it returns without an error, the
// run goes on whatever becomes of this process; when it fails, no job starts.
// A span in ctx becomes the parent of the run's trace.
func (c *Client) Submit(ctx context.Context, spec Spec) (*Run, error) {
	l, err := spec.layOut(c.store.Plans.Compile)
	if err != nil {
		return nil, err
	}
	size, err := l.check(ctx)
	if err := cmp.Or(err, l.checkAxes()); err != nil {
		return nil, err
	}
	l.root.OutputBytes = size.OutputBytes

	run, err := c.Run(ctx, l.root.ID)
	if errors.Is(err, ErrNotFound) {
		var lease *runstore.Lease
		lease, err = c.upload(ctx, l, spec.Options)
		if err == nil {
			return c.launch(ctx, lease)
		}
		if errors.Is(err, records.ErrTaken) {
			run, err = c.Run(ctx, l.root.ID)
		}
	}
	if err == nil && run.stored.Root.Hash != l.root.Hash && !l.root.Transient {
		_, err = upload{layout: l, store: c.store, like: &run.stored.Root}.body(ctx)
	}
	if err != nil {
		return nil, err
	}
	if run.stored.Root.Hash != l.root.Hash || l.root.Transient {
		return nil, fmt.Errorf("run %s: %w", l.root.ID, ErrConflict)
	}
	return run, run.stored.Restart(ctx)
}

func (c *Client) upload(ctx context.Context, l *layout, o Options) (*runstore.Lease, error) {
	if err := c.place(ctx, l, o); err != nil {
		return nil, err
	}
	defer l.dropCopies()
	return c.create(ctx, runstore.Upload{
		Root: &l.root, OwnInputs: true,
		Size:     runstore.Size{Inputs: l.storedInputs(), Results: l.root.StoredResults(l.root.OutputBytes)},
		Rehearse: func() error { return upload{layout: l, store: c.store}.rehearse(ctx) },
		Body: func(ctx context.Context, key records.Key) (records.Body, error) {
			return upload{layout: l, store: c.store, key: key}.body(ctx)
		},
	})
}

// create stores a run under the span that starts its trace.
func (c *Client) create(ctx context.Context, u runstore.Upload, opts ...trace.SpanStartOption) (*runstore.Lease, error) {
	root := u.Root
	root.OwnTrace = !trace.SpanContextFromContext(ctx).IsValid()
	ctx, span := c.tracing.Tracer().Start(ctx, "send "+root.Queue, append(opts, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(root.Attributes("send")...),
		trace.WithAttributes(attribute.String("clfleet.graph", root.Graph.Name), attribute.Int64("clfleet.jobs", root.Jobs)))...)
	defer span.End()
	root.Trace = telemetry.Inject(ctx)
	lease, err := c.store.Create(ctx, u)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	} else if root.Transient {
		c.transients.add(lease)
	}
	return lease, err
}

func (c *Client) launch(ctx context.Context, lease *runstore.Lease) (*Run, error) {
	if err := lease.Launch(ctx); err != nil {
		return nil, err
	}
	return &Run{c, lease.Run}, nil
}
