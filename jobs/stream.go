package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
)

// stream is an open run that the jobs of one call after another go through. A transient one keeps
// their values until their results have come, and adds them to a new run if it loses its own.
type stream struct {
	key    streamKey
	floats []string
	ctx    context.Context
	stop   context.CancelCauseFunc
	stored atomic.Bool // its run is not transient

	sharedBytes int64         // which its run holds
	gone        chan struct{} // is closed once it has no run, and will have none

	window   int64
	inFlight *semaphore.Weighted
	bytes    atomic.Int64

	// The mu of streams guards these two.
	users []*Call
	idle  *time.Timer

	// adding is held while there is no run, and from the numbering of some jobs until the run has them. It guards the next four.
	adding *semaphore.Weighted
	run    *openRun
	added  int64
	ended  bool
	err    error // that it ended with; nil if its run was cancelled

	mu      sync.Mutex
	waiting []piece // the jobs that have no outcome, in order
}

// openRun is one run of a stream. Its ctx ends with the first error.
type openRun struct {
	*Writer
	ctx  context.Context
	fail context.CancelCauseFunc
}

// part is consecutive jobs of a call.
type part struct {
	call    *Call
	job     int64 // the first, as the call numbers them
	values  graph.Batch
	bytes   int64
	release func() // frees the values

	// These belong to the stream until done is closed.
	settled int64
	err     error
	done    chan struct{}
}

// piece is count jobs of a part from its nth on, which the run numbers from first on.
type piece struct {
	*part
	nth, first, count int64
}

func (p piece) cut(first, end int64) piece {
	return piece{p.part, p.nth + first - p.first, first, end - first}
}

// A transient stream has so many bytes of values and results in flight: these for an exclusive call,
// or a share of this process's memory for others. It has room for leastParts of any size.
const (
	exclusiveWindow = 256 << 20
	memoryShare     = 4
	leastParts      = 3
)

// add gives a part's jobs to the run, and releases it once its values are no longer needed.
func (s *stream) add(p *part) error {
	transient := s.key.program.shared.Transient
	if transient {
		weight, release := min(p.bytes, s.window/leastParts), p.release
		if err := s.inFlight.Acquire(p.call.ctx, weight); err != nil {
			release()
			return err
		}
		p.release = func() {
			release()
			s.inFlight.Release(weight)
		}
	}
	if err := s.adding.Acquire(p.call.ctx, 1); err != nil {
		p.release()
		return err
	}
	defer s.adding.Release(1)
	all := piece{part: p, count: int64(p.values.Count)}
	if s.ended {
		all.abandon(s.err)
		return s.err
	}
	s.bytes.Add(p.bytes)
	values := p.values
	if !transient { // the run's copy is enough
		defer p.release()
		p.values, p.release = graph.Batch{Count: values.Count}, func() {}
	}
	s.put(all, values)
	return nil
}

// put numbers a piece, and adds it to the run. A failure ends the run before others can take those numbers.
func (s *stream) put(p piece, values graph.Batch) {
	p.first = s.added
	s.added += p.count
	s.mu.Lock()
	s.waiting = append(s.waiting, p)
	s.mu.Unlock()
	if !s.stored.Load() {
		s.key.program.latest.Store(s.run.Run)
	}
	s.run.failOn(panics.Catch(func() error {
		_, err := s.run.AddBatch(s.run.ctx, values)
		return err
	}))
}

// failOn ends the run for an error. If it was sealed, the end of its outcomes settles the jobs instead.
func (r *openRun) failOn(err error) {
	if err != nil && !errors.Is(err, ErrSealed) {
		r.fail(err)
	}
}

