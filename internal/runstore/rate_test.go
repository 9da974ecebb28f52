package runstore

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// history makes a Progress as outcomes would.
type history struct {
	Progress
	now time.Time
}

func newHistory() *history {
	h := &history{now: time.Unix(1e9, 0)}
	h.Started = h.now
	h.sample(h.now)
	return h
}

// work adds outcomes of so many jobs each, one after each wait.
func (h *history) work(outcomes int, wait time.Duration, jobs int64) *history {
	for range outcomes {
		h.now = h.now.Add(wait)
		h.Done += jobs
		h.sample(h.now)
	}
	return h
}

func (h *history) idle(d time.Duration) *history {
	h.now = h.now.Add(d)
	return h
}

const quarter = 250 * time.Millisecond

func TestTheRateIsThatOfRecentProgress(t *testing.T) {
	turns := newHistory()
	for range 4 {
		turns.idle(19*time.Second).work(4, quarter, 500)
	}
	for what, c := range map[string]struct {
		history *history
		want    float64
	}{
		"no outcome":               {newHistory().idle(time.Minute), 0},
		"steady":                   {newHistory().work(400, quarter, 850), 3400},
		"a worker has joined":      {newHistory().work(400, quarter, 850).work(100, quarter/2, 850), 6800},
		"its worker has gone":      {newHistory().work(20, quarter, 850).idle(4 * time.Second), 0},
		"a second after the pause": {newHistory().work(20, quarter, 100).idle(90*time.Second).work(4, quarter, 850), 3400},
		"between two slow jobs":    {newHistory().work(3, time.Minute, 1).idle(59 * time.Second), 1.0 / 60},
		"slow jobs end together":   {newHistory().idle(58*time.Second).work(8, quarter, 1), 8.0 / 60},
		"it takes turns":           {turns.idle(15 * time.Second), 100},
	} {
		h := c.history
		rate, left := h.RecentRate(h.Done+1000, h.now)
		if math.Abs(rate-c.want) > c.want/100 || (left == 0) != (rate == 0) || rate > 0 && math.Round(rate*left.Seconds()) != 1000 {
			t.Errorf("%s: %g jobs a second with %v left, want %g", what, rate, left, c.want)
		}
	}
}

func TestCancelledJobsDoNotCountAsSpeed(t *testing.T) {
	h := newHistory().work(16, quarter, 1750).idle(time.Hour)
	h.Cancelled = 5_000_000 - h.Done
	h.sample(h.now)
	if rate := h.MeanRate(); rate != 7000 {
		t.Errorf("the rate is %g", rate)
	}
}

func TestAnyHistoryHasFewSamplesAndASaneRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newHistory()
		for range rapid.IntRange(0, 20).Draw(t, "stretches") {
			wait := time.Duration(rapid.Int64Range(-1e9, 1e11).Draw(t, "wait")) // a new leader's clock may be behind
			h.work(rapid.IntRange(1, 30).Draw(t, "outcomes"), wait, rapid.Int64Range(0, 1e6).Draw(t, "jobs"))
		}
		if rate, left := h.RecentRate(1<<40, h.now); len(h.Samples) > maxSamples || rate < 0 || math.IsInf(rate, 0) || left < 0 {
			t.Fatalf("%d samples, %g jobs a second and %v left", len(h.Samples), rate, left)
		}
	})
}
