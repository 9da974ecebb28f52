package worker

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// slice is how long a batch should keep a device. It bounds what a dead
// worker wastes, and how long a job of higher priority waits.
const slice = 250 * time.Millisecond

// estimate is what a device has learned of one run.
type estimate struct {
	hopeless    atomic.Bool // jobs have broken executors, and none has succeeded
	refused     atomic.Bool // some jobs were beyond this class of device
	hostDecodes atomic.Bool // it has refused packed inputs, and would likely refuse more

	wary     atomic.Bool                       // an executor was lost, so each program is first built on its own
	programs *lru.Cache[string, *jobs.Failure] // those that have been, with what they did to the compiler
	checking *semaphore.Weighted               // is held during such a build, so that no two batches pay for one

	missingFile atomic.Pointer[records.FileError] // that nobody can reach
	looking     *semaphore.Weighted               // is held by the batch that looks for it

	cleared          atomic.Pointer[clearance]
	lastPanic        atomic.Value // the message of the last that was logged
	traced, troubles atomic.Int64 // batches that were sampled, and traced for what went wrong

	mu sync.Mutex // guards the rest
	// Both fade at each batch, so that large and recent batches count most.
	seconds, jobs float64
	tuner         tuner
}

func newEstimate() *estimate {
	e := &estimate{checking: semaphore.NewWeighted(1), looking: semaphore.NewWeighted(1)}
	e.programs, _ = lru.New[string, *jobs.Failure](keptPrograms) // fails only for a size below 1
	return e
}

// observe records a batch that kept the device busy for so long.
func (e *estimate) observe(jobs int64, busy time.Duration, backlog bool, maxWidth int) {
	keep := 0.5
	if jobs < 16 { // a few uneven jobs say little of the rest
		keep = 0.9
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seconds, e.jobs = e.seconds*keep+busy.Seconds(), e.jobs*keep+float64(jobs)
	e.tuner.finished(time.Now(), jobs, backlog, maxWidth)
}

// current returns the seconds that a job takes (as measured here, else as hinted, else 0), and how many batches to run at once.
func (e *estimate) current(hint float64) (cost float64, width int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.jobs > 0 {
		cost = max(e.seconds/e.jobs, 1e-9)
	} else if hint > 0 { // and so not NaN
		cost = hint
	}
	return cost, e.tuner.width()
}

// longestSlice grows with the fleet, so that the broker sees at most 200
// batches a second from 400 devices. One of so many is soon free for urgent
// work all the same. A slice stays well within the timeout of any one job.
func longestSlice(fleet int, timeout time.Duration) time.Duration {
	return min(max(slice, time.Duration(min(fleet, 400))*5*time.Millisecond), timeout/8)
}

// sliceOf shortens as the seconds of work that are left run out, so that a fleet ends together.
func sliceOf(work float64, fleet int, timeout time.Duration) time.Duration {
	seconds := min(max(work/float64(4*fleet), slice.Seconds()), longestSlice(fleet, timeout).Seconds())
	return time.Duration(seconds * float64(time.Second))
}

// reducingSlice is how long a batch should take whose reductions have so many bytes, if each device has
// so many seconds of work left. Storing them then costs a twentieth of the work, unless devices would stand idle.
func reducingSlice(bytes int64, work float64, timeout time.Duration) time.Duration {
	const bytesPerSecond, mostSeconds = 500e6, 8
	storing := float64(bytes) / bytesPerSecond
	seconds := min(max(work, storing), 20*storing, mostSeconds, timeout.Seconds()/8)
	return time.Duration(seconds * float64(time.Second))
}

// batchSize is how many jobs fill a time. A job of unknown cost runs alone.
func batchSize(cost float64, d time.Duration) int64 {
	if cost == 0 {
		return 1
	}
	return int64(max(1, min(d.Seconds()/cost, threshold.BatchBytes)))
}

// bytesFor bounds the bytes of a batch whose first job has so many. Large jobs
// gain nothing from the cache, and more from sharing a ticket and an outcome.
func bytesFor(job, memory int64) int64 {
	return max(min(16*job, 8*threshold.BatchBytes, memory/4), threshold.BatchBytes)
}

// overdue is when a batch has far outlasted its estimate.
func overdue(jobs int64, cost float64) time.Duration {
	return time.Duration(min(max(8*slice.Seconds(), 8*float64(jobs)*cost), 1e9) * float64(time.Second))
}

// share is the part of a device that a batch takes up. Beside short batches
// there is room for one more, whose transfers then overlap with their kernels,
// and beside very short ones for three, as these spend most of their time being read.
// Behind a long one it would only wait, while another worker might be idle.
func share(jobs int64, cost float64, width int) float64 {
	switch {
	case cost == 0:
		return 1
	case float64(jobs)*cost < slice.Seconds()/8:
		return 1 / float64(width+3)
	case float64(jobs)*cost < slice.Seconds()/2:
		return 1 / float64(width+1)
	}
	return 1 / float64(width)
}

// tuner finds how many batches of a run are worth running at once. Sixteen
// narrow kernels on a GPU are sixteen times as fast as one; sixteen wide ones
// are no faster, and starve other workers. So it tries twice or half the width
// for a while, and keeps what throughput speaks for.
type tuner struct {
	doublings int // the width is 1<<doublings
	trial     int // +1 or -1 while another width is on trial
	base      float64
	down      bool // the next trial
	rest      int  // windows until it
	failures  int  // trials in a row that changed nothing

	start   time.Time
	jobs    int64
	batches int
}

const (
	// window is the least time over which throughput is measured.
	window = 2 * slice
	// gain is how much faster a doubling must be, and loss how much slower a halving may be.
	// The gap between them keeps the width from flapping.
	gain, loss = 1.2, 0.93
)

func (t *tuner) width() int { return 1 << t.doublings }

// finished records a batch. Without a backlog there is nothing to measure or to gain.
func (t *tuner) finished(now time.Time, jobs int64, backlog bool, most int) {
	if !backlog {
		*t = tuner{doublings: t.doublings - max(t.trial, 0)}
		return
	}
	if t.start.IsZero() {
		t.start = now
		return
	}
	t.jobs, t.batches = t.jobs+jobs, t.batches+1
	if took := now.Sub(t.start); took >= window && t.batches >= 2*(t.width()+1) {
		t.step(float64(t.jobs)/took.Seconds(), most)
		t.start, t.jobs, t.batches = now, 0, 0
	}
}

func (t *tuner) step(rate float64, most int) {
	switch {
	case t.trial > 0 && rate >= gain*t.base, t.trial < 0 && rate >= loss*t.base:
		t.failures = 0
	case t.trial != 0:
		t.doublings -= t.trial
		t.trial, t.down, t.failures = 0, !t.down, t.failures+1
		t.rest = int(math.Pow(4, float64(min(t.failures, 4))))
		return
	case t.rest > 0:
		t.rest--
		return
	}
	canGrow, canShrink := 2*t.width() <= most, t.doublings > 0
	if t.trial > 0 && !canGrow || t.trial < 0 && !canShrink {
		t.trial, t.down, t.rest = 0, t.trial > 0, 16 // it has come to an end of the range
		return
	}
	t.base, t.trial = rate, 0
	t.down = canShrink && (t.down || !canGrow)
	if t.down {
		t.trial = -1
	} else if canGrow {
		t.trial = 1
	}
	t.doublings += t.trial
}
