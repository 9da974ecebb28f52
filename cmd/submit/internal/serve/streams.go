package serve

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// linger is how long a stream that no call uses waits for the next.
const linger = time.Second

// streamKey is the same for calls that can go to the same open run.
type streamKey struct {
	program *program
	names   string
	options streamOptions
	// exclusive is set for maps, which have a stream to themselves so that one can be stopped at once.
	exclusive bool
}

type streamOptions struct {
	queue            string
	priority         jobs.Priority
	timeout          time.Duration
	alone, transient bool
}

// streams hands out streams, and ends each when no call needs it any more.
type streams struct {
	server *server

	mu   sync.Mutex
	open map[streamKey][]*stream // those that take more calls
}

// acquire returns a stream for a call, which must release it.
func (ss *streams) acquire(r *request, key streamKey, open func(context.Context) (*jobs.Writer, error)) *stream {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.open[key] {
		// A stopped request is about to leave jobs there, which a new call must not wait behind.
		stopped := slices.ContainsFunc(s.users, func(user *request) bool { return user.ctx.Err() != nil })
		if s.ctx.Err() == nil && !stopped && (!key.exclusive || len(s.users) == 0) {
			s.users = append(s.users, r)
			return s
		}
	}
	s := newStream(ss.server, key)
	s.users = []*request{r}
	s.idle = time.AfterFunc(linger, func() { ss.expire(s) })
	ss.open[key] = append(ss.open[key], s)
	ss.server.tasks.Go(func() { s.serve(open) })
	return s
}

// release ends a call's use of a stream, if it had one. A call that was cut short
// may have left jobs there, which end with the stream once the other calls are done.
func (ss *streams) release(r *request, s *stream, cutShort bool) {
	if s == nil {
		return
	}
	if cutShort || !s.key.options.transient && s.bytes.Load() > threshold.StreamBytes {
		ss.retire(s)
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users = slices.DeleteFunc(s.users, func(user *request) bool { return user == r })
	switch {
	case len(s.users) > 0:
	case slices.Contains(ss.open[s.key], s):
		s.idle.Reset(linger)
	default:
		s.stop(nil)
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
