package jobs_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
	"github.com/clfleet/clfleet/worker"
)

// A job's input is so many longs, all of which are its number.
const (
	rowLen   = 1 << 15
	rowBytes = 8 * rowLen
)

// doubling has y = 2x, and with a reduction each call needs a run of its own.
func doubling(reduced bool) *graph.Graph {
	b := graph.New("double").Code("kernel void f(global const long *x, global long *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }").
		Input("x", "long[n]").Buffer("y", "long[n]").Steps(graph.Kernel("f(x, y)", "n")).Output("y")
	if reduced {
		b = b.Output("total = sum(y)")
	}
	return must.Get(b.Build())
}

func row(value int64) graph.Array { return graph.ArrayOf(slices.Repeat([]int64{value}, rowLen)) }

// lab makes transient calls, and notes the runs that they take.
type lab struct {
	*testing.T
	*jobs.Client
	broker *brokertest.Node
	home   string

	transient, stored, inPlace atomic.Int64 // runs
	read                       atomic.Int64 // rows
}

func newLab(t *testing.T, options ...brokertest.Option) *lab {
	l := &lab{T: t, broker: brokertest.Server(t, options...), home: t.TempDir()}
	l.Client = l.connect()
	return l
}

func (l *lab) connect() *jobs.Client {
	c := must.Get(jobs.Connect(l.Context(), jobs.Config{Server: l.broker.URL, Home: l.home}))
	l.Cleanup(func() { _ = c.Close() })
	return c
}

// startWorker returns a function that stops it in the middle of its work.
func (l *lab) startWorker(shares ...string) (stop func()) {
	w := must.Get(worker.Start(l.Context(), l.connect(), worker.Config{Device: []string{"cpu"}, Share: shares}))
	now, cancel := context.WithCancel(l.Context())
	cancel()
	stop = func() { _ = w.Drain(now) }
	l.Cleanup(stop)
	return stop
}

func (l *lab) program(g *graph.Graph) *jobs.Program {
	p := l.Program(jobs.Spec{Graph: g, Options: jobs.Options{Transient: true, Placement: jobs.InPlaceIfReached}})
	p.Attend = func(_ context.Context, run *jobs.Run) (func(), error) {
		if run.InPlace() {
			l.inPlace.Add(1)
		}
		if run.Options().Transient {
			l.transient.Add(1)
		} else {
			l.stored.Add(1)
		}
		return func() {}, nil
	}
	return p
}

// lazyRows are read when they are asked for, and wiped when they are given back.
func (l *lab) lazyRows(g *graph.Graph, n int) jobs.Spec {
	held := sweep.Array{Descr: "'<i8'", Shape: []int{n, rowLen}, Read: func(first, count int64) (sweep.Items, func(), error) {
		l.read.Add(count)
		var data []byte
		for job := range count {
			data = append(data, row(first+job).Data...)
		}
		return sweep.Items{Descr: "'<i8'", Data: data}, func() { clear(data) }, nil
	}}
	return must.Get(sweep.Parse(must.Get(graph.Compile(g)), []sweep.Assignment{{Mode: sweep.Each, Text: "x", Held: []sweep.Held{{Name: "x", Array: &held}}}})).Spec
}

// checkMap checks that each job has its result once, also in the sum, and that no run is left. It calls between after each outcome.
func (l *lab) checkMap(g *graph.Graph, own jobs.Spec, between func(outcomes int)) {
	l.Helper()
	l.checkCall(must.Get(l.program(g).Call(own)), between)
}

func (l *lab) checkCall(call *jobs.Call, between func(outcomes int)) {
	l.Helper()
	n, reducer, outcomes := call.Space.Jobs, must.Get(call.Space.NewReducer()), 0
	seen := make([]int, n)
	must.Do(call.Run(l.Context(), func(o *jobs.Outcome) error {
		outcomes++
		between(outcomes)
		if o.Failure != nil {
			return o.Failure
		}
		for nth := range o.Count {
			seen[o.First+nth]++
			if y := must.Get(io.ReadAll(o.Outputs[0].Jobs(nth, 1).Open(l.Context()))); !bytes.Equal(y, row(2*(o.First+nth)).Data) {
				l.Errorf("job %d is wrong", o.First+nth)
			}
		}
		return reducer.Add(l.Context(), o)
	}))
	if slices.Min(seen) != 1 || slices.Max(seen) != 1 {
		l.Errorf("the jobs had %v outcomes", seen)
	}
	for _, total := range must.Get(reducer.Reductions()) {
		if total.Jobs != n || !bytes.Equal(total.Data, row(n*(n-1)).Data) {
			l.Errorf("the sum of %d jobs is wrong", total.Jobs)
		}
	}
	l.EndCalls()
	if left := must.Get(l.Runs(l.Context(), jobs.RunFilter{})); len(left) > 0 {
		l.Errorf("%d runs are left", len(left))
	}
}

