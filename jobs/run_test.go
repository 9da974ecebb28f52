package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

func TestSizesAroundTheMaxPayload(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	newHand(t, c, "w").serve(1, 0, nil)
	limit := int(c.store.InlineLimit())
	for _, size := range []int{0, limit, limit + 8, 1<<20 - 2048, 1 << 20, 1<<20 + 8, 5 << 20} {
		spec := sweep(2)
		spec.Graph, spec.Set, spec.Meta = scale(true), []Arg{Input("x", ones(size/8))}, make([]byte, size)
		r := must(c.Submit(t.Context(), spec))
		outputs, _ := collect(t, r)
		if !slices.Equal(outputs[1], slices.Repeat([]int64{1}, size/8)) || len(r.Options().Meta) != size {
			t.Errorf("%d bytes did not come back", size)
		}
	}
	r, log := must(c.Submit(t.Context(), Spec{Graph: scale(false), Options: Options{Queue: "other"}})), strings.Repeat("x", 1<<20+1)
	in := must(r.Intake("w", "d"))
	defer in.Close()
	check(t, hand{t, in}.claim().Fail(t.Context(), &Failure{Code: executor.Build, Message: log}))
	if _, failures := collect(t, r); failures[0].Message != log {
		t.Error("a build log over max_payload did not come back")
	}
}

func TestOneIDMakesOneRun(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	spec := sweep(3)
	spec.Graph, spec.Set, spec.ID = scale(true), []Arg{Input("x", ones(200_000))}, "exp-1.5"
	runs := make([]*Run, 4)
	var racing sync.WaitGroup
	for i := range runs {
		racing.Go(func() { runs[i] = must(c.Submit(t.Context(), spec)) })
	}
	racing.Wait()
	for _, r := range append(runs, must(c.Submit(t.Context(), spec))) {
		if r.Fingerprint() != runs[0].Fingerprint() {
			t.Fatal("one id made two runs")
		}
	}
	if chunks, tickets := messages(t, c, "CLFLEET_DATA"), messages(t, c, "CLFLEET_JOBS"); chunks != 3 || tickets != 1 {
		t.Errorf("%d chunks and %d tickets, want those of one run", chunks, tickets)
	}
	other := ones(200_000)
	other.Data[99]++
	spec.Set = []Arg{Input("x", other)}
	if _, err := c.Submit(t.Context(), spec); !errors.Is(err, ErrConflict) {
		t.Errorf("other content: %v", err)
	}
	check(t, runs[0].Delete(t.Context()))
	if again := must(c.Submit(t.Context(), spec)); again.Fingerprint() == runs[0].Fingerprint() {
		t.Error("a deleted run came back")
	}
}

// A frozen worker wakes after its batch went to another.
func TestTheFirstOutcomeStands(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	h, r := newHand(t, c, "w"), must(c.Submit(t.Context(), sweep(4)))
	twice := func() (frozen, other *Claim) {
		frozen = h.claim()
		check(t, frozen.delivery.Msg.Nak())
		if other = h.claim(); !other.Redelivered || other.Span != frozen.Span {
			t.Fatalf("got %v after %v", other.Span, frozen.Span)
		}
		return frozen, other
	}
	frozen, other := twice()
	check(t, other.Split(t.Context(), []Span{{First: 0, Last: 0}, {First: 1, Last: 3}}, Hint{}))
	check(t, frozen.Split(t.Context(), []Span{{First: 0, Last: 1}, {First: 2, Last: 3}}, Hint{}))
	h.complete(h.claim())
	frozen, other = twice()
	h.complete(other)
	check(t, frozen.Complete(t.Context(), must(compute(t.Context(), frozen, 100, nil))))
	wantIdentity(t, r, 4)
	if n := messages(t, c, "CLFLEET_DATA"); n != 3 {
		t.Errorf("%d outcomes, want a split and two results", n)
	}
}

