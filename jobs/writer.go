package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Writer adds jobs to an open run. It sends a lone job at once, and batches
// those that arrive while it waits for the broker. It is safe for concurrent use.
type Writer struct {
	*Run
	floats []string
	lease  *lease
	limit  int64
	cancel context.CancelFunc
	sender sync.WaitGroup
	more   chan struct{} // wakes the sender

	mu      sync.Mutex
	fields  []field  // set by the first job
	filling *pending // the jobs that the sender has not taken yet
	spare   *pending
	added   int64
	safe    int64         // jobs stored
	err     error         // why no more jobs are taken
	failed  error         // why no more jobs are stored
	changed chan struct{} // closed when the sender takes or stores jobs
}

// field is a name that every job of an open run gives.
type field struct {
	graph.NameInfo
	float bool
}

// pending is a segment in the making.
type pending struct {
	jobs, size int64
	columns    []column
	data       [][]byte // by column
}

// Open stores a run that has no jobs yet. Spec.Set holds what all of them
// share. Params that are to take floats are named in floats, unless their
// default is one. The caller must Seal the run; if it dies first, the fleet
// seals the run at the last job that was stored.
func (c *Client) Open(ctx context.Context, spec Spec, floats ...string) (*Writer, error) {
	if len(spec.Each)+len(spec.Grid) > 0 {
		return nil, &InvalidError{errors.New("an open run takes its jobs from Add, not from Each or Grid")}
	}
	l, err := spec.layOut(c.plans.Compile)
	if err != nil {
		return nil, err
	}
	for _, name := range floats {
		if _, err := l.plan.Lookup(name); err != nil {
			return nil, &InvalidError{err}
		}
	}
	for i, col := range l.root.Columns {
		if col.From != nil && slices.Contains(floats, col.Name) {
			v := graph.Float(col.From.Float())
			l.root.Columns[i].From, l.root.Columns[i].To = &v, &v
		}
	}
	l.root.Jobs = 0
	run, lease, err := c.create(ctx, &l.root, Summary{InputBytes: l.size}, l.upload(c.store))
	if errors.Is(err, store.ErrTaken) {
		return nil, fmt.Errorf("run %s: %w", l.root.ID, ErrConflict)
	}
	if err != nil {
		return nil, err
	}
	w := &Writer{
		Run: run, floats: floats, lease: lease, limit: c.store.InlineLimit(),
		more: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	w.sender.Go(func() { w.send(ctx) })
	return w, nil
}

// Add adds one job and returns its number. Every job must give the same names,
// in the same order, with one value each. Arrays are copied. The job is stored
// soon after; Flush and Seal wait for that. Add waits only when jobs come
// faster than the broker takes them.
func (w *Writer) Add(ctx context.Context, args ...Arg) (int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	size, err := w.check(args)
	if err != nil {
		return 0, &InvalidError{err}
	}
	for w.err == nil && w.filling != nil && w.filling.size+size > w.limit {
		if err := w.wait(ctx); err != nil {
			return 0, err
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	if w.filling == nil {
		w.filling = w.blank()
		select {
		case w.more <- struct{}{}:
		default:
		}
	}
	p := w.filling
	for i := range args {
		if a, f := &args[i], &w.fields[i]; a.arrays != nil {
			array := a.arrays[0]
			array.Type = f.Input.Type
			p.columns[i].stack(array)
			p.data[i] = append(p.data[i], array.Data...)
		} else {
			p.data[i] = appendValue(p.data[i], a.values[0], f.float)
		}
	}
	p.jobs, p.size, w.added = p.jobs+1, p.size+size, w.added+1
	return w.added - 1, nil
}

// check returns the bytes of a job, and lets the first one set the run's fields.
func (w *Writer) check(args []Arg) (size int64, err error) {
	fields := w.fields
	if fields == nil {
		if fields, err = w.lookUp(args); err != nil {
			return 0, err
		}
	}
	if len(args) != len(fields) {
		return 0, fmt.Errorf("this job gives %d names, and the run's first job gave %d", len(args), len(fields))
	}
	size = 1 // so that jobs without values fill a segment too
	for i := range args {
		a, f := &args[i], &fields[i]
		if a.name != f.Name {
			return 0, fmt.Errorf("this job gives %s where the run's first job gave %s", a.name, f.Name)
		}
		if err := a.check(f.NameInfo); err != nil {
			return 0, err
		}
		switch {
		case len(a.arrays) == 1:
			size += int64(len(a.arrays[0].Data))
		case len(a.values) != 1:
			return 0, fmt.Errorf("%s: a job takes one value, from Param or Input", a.name)
		case a.values[0].IsFloat() && !f.float:
			return 0, fmt.Errorf("%s is an integer in this run and cannot be %v: name it among the floats of Open", a.name, a.values[0])
		default:
			size += valueSize
		}
	}
	w.fields = fields
	return size, nil
}

func (w *Writer) lookUp(args []Arg) ([]field, error) {
	fields := make([]field, 0, len(args))
	for _, a := range args {
		name, err := w.plan.Lookup(a.name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(fields, func(f field) bool { return f.Name == a.name }) ||
			slices.ContainsFunc(w.root.Columns, func(c column) bool { return c.Name == a.name }) {
			return nil, fmt.Errorf("%s is given twice", a.name)
		}
		fields = append(fields, field{name, name.AlwaysFloat || slices.Contains(w.floats, a.name)})
	}
	return fields, nil
}

// blank returns an empty segment, with the buffers of an earlier one where it can.
func (w *Writer) blank() *pending {
	p := w.spare
	if w.spare = nil; p == nil {
		p = &pending{data: make([][]byte, len(w.fields))}
	}
	p.jobs, p.size, p.columns = 0, 0, make([]column, len(w.fields))
	for i, f := range w.fields {
		p.columns[i], p.data[i] = column{Name: f.Name, Repeat: 1, Swept: true}, p.data[i][:0]
	}
	return p
}

// wait gives up the lock until the sender has moved on.
func (w *Writer) wait(ctx context.Context) error {
	changed := w.changed
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// change alters the writer's state for the sender, and wakes all who wait on it.
func (w *Writer) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	close(w.changed)
	w.changed = make(chan struct{})
}

// send stores one segment at a time, so that the stored jobs never have a gap.
func (w *Writer) send(ctx context.Context) {
	for first, err := int64(0), error(nil); err == nil; {
		var p *pending
		select {
		case <-w.more:
			w.change(func() { p, w.filling = w.filling, nil })
			err = w.store(ctx, first, p)
			first += p.jobs
		case <-ctx.Done():
			err = ErrSealed
		}
		w.change(func() {
			if w.spare = p; err == nil {
				w.safe = first
			} else {
				w.err, w.failed = err, err
			}
		})
	}
}

func (w *Writer) store(ctx context.Context, first int64, p *pending) error {
	jobs := store.Range{First: first, Last: first + p.jobs - 1}
	var size int64
	for i := range p.columns {
		p.columns[i].Len, p.columns[i].Offset = p.jobs, size
		size += int64(len(p.data[i]))
	}
	body, err := w.client.store.Upload(ctx, w.root.Key, size, func(out io.Writer) error {
		for _, data := range p.data {
			if _, err := out.Write(data); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	t := ticket{Run: w.root.ID, Segment: first, Columns: p.columns}
	s, err := w.decodeSegment(jobs, t, body)
	if err != nil {
		return err
	}
	// The first job stands for the rest: reading back each job's values would cost more than sending them.
	var output int64
	for g, err := range s.table.groups(ctx, w.plan, store.Range{First: first, Last: first}) {
		if err != nil {
			return err
		}
		output = g.OutputBytes * p.jobs
	}
	if err := w.lease.spend(ctx, w.Run, Summary{Jobs: jobs.Last + 1, InputBytes: size, OutputBytes: output}); err != nil {
		return errors.Join(err, body.Discard(ctx))
	}
	return w.addSegment(ctx, jobs, t, body)
}

func (r *Run) addSegment(ctx context.Context, jobs store.Range, t ticket, body store.Body) error {
	subject := r.root.lane().Add(jobs.First)
	err := store.Create(ctx, r.client.store, store.Draft[ticket]{Subject: subject, Key: r.root.Key, Header: jobsHeader(jobs.Count()), Head: t, Body: body})
	if errors.Is(err, store.ErrTaken) {
		var first *store.Record
		if first, err = r.client.store.Await(ctx, subject); err == nil && first.Header.Get(store.HeaderJobs) == "0" {
			r.grow(jobs.First, true)
			return fmt.Errorf("%w at %d jobs: it was cancelled, or its writer was silent for too long", ErrSealed, jobs.First)
		}
	}
	if err == nil {
		r.grow(jobs.Last+1, false)
	}
	return err
}

// Flush waits until every job added so far is stored.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for added := w.added; w.safe < added; {
		if w.failed != nil {
			return w.failed
		}
		if err := w.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Seal stores the jobs added so far and ends the run after them. Where some
// cannot be stored it says so, and ends the run before those.
func (w *Writer) Seal(ctx context.Context) error {
	w.change(func() {
		if w.err == nil {
			w.err = ErrSealed
		}
	})
	flushErr := w.Flush(ctx)
	w.cancel()
	w.sender.Wait()
	return errors.Join(flushErr, w.lease.finish(ctx, w.Run))
}