// someJobs returns count jobs of a batch, from the nth on.
func someJobs(b graph.Batch, nth, count int64) graph.Batch {
	some := graph.Batch{Count: int(count), Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	for name, values := range b.Params {
		if len(values) > 1 {
			values = values[nth:][:count]
		}
		some.Params[name] = values
	}
	for name, a := range b.Inputs {
		if int64(len(a.Data)) > a.Size() {
			a.Data = a.Data[nth*a.Size():][:count*a.Size()]
		}
		some.Inputs[name] = a
	}
	return some
}

// serve goes through one run after another, until the stream is stopped or a run ends for good. It starts with adding held.
func (s *stream) serve() {
	program := s.key.program
	for {
		lost := program.client.watchBroker()
		err := panics.Catch(s.open)
		if err == nil {
			err = s.follow()
		}
		full := errors.Is(err, ErrFull) || errors.Is(err, runstore.ErrNoMemory)
		if s.stored.Load() || s.ctx.Err() != nil || !full && !lost(err) {
			s.end(cmp.Or(context.Cause(s.ctx), err))
			return
		}
		s.stored.Store(full)
		if s.run != nil {
			program.end(s.run.Run, s.run.Delete)
			s.run = nil
		}
	}
}

func (s *stream) open() error {
	spec := s.key.program.shared
	spec.Placement, spec.Transient = Copy, !s.stored.Load()
	writer, err := s.key.program.client.Open(s.ctx, spec, s.floats...)
	if err != nil {
		return err
	}
	run := &openRun{Writer: writer}
	run.ctx, run.fail = context.WithCancelCause(s.ctx)
	s.key.program.client.streams.tasks.Go(func() { run.failOn(writer.awaitEnd()) })
	s.run, s.added = run, 0
	again := s.waiting
	s.waiting = nil
	for _, p := range again {
		s.put(p, someJobs(p.values, p.nth, p.count))
	}
	return nil
}

// follow lets calls add to the run while it hands out the outcomes. It ends without an error only where somebody has cancelled the run.
func (s *stream) follow() error {
	run := s.run
	s.adding.Release(1)
	err := s.key.program.follow(run.ctx, run.Run, s.handOut)
	err = cmp.Or(context.Cause(run.ctx), err)
	run.fail(nil)
	_ = s.adding.Acquire(context.Background(), 1) // fails only with its context
	return err
}

// end settles the jobs that are left, and deletes the run.
func (s *stream) end(err error) {
	program := s.key.program
	program.client.streams.retire(s)
	s.ended, s.err = true, err
	s.adding.Release(1)
	for _, p := range s.waiting {
		p.abandon(err)
	}
	switch {
	case s.run == nil:
	case len(s.waiting) > 0 && errors.Is(err, ErrDetached) && !program.shared.Transient:
		program.end(s.run.Run, s.run.Seal)
	default:
		program.end(s.run.Run, s.run.Delete)
	}
}

// handOut gives each call its share of an outcome, with the numbers that the call has for those jobs.
func (s *stream) handOut(o *Outcome) error {
	for first, end := o.First, o.First+o.Count; first < end; {
		p, found := s.take(first, end)
		if !found {
			return fmt.Errorf("a run has a result for job %d, which nobody added", first)
		}
		share := &Outcome{First: p.job + p.nth, Count: p.count, Failure: o.Failure, Worker: o.Worker, Device: o.Device, Notes: o.Notes}
		if first == o.First {
			share.Printf = o.Printf
		}
		for _, out := range o.Outputs {
			share.Outputs = append(share.Outputs, out.Jobs(first-o.First, p.count))
		}
		p.call.show(share)
		p.settle(nil)
		first += p.count
	}
	return nil
}

// take removes the waiting jobs from first on that are in one piece, and before end.
func (s *stream) take(first, end int64) (_ piece, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := sort.Search(len(s.waiting), func(i int) bool { return s.waiting[i].first > first }) - 1
	if i < 0 || first >= s.waiting[i].first+s.waiting[i].count {
		return piece{}, false
	}
	p := s.waiting[i]
	end = min(end, p.first+p.count)
	rest := []piece{p.cut(p.first, first), p.cut(end, p.first+p.count)}
	s.waiting = slices.Replace(s.waiting, i, i+1, slices.DeleteFunc(rest, func(p piece) bool { return p.count == 0 })...)
	return p.cut(first, end), true
}

// settle counts the piece's jobs, and ends its part with the last.
func (p piece) settle(err error) {
	p.settled += p.count
	if p.settled == int64(p.values.Count) {
		p.values, p.err = graph.Batch{}, err
		p.release()
		close(p.done)
	}
}

// abandon settles jobs whose stream has ended.
func (p piece) abandon(err error) {
	if err == nil {
		p.call.show(&Outcome{First: p.job + p.nth, Count: p.count, Failure: &Failure{Code: executor.Cancelled, Message: "the run was cancelled"}})
	}
	p.settle(err)
}
