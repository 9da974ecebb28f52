package dashboard

import (
	"slices"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// history is how far back the throughput chart goes.
const history = 10 * time.Minute

// sample is the jobs that succeeded in the Seconds before At.
type sample struct {
	At      int64   `json:"at"` // Unix milliseconds
	Seconds float64 `json:"seconds"`
	Jobs    int64   `json:"jobs"`
}

// meter turns successive lists of runs into throughput.
type meter struct {
	at      time.Time
	done    map[runKey]int64
	newest  time.Time // of all runs seen, by the broker's clock
	samples []sample
}

// runKey tells a run from a deleted one that had its id.
type runKey struct {
	id      string
	created int64
}

// record returns the samples so far. The first call only notes where runs stand.
func (m *meter) record(now time.Time, runs []jobs.Status) []sample {
	var gained int64
	done, newest := make(map[runKey]int64, len(runs)), m.newest
	for _, r := range runs {
		key := runKey{r.Run, r.Created.UnixNano()}
		// An old run that comes into the list brings no new work with it.
		if before, seen := m.done[key]; seen || r.Created.After(m.newest) {
			gained += max(r.Done-before, 0)
		}
		done[key] = r.Done
		if r.Created.After(newest) {
			newest = r.Created
		}
	}
	if !m.at.IsZero() {
		m.samples = slices.DeleteFunc(m.samples, func(s sample) bool { return s.At < now.Add(-history).UnixMilli() })
		m.samples = append(m.samples, sample{now.UnixMilli(), now.Sub(m.at).Seconds(), gained})
	}
	m.at, m.done, m.newest = now, done, newest
	return slices.Clone(m.samples)
}
