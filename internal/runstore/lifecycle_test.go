package runstore

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

var now = time.Unix(1e9, 0)

func reservedFor(silent time.Duration) *decoded[reservation] {
	return &decoded[reservation]{record: &records.Record{Time: now.Add(-silent)}}
}

func TestTransitions(t *testing.T) {
	busy, quiet := Progress{SeqTime: now}, Progress{SeqTime: now.Add(-time.Minute)}
	for name, test := range map[string]struct {
		State
		want step
	}{
		"an upload goes on":          {State{Phase: Uploading, reservation: reservedFor(time.Second)}, wait},
		"an upload has stopped":      {State{Phase: Uploading, reservation: reservedFor(2 * time.Minute)}, giveUp},
		"a root is about to start":   {State{Phase: Writing, Jobs: 1, reservation: reservedFor(time.Second)}, wait},
		"a root was never started":   {State{Phase: Writing, Jobs: 1, reservation: reservedFor(2 * time.Minute)}, launch},
		"a writer pauses":            {State{Phase: Writing, open: true, reservation: reservedFor(2 * time.Minute)}, wait},
		"a writer is gone":           {State{Phase: Writing, open: true, reservation: reservedFor(time.Hour)}, launch},
		"outcomes come":              {State{Phase: Started, Jobs: 9, Progress: busy, reservation: reservedFor(time.Hour)}, wait},
		"many have come":             {State{Phase: Started, Jobs: 9, Progress: busy, unsaved: threshold.CheckpointOutcomes}, checkpoint},
		"none has come for a while":  {State{Phase: Started, Jobs: 9, Progress: quiet}, reissue},
		"it was cancelled":           {State{Phase: Aborted, Jobs: 9, reservation: reservedFor(0)}, settle},
		"it has just become whole":   {State{Phase: Complete, reservation: reservedFor(0)}, release},
		"it has long been whole":     {State{Phase: Complete, saved: true}, wait},
		"workers may still write":    {State{Phase: Deleted, reservation: reservedFor(time.Second)}, wait},
		"they have all heard by now": {State{Phase: Deleted, reservation: reservedFor(2 * time.Minute)}, purge},
	} {
		if got := next(test.State, now, defaultAges); got != test.want {
			t.Errorf("%s: step %d, want %d", name, got, test.want)
		}
	}
}

func TestNoStepRemovesAStoredRunOrRevivesADeletedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := State{
			Phase: Phase(rapid.IntRange(0, int(Deleted)).Draw(t, "phase")), Jobs: rapid.Int64Range(0, 3).Draw(t, "jobs"),
			open: rapid.Bool().Draw(t, "open"), saved: rapid.Bool().Draw(t, "saved"), unsaved: rapid.Int64Range(0, 999).Draw(t, "unsaved"),
			reservation: reservedFor(time.Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, "silent"))),
		}
		due, rootless := next(s, now, defaultAges), s.Phase == Uploading || s.Phase == Deleted
		if removes := due == giveUp || due == purge; due != wait && removes != rootless {
			t.Fatalf("step %d for %+v", due, s)
		}
	})
}

func TestCoverageIsASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Coverage
		var model [40]bool
		for range 30 {
			first := rapid.Int64Range(0, 31).Draw(t, "first")
			r := records.Range{First: first, Last: first + rapid.Int64Range(0, 8).Draw(t, "more")}
			if set.contains(r) != !slices.Contains(model[r.First:r.Last+1], false) {
				t.Fatalf("%v contains %v: wrong", set, r)
			}
			for _, gap := range set.Gaps(r) {
				for job := gap.First; job <= gap.Last; job++ {
					if model[job] || !r.Contains(gap) {
						t.Fatalf("%v is no gap of %v in %v", gap, r, set)
					}
					model[job] = true
				}
			}
			if slices.Contains(model[r.First:r.Last+1], false) {
				t.Fatalf("%v has more gaps in %v", r, set)
			}
			set.Add(r)
		}
	})
}
