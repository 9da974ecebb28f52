package opencl_test

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

const ms = time.Millisecond

func during(from, to time.Duration) opencl.Times {
	return opencl.Times{Submitted: from / 2, Started: from, Ended: to}
}

func TestQuantilesAreClose(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Range(0, 1<<50), 1, 200).Draw(t, "values")
		var s opencl.Stat
		for _, v := range values {
			s.Add(time.Duration(v))
		}
		slices.Sort(values)
		if int64(s.Min) != values[0] || int64(s.Max) != values[len(values)-1] {
			t.Fatalf("%+v", s)
		}
		for _, q := range []float64{0.5, 0.95, 0.99} {
			want := float64(values[int(math.Ceil(q*float64(len(values))))-1])
			if got := float64(s.Quantile(q)); math.Abs(got-want) > want/32 {
				t.Fatalf("quantile %v is %v, want %v", q, got, want)
			}
		}
	})
}

func TestMergedProfilesEqualOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var profiles [3]opencl.Profile // two parts and the whole
		for i := range profiles {
			profiles[i].Objectives = []opencl.Objective{{Within: ms, Share: 0.9}}
		}
		for range rapid.IntRange(1, 100).Draw(t, "requests") {
			d := time.Duration(rapid.Int64Range(1, 1e7).Draw(t, "d"))
			r := opencl.Request{End: time.UnixMilli(rapid.Int64Range(0, 1e6).Draw(t, "end")), Latency: 3 * d, Jobs: 2, Commands: []opencl.Command{
				{Step: "s", Kernel: fmt.Sprint("k", d%3), Times: during(d, 2*d)},
				{Direction: opencl.ToDevice, Bytes: 8, Times: during(0, d)},
			}}
			profiles[rapid.IntRange(0, 1).Draw(t, "part")].Add(r)
			profiles[2].Add(r)
		}
		var sent opencl.Profile
		must.Do(json.Unmarshal(must.Get(json.Marshal(profiles[1])), &sent))
		merged := profiles[0].Clone()
		merged.Merge(&sent)
		if !reflect.DeepEqual(*merged, profiles[2]) {
			t.Fatalf("merged %+v\nwant %+v", *merged, profiles[2])
		}
	})
}

func TestProfileIsBoundedAndSeesATrend(t *testing.T) {
	var p opencl.Profile
	for i := range int64(5000) {
		d := ms * time.Duration(1+i/2500)
		p.Add(opencl.Request{End: time.Unix(i, 0), Latency: d, Jobs: 1, Commands: []opencl.Command{{Step: fmt.Sprint(i), Kernel: "k", Times: during(0, d)}}})
	}
	if len(p.Steps) > 257 || len(p.Periods) > 32 || p.Steps["(other)"].Count != 5000-256 || p.Trend() < 1.7 {
		t.Errorf("%d steps, %d periods, trend %v", len(p.Steps), len(p.Periods), p.Trend())
	}
}

func TestReport(t *testing.T) {
	kernel := func(name string, from, to int) opencl.Command {
		return opencl.Command{Step: "a\tb", Kernel: name, Times: during(time.Duration(from)*ms, time.Duration(to)*ms)}
	}
	for want, r := range map[string]opencl.Request{
		"Kernels take 80% of the time, and slow takes": {Commands: []opencl.Command{kernel("quick", 6, 8), kernel("slow", 0, 7)}},
		"Copies take 50%":                  {Commands: []opencl.Command{kernel("k", 5, 6), {Direction: opencl.FromDevice, Times: during(0, 5*ms)}}},
		"read 1.0 MiB at 1000 MiB/s":       {Commands: []opencl.Command{{Direction: opencl.FromDevice, Bytes: 1 << 20, Times: during(0, ms)}}},
		"command queue takes 70%":          {LeaseWait: 7 * ms, Commands: []opencl.Command{kernel("k", 0, 1)}},
		"waits for the host 90%":           {Commands: []opencl.Command{kernel("k", 0, 1)}},
		"Utilisation: 30%":                 {Commands: []opencl.Command{kernel("k", 0, 1), kernel("k", 5, 7)}},
		`step a\tb`:                        {Commands: []opencl.Command{kernel("k", 0, 1)}},
		"p99.9=5ms is missed, with 0 of 1": {},
		"p50=1s holds, with 1 of 1":        {},
	} {
		p := opencl.Profile{Objectives: []opencl.Objective{must.Get(opencl.ParseObjective("p99.9=5ms")), must.Get(opencl.ParseObjective("P50 = 1s"))}}
		r.Latency = 10 * ms
		p.Add(r)
		if !strings.Contains(p.Text(), want) || p.Objectives[0].Met != 0 {
			t.Errorf("want %q in\n%s", want, p.Text())
		}
	}
}

func FuzzParseObjective(f *testing.F) {
	for _, seed := range []string{"p99=50ms", "p99,9=1s", "pNaN=1s", "p0=1s", "p50=-1s", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if o, err := opencl.ParseObjective(text); err == nil && !(o.Share >= 0 && o.Share <= 1 && o.Within > 0) {
			t.Errorf("%q gave %+v", text, o)
		}
	})
}
