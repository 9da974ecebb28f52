package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// Values of very different sizes make any rounding on the way show.
var draws = must.Get(graph.New("draws").Code(`
kernel void draw(int row, int seed, int bad, ulong nowhere, global float *x, global uint *hist) {
	if (row * 1000 + seed == bad) *(global volatile long *)nowhere = 1;
	x[0] = ldexp(1.0f + seed, (row * 7 + seed * 13) % 90 - 45) * (seed % 3 - 1);
	hist[seed % 4] = row;
}`).Param("row", "0").Param("seed", "0").Param("bad", "-1").Param("n", "1").Buffer("x", "float[n]").Buffer("hist", "uint[4]").
	Steps(graph.Kernel("draw(row, seed, bad, 8, x, hist)", "1")).
	Output("total = sum(hist)", "spread = var(x)", "level = mean(x) over seed", "best = argmax(x) over row").Build())

func drawsOf(rows, seeds int64, set ...jobs.Arg) jobs.Spec {
	return jobs.Spec{Graph: draws, Set: set, Grid: []jobs.Arg{
		jobs.Range("row", graph.Int(0), graph.Int(rows-1)), jobs.Range("seed", graph.Int(0), graph.Int(seeds-1)),
	}}
}

func (f fleet) reductions(r *jobs.Run) []jobs.Reduction { return must.Get(r.Reductions(f.Context())) }

func TestReductionsHaveTheSameBitsHoweverTheRunGoes(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	f.worker(Config{})
	run := f.submit(drawsOf(30, 100))
	want := f.reductions(run)
	if total := must.Get(graph.Elements[uint64](want[0].Array)); !slices.Equal(total, slices.Repeat([]uint64{25 * 435}, 4)) || want[0].Jobs != 3000 {
		t.Fatalf("the histogram of %d jobs is %v", want[0].Jobs, total)
	}
	if !slices.Equal(want[2].Shape, []int{30, 1}) || !slices.Equal(want[3].Shape, []int{100, 1}) {
		t.Fatalf("the shapes are %v and %v", want[2].Shape, want[3].Shape)
	}
	alone := must.Get(run.Replay(f.Context(), jobs.ReplayOptions{Alone: true}))
	for d, err := range jobs.Compare(f.Context(), run, alone) {
		t.Errorf("alone: %+v, %v", d, err)
	}
	spec := drawsOf(30, 100)
	spec.Transient = true
	if got := f.reductions(f.submit(spec)); !reflect.DeepEqual(got, want) {
		t.Errorf("a transient run gives %v, not %v", got, want)
	}
}

func TestReductionsLeaveOutAJobThatCrashed(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	run := f.submit(drawsOf(5, 40, jobs.Param("bad", graph.Int(3017))))
	got := f.reductions(run)
	if total := must.Get(graph.Elements[uint64](got[0].Array)); !slices.Equal(total, []uint64{100, 97, 100, 100}) || !slices.Equal(got[2].RowJobs, []int64{40, 40, 40, 39, 40}) {
		t.Errorf("the histogram is %v, and the rows have %v jobs", total, got[2].RowJobs)
	}
	if again := f.reductions(must.Get(run.Replay(f.Context(), jobs.ReplayOptions{Failed: true}))); !reflect.DeepEqual(again, got) {
		t.Errorf("a replay of the failure gives %v, not %v", again, got)
	}
}

func TestAReplayOfFailuresKeepsABatchsReductionsOnce(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	g := must.Get(graph.New("gaps").Param("a", "0").Buffer("y", "long[1]").
		Steps(graph.Fill("y = a"), graph.Let("late = 1 / (y[0] % 100)")).Output("y", "total = sum(y)").Build())
	run := f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(999))}})
	f.reductions(run)
	got := f.reductions(must.Get(run.Replay(f.Context(), jobs.ReplayOptions{Failed: true})))[0]
	if total := must.Get(graph.Elements[int64](got.Array))[0]; total != 499500-4500 || got.Jobs != 990 {
		t.Errorf("%d jobs sum to %d", got.Jobs, total)
	}
}

func TestInputsAreReducedWithoutAnyStep(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	g := must.Get(graph.New("dark").Input("frame", "ushort[n]").Output("dark = mean(frame)").Build())
	frames := jobs.Input("frame", graph.ArrayOf([]uint16{1, 65535}), graph.ArrayOf([]uint16{2, 65535}))
	got := f.reductions(f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{frames}}))[0]
	if dark := must.Get(graph.Elements[float64](got.Array)); !slices.Equal(dark, []float64{1.5, 65535}) {
		t.Errorf("the mean is %v", dark)
	}
}

