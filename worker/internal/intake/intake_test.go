package intake

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// These tests play the device by hand, to choose the order of events. Package worker uses a real one.

type fleet struct {
	*testing.T
	client *jobs.Client
	store  *runstore.Store
}

func newFleet(t *testing.T) fleet {
	t.Parallel()
	c := must.Get(jobs.Connect(t.Context(), jobs.Config(brokertest.Server(t).Config())))
	t.Cleanup(func() { _ = c.Close() })
	return fleet{t, c, must.Get(runstore.Open(t.Context(), c.Conn()))}
}

func sweep(n int64, needs ...string) jobs.Spec {
	g := must.Get(graph.New("g").Code("kernel void f(global char *y, long a) {}").Needs(needs...).Param("a", "0").Param("b", "0").
		Buffer("y", "char[1]").Steps(graph.Kernel("f(y, a + b)", "1")).Output("y").Build())
	return jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(n-1))}}
}

func (f fleet) submit(spec jobs.Spec) *jobs.Run { return must.Get(f.client.Submit(f.Context(), spec)) }

func (f fleet) status(r *jobs.Run) jobs.Status { return must.Get(r.Status(f.Context())) }

// awaitWaiting waits until the run's reason to wait has some text.
func (f fleet) awaitWaiting(r *jobs.Run, text string) {
	f.Helper()
	must.Retry(f, func() error {
		if reason := f.status(r).Waiting; !strings.Contains(reason, text) {
			return fmt.Errorf("the run waits for %q, want %q", reason, text)
		}
		return nil
	})
}

// written counts the messages that a stream has ever stored.
func (f fleet) written(stream string) uint64 {
	return must.Get(f.store.Conn.JS.Stream(f.Context(), stream)).CachedInfo().State.LastSeq
}

type hand struct {
	fleet
	in *Intake
}

// hand opens a device whose class is also its type.
func (f fleet) hand(class string) hand {
	device := Device{Worker: "w", Label: "a " + class, Class: class, Info: opencl.Info{Type: opencl.DeviceType(class)}}
	in := must.Get(Open(f.Context(), f.store, device, Lanes(jobs.DefaultQueue)))
	f.Cleanup(in.Close)
	return hand{f, in}
}

// next returns the next claim, or nil if none comes in time.
func (h hand) next(wait time.Duration) (*Claim, context.Context) {
	ctx, cancel := context.WithTimeout(h.Context(), wait)
	defer cancel()
	for ctx.Err() == nil {
		if claim, claimed, err := h.in.Next(ctx, h.Context()); err == nil {
			return claim, claimed
		}
	}
	return nil, nil
}

func (h hand) claim() *Claim {
	h.Helper()
	c, _ := h.next(time.Minute)
	if c == nil {
		h.Fatal("no batch came")
	}
	return c
}

// idles deals with the tickets that there are, none of which may need the device.
func (h hand) idles() {
	h.Helper()
	if c, _ := h.next(time.Second); c != nil {
		h.Fatalf("it was given jobs %v", c.Jobs)
	}
}

func succeeding(c *Claim, size int) *executor.Result {
	y := graph.Array{Type: graph.Char, Shape: []int{size}, Data: make([]byte, size*int(c.Jobs.Count()))}
	return &executor.Result{Parts: []executor.Part{{Count: int(c.Jobs.Count()), Outputs: []graph.Array{y}}}}
}

func failing(c *Claim, scope executor.Scope, message string, dependsOn ...string) *executor.Result {
	f := &executor.Failure{Code: executor.Build, Message: message, Scope: scope}
	return &executor.Result{Parts: []executor.Part{{Count: int(c.Jobs.Count()), Failure: f, Static: true, DependsOn: dependsOn}}}
}

func (h hand) complete(c *Claim) { must.Succeed(h, c.Complete(h.Context(), succeeding(c, 1))) }

