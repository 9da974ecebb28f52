package jobs

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

func TestSizesAroundTheMaxPayload(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	serve(t, c, "w", 1, 0, nil)
	limit := int(c.store.Records.InlineLimit())
	for _, size := range []int{0, limit, limit + 8, 1<<20 - 2048, 1 << 20, 1<<20 + 8, 5 << 20} {
		spec := sweep(2)
		spec.Graph, spec.Set, spec.Meta = scale(true), []Arg{Input("x", ones(size/8))}, make([]byte, size)
		r := must.Get(c.Submit(t.Context(), spec))
		outputs, _ := collect(t, r)
		if !slices.Equal(outputs[1], slices.Repeat([]int64{1}, size/8)) || len(r.Options().Meta) != size {
			t.Errorf("%d bytes did not come back", size)
		}
	}
	r, log := must.Get(c.Submit(t.Context(), Spec{Graph: scale(false), Options: Options{Queue: "other"}})), strings.Repeat("x", 1<<20+1)
	b := batchOf(r, 0, 0)
	must.Succeed(t, c.store.Conclude(t.Context(), b, runstore.Failed(b.Jobs, &runstore.Fault{Code: "build", Message: log}), records.Body{}))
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
		racing.Go(func() { runs[i] = must.Get(c.Submit(t.Context(), spec)) })
	}
	racing.Wait()
	for _, r := range append(runs, must.Get(c.Submit(t.Context(), spec))) {
		if r.Fingerprint() != runs[0].Fingerprint() {
			t.Fatal("one id made two runs")
		}
	}
	if chunks, tickets := messages(t, c, "CLFLEET_DATA"), messages(t, c, "CLFLEET_JOBS"); chunks > 3 || tickets != 1 {
		t.Errorf("%d chunks and %d tickets, want those of one run", chunks, tickets)
	}
	other := ones(200_000)
	other.Data[99]++
	spec.Set = []Arg{Input("x", other)}
	if _, err := c.Submit(t.Context(), spec); !errors.Is(err, ErrConflict) {
		t.Errorf("other content: %v", err)
	}
	must.Succeed(t, runs[0].Delete(t.Context()))
	if again := must.Get(c.Submit(t.Context(), spec)); again.Fingerprint() == runs[0].Fingerprint() {
		t.Error("a deleted run came back")
	}
}

func TestCancelOfABillionJobsWithNoWorker(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	r := must.Get(c.Submit(t.Context(), sweep(1e9)))
	if s := must.Get(r.Status(t.Context())); s.State != Queued || !strings.Contains(s.Waiting, `no worker serves the queue "default"`) {
		t.Errorf("status %+v", s)
	}
	must.Succeed(t, r.Cancel(t.Context()))
	s := must.Get(must.Get(c.Run(t.Context(), r.ID())).Status(t.Context()))
	if s.State != Cancelled || s.Cancelled != 1e9 || s.Reason == "" || messages(t, c, "CLFLEET_DATA") != 1 {
		t.Errorf("status %+v, in %d records", s, messages(t, c, "CLFLEET_DATA"))
	}
}

func TestARunOutlivesItsBrokerAndItsConsumer(t *testing.T) {
	t.Parallel()
	server := brokertest.Server(t)
	c := connect(t, Config(server.Config()))
	r := must.Get(c.Submit(t.Context(), sweep(64)))
	serve(t, connect(t, Config(server.Config())), "w", 1, 0, nil)
	seen := map[int64]bool{}
	for result, err := range r.Results(t.Context()) {
		must.Succeed(t, err)
		if seen[result.Job] = true; len(seen) == 1 {
			server.Restart()
		}
	}
	must.Succeed(t, c.Conn().JS.DeleteConsumer(t.Context(), "CLFLEET_JOBS", "default_normal"))
	wantIdentity(t, r, 64)
	wantIdentity(t, must.Get(c.Submit(t.Context(), sweep(3))), 3)
}

func TestAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Cluster(t)
	c := connect(t, Config(cluster.Config()))
	if n := must.Get(c.Conn().JS.Stream(t.Context(), "CLFLEET_DATA")).CachedInfo().Config.Replicas; n != 3 {
		t.Errorf("%d replicas", n)
	}
	spec := sweep(16)
	spec.Graph, spec.Set = scale(true), []Arg{Input("x", ones(150_000))}
	r := must.Get(c.Submit(t.Context(), spec))
	serve(t, c, "w", 1, 0, nil)
	for _, err := range r.Outcomes(t.Context()) {
		must.Succeed(t, err)
		break
	}
	cluster.Leader("CLFLEET_DATA").Stop()
	wantIdentity(t, r, 16)
}

func TestRunsListsTheNewestFirst(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	for _, id := range []string{"c", "a.1", "b"} {
		must.Get(c.Submit(t.Context(), Spec{Graph: scale(false), Set: []Arg{Param("a", graph.Int(1))}, Options: Options{ID: id}}))
		for range 40 { // so that the runs lie far apart in their stream
			must.Get(c.Conn().JS.Publish(t.Context(), "clfleet.ctl.other", nil))
		}
	}
	if got := must.Get(c.Runs(t.Context(), RunFilter{Limit: 2})); len(got) != 2 || got[0].Run != "b" || got[1].Run != "a.1" {
		t.Errorf("got %+v", got)
	}
	if _, err := c.Run(t.Context(), "d"); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown run: %v", err)
	}
}

func TestTheHandleOfADeletedRunWritesNothing(t *testing.T) {
	t.Parallel()
	c, ctx := newClient(t), t.Context()
	stop := serve(t, c, "w", 10, 0, nil)
	done := must.Get(c.Submit(ctx, sweep(3)))
	wantIdentity(t, done, 3)
	stop()
	for _, r := range []*Run{done, must.Get(c.Submit(ctx, sweep(3)))} {
		must.Succeed(t, must.Get(c.Run(ctx, r.ID())).Delete(ctx))
		for range 2 { // with its tombstone, and after that has gone
			before := writes(t, c)
			_, statusErr := r.Status(ctx)
			_, replayErr := r.Replay(ctx, ReplayOptions{})
			for i, err := range []error{r.Cancel(ctx), statusErr, r.Fetched(ctx), replayErr} {
				if !errors.Is(err, ErrDeleted) {
					t.Errorf("call %d gave %v", i, err)
				}
			}
			if n := writes(t, c) - before; n > 0 {
				t.Errorf("%d records were written", n)
			}
			tidy(t, c, func(a *runstore.Ages) { a.Upload = 0 })
		}
	}
}

// writes counts the records that have ever been stored.
func writes(t *testing.T, c *Client) (n uint64) {
	for _, name := range []string{"CLFLEET_RUNS", "CLFLEET_JOBS", "CLFLEET_DATA"} {
		n += must.Get(c.Conn().JS.Stream(t.Context(), name)).CachedInfo().State.LastSeq
	}
	return n
}

func TestReadingWritesNothing(t *testing.T) {
	t.Parallel()
	c, ctx := newClient(t), t.Context()
	r := must.Get(c.Submit(ctx, sweep(3)))
	must.Succeed(t, conclude(ctx, c, "w", batchOf(r, 0, 2), 0, nil))
	before, held := writes(t, c), messages(t, c, "CLFLEET_RUNS")
	if must.Get(r.Status(ctx)).State != Succeeded || len(must.Get(c.Runs(ctx, RunFilter{}))) != 1 || len(must.Get(c.Unfinished(ctx))) != 0 {
		t.Error("the run does not read as complete")
	}
	if writes(t, c) != before || messages(t, c, "CLFLEET_RUNS") != held {
		t.Error("reading changed the store")
	}
}