func TestARunThatCannotBeReducedIsRefused(t *testing.T) {
	f := newFleet(t)
	ragged := drawsOf(2, 2)
	ragged.Each = []jobs.Arg{jobs.Range("n", graph.Int(1), graph.Int(2))}
	for want, spec := range map[string]jobs.Spec{
		"must sweep seed":       {Graph: draws},
		"seed as a grid":        {Graph: draws, Each: drawsOf(2, 2).Grid},
		"one shape in all jobs": ragged,
		"more than 1073741824":  drawsOf(2, 1<<31),
	} {
		_, err := f.Submit(f.Context(), spec)
		if _, invalid := errors.AsType[*jobs.InvalidError](err); !invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, without %q", err, want)
		}
	}
}

// slowed makes each window of a request take longer than any batch may.
func slowed(pause time.Duration, windows *atomic.Int64) Config {
	return wrapped(func(e Executor) Executor { return slowWindows{e, pause, windows} })
}

type slowWindows struct {
	Executor
	pause   time.Duration
	windows *atomic.Int64
}

func (s slowWindows) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	if windows := req.Windows; windows != nil {
		req.Windows = func(yield func(executor.Window) bool) {
			for w := range windows {
				s.windows.Add(1)
				if !yield(w) {
					return
				}
				sleep(ctx, s.pause)
			}
		}
	}
	result, err := s.Executor.Run(ctx, req)
	if err == nil && s.pause > 0 {
		result.Busy = time.Hour
	}
	return result, err
}

// ramps returns jobs with a large reduction, in which job a adds a + i to element i.
func ramps(count, elements int64) jobs.Spec {
	g := must.Get(graph.New("ramps").Code("kernel void ramp(global uint *y, uint a) { y[get_global_id(0)] = a + get_global_id(0); }").
		Param("a", "").Param("n", "").Buffer("y", "uint[n]").Steps(graph.Kernel("ramp(y, a)", "n")).Output("total = sum(y)").Build())
	return jobs.Spec{Graph: g, Set: []jobs.Arg{jobs.Param("n", graph.Int(elements))}, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(count-1))}}
}

func (f fleet) sumsRamps(run *jobs.Run, count int64) {
	f.Helper()
	got := f.reductions(run)[0]
	for i, total := range must.Get(graph.Elements[uint64](got.Array)) {
		if int64(total) != count*int64(i)+count*(count-1)/2 || got.Jobs != count {
			f.Fatalf("element %d of %d jobs is %d", i, got.Jobs, total)
		}
	}
}

func TestABatchStreamsThroughLessMemoryThanItsJobsHave(t *testing.T) {
	f := newFleet(t)
	var windows atomic.Int64
	cfg := slowed(0, &windows)
	cfg.BatchMemory = 8 << 20
	f.worker(cfg)
	f.sumsRamps(f.submit(ramps(40, 1<<18)), 40)
	if windows.Load() == 0 {
		t.Error("no batch had windows")
	}
}

// Each job is a batch here, and the first may be one that ends early. Their reductions together would fill the store.
func TestWhatIsStoredOfReductionsDoesNotGrowWithTheBatches(t *testing.T) {
	const count = 80
	for _, elements := range []int64{threshold.OwnPartialBytes * 4, 1 << 18} {
		f := newFleet(t, func(o *server.Options) { o.JetStreamMaxStore = 40 << 20 })
		f.worker(slowed(time.Second, new(atomic.Int64)))
		run := f.submit(ramps(count, elements))
		f.sumsRamps(run, count)
		f.sumsRamps(must.Get(run.Replay(f.Context(), jobs.ReplayOptions{Failed: true})), count)

		// A store that went back may lack an outcome whose jobs another has taken in.
		reducer, batches := must.Get(must.Get(run.Space(f.Context())).NewReducer()), 0
		for o, err := range run.Outcomes(f.Context()) {
			must.Succeed(t, err)
			if batches++; batches > 1 {
				must.Succeed(t, reducer.Add(f.Context(), o))
			}
		}
		if _, err := reducer.Reductions(); batches != count || !errors.Is(err, runstore.ErrReducedTwice) {
			t.Errorf("%d batches, less one, give %v", batches, err)
		}
	}
}

// holdsRamps checks that a sum of ramps has each of its jobs once, as far as their count shows.
func holdsRamps(t *testing.T, sum jobs.Reduction) (first uint64) {
	t.Helper()
	totals := must.Get(graph.Elements[uint64](sum.Array))
	for i, total := range totals {
		if total != totals[0]+uint64(sum.Jobs)*uint64(i) {
			t.Fatalf("element %d of %d jobs is %d", i, sum.Jobs, total)
		}
	}
	return totals[0]
}

