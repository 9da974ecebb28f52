package slurm

import (
	"math"
	"slices"
	"time"
)

// These are counted in rounds, of which there are six a minute.
const (
	longestWait = 60 // after failures
	trial       = 6  // for which a worker must run to show that they no longer die at once
)

// A backoff makes each failure in a row wait twice as long as the one before.
type backoff struct {
	reason string
	wait   time.Duration // 0 while all is well
	until  time.Time
}

// fail notes a failure. Those that come during a wait have the same cause, and do not lengthen it.
func (b *backoff) fail(reason string, now time.Time, round time.Duration) {
	b.reason = reason
	if now.Before(b.until) {
		return
	}
	b.wait = min(2*max(b.wait, round), longestWait*round)
	b.until = now.Add(b.wait)
}

// A history is what earlier rounds have shown. It does no I/O, and reads no clock.
type history struct {
	round    time.Duration
	requests []request // those that have not ended, oldest first
	moved    time.Time // when a job last ended, or none waited
	refusals backoff   // by sbatch
	deaths   backoff   // of workers
}

// update takes Slurm's list, and returns the known requests that have ended since the last one.
// A live request that is not known is from before a restart, or from an sbatch whose answer was lost.
func (h *history) update(listed []request, now time.Time) (ended []request) {
	for _, known := range h.requests {
		known.state = stateUnlisted
		if i := slices.IndexFunc(listed, known.is); i >= 0 {
			known.state = listed[i].state
		}
		if known.ended() {
			ended = append(ended, known)
		}
	}
	live := slices.DeleteFunc(slices.Clone(listed), request.ended)
	for i := range live {
		r := &live[i]
		r.asked = now
		if j := slices.IndexFunc(h.requests, r.is); j >= 0 {
			r.asked, r.started = h.requests[j].asked, h.requests[j].started
		}
		if r.state == stateRunning && r.started.IsZero() {
			r.started = now
		}
		if h.proves(*r, now) {
			h.deaths = backoff{}
		}
	}
	h.requests = live
	return ended
}

// proves reports whether a request shows that what ended the earlier ones is over.
func (h *history) proves(r request, now time.Time) bool {
	return h.onTrial(r) && r.state == stateRunning && now.Sub(r.started) >= trial*h.round && h.moved.After(r.started)
}

// onTrial reports whether a request was made after the wait for the last death.
func (h *history) onTrial(r request) bool { return !r.asked.Before(h.deaths.until) }

// died reports whether asking again at once would likely go as badly as a request that has ended.
// A worker that cannot run the waiting jobs leaves without an error, and counts too.
func (h *history) died(r request) bool { return r.failed() || h.moved.Before(r.asked) }

// mayAsk is the most requests to make now. After a death, they are tried one at a time.
func (h *history) mayAsk(now time.Time) int {
	switch {
	case now.Before(h.refusals.until), now.Before(h.deaths.until):
		return 0
	case h.deaths.wait == 0:
		return math.MaxInt
	case slices.ContainsFunc(h.requests, h.onTrial):
		return 0
	}
	return 1
}
