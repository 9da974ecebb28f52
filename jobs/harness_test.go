package jobs

import (
	"context"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
)

// These tests play the worker by hand, to choose the order of events. Package
// worker tests the same wire with a real device.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, cfg Config) *Client {
	t.Helper()
	c, err := Connect(t.Context(), cfg)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

func newClient(t testing.TB) *Client { return connect(t, brokertest.Server(t).Config()) }

// scale is y = a * x, with x = [1] where there is no input.
func scale(input bool) *graph.Graph {
	b := graph.New("scale").Param("a", "1").Param("b", "0").Require("a != -1")
	if input {
		return must(b.Code("kernel void f(global long *y, global const long *x, long a) { y[get_global_id(0)] = a * x[get_global_id(0)]; }").
			Input("x", "long[n]").Buffer("y", "long[n]").Steps(graph.Kernel("f(y, x, a + b)", "n")).Output("y").Build())
	}
	return must(b.Code("kernel void f(global long *y, long a) { *y = a; }").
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

type hand struct {
	testing.TB
	*Intake
}

func newHand(t testing.TB, c *Client, name string) hand {
	t.Helper()
	in, err := c.Intake(name, name+"'s device", DefaultQueue)
	check(t, err)
	t.Cleanup(in.Close)
	return hand{t, in}
}

func (h hand) take() (*Claim, context.Context) {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), time.Minute)
	defer cancel()
	for {
		claim, claimed, err := h.Next(ctx, h.Context())
		if err == nil {
			return claim, claimed
		}
		if ctx.Err() != nil {
			h.Fatal(err)
		}
	}
}

func (h hand) claim() *Claim {
	h.Helper()
	c, _ := h.take()
	return c
}

// compute does what scale's kernel does, plus an error. Jobs for which fails is true fail.
func compute(ctx context.Context, c *Claim, wrong int64, fails func(job int64) bool) (*executor.Result, error) {
	batches, err := c.Load(ctx, heap{})
	result, job := &executor.Result{}, c.First
	for _, b := range batches {
		for i := range b.Count {
			param := func(name string, absent int64) int64 {
				if values := b.Params[name]; values != nil {
					return int64(values[i%len(values)].Float())
				}
				return absent
			}
			x := []int64{1}
			if in, ok := b.Inputs["x"]; ok {
				all, n := must(graph.Elements[int64](in)), in.Shape[0]
				x = all[i*n%max(len(all), 1):][:n]
			}
			y := make([]int64, len(x))
			for k := range y {
				y[k] = (param("a", 1)+param("b", 0))*x[k] + wrong
			}
			p := executor.Part{Count: 1, Outputs: []graph.Array{graph.ArrayOf(y)}}
			if fails != nil && fails(job) {
				p = executor.Part{Count: 1, Failure: &Failure{Code: executor.Invalid, Message: "chosen to fail"}}
			}
			result.Parts, job = append(result.Parts, p), job+1
		}
	}
	return result, err
}

func (h hand) complete(c *Claim) {
	h.Helper()
	check(h, c.Complete(h.Context(), must(compute(h.Context(), c, 0, nil))))
}

// serve halves batches down to size, and completes them, until stop is called or the test ends.
func (h hand) serve(size, wrong int64, fails func(int64) bool) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			c, _, err := h.Next(ctx, ctx)
			if err != nil {
				continue
			}
			if mid := c.First + c.Count()/2; c.Count() > size {
				_ = c.Split(ctx, []Span{{First: c.First, Last: mid - 1}, {First: mid, Last: c.Last}}, Hint{})
			} else if result, err := compute(ctx, c, wrong, fails); err == nil {
				_ = c.Complete(ctx, result)
			} else {
				c.Release(ctx, 0)
			}
		}
	}()
	stop = func() { cancel(); <-done }
	h.Cleanup(stop)
	return stop
}

// collect returns each job's output and failure, and fails if a job comes twice.
func collect(t testing.TB, r *Run) (map[int64][]int64, map[int64]*Failure) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outputs, failures := map[int64][]int64{}, map[int64]*Failure{}
	for result, err := range r.Results(ctx) {
		check(t, err)
		if _, twice := outputs[result.Job]; twice || failures[result.Job] != nil {
			t.Fatalf("job %d came twice", result.Job)
		}
		if result.Failure != nil {
			failures[result.Job] = result.Failure
		} else {
			outputs[result.Job] = must(graph.Elements[int64](result.Output("y")))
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
	return must(c.conn.JS.Stream(t.Context(), stream)).CachedInfo().State.Msgs
}
