package slurm

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// inStates returns requests with the ids 1, 2 and so on.
func inStates(states string) (requests []request) {
	for i, state := range strings.Fields(states) {
		requests = append(requests, request{id: strconv.Itoa(i + 1), state: state})
	}
	return requests
}

func TestPlan(t *testing.T) {
	type (
		runs    = []jobs.Status
		workers = []jobs.WorkerInfo
	)
	unserved := func(n int64) jobs.Status { return jobs.Status{Jobs: n, Waiting: "no worker"} }
	one, four := make([]jobs.DeviceInfo, 1), make([]jobs.DeviceInfo, 4)
	for name, c := range map[string]struct {
		runs     runs
		workers  workers
		requests string
		ask      int
		cancel   string
	}{
		"nothing waits":                    {},
		"one job":                          {runs: runs{unserved(1)}, ask: 1},
		"the jobs of all runs":             {runs: runs{unserved(1), unserved(2)}, ask: 3},
		"the limit":                        {runs: runs{unserved(1e9)}, ask: 8},
		"ended jobs":                       {runs: runs{{Jobs: 9, Done: 4, Failed: 2, Cancelled: 1}}, ask: 2},
		"earlier requests":                 {runs: runs{unserved(5)}, requests: "RUNNING CONFIGURING PENDING", ask: 2},
		"the newest go first":              {runs: runs{unserved(2)}, requests: "PENDING RUNNING PENDING PENDING", cancel: "3 4"},
		"started workers stay":             {requests: "RUNNING PENDING", cancel: "2"},
		"a limit that was lowered":         {runs: runs{unserved(99)}, requests: strings.Repeat("RUNNING ", 9) + "PENDING", cancel: "10"},
		"one that is leaving does no work": {runs: runs{unserved(1)}, requests: "COMPLETING", ask: 1},
		"but counts against the limit":     {runs: runs{unserved(99)}, requests: "COMPLETING SUSPENDED", ask: 6},
		"nearly done":                      {runs: runs{{Jobs: 1e6, Left: 50 * time.Second}}, requests: "RUNNING PENDING", cancel: "2"},
		"a minute for each":                {runs: runs{{Jobs: 1e6, Left: 2 * time.Minute}}, requests: "RUNNING RUNNING", ask: 2},
		"runs that take turns":             {runs: runs{{Jobs: 99, Left: 3 * time.Minute}, {Jobs: 99, Left: 2 * time.Minute}}, requests: "RUNNING", ask: 2},
		"a few long jobs":                  {runs: runs{{Jobs: 3, Left: time.Hour}}, requests: "RUNNING", ask: 2},
		"a standing worker is enough":      {runs: runs{{Jobs: 4}}, workers: workers{{Devices: four}}},
		"a standing worker is not":         {runs: runs{{Jobs: 6}}, workers: workers{{Devices: four}}, ask: 2},
		"one that cannot take the jobs":    {runs: runs{unserved(2)}, workers: workers{{Devices: four}}, ask: 2},
		"workers that are going":           {runs: runs{{Jobs: 2}}, workers: workers{{Devices: one, Draining: true}, {Devices: one, Assists: true}}, ask: 2},
		"ours are counted once":            {runs: runs{{Jobs: 2}}, workers: workers{{Devices: one, SlurmJob: "1"}}, requests: "RUNNING", ask: 1},
		"nodes with four devices":          {runs: runs{{Jobs: 9}}, workers: workers{{Devices: four, SlurmJob: "1"}}, requests: "RUNNING", ask: 2},
	} {
		ask, cancel := plan(situation{limit: 8, mayAsk: math.MaxInt, runs: c.runs, workers: c.workers, requests: inStates(c.requests)})
		if ask != c.ask || strings.Join(cancel, " ") != c.cancel {
			t.Errorf("%s: asks for %d and cancels %v, want %d and [%s]", name, ask, cancel, c.ask, c.cancel)
		}
	}
}

func TestAPlanKeepsItsBoundsAndSettles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		run := jobs.Status{Jobs: random.Int64N(12), Left: time.Duration(random.IntN(5)) * time.Minute}
		states := strings.Repeat("RUNNING ", random.IntN(5)) + strings.Repeat("PENDING ", random.IntN(5))
		s := situation{limit: 1 + random.IntN(8), mayAsk: random.IntN(9), runs: []jobs.Status{run}, requests: inStates(states)}
		ask, cancel := plan(s)
		if ask > s.mayAsk || ask > 0 && len(s.requests)+ask > min(s.limit, int(run.Jobs)) {
			t.Fatalf("asks for %d in %+v", ask, s)
		}
		held := ask == s.mayAsk
		s.requests = slices.DeleteFunc(inStates(states+strings.Repeat("PENDING ", ask)), func(r request) bool { return slices.Contains(cancel, r.id) })
		if more, fewer := plan(s); more > 0 && !held || len(fewer) > 0 {
			t.Fatalf("after its own plan, asks for %d and cancels %v in %+v", more, fewer, s)
		}
	}
}

func TestABackoffDoublesUpToItsLimit(t *testing.T) {
	var b backoff
	now := time.Now()
	for _, seconds := range []int{20, 40, 80, 160, 320, 600, 600} {
		b.fail("first", now, Round)
		b.fail("its sibling", now.Add(time.Second), Round)
		if b.wait != time.Duration(seconds)*time.Second || !b.until.Equal(now.Add(b.wait)) {
			t.Fatalf("waits %v, want %d s", b.wait, seconds)
		}
		now = b.until
	}
}

func TestWhichEndsAreDeaths(t *testing.T) {
	start := time.Now()
	for _, c := range []struct {
		listed             string
		moved, ended, died bool
	}{
		{listed: "RUNNING"},
		{listed: "COMPLETING"},
		{listed: "COMPLETED", moved: true, ended: true},
		{listed: "TIMEOUT", moved: true, ended: true},
		{listed: "", moved: true, ended: true},
		{listed: "COMPLETED", ended: true, died: true},
		{listed: "CANCELLED", ended: true, died: true},
		{listed: "", ended: true, died: true},
		{listed: "FAILED", moved: true, ended: true, died: true},
		{listed: "OUT_OF_MEMORY", moved: true, ended: true, died: true},
	} {
		h := history{round: Round}
		if old := h.update(inStates("PENDING FAILED"), start); len(old) > 0 {
			t.Fatalf("%v ended before the start, and was counted", old)
		}
		if c.moved {
			h.moved = start.Add(time.Second)
		}
		ended := h.update(inStates(c.listed), start.Add(Round))
		if len(ended) > 0 != c.ended || slices.ContainsFunc(ended, h.died) != c.died {
			t.Errorf("%+v: %v ended", c, ended)
		}
	}
}

func TestAfterADeathWorkersAreTriedOneAtATime(t *testing.T) {
	start := time.Now()
	h := history{round: Round}
	h.deaths.fail("it died", start, Round)
	for _, step := range []struct {
		seconds int
		listed  string
		moved   bool
		mayAsk  int
	}{
		{seconds: 10},
		{seconds: 20, mayAsk: 1},
		{seconds: 30, listed: "PENDING"},
		{seconds: 40, listed: "RUNNING"},
		{seconds: 110, listed: "RUNNING"}, // no job has ended
		{seconds: 120, listed: "RUNNING", moved: true, mayAsk: math.MaxInt},
	} {
		now := start.Add(time.Duration(step.seconds) * time.Second)
		if step.moved {
			h.moved = now
		}
		h.update(inStates(step.listed), now)
		if got := h.mayAsk(now); got != step.mayAsk {
			t.Errorf("%+v: may ask for %d", step, got)
		}
	}
}