// cut splits a claim before a job.
func (h hand) cut(c *Claim, at int64) {
	must.Succeed(h, c.Split(h.Context(), []records.Range{{First: c.Jobs.First, Last: at - 1}, {First: at, Last: c.Jobs.Last}}, runstore.Hint{}))
}

// A frozen worker wakes after its batch went to another.
func TestTheFirstOutcomeStands(t *testing.T) {
	h := newFleet(t).hand("cpu")
	r := h.submit(sweep(4))
	twice := func() (frozen, other *Claim) {
		frozen = h.claim()
		must.Succeed(h, frozen.delivery.Msg.Nak())
		other = h.claim()
		if !other.Redelivered || other.Jobs != frozen.Jobs {
			t.Fatalf("got %v after %v", other.Jobs, frozen.Jobs)
		}
		return frozen, other
	}
	frozen, other := twice()
	h.cut(other, 1)
	h.cut(frozen, 2)
	h.complete(h.claim())
	frozen, other = twice()
	h.complete(other)
	must.Succeed(h, frozen.Fail(t.Context(), &executor.Failure{Code: executor.Timeout}))
	if s, n := h.status(r), h.written("CLFLEET_DATA"); s.Done != 4 || n != 3 {
		t.Errorf("%d outcomes, want a split and two results: %+v", n, s)
	}
}

func TestATicketWhoseOutcomeStandsNeverRuns(t *testing.T) {
	h := newFleet(t).hand("cpu")
	r := h.submit(sweep(4))
	root := h.claim()
	h.cut(root, 2)
	h.complete(h.claim())
	h.complete(h.claim())
	must.Succeed(h, r.Fetched(t.Context()))
	// A broker that was killed brings back a ticket that had been purged. Its children are then published anew.
	must.Succeed(h, h.store.Requeue(t.Context(), root.batch))
	h.idles()
}

func TestAWorkerDiesBetweenASplitAndItsChildren(t *testing.T) {
	h := newFleet(t).hand("cpu")
	for _, cancel := range []bool{false, true} {
		r := h.submit(sweep(4))
		claim := h.claim()
		split := runstore.Outcome{Children: []records.Range{{First: 0, Last: 2}, {First: 3, Last: 3}}}
		must.Succeed(h, records.Create(t.Context(), h.store.Records, records.Draft[runstore.Outcome]{Subject: claim.Run.Root.Key.Outcome(claim.Jobs), Head: split}))
		claim.Release(t.Context())
		if cancel {
			must.Succeed(h, r.Cancel(t.Context()))
		} else {
			h.complete(h.claim())
			h.complete(h.claim())
		}
		if s := h.status(r); cancel && s.Cancelled != 4 || !cancel && s.Done != 4 {
			t.Errorf("status %+v", s)
		}
	}
	h.idles()
}

func TestHandingBackIsNoLostWorker(t *testing.T) {
	h := newFleet(t).hand("cpu")
	h.submit(sweep(4))
	h.claim().Release(t.Context())
	if again := h.claim(); again.Redelivered || again.Jobs.Count() != 4 {
		t.Errorf("jobs %v came back, redelivered: %v", again.Jobs, again.Redelivered)
	}
}

func TestCancelAndDeleteStopAClaim(t *testing.T) {
	h := newFleet(t).hand("cpu")
	r := h.submit(sweep(5))
	claim, ctx := h.next(time.Minute)
	must.Succeed(h, r.Cancel(t.Context()))
	<-ctx.Done()
	if f, ok := errors.AsType[*executor.Failure](context.Cause(ctx)); !ok || f.Code != executor.Cancelled {
		t.Errorf("cause %v", context.Cause(ctx))
	}
	must.Succeed(h, claim.Stopped(t.Context(), context.Cause(ctx)))

	r = h.submit(sweep(5))
	_, ctx = h.next(time.Minute)
	must.Succeed(h, r.Delete(t.Context()))
	<-ctx.Done()
	if !errors.Is(context.Cause(ctx), jobs.ErrDeleted) {
		t.Errorf("cause %v", context.Cause(ctx))
	}
	for _, err := range r.Outcomes(t.Context()) {
		if !errors.Is(err, jobs.ErrDeleted) {
			t.Errorf("a reader of a deleted run got %v", err)
		}
	}
}

