package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// Writer adds jobs to an open run. It sends a lone job at once, and batches
// those that arrive while it waits for the broker. It is safe for concurrent use.
type Writer struct {
	*Run
	floats []string
	lease  *runstore.Lease
	limit  int64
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

func (f *field) takes(v graph.Value) error {
	if v.IsFloat() && !f.float {
		return fmt.Errorf("%s is an integer in this run and cannot be %v: name it among the floats of Open", f.Name, v)
	}
	return nil
}

// pending is a segment in the making.
type pending struct {
	jobs, size int64
	columns    []table.Column
	data       [][]byte      // by column
	body       *records.Body // of a large job, which has no data here
}

// Open stores a run that has no jobs yet. Spec.Set holds what all of them
// share. Params that are to take floats are named in floats, unless their
// default is one. The caller must Seal the run; if it dies first, the fleet
// seals the run at the last job that was stored.
func (c *Client) Open(ctx context.Context, spec Spec, floats ...string) (*Writer, error) {
	if len(spec.Each)+len(spec.Grid) > 0 {
		return nil, &InvalidError{errors.New("an open run takes its jobs from Add, not from Each or Grid")}
	}
	if spec.Graph != nil && len(spec.Graph.Tiles) > 0 {
		return nil, &InvalidError{errors.New("an open run cannot cut its jobs into tiles; use Submit or a Program")}
	}
	l, err := spec.layOut(c.store.Plans.Compile)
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
	if err := l.checkAxes(); err != nil {
		return nil, err
	}
	l.root.Jobs = 0
	lease, err := c.upload(ctx, l, spec.Options)
	if errors.Is(err, records.ErrTaken) {
		return nil, fmt.Errorf("run %s: %w", l.root.ID, ErrConflict)
	}
	if err != nil {
		return nil, err
	}
	w := &Writer{
		Run: &Run{client: c, stored: lease.Run}, floats: floats, lease: lease, limit: lease.Run.SegmentLimit(),
		more: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	w.sender.Go(func() { w.send(lease.Held()) })
	return w, nil
}

// Add adds one job and returns its number. Every job must give the same names,
// in the same order, with one value each. Arrays are copied, unless they
// lie in a Memory and the run is transient. The job is stored soon after;
// Flush and Seal wait for that. Add waits only when jobs come
// faster than the broker takes them, and while it writes a job of several MiB.
func (w *Writer) Add(ctx context.Context, args ...Arg) (int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	size, err := w.check(args)
	if err != nil {
		return 0, &InvalidError{err}
	}
	columns := make([][]byte, len(args))
	for i, a := range args {
		if a.arrays != nil {
			columns[i] = a.arrays[0].Data
		} else {
			columns[i] = table.AppendValue(nil, a.values[0], w.fields[i].float)
		}
	}
	return w.add(ctx, args, columns, 1, size, w.limit)
}

// add adds count jobs that have the shapes of a first one, and returns that one's number.
// If their size is over the most that is copied, they get a segment of their own.
func (w *Writer) add(ctx context.Context, first []Arg, columns [][]byte, count, size, mostCopied int64) (_ int64, err error) {
	var body *records.Body
	if size > mostCopied && w.err == nil {
		body, err = w.uploadLarge(ctx, columns)
		size = w.limit + 1
	}
	for err == nil && w.err == nil && w.filling != nil && w.filling.size+size > w.limit {
		err = w.wait(ctx)
	}
	if err := cmp.Or(w.err, err); err != nil {
		if body != nil {
			_ = body.Discard(ctx) // else it goes with the run
		}
		return 0, err
	}
	if w.filling == nil {
		w.filling = w.blank()
		select {
		case w.more <- struct{}{}:
		default:
		}
	}
	p := w.filling
	for i := range first {
		if arrays := first[i].arrays; arrays != nil {
			like := arrays[0]
			like.Type = w.fields[i].Input.Type
			for range count {
				p.columns[i].Push(like)
			}
		}
		if body == nil {
			p.data[i] = append(p.data[i], columns[i]...)
		}
	}
	p.body = body
	p.size += size
	p.jobs += count
	w.added += count
	return w.added - count, nil
}

// uploadLarge stores columns from the caller's own arrays, and gives up the lock meanwhile.
func (w *Writer) uploadLarge(ctx context.Context, columns [][]byte) (*records.Body, error) {
	streams := w.client.store.Records
	w.mu.Unlock()
	defer w.mu.Lock()
	var parts []records.Body
	for _, data := range columns {
		if lent, ok := w.client.findShared(data); ok && w.stored.Root.Transient {
			parts = append(parts, streams.Refer(lent))
			continue
		}
		part, err := streams.Upload(ctx, w.stored.Root.Key, int64(len(data)), records.Bytes(data))
		if err != nil {
			return new(streams.Join(parts...)), err
		}
		parts = append(parts, part)
	}
	return new(streams.Join(parts...)), nil
}

// check returns the bytes of a job, and lets the first one set the run's fields.
func (w *Writer) check(args []Arg) (size int64, err error) {
	fields := w.fields
	if fields == nil {
		fields, err = w.lookUp(args)
		if err != nil {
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
		default:
			if err := f.takes(a.values[0]); err != nil {
				return 0, err
			}
			size += table.ValueSize
		}
	}
	w.fields = fields
	return size, nil
}

func (w *Writer) lookUp(args []Arg) ([]field, error) {
	fields := make([]field, 0, len(args))
	for _, a := range args {
		name, err := w.Plan().Lookup(a.name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(fields, func(f field) bool { return f.Name == a.name }) ||
			slices.ContainsFunc(w.stored.Root.Columns, func(c table.Column) bool { return c.Name == a.name }) {
			return nil, fmt.Errorf("%s is given twice", a.name)
		}
		fields = append(fields, field{name, name.AlwaysFloat || slices.Contains(w.floats, a.name)})
	}
	return fields, nil
}

// blank returns an empty segment, with the buffers of an earlier one where it can.
func (w *Writer) blank() *pending {
	p := w.spare
	w.spare = nil
	if p == nil {
		p = &pending{data: make([][]byte, len(w.fields))}
	}
	p.jobs, p.size, p.columns = 0, 0, make([]table.Column, len(w.fields))
	for i, f := range w.fields {
		p.columns[i], p.data[i] = table.Column{Name: f.Name, Repeat: 1, Swept: true}, p.data[i][:0]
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
	w.stop(ErrSealed)
	return errors.Join(flushErr, w.lease.Commit(ctx))
}

// Cancel is Run.Cancel, and ends the writer. Jobs that were not yet stored are dropped.
func (w *Writer) Cancel(ctx context.Context) error {
	w.stop(ErrSealed)
	return w.Run.Cancel(ctx)
}

// Delete is Run.Delete, and ends the writer.
func (w *Writer) Delete(ctx context.Context) error {
	w.stop(ErrDeleted)
	return w.Run.Delete(ctx)
}

func (w *Writer) stop(why error) {
	w.lease.Drop()
	w.sender.Wait()
	w.change(func() { w.err, w.failed = why, why })
}
