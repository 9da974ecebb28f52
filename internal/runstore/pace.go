package runstore

import (
	"slices"
	"time"
)

// A tally's marks reach back some ten seconds, and further where outcomes are rare.
const (
	maxMarks    = 24
	markSpacing = 500 * time.Millisecond
)

// isPause reports whether a wait for an outcome stands out from the longest of the other
// waits. Slow jobs, and runs that take turns, have long waits too, but again and again.
func isPause(wait, longestOther time.Duration) bool {
	return wait > max(3*time.Second, 5*longestOther)
}

// ran is the number of settled jobs that were not cancelled.
func (t *Tally) ran() int64 { return t.Done + t.Failed }

// mark notes the jobs that have run by a time, unless there are no more than before.
func (t *Tally) mark(at time.Time) {
	n := len(t.Marks)
	switch {
	case n > 0 && t.Marks[n-1].Jobs == t.ran():
		return
	case n > 1 && at.Sub(t.Marks[n-2].Time) < markSpacing:
		t.Marks = t.Marks[:n-1]
	case n == maxMarks:
		t.Marks = slices.Delete(t.Marks, 0, 1)
	}
	t.Marks = append(t.Marks, Mark{at, t.ran()})
}

// MeanRate returns the jobs that ran in a second, from the run's start to the last of them. It is 0 until known.
func (t *Tally) MeanRate() float64 {
	last := Mark{t.Updated, t.ran()} // an older checkpoint has no marks
	if len(t.Marks) > 0 {
		last = t.Marks[len(t.Marks)-1]
	}
	return rateBetween(Mark{Time: t.Started}, last)
}

// Pace returns the jobs that have lately run in a second, and the time that the rest
// of so many will take at that. Both are 0 until known, and while the run pauses.
func (t *Tally) Pace(jobs int64, now time.Time) (rate float64, left time.Duration) {
	marks := sincePause(t.Marks)
	if len(marks) < 2 {
		return 0, 0
	}
	last := marks[len(marks)-1]
	rate = rateBetween(marks[0], last)
	if rate == 0 || isPause(now.Sub(last.Time), slices.Max(waitsOf(marks))) {
		return 0, 0
	}
	return rate, time.Duration(min(float64(jobs-t.Settled())/rate, 1e9) * float64(time.Second))
}

// sincePause leaves out the marks before a pause, such as one for want of a worker.
func sincePause(marks []Mark) []Mark {
	waits := waitsOf(marks)
	if len(waits) < 2 {
		return marks
	}
	longest := slices.Max(waits)
	i := slices.Index(waits, longest)
	// The wait for the first outcome is the only measure there is of slow jobs.
	if marks[i].Jobs > 0 && isPause(longest, slices.Max(slices.Delete(waits, i, i+1))) {
		return marks[i+1:]
	}
	return marks
}

func waitsOf(marks []Mark) (waits []time.Duration) {
	for i := 1; i < len(marks); i++ {
		waits = append(waits, marks[i].Time.Sub(marks[i-1].Time))
	}
	return waits
}

func rateBetween(from, to Mark) float64 {
	took := to.Time.Sub(from.Time).Seconds()
	if took <= 0 {
		return 0
	}
	return float64(to.Jobs-from.Jobs) / took
}
