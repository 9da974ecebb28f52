package streams

import "time"

// An autoscaling pool grows at a request that it cannot serve, and shrinks only by
// queues that went unused for a whole review period. That gap keeps it from flapping.
const (
	// patience is how long a request waits before it gets a new queue although
	// the hit rate is on target. A rare miss on short leases costs no queue, and
	// nobody waits out a long kernel while the pool has room.
	patience = 2 * time.Millisecond

	reviewPeriod = 5 * time.Second

	// hitMemory is about how many of the latest requests the hit rate reflects.
	hitMemory = 32
)

// grows decides whether a pool adds a queue for a request that found none idle.
// An urgent request is one that cannot wait, or has waited long enough.
func grows(cfg Config, size int, hitRate float64, urgent bool) bool {
	if size >= cfg.MaxQueues {
		return false
	}
	return !cfg.Autoscale || urgent || size < cfg.MinQueues || hitRate < cfg.TargetHitRate
}

// keeps decides the size of a pool that used only some of its queues in the last
// review period. It spares a quarter more, so that a load that wavers keeps them all.
func keeps(cfg Config, size, used int) int {
	return min(size, max(cfg.MinQueues, used+(used+3)/4))
}

// The methods below are called with mu held.

func (p *Pool) record(hit bool) {
	p.hitRate -= p.hitRate / hitMemory
	if hit {
		p.hitRate += 1.0 / hitMemory
		p.counts.Hits++
	} else {
		p.counts.Misses++
	}
}

// schedulePatience sets no timer when no time is left: then the driver has
// refused a queue, and a release is the next chance.
func (p *Pool) schedulePatience(left time.Duration) {
	if p.patience != nil || left <= 0 || len(p.slots) >= p.cfg.MaxQueues {
		return
	}
	p.patience = p.after(left, func() {
		p.patience = nil
		p.dispatch()
	})
}

// scheduleReview sets no timer at the minimum size, so an idle pool never wakes.
func (p *Pool) scheduleReview() {
	if !p.cfg.Autoscale || p.review != nil || len(p.slots) <= p.cfg.MinQueues {
		return
	}
	p.review = p.after(reviewPeriod, func() {
		used := 0
		for _, s := range p.slots {
			if s.used {
				used++
			}
			s.used = s.state != idle
		}
		p.trim(keeps(p.cfg, len(p.slots), used))
		p.review = nil
		p.scheduleReview()
	})
}

// after calls f with mu held, unless the pool is closed by then.
func (p *Pool) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.closed {
			f()
		}
	})
}
