package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
	lease, err := c.upload(ctx, l, spec.Options)
	if err == nil {
		return c.launch(ctx, lease)
	}
	if !errors.Is(err, records.ErrTaken) {
		return nil, err
	}
	earlier, err := c.store.Run(ctx, l.root.ID)
	if err != nil {
		return nil, err
	}
	return c.repeat(ctx, l, earlier)
}

// repeat returns the earlier run of an id, if it has the same content.
func (c *Client) repeat(ctx context.Context, l *layout, earlier *runstore.Run) (*Run, error) {
	hash, err := earlier.Hash(ctx)
	if errors.Is(err, runstore.ErrUnfed) {
		return nil, fmt.Errorf("%w: %w", ErrConflict, err)
	}
	if err != nil {
		return nil, err
	}
	if l.root.Meta == nil && earlier.Root.Meta != nil { // up to format 3, submit kept the jobs' names there
		l.root.Meta = earlier.Root.Meta
		l.root.Hash = ""
	}
	if hash != l.root.Hash && !l.root.Transient {
		// It gets the hash that it would have if it were stored in the same way as the earlier run.
		if l, err = l.mappedLike(earlier.Root.Columns); err != nil {
			return nil, err
		}
		if _, err := (upload{layout: l, store: c.store, like: &earlier.Root}).body(ctx); err != nil {
			return nil, err
		}
	}
	if hash != l.root.Hash || l.root.Transient || !sameNames(&l.root, &earlier.Root) {
		return nil, fmt.Errorf("run %s: %w", l.root.ID, ErrConflict)
	}
	return &Run{client: c, stored: earlier}, earlier.Restart(ctx)
}

// sameNames reports whether two roots with the same hash give their jobs the same labels and carried columns.
func sameNames(a, b *runstore.Root) bool {
	same := func(a, b Column) bool {
		return a.Name == b.Name && slices.Equal(a.Cells, b.Cells) && (!a.Origin.PerJob || slices.Equal(a.Origin.Names, b.Origin.Names))
	}
	return slices.EqualFunc(a.Columns, b.Columns, same) && slices.EqualFunc(a.Carried, b.Carried, same)
}

// upload stores a run's inputs and root, or returns records.ErrTaken where its id is in use.
func (c *Client) upload(ctx context.Context, checked *layout, o Options) (*runstore.Lease, error) {
	if _, err := c.store.Run(ctx, checked.root.ID); !errors.Is(err, ErrNotFound) {
		return nil, cmp.Or(err, records.ErrTaken)
	}
	l, err := c.place(ctx, checked, o)
	if err != nil {
		return nil, err
	}
	u := upload{layout: l, store: c.store}
	defer l.dropCopies()
	lease, err := c.create(ctx, runstore.Upload{
		Root: &l.root, OwnInputs: true,
		Size:     runstore.Size{Inputs: l.storedInputs(), Results: l.root.StoredResults(l.root.OutputBytes)},
		Rehearse: func() error { return u.rehearse(ctx) },
		Body: func(ctx context.Context, key records.Key) (records.Body, error) {
			u.key = key
			return u.body(ctx)
		},
	})
	checked.root.Hash = l.root.Hash // so that a repeat need not read the inputs again
	return lease, err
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
		c.transients.add(root.Key, lease)
	}
	return lease, err
}

func (c *Client) launch(ctx context.Context, lease *runstore.Lease) (*Run, error) {
	if err := lease.Commit(ctx); err != nil {
		lease.Rollback(ctx)
		return nil, err
	}
	return &Run{client: c, stored: lease.Run}, nil
}