func TestPriorities(t *testing.T) {
	f := newFleet(t)
	runs := map[jobs.Priority]*jobs.Run{}
	for _, p := range []jobs.Priority{jobs.Low, jobs.Normal, jobs.High} {
		spec := sweep(1)
		spec.Priority = p
		runs[p] = f.submit(spec)
	}
	h := f.hand("cpu")
	for _, want := range runstore.Priorities {
		claim := h.claim()
		if got := claim.Run.Root.Priority; got != want {
			t.Fatalf("took %s before %s", got, want)
		}
		if s := f.status(runs[jobs.Low]); want == "high" && !strings.Contains(s.Waiting, "priority high") {
			t.Errorf("the low run waits for %q", s.Waiting)
		}
		h.complete(claim)
	}
}

func TestAStaticFailureEndsABillionJobs(t *testing.T) {
	h := newFleet(t).hand("cpu")
	for dependsOn, want := range map[string]int64{"b": 1e9, "a": 1} {
		r := h.submit(sweep(1e9))
		h.cut(h.claim(), 1)
		claim := h.claim()
		must.Succeed(h, claim.Complete(t.Context(), failing(claim, executor.ScopeProgram, "", dependsOn)))
		if s := h.status(r); s.Failed != want {
			t.Errorf("a failure that depends on %s failed %d jobs, want %d", dependsOn, s.Failed, want)
		}
		must.Succeed(h, r.Cancel(t.Context()))
	}
}

// addRaw opens a run, and gives it three jobs in a message of the test's own.
func (f fleet) addRaw(m *nats.Msg) *jobs.Run {
	w := must.Get(f.client.Open(f.Context(), jobs.Spec{Graph: sweep(1).Graph}))
	m.Subject = records.Lane{Queue: "default", Priority: "normal", Key: records.Key(w.Fingerprint())}.Add(0)
	m.Header.Set(records.HeaderJobs, "3")
	must.Get(f.store.Conn.JS.PublishMsg(f.Context(), m))
	must.Succeed(f, w.Seal(f.Context()))
	return w.Run
}

func TestUnreadableTicketsGetAStoredFailure(t *testing.T) {
	h := newFleet(t).hand("cpu")
	huge := []byte{0xdd, 0xff, 0xff, 0xff, 0xff}
	runs := map[string]*jobs.Run{}
	for want, m := range map[string]*nats.Msg{
		`format ""`:         {Header: nats.Header{}, Data: []byte("hello")},
		"a length of":       {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"5"}}, Data: huge},
		"does not describe": {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"6"}}, Data: huge},
		"a head of":         {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"99999999999 1000 k b"}}},
	} {
		runs[want] = h.addRaw(m)
		must.Get(h.store.Conn.JS.Publish(t.Context(), "clfleet.job.default.normal.x.y", nil))
	}
	h.submit(sweep(1))
	h.complete(h.claim())
	for want, r := range runs {
		failed := must.Get(r.Failures(t.Context(), 9))
		if len(failed) != 1 || failed[0].Count != 3 || failed[0].Failure.Code != executor.Invalid || !strings.Contains(failed[0].Failure.Message, want) {
			t.Errorf("got %+v, want %q", failed, want)
		}
	}
}

