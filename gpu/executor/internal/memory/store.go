package memory

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/sizeclass"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	maxIdle      = 32
	maxIdleBytes = 8 << 30
	idleLifetime = 5 * time.Second
)

// errNoRoom means that a memory backend has no room until another workspace is given up.
var errNoRoom = errors.New("there is no room for the jobs' arrays")

// A Store hands out the workspaces of one device, and keeps idle ones for a while.
// Its methods are safe for concurrent use.
type Store struct {
	acc          *opencl.Accelerator
	limit        int64
	room         *semaphore.Weighted // bytes, up to limit
	reserved     atomic.Int64
	blocks       shm.Pool // of scratch memory
	pins         pins
	helpers      queues.Helpers
	cachedInputs *refcache.Cache[cachedInputKey, cachedInput]

	mu       sync.Mutex
	idle     []*Workspace // oldest first
	sweeping *time.Timer  // nil without idle ones
}

// NewStore returns a store whose jobs in flight take at most limit bytes.
func NewStore(acc *opencl.Accelerator, limit int64) *Store {
	s := &Store{acc: acc, limit: limit, room: semaphore.NewWeighted(limit)}
	s.blocks.Private = true
	s.pins.acc = acc
	s.helpers = queues.Helpers{Device: acc, Source: helperSource + unpackSource}
	s.cachedInputs = refcache.New[cachedInputKey](refcache.Limits{Entries: maxCachedInputs, Bytes: limit / 2}, cachedInput.free)
	return s
}

// Reserved returns the bytes that the jobs in flight have.
func (s *Store) Reserved() int64 { return s.reserved.Load() }

// Plan returns the layout for some jobs. Its Footprint is past the limit if not even one fits.
func (s *Store) Plan(m Backend, d Demand) Layout {
	// Jobs of like sizes get the same layout, and so each other's workspaces.
	rounded := d
	rounded.Arrays = slices.Clone(d.Arrays)
	for i := range rounded.Arrays {
		rounded.Arrays[i].Room = roomClass(d.Arrays[i].Room)
	}
	if l := m.plan(rounded, s.limit); l.Footprint <= s.limit/2 && !l.fitted {
		return l
	}
	return m.plan(d, s.limit)
}

// roomClass rounds up to one of four sizes between powers of two. A large array gains nothing from that.
func roomClass(size int64) int64 {
	if size > threshold.RoundedRoomBytes {
		return size
	}
	return sizeclass.Round(size, 4, 1)
}

// Acquire waits for room, and returns a workspace whose commands go to a set of queues.
// With exclusive it takes all of the device's memory for itself.
func (s *Store) Acquire(m Backend, l Layout, set *queues.Set, exclusive bool) (*Workspace, error) {
	need := l.Footprint
	if exclusive {
		need = s.limit
	}
	if s.room.Acquire(set.Context(), need) != nil {
		return nil, context.Cause(set.Context())
	}
	s.reserved.Add(need)
	w, err := s.find(m, l, set)
	if err != nil {
		s.unreserve(need)
		return nil, err
	}
	w.reserved = need
	return w, nil
}

func (s *Store) unreserve(bytes int64) {
	s.reserved.Add(-bytes)
	s.room.Release(bytes)
}

func (s *Store) find(m Backend, l Layout, set *queues.Set) (*Workspace, error) {
	for {
		if w := s.reuse(m, &l); w != nil {
			w.queues = set
			w.reused = true
			return w, nil
		}
		s.dropIdle(func() bool { return s.idleBytes()+s.reserved.Load() > s.limit })
		w, err := newWorkspace(s, m, l, set)
		if !errors.Is(err, errNoRoom) {
			return w, err
		}
		if s.dropIdle(func() bool { return true }) {
			continue
		}
		// The room may be with another executor of this process, which tells nobody.
		select {
		case <-time.After(time.Millisecond):
		case <-set.Context().Done():
			return nil, context.Cause(set.Context())
		}
	}
}

// reuse takes the newest idle workspace that holds a layout, without being far too large.
func (s *Store) reuse(m Backend, l *Layout) *Workspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, w := range slices.Backward(s.idle) {
		if !l.Fresh && w.backend == m && w.asked.holds(l) && w.layout.Footprint-l.Footprint <= s.limit/16 {
			s.idle = slices.Delete(s.idle, i, i+1)
			return w
		}
	}
	return nil
}

// keep takes a workspace that is clean and idle.
func (s *Store) keep(w *Workspace) {
	s.mu.Lock()
	w.idleSince = time.Now()
	s.idle = append(s.idle, w)
	if s.sweeping == nil {
		s.sweeping = time.AfterFunc(idleLifetime, s.sweep)
	}
	s.mu.Unlock()
	s.dropIdle(func() bool { return len(s.idle) > maxIdle || s.idleBytes() > min(s.limit/4, maxIdleBytes) })
}

func (s *Store) idleBytes() (total int64) {
	for _, w := range s.idle {
		total += w.layout.Footprint
	}
	return total
}

func (s *Store) sweep() {
	s.dropIdle(func() bool { return time.Since(s.idle[0].idleSince) >= idleLifetime })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweeping = nil
	if len(s.idle) > 0 {
		s.sweeping = time.AfterFunc(time.Until(s.idle[0].idleSince.Add(idleLifetime)), s.sweep)
	}
}

// dropIdle frees the oldest idle workspace for as long as unwanted, which it
// calls under the lock, says so. It reports whether it freed any.
func (s *Store) dropIdle(unwanted func() bool) bool {
	var dropped []*Workspace
	s.mu.Lock()
	for len(s.idle) > 0 && unwanted() {
		dropped = append(dropped, s.idle[0])
		s.idle = slices.Delete(s.idle, 0, 1)
	}
	s.mu.Unlock()
	for _, w := range dropped {
		w.free()
	}
	return len(dropped) > 0
}

// Trim gives the driver back all memory that no job is using.
func (s *Store) Trim() {
	s.dropIdle(func() bool { return true })
	s.cachedInputs.Drop(func(cachedInputKey) bool { return true })
	s.acc.Trim()
}

// Clear frees all that the store has on the device. No workspace may be in use.
func (s *Store) Clear() {
	s.Trim()
	s.pins.clear()
	s.helpers.Clear()
}

// Unshare is told of a block of the host's memory before that is unmapped.
func (s *Store) Unshare(block []byte) { s.pins.remove(block) }

// Watch has Unshare called for a segment of this process.
func (s *Store) Watch(segment *shm.Segment) { segment.Watch(&s.pins) }
