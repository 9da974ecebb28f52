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

// stream is an open run that the jobs of one call after another go through.
type stream struct {
	key    streamKey
	ctx    context.Context
	stop   context.CancelCauseFunc
	opened chan struct{} // is closed once run is set
	run    *Writer

	window   int64
	inFlight *semaphore.Weighted
	bytes    atomic.Int64

	// The mu of streams guards these two.
	users []*Call
	idle  *time.Timer

	adding sync.Mutex // is held from the numbering of a part until the run has it
	added  int64

	mu    sync.Mutex
	parts []*part // that lack results, in order
	ended bool
	err   error // that it ended with; nil if its run was cancelled
}

// part is consecutive jobs of a call.
type part struct {
	call         *Call
	job          int64 // the first, as the call numbers them
	first        int64 // the same, as the run does
	count, bytes int64
	release      func() // nil unless it holds something until its results have come

	// These belong to the stream until done is closed.
	left int64
	err  error
	done chan struct{}
}

// A transient stream has so many bytes of values and results in flight: these for an exclusive call,
// or a share of this machine's memory for others. It has room for leastParts of any size.
const (
	exclusiveWindow = 256 << 20
	memoryShare     = 4
	leastParts      = 3
)

// add gives a part's jobs to the run, and calls release once their values are no longer needed.
func (s *stream) add(p *part, b graph.Batch, release func()) error {
	// Both this call and, in a transient run, the workers read the values where they lie.
	var readers atomic.Int32
	readers.Store(1)
	leave := func() {
		if readers.Add(-1) == 0 {
			release()
		}
	}
	defer leave()
	select {
	case <-s.opened:
	case <-p.call.ctx.Done():
		return context.Cause(p.call.ctx)
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
	if s.key.program.shared.Transient {
		weight := min(p.bytes, s.window/leastParts)
		if err := s.inFlight.Acquire(p.call.ctx, weight); err != nil {
			return err
		}
		readers.Add(1)
		p.release = func() {
			leave()
			s.inFlight.Release(weight)
		}
	}

	s.adding.Lock()
	defer s.adding.Unlock()
	p.first, p.left = s.added, p.count
	s.added += p.count
	s.bytes.Add(p.bytes)
	s.mu.Lock()
	ended := s.ended
	if !ended {
		s.parts = append(s.parts, p)
	}
	s.mu.Unlock()
	if ended {
		p.abandon(s.err)
		return s.err
	}
	// A failure stops the stream before another part can take this one's numbers.
	return s.stopOn(panics.Catch(func() error {
		_, err := s.run.AddBatch(s.ctx, b)
		return err
	}))
}

// flush waits until the parts that were added are stored.
func (s *stream) flush(ctx context.Context) error {
	err := s.run.Flush(ctx)
	if ctx.Err() != nil {
		return err
	}
	return s.stopOn(err)
}

// stopOn stops the stream for an error of its run. If that was sealed, the end of its outcomes settles the parts instead.
func (s *stream) stopOn(err error) error {
	if err == nil || errors.Is(err, ErrSealed) {
		return nil
	}
	s.stop(err)
	return context.Cause(s.ctx)
}

// serve opens the run, hands out its outcomes until the stream is stopped, and deletes it.
func (s *stream) serve(floats []string) {
	client, spec := s.key.program.client, s.key.program.shared
	spec.Placement = Copy
	if err := panics.Catch(func() (err error) {
		s.run, err = client.Open(s.ctx, spec, floats...)
		return err
	}); err != nil {
		s.stop(err)
		client.streams.retire(s)
		return
	}
	close(s.opened)
	err := panics.Catch(s.follow)
	client.streams.retire(s)

	s.mu.Lock()
	left := s.parts
	s.parts, s.ended, s.err = nil, true, cmp.Or(context.Cause(s.ctx), err)
	s.mu.Unlock()
	for _, p := range left {
		p.abandon(s.err)
	}
	end := s.run.Delete
	if len(left) > 0 && errors.Is(s.err, ErrDetached) && !spec.Transient {
		end = s.run.Seal
	}
	ctx, cancel := runstore.Detach(s.ctx)
	defer cancel()
	if err := panics.Catch(func() error { return end(ctx) }); err != nil && !errors.Is(err, ErrDeleted) {
		client.Conn().Logger().Warn("a run is left in the store", "run", s.run.ID(), "error", err)
	}
}

// follow ends without an error only where somebody has cancelled the run.
func (s *stream) follow() error {
	if attend := s.key.program.Attend; attend != nil {
		stop, err := attend(s.ctx, s.run.Run)
		if err != nil {
			return err
		}
		defer stop()
	}
	for o, err := range s.run.Outcomes(s.ctx) {
		if err == nil {
			err = s.handOut(o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// handOut gives each call its share of an outcome, with the numbers that the call has for those jobs.
func (s *stream) handOut(o *Outcome) error {
	for first, end := o.First, o.First+o.Count; first < end; {
		p := s.partOf(first)
		if p == nil {
			return fmt.Errorf("run %s has a result for job %d, which nobody added", s.run.ID(), first)
		}
		count := min(end, p.first+p.count) - first
		share := &Outcome{First: p.job + first - p.first, Count: count, Failure: o.Failure, Worker: o.Worker, Device: o.Device, Notes: o.Notes}
		if first == o.First {
			share.Printf = o.Printf
		}
		for _, out := range o.Outputs {
			share.Outputs = append(share.Outputs, out.Jobs(first-o.First, count))
		}
		p.call.show(share)
		if p.left -= count; p.left == 0 {
			s.mu.Lock()
			s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
			s.mu.Unlock()
			p.finish(nil)
		}
		first += count
	}
	return nil
}

func (s *stream) partOf(job int64) *part {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := sort.Search(len(s.parts), func(i int) bool { return s.parts[i].first > job })
	if i == 0 || job >= s.parts[i-1].first+s.parts[i-1].count {
		return nil
	}
	return s.parts[i-1]
}

func (p *part) finish(err error) {
	p.err = err
	if p.release != nil {
		p.release()
	}
	close(p.done)
}

// abandon settles a part whose stream has ended. A part is stored whole, so one that a cancelled run has left has no outcome at all.
func (p *part) abandon(err error) {
	if err == nil {
		p.call.show(&Outcome{First: p.job, Count: p.count, Failure: &Failure{Code: executor.Cancelled, Message: "the run was cancelled"}})
	}
	p.finish(err)
}
