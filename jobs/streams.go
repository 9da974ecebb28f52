package jobs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/threshold"
)

// linger is how long a stream that no call uses waits for the next.
const linger = time.Second

var errClosed = errors.New("the client was closed")

// streamKey is the same for calls that can go to the same open run.
type streamKey struct {
	program   *Program
	names     string
	exclusive bool
}

// streams hands out a client's streams, and ends each when no call needs it any more.
type streams struct {
	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	mu   sync.Mutex
	open map[streamKey][]*stream // those that take more calls
}

func newStreams() *streams {
	ss := &streams{open: map[streamKey][]*stream{}}
	ss.ctx, ss.stop = context.WithCancelCause(context.Background())
	return ss
}

func (ss *streams) close() {
	ss.stop(errClosed)
	ss.tasks.Wait()
}

// acquire returns a stream for a call, which must release it.
func (ss *streams) acquire(c *Call, key streamKey, floats []string) *stream {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.open[key] {
		// A call that was stopped is about to leave jobs there, which a new one must not wait behind.
		if s.ctx.Err() == nil && !slices.ContainsFunc(s.users, func(user *Call) bool { return key.exclusive || user.ctx.Err() != nil }) {
			s.users = append(s.users, c)
			return s
		}
	}
	ending := ss.trimIdle(c.sharedBytes)
	s := &stream{key: key, floats: floats, sharedBytes: c.sharedBytes, gone: make(chan struct{}), users: []*Call{c}, adding: semaphore.NewWeighted(1), window: hostmemory.Limit() / memoryShare}
	if key.exclusive {
		s.window = hostmemory.Fit(exclusiveWindow, 2*memoryShare)
	}
	s.adding.TryAcquire(1) // until it has a run
	s.stored.Store(!key.program.shared.Transient)
	s.inFlight = semaphore.NewWeighted(s.window)
	s.ctx, s.stop = context.WithCancelCause(ss.ctx)
	s.idle = time.AfterFunc(linger, func() { ss.expire(s) })
	ss.open[key] = append(ss.open[key], s)
	ss.tasks.Go(func() {
		defer close(s.gone)
		for _, other := range ending {
			<-other.gone
		}
		s.serve()
	})
	return s
}

// trimIdle ends the streams that no call uses, where their shared inputs and so many more bytes pass a share of the memory.
func (ss *streams) trimIdle(bytes int64) (ending []*stream) {
	for _, all := range ss.open {
		for _, s := range all {
			if bytes += s.sharedBytes; len(s.users) == 0 && bytes > hostmemory.Limit()/(2*memoryShare) {
				s.stop(nil)
				ending = append(ending, s)
			}
		}
	}
	return ending
}

// release ends a call's use of a stream, if it had one. A call that ended with an error
// may have left jobs there, which end with the stream once the other calls are done.
func (ss *streams) release(c *Call, s *stream, err error) {
	if s == nil {
		return
	}
	if err != nil || s.stored.Load() && s.bytes.Load() > threshold.StreamBytes {
		ss.retire(s)
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users = slices.DeleteFunc(s.users, func(user *Call) bool { return user == c })
	switch {
	case len(s.users) > 0:
	case slices.Contains(ss.open[s.key], s):
		s.idle.Reset(linger)
	default:
		s.stop(err)
	}
}

func (ss *streams) expire(s *stream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(s.users) == 0 {
		s.stop(nil)
	}
}

// retire keeps further calls from a stream.
func (ss *streams) retire(s *stream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.open[s.key] = slices.DeleteFunc(ss.open[s.key], func(other *stream) bool { return other == s })
	if len(ss.open[s.key]) == 0 {
		delete(ss.open, s.key)
	}
}
