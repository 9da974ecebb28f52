package worker

import (
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// widths runs a tuner on a device that can run so many batches side by side,
// and returns how many batches ended at each width.
func widths(tuned *tuner, now *time.Time, parallel, batches int) map[int]int {
	noise := rand.New(rand.NewPCG(1, uint64(parallel)))
	seen := map[int]int{}
	for range batches {
		*now = now.Add(time.Duration(float64(slice) / float64(min(tuned.width(), parallel)) * (0.95 + noise.Float64()/10)))
		seen[tuned.width()]++
		tuned.finished(*now, 1, true, 16)
	}
	return seen
}

func TestWidthGrowsHoldsAndShrinksWithTheDevice(t *testing.T) {
	var tuned tuner
	now := time.Unix(0, 0)
	for _, parallel := range []int{1, 4, 16, 2, 1} {
		widths(&tuned, &now, parallel, 20_000)
		if seen := widths(&tuned, &now, parallel, 10_000); seen[parallel] < 9_000 {
			t.Errorf("with room for %d, batches ran at widths %v", parallel, seen)
		}
	}
}

func TestNoBacklogNoGrowth(t *testing.T) {
	var tuned tuner
	for i := range 100 {
		tuned.finished(time.Unix(int64(i), 0), 1, false, 16)
	}
	if tuned.width() != 1 {
		t.Errorf("width %d", tuned.width())
	}
}

func TestSplitsCoverEachJobOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(2, 1e9).Draw(t, "run")
		s := records.Range{First: rapid.Int64Range(0, n-2).Draw(t, "first")}
		s.Last = rapid.Int64Range(s.First+1, n-1).Draw(t, "last")
		size, width := rapid.Int64Range(1, s.Count()-1).Draw(t, "size"), rapid.Int64Range(1, threshold.SplitBatches).Draw(t, "fan")
		for name, children := range map[string][]records.Range{"cut": cut(s, size, width), "divide": divide(s, threshold.SplitBatches), "spread": spread(s, n)} {
			if name == "spread" && children == nil {
				continue
			}
			next := map[int64]int64{}
			for _, tuned := range children {
				next[tuned.First] = tuned.Last + 1
			}
			at := s.First
			for range children {
				if next[at] <= at {
					t.Fatalf("%s of %v has no child at %d: %v", name, s, at, children)
				}
				at = next[at]
			}
			if at != s.Last+1 || len(children) < 2 || len(children) > 2*runstore.Strata || name == "cut" && children[0].Count() > size {
				t.Fatalf("%s of %v gave %v", name, s, children)
			}
		}
	})
}

func TestSlicesGrowWithTheFleetAndShrinkTowardsTheEnd(t *testing.T) {
	for _, test := range []struct {
		work    float64
		fleet   int
		timeout time.Duration
		want    time.Duration
	}{
		{1e6, 1, time.Hour, slice},
		{1e6, 200, time.Hour, time.Second},
		{1e6, 5000, time.Hour, 2 * time.Second},
		{400, 200, time.Hour, 500 * time.Millisecond},
		{1, 200, time.Hour, slice},
		{1e6, 200, time.Second, 125 * time.Millisecond},
	} {
		if got := sliceOf(test.work, test.fleet, test.timeout); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