func TestAWorkerDiesBetweenASplitAndItsChildren(t *testing.T) {
	t.Parallel()
	for _, cancel := range []bool{false, true} {
		c := newClient(t)
		h, r := newHand(t, c, "w"), must(c.Submit(t.Context(), sweep(4)))
		claim := h.claim()
		check(t, store.Create(t.Context(), c.store, store.Draft[outcome]{
			Subject: r.root.Key.Outcome(claim.Span), Head: outcome{Children: []Span{{First: 0, Last: 2}, {First: 3, Last: 3}}},
		}))
		claim.Release(t.Context(), 0)
		if !cancel {
			h.serve(10, 0, nil)
			wantIdentity(t, r, 4)
			continue
		}
		check(t, r.Cancel(t.Context()))
		if s := must(r.Status(t.Context())); s.Cancelled != 4 {
			t.Errorf("status %+v", s)
		}
	}
}

func TestCancelOfABillionJobsWithNoWorker(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	r := must(c.Submit(t.Context(), sweep(1e9)))
	if s := must(r.Status(t.Context())); s.State != Queued || !strings.Contains(s.Waiting, `no worker serves the queue "default"`) {
		t.Errorf("status %+v", s)
	}
	check(t, r.Cancel(t.Context()))
	s := must(must(c.Run(t.Context(), r.ID())).Status(t.Context()))
	if s.State != Cancelled || s.Cancelled != 1e9 || s.Reason == "" || messages(t, c, "CLFLEET_DATA") != 1 {
		t.Errorf("status %+v, in %d records", s, messages(t, c, "CLFLEET_DATA"))
	}
	next := must(c.Submit(t.Context(), sweep(1)))
	if got := newHand(t, c, "w").claim().Run.ID(); got != next.ID() {
		t.Errorf("a worker was given the cancelled run %s", got)
	}
}

func TestCancelAndDeleteStopAClaim(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	h := newHand(t, c, "w")
	r := must(c.Submit(t.Context(), sweep(5)))
	claim, ctx := h.take()
	check(t, r.Cancel(t.Context()))
	<-ctx.Done()
	if f, ok := errors.AsType[*Failure](context.Cause(ctx)); !ok || f.Code != executor.Cancelled {
		t.Errorf("cause %v", context.Cause(ctx))
	}
	check(t, claim.Stopped(t.Context(), context.Cause(ctx)))

	r = must(c.Submit(t.Context(), sweep(5)))
	_, ctx = h.take()
	check(t, r.Delete(t.Context()))
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), ErrDeleted) {
		t.Errorf("cause %v", context.Cause(ctx))
	}
	for _, err := range r.Outcomes(t.Context()) {
		if !errors.Is(err, ErrDeleted) {
			t.Errorf("a reader of a deleted run got %v", err)
		}
	}
}

func TestPriorities(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	runs := map[Priority]*Run{}
	for _, p := range []Priority{Low, Normal, High} {
		runs[p] = must(c.Submit(t.Context(), Spec{Graph: scale(false), Options: Options{Priority: p}}))
	}
	h := newHand(t, c, "w")
	for _, want := range priorities {
		claim := h.claim()
		if got := claim.Run.Options().Priority; got != want {
			t.Fatalf("took %s before %s", got, want)
		}
		if s := must(runs[Low].Status(t.Context())); want == High && !strings.Contains(s.Waiting, "priority high") {
			t.Errorf("the low run waits for %q", s.Waiting)
		}
		h.complete(claim)
	}
}

func TestAStaticFailureEndsABillionJobs(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	h := newHand(t, c, "w")
	for dependsOn, want := range map[string]int64{"b": 1e9, "a": 1} {
		r := must(c.Submit(t.Context(), sweep(1e9)))
		check(t, h.claim().Split(t.Context(), []Span{{First: 0, Last: 0}, {First: 1, Last: 1e9 - 1}}, Hint{}))
		part := executor.Part{Count: 1, Failure: &Failure{Code: executor.Build}, Static: true, DependsOn: []string{dependsOn}}
		check(t, h.claim().Complete(t.Context(), &executor.Result{Parts: []executor.Part{part}}))
		if s := must(r.Status(t.Context())); s.Failed != want {
			t.Errorf("a failure that depends on %s failed %d jobs, want %d", dependsOn, s.Failed, want)
		}
		check(t, r.Cancel(t.Context()))
	}
}