func TestARunOfANewerFormatIsLeftForANewerWorker(t *testing.T) {
	h := newFleet(t).hand("cpu")
	r := h.addRaw(&nats.Msg{Header: nats.Header{"Clfleet-Format": {"99"}}, Data: []byte("from the future")})
	h.idles()
	must.Succeed(h, h.store.Reconcile(t.Context()))
	h.awaitWaiting(r, "format 99")
	if s, n := h.status(r), h.written("CLFLEET_JOBS"); s.Failed != 0 || n != 3 {
		t.Errorf("%d tickets, want the first, its seal and its copy: %+v", n, s)
	}
	// A newer worker is of another class, and finds the message as it was.
	reroutes := must.Get(h.hand("newer").in.reroutes(t.Context(), Lanes("default")))
	d := must.Get(h.store.Records.Queue(reroutes[0]).Take(t.Context(), time.Second))
	if at := must.Get(records.ParseAddress(d.Record)); at.Jobs.Count() != 3 || string(d.Msg.Data) != "from the future" {
		t.Errorf("it finds jobs %v in %q", at.Jobs, d.Msg.Data)
	}
}

func TestARunWaitsForADeviceWithItsNeeds(t *testing.T) {
	f := newFleet(t)
	cpu, needy := f.hand("cpu"), f.submit(sweep(4, "gpu"))
	cpu.idles()
	f.awaitWaiting(needy, "lacks what the run needs: gpu")
	if n := f.written("CLFLEET_JOBS"); n != 2 || needy.Served(t.Context()) {
		t.Errorf("%d tickets, want the first and its reroute's; served: %v", n, needy.Served(t.Context()))
	}
	plain := f.submit(sweep(1))
	cpu.complete(cpu.claim())
	gpu := f.hand("gpu")
	gpu.complete(gpu.claim())
	if f.status(needy).Done != 4 || f.status(plain).Done != 1 {
		t.Errorf("%+v, %+v", f.status(needy), f.status(plain))
	}
	must.Succeed(f, f.store.Reconcile(t.Context()))
	if left := must.Get(f.store.Records.Reroutes(t.Context())); left != nil {
		t.Errorf("the reroutes of %v outlive their run", left)
	}
}

// refuse does what a worker does with a source that it cannot build.
func (h hand) refuse(c *Claim) {
	result := failing(c, executor.ScopeDevice, "no use on a "+h.in.device.Class)
	if must.Get(c.Elsewhere(h.Context())) {
		must.Succeed(h, c.Refuse(h.Context(), result))
	} else {
		must.Succeed(h, c.Complete(h.Context(), result))
	}
}

func TestJobsFailWhenEveryClassHasRefusedWithEachOnesReason(t *testing.T) {
	f := newFleet(t)
	cpu, twin, gpu, r := f.hand("cpu"), f.hand("cpu"), f.hand("gpu"), f.submit(sweep(1e9))
	cpu.cut(cpu.claim(), 1)
	cpu.refuse(cpu.claim())
	cpu.refuse(cpu.claim())
	twin.idles()
	if s := f.status(r); s.Failed != 0 {
		t.Fatalf("before the last class has tried: %+v", s)
	}
	gpu.refuse(gpu.claim())
	message := must.Get(r.Failures(t.Context(), 1))[0].Failure.Message
	if s := f.status(r); s.Failed != 1e9 || !strings.Contains(message, "on a cpu: build: no use on a cpu\non a gpu: build: no use on a gpu") {
		t.Errorf("%+v, with %q", s, message)
	}
}

func TestRefusedJobsFailWhenTheOtherClassLeaves(t *testing.T) {
	f := newFleet(t)
	cpu, gpu, r := f.hand("cpu"), f.hand("gpu"), f.submit(sweep(1))
	cpu.refuse(cpu.claim())
	gpu.in.Close()
	cpu.refuse(cpu.claim())
	if failed := must.Get(r.Failures(t.Context(), 1)); len(failed) != 1 || failed[0].Failure.Message != "no use on a cpu" {
		t.Errorf("got %+v", failed)
	}
}

