package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// ErrDetached lets the jobs that a stored run has taken go on, if it is the cause of the end of their call's context.
var ErrDetached = errors.New("the caller has gone")

// errNeedsRun ends the try of a call to join an open run. Nothing has come of it.
var errNeedsRun = errors.New("the call needs a run of its own")

// A Call is jobs of a Program, numbered from 0, that can be run once.
type Call struct {
	Space *Space
	// Exclusive gives it an open run to itself, so that it can be stopped at once.
	Exclusive bool
	// Taken, if set, is called once its values will not be read again, unless it ends first, as a transient sweep does.
	Taken func()

	program     *Program
	spec        Spec // with the program's
	layout      *layout
	alone       bool  // it needs a run of its own
	ownBytes    int64 // of the values that are not shared, and of the results
	sharedBytes int64 // of the program's inputs

	ctx  context.Context
	stop context.CancelCauseFunc
	// doom is a failure that all jobs still to come would have too.
	doom atomic.Pointer[Failure]

	mu      sync.Mutex           // is held while an outcome is shown
	visit   func(*Outcome) error // nil once Run has ended
	visited bool
}

// Call returns the call of the Set, Each and Grid of a spec.
func (p *Program) Call(own Spec) (*Call, error) {
	spec := p.With(own)
	l, err := spec.layOut(func(*graph.Graph) (*graph.Plan, error) { return p.plan() })
	if err != nil {
		return nil, err
	}
	spec.tiles = l.root.Tiles
	call := &Call{Space: newSpace(l.plan, &l.root, l.table), program: p, spec: spec, layout: l}
	call.alone = l.root.Tiles != nil || l.plan.Reductions() != nil || l.plan.Tables() != nil || spec.Grid != nil || l.root.Carried != nil || spec.Only != nil ||
		spec.ID != "" || spec.Profile || spec.Queue == SanitizeQueue || spec.Folder != ""
	for nth := len(p.shared.Set); nth < len(l.sources); nth++ {
		if a, ok := l.sources[nth].(arrays); ok && len(a) == 1 {
			l.sources[nth] = oneArray{a}
		}
		c := &l.root.Columns[nth]
		_, batched := l.sources[nth].(BatchSource)
		// A long range takes no room in a run of its own.
		call.alone = call.alone || c.IsInput() && !batched || c.From != nil && c.Len > threshold.StreamedRangeJobs
	}
	if call.alone { // its jobs are checked when they are submitted
		return call, l.checkAxes()
	}
	size, err := l.check(context.Background())
	if err != nil {
		return nil, err
	}
	for _, shared := range l.root.Columns[:len(p.shared.Set)] {
		call.sharedBytes += shared.Size()
	}
	call.ownBytes = size.InputBytes + size.OutputBytes - call.sharedBytes
	return call, nil
}

// NeedsRun reports whether the call cannot join an open run. That is so with files, arrays of
// several shapes, a Grid, tiles, reductions, tables, and options that belong to one run.
func (c *Call) NeedsRun() bool { return c.alone }

func span(first, count int64) records.Range {
	return records.Range{First: first, Last: first + count - 1}
}

// Run runs the jobs. It shows each outcome to visit as Run.Outcomes would, perhaps from another goroutine, but never two at once.
func (c *Call) Run(ctx context.Context, visit func(*Outcome) error) error {
	err := c.try(ctx, visit)
	if errors.Is(err, errNeedsRun) {
		again := &Call{Space: c.Space, program: c.program, spec: c.spec, layout: c.layout, alone: true}
		return again.try(ctx, visit)
	}
	return err
}

func (c *Call) try(ctx context.Context, visit func(*Outcome) error) (err error) {
	c.ctx, c.stop = context.WithCancelCause(ctx)
	c.visit = visit
	defer func() {
		err = cmp.Or(context.Cause(c.ctx), err)
		c.stop(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.visit = nil
	}()
	defer panics.Recover(&err)
	closing := c.program.client.streams.ctx
	if closing.Err() != nil {
		return errClosed
	}
	defer context.AfterFunc(closing, func() { c.stop(errClosed) })()
	if c.spec.Transient && !c.Space.Sweep().Single() { // a lost run needs its values again
		c.Taken = nil
	}
	if c.Taken != nil && c.spec.Transient {
		if err := c.keepValues(); err != nil {
			return err
		}
	}
	if c.alone {
		return c.runAlone()
	}
	return c.join()
}

func (c *Call) taken() {
	if c.Taken != nil {
		c.Taken()
		c.Taken = nil
	}
}

// join adds the jobs to an open run, a part at a time, unless they can go straight to a worker.
func (c *Call) join() (err error) {
	var s *stream
	defer func() { c.program.client.streams.release(c, s, cmp.Or(context.Cause(c.ctx), err)) }()
	defer panics.Recover(&err)

	total := c.Space.Jobs
	jobBytes := max(c.ownBytes/total, 1)
	step := max(threshold.StreamPartBytes/jobBytes, 1)
	for nth := len(c.program.shared.Set); nth < len(c.layout.sources); nth++ {
		if src, ok := c.layout.sources[nth].(BatchSource); ok && c.layout.root.Columns[nth].Swept {
			step = src.RoundUp(step)
		}
	}
	var parts []*part
	for first := int64(0); first < total && err == nil && c.ctx.Err() == nil; first += step {
		if failure := c.doom.Load(); failure != nil {
			c.show(&Outcome{First: first, Count: total - first, Failure: failure})
			break
		}
		b, release, batchErr := c.layout.batchOf(c.ctx, len(c.program.shared.Set), first, min(step, total-first))
		if batchErr != nil {
			return batchErr
		}
		if c.runDirect(b) || c.ctx.Err() != nil {
			release()
			return nil
		}
		if s == nil {
			s = c.acquire(b)
		}
		parts = append(parts, &part{call: c, job: first, values: b, bytes: int64(b.Count) * jobBytes, release: release, done: make(chan struct{})})
		err = s.add(parts[len(parts)-1])
	}
	if err != nil || c.ctx.Err() != nil {
		return err
	}
	c.taken()
	for _, p := range parts {
		select {
		case <-p.done:
		case <-c.ctx.Done():
			return nil
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}

// acquire returns a stream for jobs that give the names of this batch.
func (c *Call) acquire(b graph.Batch) *stream {
	var floats []string
	for name, values := range b.Params {
		if values[0].IsFloat() {
			floats = append(floats, name)
		}
	}
	slices.Sort(floats)
	names := fmt.Sprint(slices.Sorted(maps.Keys(b.Params)), slices.Sorted(maps.Keys(b.Inputs)), floats)
	return c.program.client.streams.acquire(c, streamKey{c.program, names, c.Exclusive}, floats)
}

// show gives an outcome to a call that still runs. What goes wrong there ends only that call.
func (c *Call) show(o *Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.visit == nil || c.ctx.Err() != nil {
		return
	}
	if f := o.Failure; f != nil {
		ofAll := f.Code == executor.Cancelled || f.Code == executor.Build
		if ofAll && (f.Code == executor.Cancelled || len(c.Space.Plan.OptionsDependOn()) == 0) {
			c.doom.Store(f)
		}
		// The fleet gives up on a run in which all jobs seem to break their executors, but only where it knows them all.
		if !ofAll && !c.visited && c.Exclusive && !c.alone && c.Space.Jobs > runstore.Strata {
			c.stop(errNeedsRun)
			return
		}
	}
	c.visited = true
	if err := panics.Catch(func() error { return c.visit(o) }); err != nil {
		c.stop(err)
	}
}
