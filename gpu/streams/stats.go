package streams

import "time"

// Stats is a snapshot of a pool. Counters run from the pool's start.
type Stats struct {
	Device string `json:"device"`

	Size    int `json:"size"` // Idle + Leased + Pending
	Idle    int `json:"idle"`
	Leased  int `json:"leased"`
	Pending int `json:"pending"` // released, with work still running
	Waiters int `json:"waiters"`

	Hits    int64   `json:"hits"`     // requests that found an idle queue
	Misses  int64   `json:"misses"`   // requests that waited, were refused or needed a new queue
	HitRate float64 `json:"hit_rate"` // 1 before the first request

	Waits     int64         `json:"waits"` // waits that have ended, in any way
	TotalWait time.Duration `json:"total_wait_ns"`
	MeanWait  time.Duration `json:"mean_wait_ns"`
	MaxWait   time.Duration `json:"max_wait_ns"`
	Timeouts  int64         `json:"timeouts"`

	Created   int64 `json:"created"`
	Destroyed int64 `json:"destroyed"`
	Broken    int64 `json:"broken"` // of those destroyed
}

// Stats returns the pool's state. It makes no driver call.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.counts
	s.Size, s.Idle, s.Waiters = len(p.slots), len(p.idle), len(p.waiters)
	s.Leased = s.Size - s.Idle - s.Pending
	s.HitRate = 1
	if s.Misses > 0 {
		s.HitRate = float64(s.Hits) / float64(s.Hits+s.Misses)
	}
	if s.Waits > 0 {
		s.MeanWait = s.TotalWait / time.Duration(s.Waits)
	}
	return s
}