func TestJobsWaitForAnIllClassOnlyIfItHasEverWorked(t *testing.T) {
	f := newFleet(t)
	cpu, gpu, broken := f.hand("cpu"), f.hand("gpu"), f.hand("broken")
	f.submit(sweep(1))
	gpu.complete(gpu.claim())
	for _, h := range []hand{gpu, broken} {
		h.in.SetIllness(errors.New("it has a cold"))
		h.in.NoteChronic()
	}
	r := f.submit(sweep(1))
	cpu.refuse(cpu.claim())
	cpu.idles()
	gpu.in.SetIllness(nil)
	for f.status(r).Failed == 0 {
		gpu.refuse(gpu.claim())
	}
}

func TestOnlyADeviceThatWouldTakeWorkServes(t *testing.T) {
	f := newFleet(t)
	r := f.submit(sweep(1))
	// A frozen worker is subscribed, and silent.
	lane := records.Lane{Queue: "default", Key: records.Any}
	must.Get(f.store.Conn.NATS.QueueSubscribeSync(lane.Served(), "workers"))
	must.Get(f.store.Conn.NATS.SubscribeSync(lane.ServedByAll()))
	f.awaitWaiting(r, "does not answer")
	h := f.hand("cpu")
	for range 4 { // whichever is asked first
		if !r.Served(t.Context()) {
			t.Error("a frozen worker hides a sound one")
		}
	}
	h.in.SetIllness(errors.New("it has a cold"))
	f.awaitWaiting(r, "is unwell: it has a cold")
	h.in.SetIllness(nil)
	h.in.Retire()
	if r.Served(t.Context()) {
		t.Error("a draining worker serves")
	}
}

func TestAResultWaitsForRoomAndStatusSaysSo(t *testing.T) {
	h := newFleet(t).hand("cpu")
	r := h.submit(sweep(1))
	claim := h.claim()
	// There is room for the result's two chunks, and not for its outcome.
	js := h.store.Conn.JS
	cfg := must.Get(js.Stream(t.Context(), "CLFLEET_DATA")).CachedInfo().Config
	cfg.MaxMsgs = 2
	must.Get(js.UpdateStream(t.Context(), cfg))
	stored := make(chan error)
	go func() { stored <- claim.Complete(t.Context(), succeeding(claim, 3<<19)) }()
	h.awaitWaiting(r, "full")
	cfg.MaxMsgs++
	must.Get(js.UpdateStream(t.Context(), cfg))
	must.Succeed(h, <-stored)
	// Had the refusal come on a retry, the outcome might have been stored and named those chunks.
	if n := h.written(cfg.Name); n != 3 || h.status(r).Done != 1 {
		t.Errorf("%d messages were stored: %+v", n, h.status(r))
	}
}

func TestSampledJobsBoundATrace(t *testing.T) {
	for _, size := range []int64{1000, 77777, 5_000_000} {
		traced := 0
		for first := int64(0); first < 1e9; first += size {
			if hasSampledJob(records.Range{First: first, Last: first + size - 1}) {
				traced++
			}
		}
		if traced < 30 || traced > 230 {
			t.Errorf("%d batches of %d jobs are traced", traced, size)
		}
	}
}

func TestARootThatMakesItsReaderPanicFailsItsJobsAndNoOthers(t *testing.T) {
	f := newFleet(t)
	h, bad, plans := f.hand("cpu"), f.submit(sweep(1000)), f.store.Plans
	f.store.Plans = nil
	if _, _, err := h.in.Next(t.Context(), t.Context()); !panics.Is(err) {
		t.Fatalf("got %v, want a panic", err)
	}
	must.Succeed(f, f.store.Reconcile(t.Context()))
	for o, err := range bad.Outcomes(t.Context()) {
		must.Succeed(f, err)
		if o.Count != 1000 || o.Failure == nil || o.Failure.Code != executor.Internal {
			t.Errorf("%d jobs ended with %v", o.Count, o.Failure)
		}
	}
	f.store.Plans = plans
	good := f.submit(sweep(1))
	if c := h.claim(); c.Run.Root.ID != good.ID() {
		t.Errorf("the next batch is of run %s", c.Run.Root.ID)
	}
}
