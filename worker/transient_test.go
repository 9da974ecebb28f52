package worker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

func transient(spec jobs.Spec) jobs.Spec {
	spec.Transient = true
	return spec
}

func memoryOf(r *jobs.Run) string { return filepath.Join(files.InMemory().Dir, r.Fingerprint()) }

func TestATransientRunIsReadOnceAndEndsWithItsClient(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	owner := f.member("", home)
	spec, _ := frames(t, 5, jobs.Copy)
	large, sweep := owner.submit(transient(spec)), owner.submit(transient(squares(100_000, crash, 7, 7)))
	for _, err := range must.Get(f.Client.Run(t.Context(), large.ID())).Results(t.Context()) {
		if !errors.Is(err, jobs.ErrTransient) {
			t.Fatalf("another client's read gave %v", err)
		}
	}
	f.allIncremented(large)
	f.failsOnly(sweep, 7, executor.Crashed, "")
	for result, err := range large.Results(t.Context()) {
		t.Fatalf("a second read gave job %d, %v", result.Job, err)
	}
	if n := f.brokerBytes("CLFLEET_DATA") + f.brokerBytes("CLFLEET_JOBS"); n > 0 {
		t.Errorf("%d bytes went to disk", n)
	}
	must.Succeed(t, owner.Close())
	_, err := os.Stat(memoryOf(large))
	if runs := must.Get(f.Runs(t.Context(), jobs.RunFilter{})); len(runs) > 0 || err == nil || f.brokerBytes("CLFLEET_TRANSIENT_DATA") > 0 {
		t.Errorf("a closed client has left %v", runs)
	}
}

func TestAnOpenTransientRunHoldsOnlyWhatIsUnread(t *testing.T) {
	const n = 400
	f := newFleet(t)
	f.worker(Config{})
	for _, size := range []int{200 << 10, frameSize} { // through the broker, and through shared memory
		w := must.Get(f.Open(t.Context(), transient(jobs.Spec{Graph: increment})))
		add := func(job int64) {
			must.Get(w.Add(t.Context(), jobs.Input("x", graph.ArrayOf(frame(job, 0)[:size]))))
			if job == n-1 {
				must.Succeed(t, w.Seal(t.Context()))
			}
		}
		add(0)
		for result, err := range w.Results(t.Context()) {
			if must.Succeed(t, err); string(result.Output("y").Data) != string(frame(result.Job, 1)[:size]) {
				t.Fatalf("job %d is wrong", result.Job)
			}
			if result.Job < n-1 {
				add(result.Job + 1)
			}
		}
		inBroker := f.brokerBytes("CLFLEET_TRANSIENT_DATA") + f.brokerBytes("CLFLEET_TRANSIENT_JOBS")
		if held := filesIn(memoryOf(w.Run), ""); len(held) > 8 || inBroker > 40<<20 {
			t.Errorf("the run holds %d files, and %d bytes of the broker", len(held), inBroker)
		}
		if s := must.Get(w.Status(t.Context())); s.State != jobs.Succeeded || s.Done != n {
			t.Errorf("the status is %+v", s)
		}
		must.Succeed(t, w.Delete(t.Context()))
	}
}

func TestATransientJobRunsAgainWhenItsWorkerGoes(t *testing.T) {
	f := newFleet(t)
	var began atomic.Bool
	leaving := f.worker(meddling(func(ctx context.Context, _ Executor, _ executor.Request) error {
		began.Store(true)
		<-ctx.Done()
		return context.Cause(ctx)
	}))
	spec, _ := frames(t, 3, jobs.Copy)
	r := f.submit(transient(spec))
	must.Eventually(f, "a job has begun", began.Load)
	must.Succeed(t, leaving.Drain(ended()))
	f.worker(Config{})
	f.allIncremented(r)
}

func TestATransientRunEndsWithItsBroker(t *testing.T) {
	server := brokertest.Server(t)
	c := must.Get(jobs.Connect(t.Context(), jobs.Config{Server: server.URL, Home: home}))
	defer c.Close()
	f := fleet{t, c}
	r := f.submit(transient(squares(3, behave, 0, 0)))
	server.Restart()
	conn := c.Conn().NATS
	must.Eventually(t, "the client is back", func() bool { return conn.Stats().Reconnects > 0 && conn.IsConnected() })
	f.worker(Config{})
	for _, err := range r.Results(t.Context()) {
		if !errors.Is(err, jobs.ErrDeleted) {
			t.Fatalf("got %v", err)
		}
	}
	f.succeeds(f.submit(transient(squares(3, behave, 0, 0))))
}

func TestATransientRunOfASilentClientIsDeleted(t *testing.T) {
	f := newFleet(t)
	r := f.submit(transient(squares(3, behave, 0, 0)))
	janitor := must.Get(runstore.Open(t.Context(), f.Conn()))
	janitor.Ages.Upload = 0
	must.Succeed(t, errors.Join(janitor.Records.Purge(t.Context(), records.Reconciled), janitor.Reconcile(t.Context())))
	if _, err := r.Status(t.Context()); !errors.Is(err, jobs.ErrDeleted) || f.brokerBytes("CLFLEET_TRANSIENT_JOBS") > 0 {
		t.Errorf("its status gave %v", err)
	}
}

func TestATransientRunReadsSharedMemoryWhereItLies(t *testing.T) {
	const size, n = 5 << 20, 3
	f := newFleet(t)
	f.worker(Config{})
	memory := must.Get(f.Alloc(n * size))
	var each []graph.Array
	for job := range int64(n) {
		data := memory.Bytes()[job*size:][:size]
		copy(data, frame(job, 0))
		each = append(each, graph.ArrayOf(data))
	}
	w := must.Get(f.Open(t.Context(), transient(jobs.Spec{Graph: increment})))
	for _, a := range each {
		must.Get(w.Add(t.Context(), jobs.Input("x", a)))
	}
	must.Succeed(t, w.Seal(t.Context()))
	for _, r := range []*jobs.Run{w.Run, f.submit(transient(jobs.Spec{Graph: increment, Each: []jobs.Arg{jobs.Input("x", each...)}}))} {
		if copies := filesIn(memoryOf(r), "in-"); copies != nil {
			t.Errorf("the run has made %v", copies)
		}
		for o, err := range r.Outcomes(t.Context()) {
			must.Succeed(t, err)
			must.Succeed(t, o.Outputs[0].Use(t.Context(), func(y []byte) error {
				for i := range o.Count {
					if string(y[i*size:][:frameSize]) != string(frame(o.First+i, 1)) || y[(i+1)*size-1] != 1 {
						t.Errorf("job %d is wrong", o.First+i)
					}
				}
				return nil
			}))
		}
		must.Succeed(t, r.Delete(t.Context()))
	}
	if string(each[1].Data[:frameSize]) != string(frame(1, 0)) {
		t.Error("the input was changed")
	}
}
