package worker

import (
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// slice is how long a batch should keep a device. It bounds what a dead
// worker wastes, and how long a job of higher priority waits.
const slice = 250 * time.Millisecond

// pace guards what a device has learned of one run.
type pace struct {
	mu    sync.Mutex
	known knowledge
	// checking is held while a program is built on its own, so that no two batches pay for one.
	checking *semaphore.Weighted
	// looking is held by the batch that looks for the awaited file.
	looking *semaphore.Weighted
}

// learn changes what is known, unless change is nil, and returns a copy. Only change may use its map.
func (p *pace) learn(change func(*knowledge)) knowledge {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change != nil {
		change(&p.known)
	}
	return p.known
}

type knowledge struct {
	// Both fade at each batch, so that large and recent batches count most.
	seconds, jobs float64
	climber       climber

	hopeless bool                     // jobs have broken executors, and none has succeeded
	refused  bool                     // some jobs were beyond this kind of device
	wary     bool                     // an executor was lost, so each program is first built on its own
	programs map[string]*jobs.Failure // those that have been, with what they did to the compiler
	awaited  *records.FileError       // that nobody can reach

	lastPanic string // that was logged

	vouched   string // the last failure that the machine was cleared of
	vouchedAt time.Time

	traced   int // batches
	troubles int // traced for what went wrong
}

func (k *knowledge) observe(jobs int64, busy time.Duration) {
	keep := 0.5
	if jobs < 16 { // a few uneven jobs say little of the rest
		keep = 0.9
	}
	k.seconds, k.jobs = k.seconds*keep+busy.Seconds(), k.jobs*keep+float64(jobs)
}

// cost is the seconds that a job takes: as measured here, else as hinted, else 0.
func (k *knowledge) cost(hint float64) float64 {
	if k.jobs > 0 {
		return max(k.seconds/k.jobs, 1e-9)
	}
	if hint > 0 { // and so not NaN
		return hint
	}
	return 0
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

// climber finds how many batches of a run are worth running at once. Sixteen
// narrow kernels on a GPU are sixteen times as fast as one; sixteen wide ones
// are no faster, and starve other workers. So it tries twice or half the width
// for a while, and keeps what throughput speaks for.
type climber struct {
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

func (c *climber) width() int { return 1 << c.doublings }

// finished records a batch. Without a backlog there is nothing to measure or to gain.
func (c *climber) finished(now time.Time, jobs int64, backlog bool, most int) {
	if !backlog {
		*c = climber{doublings: c.doublings - max(c.trial, 0)}
		return
	}
	if c.start.IsZero() {
		c.start = now
		return
	}
	c.jobs, c.batches = c.jobs+jobs, c.batches+1
	if took := now.Sub(c.start); took >= window && c.batches >= 2*(c.width()+1) {
		c.step(float64(c.jobs)/took.Seconds(), most)
		c.start, c.jobs, c.batches = now, 0, 0
	}
}

func (c *climber) step(rate float64, most int) {
	switch {
	case c.trial > 0 && rate >= gain*c.base, c.trial < 0 && rate >= loss*c.base:
		c.failures = 0
	case c.trial != 0:
		c.doublings -= c.trial
		c.trial, c.down, c.failures = 0, !c.down, c.failures+1
		c.rest = int(math.Pow(4, float64(min(c.failures, 4))))
		return
	case c.rest > 0:
		c.rest--
		return
	}
	canGrow, canShrink := 2*c.width() <= most, c.doublings > 0
	if c.trial > 0 && !canGrow || c.trial < 0 && !canShrink {
		c.trial, c.down, c.rest = 0, c.trial > 0, 16 // it has come to an end of the range
		return
	}
	c.base, c.trial = rate, 0
	c.down = canShrink && (c.down || !canGrow)
	if c.down {
		c.trial = -1
	} else if canGrow {
		c.trial = 1
	}
	c.doublings += c.trial
}