func TestAReducerHasItsResultAtAnyTimeAndOutlastsTheRun(t *testing.T) {
	const count = 12
	f := newFleet(t)
	f.worker(slowed(time.Second, new(atomic.Int64)))
	run := f.submit(ramps(count, threshold.OwnPartialBytes*4))
	all, given := must.Get(run.NewReducer()), int64(0)
	var first *jobs.Outcome
	for o, err := range run.Outcomes(f.Context()) {
		must.Succeed(t, err)
		must.Succeed(t, all.Add(f.Context(), o))
		first, given = cmp.Or(first, o), given+o.Count
		sum := must.Get(all.Reductions())[0]
		if holdsRamps(t, sum); sum.Jobs < given {
			t.Errorf("it has %d jobs of %d", sum.Jobs, given)
		}
	}
	late := must.Get(run.NewReducer()) // what it is given has been replaced
	must.Succeed(t, late.Add(f.Context(), first))
	must.Succeed(t, run.Delete(f.Context()))
	holdsRamps(t, must.Get(late.Reductions())[0])
	if sum := must.Get(all.Reductions())[0]; holdsRamps(t, sum) != count*(count-1)/2 || sum.Jobs != count {
		t.Errorf("the sum of %d jobs is wrong", sum.Jobs)
	}
}

// The run ends while the first copy is being made, so what was to be copied is gone.
func TestASnapshotHasTheReductionsOfJustItsOutcomes(t *testing.T) {
	f := newFleet(t)
	f.worker(slowed(time.Second, new(atomic.Int64)))
	run := f.submit(ramps(30, 1<<19))
	for _, err := range run.Outcomes(f.Context()) {
		must.Succeed(t, err)
		break
	}
	outcomes := must.Get(run.Snapshot(f.Context(), func(from *io.SectionReader) (*io.SectionReader, error) {
		f.reductions(run)
		data := make([]byte, from.Size())
		_, err := from.ReadAt(data, 0)
		return io.NewSectionReader(bytes.NewReader(data), 0, from.Size()), err
	}))
	reducer := must.Get(must.Get(run.Space(f.Context())).NewReducer())
	var count, want int64
	for o, err := range outcomes {
		must.Succeed(t, err)
		must.Succeed(t, reducer.Add(f.Context(), o))
		count, want = count+o.Count, want+o.Count*(2*o.First+o.Count-1)/2
	}
	must.Succeed(t, run.Delete(f.Context()))
	if sum := must.Get(reducer.Reductions())[0]; holdsRamps(t, sum) != uint64(want) || sum.Jobs != count {
		t.Errorf("the sum of %d jobs is not that of the %d in the snapshot", sum.Jobs, count)
	}
}

// scales returns jobs whose sum comes to have all the digits that doubles can: about 280 bytes for an element, where 14 are foreseen.
func scales(elements int64) jobs.Spec {
	g := must.Get(graph.New("scales").Code("kernel void f(global double *y, int a) { y[get_global_id(0)] = ldexp(1.0 / 3, 50 * a - 1000); }").
		Param("a", "").Param("n", "").Buffer("y", "double[n]").Steps(graph.Kernel("f(y, a)", "n")).Output("total = sum(y)").Build())
	return jobs.Spec{Graph: g, Set: []jobs.Arg{jobs.Param("n", graph.Int(elements))}, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(39))}}
}

func TestARunThatOutgrowsItsClaimEndsOrTakesTheRoomOfFetchedRuns(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.JetStreamMaxStore = 24 << 20 })
	f.worker(slowed(time.Second, new(atomic.Int64)))

	huge := f.submit(scales(1 << 17))
	f.reductions(huge)
	failures := must.Get(huge.Failures(f.Context(), 1))
	if len(failures) == 0 || !strings.Contains(failures[0].Failure.Message, "larger than could be foreseen") {
		t.Errorf("a run that cannot fit has the failures %v", failures)
	}
	must.Succeed(t, huge.Delete(f.Context()))

	bulk := must.Get(graph.New("bulk").Buffer("y", "long[2000000]").Steps(graph.Fill("y = 1")).Output("y").Build())
	fetched := f.submit(jobs.Spec{Graph: bulk})
	f.reductions(fetched)
	must.Succeed(t, fetched.Fetched(f.Context()))
	if got := f.reductions(f.submit(scales(1 << 15)))[0]; got.Jobs != 40 {
		t.Errorf("%d jobs are summed", got.Jobs)
	}
}

func TestACompleteRunKeepsOneLargeReductionForEachDevice(t *testing.T) {
	const elements = 1 << 19
	f := newFleet(t)
	run := f.submit(ramps(24, elements))
	// A worker died while it stored its own.
	streams := must.Get(runstore.Open(f.Context(), f.Conn())).Records
	dead := records.Block{Count: 8 * elements, Each: 1, Apart: true, Write: func(w io.Writer, _, n int64) error {
		_, err := w.Write(make([]byte, n))
		return err
	}}
	must.Get(streams.UploadResults(f.Context(), records.Key(run.Fingerprint()), streams.Access, files.Results{}, []records.Block{dead}))

	f.worker(slowed(time.Second, new(atomic.Int64)))
	f.reductions(run)
	must.Succeed(t, run.Fetched(f.Context()))
	if stored := f.brokerBytes("CLFLEET_DATA"); stored > 5*elements {
		t.Errorf("%d bytes are stored", stored)
	}
	f.sumsRamps(run, 24)
}
