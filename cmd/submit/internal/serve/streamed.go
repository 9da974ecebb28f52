package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// errStartAgain ends a map whose first job broke its executor. The fleet gives
// up on a run in which all jobs seem to, but only where it knows them all.
var errStartAgain = errors.New("the map needs a run of its own")

// stream runs a call's jobs in an open run.
func (r *request) stream(s *sweep.Sweep) (_ reply, err error) {
	size, err := r.server.client.Check(s.Spec)
	if err != nil {
		return reply{}, err
	}
	shared := r.program.sharedWith(r.order.Values)
	c := &streamedCall{request: r, sweep: s, shared: shared, results: r.newResults(r.program.plan, s.Spec.Meta, s.Jobs, &r.program.notes)}
	c.results.single = r.order.Op == "call"
	ownBytes := size.InputBytes + size.OutputBytes
	for _, h := range shared {
		if h.Array != nil {
			ownBytes -= int64(len(h.Array.Data))
		}
	}
	c.jobBytes = max(ownBytes/s.Jobs, 1)
	var stop context.CancelCauseFunc
	c.results.ctx, stop = context.WithCancelCause(r.ctx)
	defer stop(nil)
	if r.order.Op == "map" && s.Jobs > runstore.Strata && (!s.Spec.Transient || ownBytes <= mapWindow) {
		c.results.giveUp = func() { stop(errStartAgain) }
	}
	defer func() { r.server.streams.release(r, c.stream, err != nil) }()
	defer panics.Recover(&err)
	if err := cmp.Or(c.run(c.results.ctx), context.Cause(c.results.ctx)); err != nil {
		return reply{}, cmp.Or(context.Cause(c.results.ctx), err)
	}
	return c.results.finish(c.given())
}

// streamedCall adds a call's jobs to a stream, a part at a time.
type streamedCall struct {
	request  *request
	sweep    *sweep.Sweep
	shared   []sweep.Held
	results  *results
	jobBytes int64

	stream *stream // nil until the first part shows which is wanted
	parts  []*part
}

func (c *streamedCall) run(ctx context.Context) error {
	total := c.sweep.Jobs
	step := c.sweep.WholeChunks(max(threshold.StreamPartBytes/c.jobBytes, 1))
	for first := int64(0); first < total; first += step {
		if failure := c.results.doom.Load(); failure != nil {
			if err := c.results.take(ctx, c.stream.run.Run, &jobs.Outcome{First: first, Count: total - first, Failure: failure}); err != nil {
				return err
			}
			break
		}
		if err := cmp.Or(c.add(ctx, first, min(step, total-first)), ctx.Err()); err != nil {
			return err
		}
	}
	c.request.taken()
	for _, p := range c.parts {
		select {
		case <-p.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}

func (c *streamedCall) add(ctx context.Context, first, count int64) error {
	b, release, err := c.sweep.Batch(first, count)
	if err != nil {
		return invalid(err)
	}
	for _, h := range c.shared {
		delete(b.Params, h.Name)
		delete(b.Inputs, h.Name)
	}
	if c.stream == nil {
		c.stream = c.acquire(b)
	}
	p := &part{results: c.results, job: first, count: count, bytes: count * c.jobBytes, done: make(chan struct{})}
	c.parts = append(c.parts, p)
	return c.stream.add(ctx, p, b, release)
}

// acquire returns a stream for jobs that give the names of this batch.
func (c *streamedCall) acquire(b graph.Batch) *stream {
	r, o := c.request, c.sweep.Spec.Options
	var floats []string
	for name, values := range b.Params {
		if values[0].IsFloat() {
			floats = append(floats, name)
		}
	}
	slices.Sort(floats)
	key := streamKey{
		program: r.program, exclusive: r.order.Op == "map",
		names:   fmt.Sprint(slices.Sorted(maps.Keys(b.Params)), slices.Sorted(maps.Keys(b.Inputs)), floats),
		options: streamOptions{o.Queue, o.Priority, o.Timeout, o.Alone, o.Transient},
	}
	return r.server.streams.acquire(r, key, func(ctx context.Context) (*jobs.Writer, error) {
		o.Placement = jobs.Copy
		s, err := r.program.parse(c.shared, nil, o)
		if err != nil {
			return nil, err
		}
		return r.server.client.Open(ctx, s.Spec, floats...)
	})
}

// given names a job's swept params. The stream knows the job by another number, and may have freed its values.
func (c *streamedCall) given() outdir.Given {
	return func(_ context.Context, job int64) (values jobinfo.Values, _ error) {
		for _, name := range c.sweep.Swept {
			if valueOf, err := c.sweep.Values(name); err == nil { // else it is an input
				values = append(values, jobinfo.Value{Given: jobs.Given{Name: name, Swept: true}, Text: valueOf(job).String()})
			}
		}
		return values, nil
	}
}
