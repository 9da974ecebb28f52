package worker

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// defaultCompileLimit ends a compiler that never does.
const defaultCompileLimit = 15 * time.Minute

type limits struct {
	running, compiling time.Duration
	tick               time.Duration
}

// tickFor makes any one freeze cost a job at most an eighth of its timeout.
func tickFor(timeout time.Duration) time.Duration {
	return min(max(timeout/16, 20*time.Millisecond), time.Second)
}

// stopwatch stops a batch that has used up its time, for running or for compiling.
//
// It counts in ticks, each of which ends when the executor has answered. A tick
// that takes more than twice its length means that this process or the executor
// stood still, and counts for no more than that.
type stopwatch struct {
	limits limits
	ping   func()
	stop   context.CancelCauseFunc

	mu               sync.Mutex
	timer            *time.Timer // nil once closed
	running          bool
	counted          time.Time
	ran, compiledFor time.Duration
}

func newStopwatch(l limits, ping func(), stop context.CancelCauseFunc) *stopwatch {
	s := &stopwatch{limits: l, ping: ping, stop: stop, counted: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(l.tick, s.check)
	return s
}

// count adds the time since the last count. The caller holds s.mu.
func (s *stopwatch) count() {
	now := time.Now()
	passed := min(now.Sub(s.counted), 2*s.limits.tick)
	s.counted = now
	if s.running {
		s.ran, s.compiledFor = s.ran+passed, 0
	} else {
		s.compiledFor += passed
	}
}

func (s *stopwatch) check() {
	s.ping()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count()
	switch {
	case s.timer == nil:
	case s.ran >= s.limits.running:
		s.stop(errLate)
	case s.compiledFor >= s.limits.compiling:
		s.stop(fmt.Errorf("%w within %v", errCompileLate, s.limits.compiling))
	default:
		s.timer.Reset(min(s.limits.tick, s.limits.running-s.ran))
	}
}

func (s *stopwatch) start() { s.set(true) }
func (s *stopwatch) pause() { s.set(false) }

func (s *stopwatch) set(running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count()
	s.running = running
}

func (s *stopwatch) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
	s.timer = nil
}
