package runstore

import (
	"slices"
	"time"
)

// A run's rate samples reach back some ten seconds, and further where outcomes are rare.
const (
	maxSamples    = 24
	sampleSpacing = 500 * time.Millisecond
)

// isPause reports whether a wait for an outcome stands out from the longest of the other
// waits. Slow jobs, and runs that take turns, have long waits too, but again and again.
func isPause(wait, longestOther time.Duration) bool {
	return wait > max(3*time.Second, 5*longestOther)
}

// ran is the number of settled jobs that were not cancelled.
func (p *Progress) ran() int64 { return p.Done + p.Failed }

// sample notes the jobs that have run by a time, unless there are no more than before.
func (p *Progress) sample(at time.Time) {
	n := len(p.Samples)
	switch {
	case n > 0 && p.Samples[n-1].Jobs == p.ran():
		return
	case n > 1 && at.Sub(p.Samples[n-2].Time) < sampleSpacing:
		p.Samples = p.Samples[:n-1]
	case n == maxSamples:
		p.Samples = slices.Delete(p.Samples, 0, 1)
	}
	p.Samples = append(p.Samples, RateSample{at, p.ran()})
}

// MeanRate returns the jobs that ran in a second, from the run's start to the last of them. It is 0 until known.
func (p *Progress) MeanRate() float64 {
	last := RateSample{p.Updated, p.ran()} // an older checkpoint has no samples
	if len(p.Samples) > 0 {
		last = p.Samples[len(p.Samples)-1]
	}
	return rateBetween(RateSample{Time: p.Started}, last)
}

// RecentRate returns the jobs that have lately run in a second, and the time that the rest
// of so many will take at that. Both are 0 until known, and while the run pauses.
func (p *Progress) RecentRate(jobs int64, now time.Time) (rate float64, left time.Duration) {
	samples := sincePause(p.Samples)
	if len(samples) < 2 {
		return 0, 0
	}
	last := samples[len(samples)-1]
	rate = rateBetween(samples[0], last)
	if rate == 0 || isPause(now.Sub(last.Time), slices.Max(waitsOf(samples))) {
		return 0, 0
	}
	return rate, time.Duration(min(float64(jobs-p.Settled())/rate, 1e9) * float64(time.Second))
}

// sincePause leaves out the samples before a pause, such as one for want of a worker.
func sincePause(samples []RateSample) []RateSample {
	waits := waitsOf(samples)
	if len(waits) < 2 {
		return samples
	}
	longest := slices.Max(waits)
	i := slices.Index(waits, longest)
	// The wait for the first outcome is the only measure there is of slow jobs.
	if samples[i].Jobs > 0 && isPause(longest, slices.Max(slices.Delete(waits, i, i+1))) {
		return samples[i+1:]
	}
	return samples
}

func waitsOf(samples []RateSample) (waits []time.Duration) {
	for i := 1; i < len(samples); i++ {
		waits = append(waits, samples[i].Time.Sub(samples[i-1].Time))
	}
	return waits
}

func rateBetween(from, to RateSample) float64 {
	took := to.Time.Sub(from.Time).Seconds()
	if took <= 0 {
		return 0
	}
	return float64(to.Jobs-from.Jobs) / took
}
