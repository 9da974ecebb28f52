package jobs

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// These tests play the worker by hand, to choose the order of events and the
// results. Package worker tests the same runs with a real device.

func connect(t testing.TB, cfg Config) *Client {
	t.Helper()
	c, err := Connect(t.Context(), cfg)
	must.Succeed(t, err)
	t.Cleanup(func() { must.Succeed(t, c.Close()) })
	return c
}

func newClient(t testing.TB) *Client { return connect(t, Config(brokertest.Server(t).Config())) }

// scale is y = a * x, with x = [1] where there is no input.
func scale(input bool) *graph.Graph {
	b := graph.New("scale").Param("a", "1").Param("b", "0").Require("a != -1")
	if input {
		return must.Get(b.Code("kernel void f(global long *y, global const long *x, long a) { y[get_global_id(0)] = a * x[get_global_id(0)]; }").
			Input("x", "long[n]").Buffer("y", "long[n]").Steps(graph.Kernel("f(y, x, a + b)", "n")).Output("y").Build())
	}
	return must.Get(b.Code("kernel void f(global long *y, long a) { *y = a; }").
		Buffer("y", "long[1]").Steps(graph.Kernel("f(y, a + b)", "1")).Output("y").Build())
}

func sweep(n int64) Spec {
	return Spec{Graph: scale(false), Each: []Arg{Range("a", graph.Int(0), graph.Int(n-1))}}
}

func ones(n int) graph.Array {
	x := make([]int64, n)
	for i := range x {
		x[i] = 1
	}
	return graph.ArrayOf(x)
}

type heap struct{}

func (heap) Alloc(size int64) ([]byte, error) { return make([]byte, size), nil }

func (heap) Shared(_ string, size int64, fill func([]byte) error) ([]byte, error) {
	data := make([]byte, size)
	return data, fill(data)
}

// conclude stores what scale's kernel gives, plus an error, for some jobs of a batch. Jobs for which fails is true fail.
func conclude(ctx context.Context, c *Client, name string, b runstore.Batch, wrong int64, fails func(job int64) bool) error {
	run, err := c.store.RunOf(ctx, b.Ticket.Run, b.Lane.Key)
	if err != nil {
		return err
	}
	segment, err := run.SegmentOf(ctx, b)
	if err != nil {
		return err
	}
	batches, err := segment.Table.Load(ctx, b.Jobs, heap{})
	if err != nil {
		return err
	}
	o, job := runstore.Outcome{Worker: name, Device: name + "'s device"}, b.Jobs.First
	var data []byte
	for _, values := range batches {
		for i := range values.Count {
			part := runstore.Part{Count: 1, Failure: &runstore.Fault{Code: "invalid", Message: "chosen to fail"}}
			if fails == nil || !fails(job) {
				y := compute(values, i, wrong)
				data = append(data, y.Data...)
				y.Data = nil
				part = runstore.Part{Count: 1, Outputs: []graph.Array{y}}
			}
			o.Parts, job = append(o.Parts, part), job+1
		}
	}
	body, err := c.store.Records.Upload(ctx, b.Lane.Key, int64(len(data)), func(w io.Writer) error { _, err := w.Write(data); return err })
	if err != nil {
		return err
	}
	return c.store.Conclude(ctx, b, o, body)
}

func compute(b graph.Batch, i int, wrong int64) graph.Array {
	param := func(name string, absent int64) int64 {
		if b.Params[name] != nil {
			return int64(b.Value(name, i).Float())
		}
		return absent
	}
	x := []int64{1}
	if in, ok := b.Inputs["x"]; ok {
		all, n := must.Get(graph.Elements[int64](in)), in.Shape[0]
		x = all[i*n%max(len(all), 1):][:n]
	}
	y := make([]int64, len(x))
	for k := range y {
		y[k] = (param("a", 1)+param("b", 0))*x[k] + wrong
	}
	return graph.ArrayOf(y)
}

// batchOf is some jobs of a closed run, whether or not they have a ticket.
func batchOf(r *Run, first, last int64) runstore.Batch {
	return runstore.Batch{
		Address: records.Address{Lane: r.stored.Root.Lane(), Jobs: records.Range{First: first, Last: last}}, Ticket: runstore.Ticket{Run: r.ID()},
	}
}

// serve halves batches down to size, and concludes them, until stop is called or the test ends.
func serve(t testing.TB, c *Client, name string, size, wrong int64, fails func(int64) bool) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	queue := c.store.Records.Queue(records.Lane{Queue: DefaultQueue, Priority: string(Normal), Key: records.Any})
	var serving sync.WaitGroup
	serving.Go(func() {
		for ctx.Err() == nil {
			d, err := queue.Take(ctx, 50*time.Millisecond)
			if err != nil {
				continue
			}
			b, err := runstore.ReadBatch(ctx, d.Record)
			if mid := b.Jobs.First + b.Jobs.Count()/2; b.Jobs.Count() > size {
				halves := []records.Range{{First: b.Jobs.First, Last: mid - 1}, {First: mid, Last: b.Jobs.Last}}
				err = c.store.Conclude(ctx, b, runstore.Outcome{Children: halves}, records.Body{})
			} else if b.Jobs.Count() > 0 {
				err = conclude(ctx, c, name, b, wrong, fails)
			}
			if err == nil || errors.Is(err, ErrDeleted) {
				_ = d.Msg.Ack()
			} else {
				_ = d.Msg.Nak()
			}
		}
	})
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return stop
}

// collect returns each job's output and failure, and fails if a job comes twice.
func collect(t testing.TB, r *Run) (map[int64][]int64, map[int64]*Failure) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outputs, failures := map[int64][]int64{}, map[int64]*Failure{}
	for result, err := range r.Results(ctx) {
		must.Succeed(t, err)
		if _, twice := outputs[result.Job]; twice || failures[result.Job] != nil {
			t.Fatalf("job %d came twice", result.Job)
		}
		if result.Failure != nil {
			failures[result.Job] = result.Failure
		} else {
			outputs[result.Job] = must.Get(graph.Elements[int64](result.Output("y")))
		}
	}
	return outputs, failures
}

// wantIdentity checks that each of n jobs gave its own number.
func wantIdentity(t testing.TB, r *Run, n int64) {
	t.Helper()
	outputs, failures := collect(t, r)
	if int64(len(outputs)) != n || len(failures) > 0 {
		t.Fatalf("%d results and failures %v, want %d results", len(outputs), failures, n)
	}
	for job, y := range outputs {
		if y[0] != job || y[len(y)-1] != job {
			t.Fatalf("job %d gave %d", job, y[0])
		}
	}
}

// messages counts what a stream holds.
func messages(t testing.TB, c *Client, stream string) uint64 {
	return must.Get(c.Conn().JS.Stream(t.Context(), stream)).CachedInfo().State.Msgs
}

// tidy moves all runs on as another process would, whose ages are changed.
func tidy(t testing.TB, c *Client, change func(*runstore.Ages)) {
	t.Helper()
	janitor := must.Get(runstore.Open(t.Context(), c.Conn()))
	change(&janitor.Ages)
	must.Succeed(t, janitor.Records.Purge(t.Context(), records.Reconciled))
	must.Succeed(t, janitor.Reconcile(t.Context()))
}