func TestUnreadableTicketsGetAStoredFailure(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	newHand(t, c, "w").serve(10, 0, nil)
	huge := []byte{0xdd, 0xff, 0xff, 0xff, 0xff}
	for want, m := range map[string]*nats.Msg{
		`format "2"`:        {Header: nats.Header{"Clfleet-Format": {"2"}}},
		`format ""`:         {Header: nats.Header{}, Data: []byte("hello")},
		"a length of":       {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"5"}}, Data: huge},
		"does not describe": {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"6"}}, Data: huge},
		"a head of":         {Header: nats.Header{"Clfleet-Format": {"1"}, "Clfleet-Head": {"99999999999 1000 k b"}}},
	} {
		w := must(c.Open(t.Context(), Spec{Graph: scale(false)}))
		m.Subject = w.root.lane().Add(0)
		m.Header.Set(store.HeaderJobs, "3")
		must(c.conn.JS.PublishMsg(t.Context(), m))
		must(c.conn.JS.Publish(t.Context(), "clfleet.job.default.normal.x.y", nil))
		check(t, w.Seal(t.Context()))
		if _, failures := collect(t, w.Run); len(failures) != 3 || failures[2].Code != executor.Invalid || !strings.Contains(failures[2].Message, want) {
			t.Errorf("got %v, want %q", failures[2], want)
		}
	}
	wantIdentity(t, must(c.Submit(t.Context(), sweep(3))), 3)
}

func TestARunOutlivesItsBrokerAndItsConsumer(t *testing.T) {
	t.Parallel()
	server := brokertest.Server(t)
	c := connect(t, server.Config())
	r := must(c.Submit(t.Context(), sweep(64)))
	newHand(t, connect(t, server.Config()), "w").serve(1, 0, nil)
	seen := map[int64]bool{}
	for result, err := range r.Results(t.Context()) {
		check(t, err)
		if seen[result.Job] = true; len(seen) == 1 {
			server.Restart()
		}
	}
	check(t, c.conn.JS.DeleteConsumer(t.Context(), "CLFLEET_JOBS", "default_normal"))
	wantIdentity(t, r, 64)
	wantIdentity(t, must(c.Submit(t.Context(), sweep(3))), 3)
}

func TestAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Cluster(t)
	c := connect(t, cluster.Config())
	if n := must(c.conn.JS.Stream(t.Context(), "CLFLEET_DATA")).CachedInfo().Config.Replicas; n != 3 {
		t.Errorf("%d replicas", n)
	}
	spec := sweep(16)
	spec.Graph, spec.Set = scale(true), []Arg{Input("x", ones(150_000))}
	r := must(c.Submit(t.Context(), spec))
	newHand(t, c, "w").serve(1, 0, nil)
	for _, err := range r.Outcomes(t.Context()) {
		check(t, err)
		break
	}
	cluster.Leader("CLFLEET_DATA").Stop()
	wantIdentity(t, r, 16)
}

func TestRunsListsTheNewestFirst(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	for _, id := range []string{"c", "a.1", "b"} {
		must(c.Submit(t.Context(), Spec{Graph: scale(false), Set: []Arg{Param("a", graph.Int(1))}, Options: Options{ID: id}}))
		for range 40 { // so that the runs lie far apart in their stream
			must(c.conn.JS.Publish(t.Context(), "clfleet.ctl.other", nil))
		}
	}
	if got := must(c.Runs(t.Context(), RunFilter{Limit: 2})); len(got) != 2 || got[0].Run != "b" || got[1].Run != "a.1" {
		t.Errorf("got %+v", got)
	}
	if _, err := c.Run(t.Context(), "d"); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown run: %v", err)
	}
}
