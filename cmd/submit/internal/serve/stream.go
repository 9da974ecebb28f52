package serve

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

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/jobs"
)

// stream is an open run that the jobs of one call after another go through.
type stream struct {
	server *server
	key    streamKey
	ctx    context.Context
	stop   context.CancelCauseFunc
	opened chan struct{} // is closed once run is set
	run    *jobs.Writer

	window         int64
	inFlight       *semaphore.Weighted
	bytes, settled atomic.Int64

	// The mu of streams guards these two.
	users []*request
	idle  *time.Timer

	adding sync.Mutex // is held from the numbering of a part until the run has it
	added  int64

	mu    sync.Mutex
	parts []*part // that lack results, in order
	// ending is nil until the stream has ended. It then settles a part.
	ending func(*part)
}

// part is consecutive jobs of a call.
type part struct {
	results      *results
	job          int64 // the first, as the call numbers them
	first        int64 // the same, as the run does
	count, bytes int64
	release      func() // nil unless it holds something until its results have come

	// These belong to the stream until done is closed.
	left int64
	err  error
	done chan struct{}
}

// span is count jobs of a run, from first on.
type span struct{ first, count int64 }

// A transient stream has so many bytes of values and results in flight: those of a map,
// or a share of this machine's memory for calls. It has room for leastParts of any size.
const (
	mapWindow   = 256 << 20
	memoryShare = 4
	leastParts  = 3
)

func newStream(server *server, key streamKey) *stream {
	s := &stream{server: server, key: key, opened: make(chan struct{}), window: mapWindow}
	if !key.exclusive {
		s.window = max(files.Memory()/memoryShare, mapWindow)
	}
	s.inFlight = semaphore.NewWeighted(s.window)
	s.ctx, s.stop = context.WithCancelCause(server.ctx)
	return s
}

// add stores a part's jobs, and calls release once their values are no longer needed.
func (s *stream) add(ctx context.Context, p *part, b graph.Batch, release func()) error {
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
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
	if s.key.options.transient {
		weight := min(p.bytes, s.window/leastParts)
		if err := s.inFlight.Acquire(ctx, weight); err != nil {
			return err
		}
		readers.Add(1)
		p.release = func() { leave(); s.inFlight.Release(weight) }
	}
	err := s.append(p, b)
	if err == nil {
		err = s.run.Flush(ctx)
	}
	if err == nil || errors.Is(err, jobs.ErrSealed) { // the end of the outcomes then settles the part
		return nil
	}
	if ctx.Err() == nil {
		s.stop(err)
	}
	return err
}

func (s *stream) append(p *part, b graph.Batch) error {
	s.adding.Lock()
	defer s.adding.Unlock()
	p.first, p.left = s.added, p.count
	s.added += p.count
	s.bytes.Add(p.bytes)
	s.mu.Lock()
	ending := s.ending
	if ending == nil {
		s.parts = append(s.parts, p)
	}
	s.mu.Unlock()
	if ending != nil {
		ending(p)
		return cmp.Or(p.err, jobs.ErrSealed)
	}
	err := panics.Catch(func() error {
		_, err := s.run.AddBatch(s.ctx, b)
		return err
	})
	if err != nil && !errors.Is(err, jobs.ErrSealed) {
		s.stop(err) // before another part can take this one's numbers
	}
	return err
}

// serve opens the run, hands out its outcomes until the stream is stopped, and deletes it.
func (s *stream) serve(open func(context.Context) (*jobs.Writer, error)) {
	defer s.server.streams.retire(s)
	err := panics.Catch(func() (err error) {
		s.run, err = open(s.ctx)
		return err
	})
	if err != nil {
		s.stop(err)
		return
	}
	close(s.opened)
	err = panics.Catch(s.follow)
	s.server.streams.retire(s)
	unfinished := s.end(cmp.Or(context.Cause(s.ctx), err))

	end := s.run.Delete
	if unfinished && s.server.abandoned() && !s.key.options.transient {
		end = s.run.Seal
	}
	if err := discard(s.ctx, end); err != nil {
		s.server.link.say(0, tell.Note(fmt.Sprintf("the run %s is left in the store: %v", s.run.ID(), err)))
	}
}

// follow ends without an error only where somebody has cancelled the run.
func (s *stream) follow() error {
	for _, note := range tell.Stored(s.run.Run, jobs.Copy) {
		s.server.link.say(0, tell.Note(note))
	}
	if err := s.server.local.Serve(s.ctx, s.run.Run); err != nil {
		return err
	}
	defer s.server.watch(s.ctx, s.run.Run, &s.settled, s.stop)()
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

// handOut gives each call its share of an outcome.
func (s *stream) handOut(o *jobs.Outcome) error {
	s.settled.Add(o.Count)
	for first, end := o.First, o.First+o.Count; first < end; {
		p := s.partOf(first)
		if p == nil {
			return fmt.Errorf("run %s has a result for job %d, which nobody added", s.run.ID(), first)
		}
		own := span{first, min(end, p.first+p.count) - first}
		p.left -= own.count
		if err := p.results.take(s.ctx, s.run.Run, p.share(o, own)); err != nil {
			return err
		}
		if p.left == 0 {
			s.mu.Lock()
			s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
			s.mu.Unlock()
			p.finish(nil)
		}
		first += own.count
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

// share returns some jobs of an outcome, with the numbers that their call has for them.
func (p *part) share(o *jobs.Outcome, own span) *jobs.Outcome {
	share := &jobs.Outcome{First: p.job + own.first - p.first, Count: own.count, Failure: o.Failure, Worker: o.Worker, Device: o.Device, Notes: o.Notes}
	if own.first == o.First {
		share.Printf = o.Printf
	}
	for _, out := range o.Outputs {
		share.Outputs = append(share.Outputs, out.Jobs(own.first-o.First, own.count))
	}
	return share
}

func (p *part) finish(err error) {
	p.err = err
	if p.release != nil {
		p.release()
	}
	close(p.done)
}

// end settles the parts that are left, and any that come later. It reports whether there were any.
func (s *stream) end(err error) bool {
	ending := func(p *part) {
		failed := err
		if failed == nil {
			// A part is stored whole, so one that a cancelled run has left has no outcome at all.
			cancelled := &jobs.Failure{Code: executor.Cancelled, Message: "the run was cancelled"}
			failed = p.results.take(s.ctx, s.run.Run, &jobs.Outcome{First: p.job, Count: p.count, Failure: cancelled})
		}
		p.finish(failed)
	}
	s.mu.Lock()
	left := s.parts
	s.parts, s.ending = nil, ending
	s.mu.Unlock()
	for _, p := range left {
		ending(p)
	}
	return len(left) > 0
}
