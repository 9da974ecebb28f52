package jobs

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
)

func addJob(t *testing.T, w *Writer, job int64, n int) {
	t.Helper()
	if got := must.Get(w.Add(t.Context(), Param("a", graph.Int(job)), Input("x", ones(n)))); got != job {
		t.Errorf("job %d was numbered %d", job, got)
	}
}

func TestResultsComeWhileJobsAreAdded(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	serve(t, c, "w", 10, 0, nil)
	w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
	addJob(t, w, 0, 1)
	for result, err := range w.Results(t.Context()) {
		if must.Succeed(t, err); result.Job < 20 {
			addJob(t, w, result.Job+1, 1)
		} else {
			must.Succeed(t, w.Seal(t.Context()))
		}
	}
	wantIdentity(t, must.Get(c.Run(t.Context(), w.ID())), 21)
	if _, err := w.Add(t.Context(), Param("a", graph.Int(0)), Input("x", ones(1))); !errors.Is(err, ErrSealed) {
		t.Errorf("Add after Seal: %v", err)
	}
}

func TestAddBatchesJobsOfAnySize(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
	const n = 5000
	for job := range int64(n) {
		size := 1 + int(job%3)
		if job%1000 == 7 {
			size = 300_000
		}
		addJob(t, w, job, size)
	}
	must.Succeed(t, w.Seal(t.Context()))
	if tickets := messages(t, c, "CLFLEET_JOBS"); tickets > n/4 {
		t.Errorf("%d jobs took %d messages", n, tickets)
	}
	serve(t, c, "w", 200, 0, nil)
	wantIdentity(t, w.Run, n)
	if values := must.Get(must.Get(must.Get(c.Run(t.Context(), w.ID())).Space(t.Context())).Values(t.Context(), "a", 990, 2000)); len(values) != 2000 || values[1999] != graph.Int(2989) {
		t.Errorf("%d values, ending in %v", len(values), values[len(values)-1])
	}
}

func TestAddRefusesABadJobAndGoesOn(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
	addJob(t, w, 0, 1)
	for want, args := range map[string][]Arg{
		"among the floats": {Param("a", graph.Float(0.5)), Input("x", ones(1))},
		"first job gave a": {Param("b", graph.Int(1)), Input("x", ones(1))},
		"gives 1 names":    {Param("a", graph.Int(1))},
		"one value":        {Param("a", graph.Int(1), graph.Int(2)), Input("x", ones(1))},
		"needs 16":         {Param("a", graph.Int(1)), Input("x", graph.Array{Type: graph.Long, Shape: []int{2}})},
	} {
		if _, err := w.Add(t.Context(), args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	addJob(t, w, 1, 1)
	must.Succeed(t, w.Seal(t.Context()))
	serve(t, c, "w", 10, 0, nil)
	wantIdentity(t, w.Run, 2)
}

func TestAnEmptyRunCompletes(t *testing.T) {
	t.Parallel()
	w := must.Get(newClient(t).Open(t.Context(), Spec{Graph: scale(false)}))
	must.Succeed(t, w.Seal(t.Context()))
	wantIdentity(t, w.Run, 0)
	if s := must.Get(w.Status(t.Context())); s.State != Succeeded {
		t.Errorf("status %+v", s)
	}
}

func TestTheRunOfASilentWriterIsSealedAndLosesNothing(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
	addJob(t, w, 0, 1)
	addJob(t, w, 1, 1)
	must.Succeed(t, w.Flush(t.Context()))
	tidy(t, c, func(a *runstore.Ages) { a.Upload, a.Writer = 0, 0 })
	serve(t, c, "w", 10, 0, nil)
	wantIdentity(t, must.Get(c.Run(t.Context(), w.ID())), 2)

	addJob(t, w, 2, 1)
	if err := w.Seal(t.Context()); !errors.Is(err, ErrSealed) {
		t.Errorf("a writer that wakes is not told that its job was not stored: %v", err)
	}
}

func TestAWriterEndsWithItsRun(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	for name, test := range map[string]struct {
		end  func(*Writer) error
		want error
	}{
		"cancelled":           {func(w *Writer) error { return w.Cancel(ctx) }, ErrSealed},
		"deleted":             {func(w *Writer) error { return w.Delete(ctx) }, ErrDeleted},
		"cancelled elsewhere": {func(w *Writer) error { return w.Run.Cancel(ctx) }, ErrSealed},
		"deleted elsewhere":   {func(w *Writer) error { return w.Run.Delete(ctx) }, ErrDeleted},
		"disconnected":        {func(w *Writer) error { return w.client.Close() }, ErrUnavailable},
	} {
		c := newClient(t)
		c.store.Ages.Upload = 600 * time.Millisecond
		w := must.Get(c.Open(ctx, Spec{Graph: scale(true)}))
		addJob(t, w, 0, 1)
		must.Succeed(t, w.Flush(ctx))
		must.Succeed(t, test.end(w))
		w.sender.Wait() // it ends only after the lease, whose renewer is the other goroutine
		if _, err := w.Add(ctx, Param("a", graph.Int(1)), Input("x", ones(1))); !errors.Is(err, test.want) {
			t.Errorf("%s: Add gave %v", name, err)
		}
	}
}

func TestAddBatchMakesTheJobsThatAddWould(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
	var added int64
	// The input is one array for all jobs, or one each, in a segment that is shared or its own.
	for _, b := range []struct{ jobs, size, arrays int }{{3, 2, 3}, {4, 1, 1}, {5, 100_000, 5}, {2, 2, 2}} {
		batch := graph.Batch{Count: b.jobs, Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
		for i := range int64(b.jobs) {
			batch.Params["a"] = append(batch.Params["a"], graph.Int(added+i))
		}
		x := ones(b.size * b.arrays)
		x.Shape = []int{b.size}
		batch.Inputs["x"] = x
		if first := must.Get(w.AddBatch(t.Context(), batch)); first != added {
			t.Errorf("job %d was numbered %d", added, first)
		}
		added += int64(b.jobs)

		batch.Count++
		if _, err := w.AddBatch(t.Context(), batch); err == nil {
			t.Fatal("a batch with too few values was taken")
		}
	}
	must.Succeed(t, w.Seal(t.Context()))
	serve(t, c, "w", 10, 0, nil)
	wantIdentity(t, w.Run, added)
}

func TestAddBatchChecksEveryValue(t *testing.T) {
	t.Parallel()
	w := must.Get(newClient(t).Open(t.Context(), Spec{Graph: scale(true)}, "a"))
	batch := graph.Batch{Count: 2, Params: map[string][]graph.Value{"a": {graph.Float(1), {}}}, Inputs: map[string]graph.Array{"x": ones(1)}}
	if _, err := w.AddBatch(t.Context(), batch); !errors.As(err, new(*InvalidError)) {
		t.Errorf("a batch whose second job has no value gave %v", err)
	}
	must.Succeed(t, w.Delete(t.Context()))
}