func TestAStoredCallsReductionsOutlastItsRun(t *testing.T) {
	l, g := newLab(t), doubling(true)
	l.startWorker()
	l.checkCall(must.Get(l.Program(jobs.Spec{Graph: g}).Call(l.lazyRows(g, 20))), func(int) {})
}

func bothWays(t *testing.T, test func(*testing.T, *graph.Graph)) {
	t.Run("in an open run", func(t *testing.T) { test(t, doubling(false)) })
	t.Run("in a run of its own", func(t *testing.T) { test(t, doubling(true)) })
}

func TestACallOutlivesItsWorkerAndItsBroker(t *testing.T) {
	bothWays(t, func(t *testing.T, g *graph.Graph) {
		l := newLab(t)
		stop := l.startWorker()
		l.checkMap(g, l.lazyRows(g, 200), func(outcomes int) {
			if outcomes == 2 || outcomes == 4 {
				stop()
				l.broker.Restart()
				stop = l.startWorker()
			}
		})
		if l.transient.Load() < 2 || l.stored.Load() > 0 {
			t.Errorf("it took %d transient runs and %d stored ones", l.transient.Load(), l.stored.Load())
		}
	})
}

func TestAFutureKeepsItsValuesThroughARestart(t *testing.T) {
	bothWays(t, func(t *testing.T, g *graph.Graph) {
		l := newLab(t)
		p, x, path := l.program(g), row(21), filepath.Join(t.TempDir(), "x")
		must.Do(os.WriteFile(path, x.Data, 0o600))
		futures := []*jobs.Future{
			p.Future(t.Context(), jobs.Input("x", x)),
			p.Future(t.Context(), jobs.Files("x", jobs.File{Path: path, Like: graph.Array{Type: x.Type, Shape: x.Shape}})),
		}
		clear(x.Data)
		must.Do(os.Remove(path))
		l.broker.Restart()
		l.startWorker()
		for i, f := range futures {
			if result := must.Get(f.Wait(t.Context())); !bytes.Equal(result.Output("y").Data, row(42).Data) {
				t.Errorf("future %d is wrong: %v", i, result.Failure)
			}
		}
	})
}

func TestACallLargerThanMemoryTakesSeveralRuns(t *testing.T) {
	const n = 100
	l, g := newLab(t), doubling(true)
	l.SetMemoryLimit(n * rowBytes / 2)
	l.startWorker()
	l.checkMap(g, l.lazyRows(g, n), func(int) {})
	if l.transient.Load() < 4 || l.stored.Load() > 0 || l.read.Load() > 3*n {
		t.Errorf("it took %d transient runs and %d stored ones, and read %d rows", l.transient.Load(), l.stored.Load(), l.read.Load())
	}
}

func TestWhatMemoryCannotTakeIsStored(t *testing.T) {
	bothWays(t, func(t *testing.T, g *graph.Graph) {
		small, without := newLab(t), newLab(t, func(o *server.Options) { o.JetStreamMaxMemory = 1 })
		small.SetMemoryLimit(rowBytes)
		for _, l := range []*lab{small, without} {
			l.startWorker()
			if l.checkMap(g, l.lazyRows(g, 20), func(int) {}); l.stored.Load() != 1 {
				t.Errorf("it took %d stored runs", l.stored.Load())
			}
		}
	})
}

func TestACallReadsItsFilesInPlaceWhereWorkersCan(t *testing.T) {
	dir := must.Get(filepath.EvalSymlinks(t.TempDir()))
	var files []jobs.File
	for job := range int64(40) {
		path := filepath.Join(dir, fmt.Sprint(job))
		must.Do(os.WriteFile(path, row(job).Data, 0o600))
		files = append(files, jobs.File{Path: path, Like: graph.Array{Type: graph.Long, Shape: []int{rowLen}}})
	}
	for inPlace, share := range []string{t.TempDir(), dir} {
		l := newLab(t)
		l.startWorker(share)
		l.checkMap(doubling(true), jobs.Spec{Each: []jobs.Arg{jobs.Files("x", files...)}}, func(int) {})
		if l.inPlace.Load() != int64(inPlace) || l.transient.Load() != 1 {
			t.Errorf("of %d runs, %d were in place", l.transient.Load(), l.inPlace.Load())
		}
	}
}
