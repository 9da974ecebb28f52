package worker

import (
	"context"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// windowsAhead is how many windows are read while the device works on one.
const windowsAhead = 2

// A stream takes a batch with reductions through bounded memory, a window at a time. It ends early
// when its time is up, or at inputs that cannot be read. The jobs that it has not reached go back on the queue.
type stream struct {
	batch  *batch
	err    error // that ended it
	packed bool  // some input was
}

// A loading is a window whose inputs are being read.
type loading struct {
	jobs   records.Range
	memory *batchMemory
	read   chan struct{}
	values []graph.Batch
	err    error
}

// windowFrom returns the jobs of the window that starts with one. A job of unknown cost has one to itself.
func (b *batch) windowFrom(first int64) records.Range {
	if b.probes && first == b.jobs.First {
		return records.Range{First: first, Last: first}
	}
	return records.Range{First: first, Last: min(first+b.fit.Window-1-(first-b.bandStart)%b.fit.Window, b.jobs.Last)}
}

func (s *stream) start(ctx context.Context, jobs records.Range) *loading {
	w := &loading{jobs: jobs, memory: s.batch.newMemory(), read: make(chan struct{})}
	go func() {
		defer close(w.read)
		defer panics.Recover(&w.err)
		w.values, w.err = s.batch.claim.Load(ctx, jobs, w.memory)
	}()
	return w
}

// windows is an executor.Request's Windows. Each loop over it starts from the batch's first job.
func (s *stream) windows(yield func(executor.Window) bool) {
	b, begun := s.batch, time.Now()
	ctx, cancel := context.WithCancel(b.ctx)
	next := b.jobs.First
	var queue []*loading
	defer func() {
		cancel()
		for _, w := range queue {
			<-w.read
			w.memory.release()
		}
	}()
	for {
		for len(queue) <= windowsAhead && next <= b.jobs.Last {
			jobs := b.windowFrom(next)
			queue, next = append(queue, s.start(ctx, jobs)), jobs.Last+1
		}
		if len(queue) == 0 || overruns(time.Since(begun), queue[0].jobs.First-b.jobs.First, queue[0].jobs.Count(), b.longest) {
			return
		}
		w := queue[0]
		<-w.read
		if w.jobs.First == b.jobs.First {
			b.trace.span("fetch inputs", begun)
		}
		if s.err = w.err; s.err != nil {
			return
		}
		s.packed = s.packed || slices.ContainsFunc(w.values, graph.Batch.HasPacked)
		if !yield(b.windowOf(w.jobs.First, w.values)) {
			return
		}
		w.memory.release()
		queue = queue[1:]
	}
}

// overruns reports whether more jobs, at the pace of those that are done, would end past a limit.
func overruns(took time.Duration, done, more int64, limit time.Duration) bool {
	return done > 0 && took.Seconds()*float64(done+more)/float64(done) > limit.Seconds()
}

// runStream is runWhole for a batch of several windows.
func (b *batch) runStream() (r ruling, packed bool) {
	s := &stream{batch: b}
	req := b.request(nil)
	req.Windows, req.Jobs = s.windows, b.jobs.Count()
	req.Profile = b.run.Root.Profile || b.profiled()
	r = b.execute(req)
	if r.verdict == store && r.result.Jobs() == 0 {
		r.release()
		return b.ruleOn(s.err), false
	}
	return r, s.packed
}
