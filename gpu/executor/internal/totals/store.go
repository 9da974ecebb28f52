// Package totals keeps exact reductions in a device's own memory, from one window of a request to the next.
//
// While a window's jobs run, their arrays are staged on the device. Those of the jobs that have
// succeeded are then added to a [Total], which crosses the bus once, when the request ends.
// Whatever a device cannot take is left to the host, which comes to the same bits.
package totals

import (
	_ "embed"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
)

// A Call says what a window has to do with totals.
type Call struct {
	Request uint64 // which names them; 0 for none
	Jobs    int64  // about how many all windows have
	Firsts  []int64
	Axes    reduce.Axes // of the window's jobs only

	// A call with one of these has no jobs.
	Fetch *Fetch
	Drop  bool
}

// A Fetch asks for some elements of each digit of a Span, back to back. They are counted through all slots.
type Fetch struct {
	Reduced      int
	Span         Span
	First, Count int64
}

// A Span is the digits that a total has of one kind.
type Span struct {
	Kind           reduce.Kind
	Lowest, Digits int
}

// Held describes a total, after a window.
type Held struct {
	Took  bool // the window's jobs
	Jobs  int64
	Rows  []int64 // by slot
	Spans []Span
}

// ErrDeclined means that the host has to reduce a window's jobs. The total is as it was.
var ErrDeclined = errors.New("the device cannot reduce these jobs")

// A Store has the totals of one device. Its methods are safe for concurrent use.
type Store struct {
	acc   *opencl.Accelerator
	limit int64
	used  atomic.Int64
	off   atomic.Bool

	helpers queues.Helpers

	mu     sync.Mutex // guards totals
	totals map[key]*Total
}

type key struct {
	request uint64
	reduced int
}

//go:embed kernels.cl
var source string

// NewStore returns a store whose totals take at most limit bytes.
func NewStore(acc *opencl.Accelerator, limit int64) *Store {
	return &Store{acc: acc, limit: limit, helpers: queues.Helpers{Device: acc, Source: source}, totals: map[key]*Total{}}
}

// Find returns a request's total for one of Plan.Reduced, or nil.
func (s *Store) Find(request uint64, reduced int) *Total {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.totals[key{request, reduced}]
}

// Drop frees a request's totals. None of its windows may be running.
func (s *Store) Drop(request uint64) { s.drop(func(k key) bool { return k.request == request }) }

func (s *Store) drop(unwanted func(key) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, t := range s.totals {
		if unwanted(k) {
			t.free()
			delete(s.totals, k)
		}
	}
}

// Clear frees all that the store has on the device. No window may be running.
func (s *Store) Clear() {
	s.drop(func(key) bool { return true })
	s.helpers.Clear()
}

// GiveWay is for a job that has found too little memory. If totals have any, it
// leaves all later jobs to the host and reports true: the job should be tried again.
func (s *Store) GiveWay() bool {
	inTheWay := s.used.Load() > 0
	if inTheWay {
		s.off.Store(true)
	}
	return inTheWay
}

// alloc returns a buffer with any contents, or nil if there is no room.
func (s *Store) alloc(size int64) *opencl.Buffer {
	if s.used.Add(size) <= s.limit && !s.off.Load() {
		if buffer, err := s.acc.AllocDirty(size, opencl.MemOptions{}); err == nil {
			return buffer
		}
	}
	s.used.Add(-size)
	return nil
}

func (s *Store) release(buffers ...*opencl.Buffer) {
	for _, buffer := range buffers {
		if buffer != nil {
			s.used.Add(-buffer.Size())
			buffer.Release()
		}
	}
}

// kernels returns nil on a device that cannot build them, which leaves all later jobs to the host.
func (s *Store) kernels(set *queues.Set) map[string]*queues.Kernel {
	kernels, err := s.helpers.Kernels(set)
	if err != nil && set.Context().Err() == nil {
		s.off.Store(true)
	}
	return kernels
}
