package jobs

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
)

// bulky needs about two times mib MiB: its input and its result.
func bulky(id string, mib int) Spec {
	return Spec{Graph: scale(true), Set: []Arg{Input("x", ones(mib<<17)), Param("a", graph.Int(0))}, Options: Options{ID: id}}
}

func smallServer(t *testing.T) *brokertest.Node {
	return brokertest.Server(t, func(o *server.Options) { o.JetStreamMaxStore = 40 << 20 })
}

func wantGone(t *testing.T, c *Client, id string, gone bool) {
	t.Helper()
	if _, err := c.Run(t.Context(), id); errors.Is(err, ErrNotFound) != gone {
		t.Errorf("run %s: %v, want gone = %v", id, err, gone)
	}
}

func TestAFullStoreRefusesAndDeleteMakesRoom(t *testing.T) {
	t.Parallel()
	c := connect(t, Config(smallServer(t).Config()))
	first, second := must.Get(c.Submit(t.Context(), bulky("first", 6))), must.Get(c.Submit(t.Context(), bulky("second", 6)))
	_, err := c.Submit(t.Context(), bulky("third", 8))
	if !errors.Is(err, ErrFull) || !strings.Contains(err.Error(), "needs 16 MiB") || !strings.Contains(err.Error(), "room for") {
		t.Fatalf("got %v, want a refusal with both sizes", err)
	}
	serve(t, c, "w", 1, 0, nil)
	wantIdentity(t, first, 1)
	wantIdentity(t, second, 1)
	if _, err := c.Submit(t.Context(), bulky("third", 8)); !errors.Is(err, ErrFull) {
		t.Fatalf("unread results gave way: %v", err)
	}
	must.Succeed(t, first.Delete(t.Context()))
	wantIdentity(t, must.Get(c.Submit(t.Context(), bulky("third", 8))), 1)
}

func TestFetchedRunsGiveWayOldestFirst(t *testing.T) {
	t.Parallel()
	c := connect(t, Config(smallServer(t).Config()))
	serve(t, c, "w", 1, 0, nil)
	for _, id := range []string{"old", "new"} {
		r := must.Get(c.Submit(t.Context(), bulky(id, 6)))
		wantIdentity(t, r, 1)
		must.Succeed(t, r.Fetched(t.Context()))
	}
	if _, err := c.Submit(t.Context(), bulky("hopeless", 30)); !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	wantGone(t, c, "old", false)
	unfetched := must.Get(c.Submit(t.Context(), bulky("unfetched", 8)))
	wantGone(t, c, "old", true)
	wantGone(t, c, "new", false)
	if got := unfetched.Evicted(); len(got) != 1 || got[0] != "old" {
		t.Errorf("the run says that it evicted %v", got)
	}

	wantIdentity(t, unfetched, 1)
	tidy(t, c, func(a *runstore.Ages) { a.Retention = 0 })
	wantGone(t, c, "new", true)
	wantGone(t, c, "unfetched", false)
}

func TestCancelAndDeleteWorkWhenOthersFillTheServer(t *testing.T) {
	t.Parallel()
	c := connect(t, Config(smallServer(t).Config()))
	cancelled, deleted := must.Get(c.Submit(t.Context(), sweep(1000))), must.Get(c.Submit(t.Context(), bulky("deleted", 2)))
	for size := 512 << 10; size > 0; {
		if _, err := c.Conn().JS.Publish(t.Context(), "clfleet.data.other.filler", make([]byte, size)); err != nil {
			size /= 2
		}
	}
	if _, err := c.Submit(t.Context(), sweep(1)); !errors.Is(err, ErrFull) {
		t.Errorf("a submit to a full server: %v", err)
	}
	must.Succeed(t, cancelled.Cancel(t.Context()))
	if s := must.Get(cancelled.Status(t.Context())); s.Cancelled != 1000 {
		t.Errorf("status %+v", s)
	}
	must.Succeed(t, deleted.Delete(t.Context()))
	wantGone(t, c, "deleted", true)
}

// stalling is an input whose upload stops halfway until it is told how to go on.
type stalling struct {
	Source
	halfway chan struct{}
	then    chan error
}

func (s stalling) WriteTo(w io.Writer) (int64, error) {
	data := s.Source.(arrays)[0].Data
	n, _ := w.Write(data[:len(data)/2])
	close(s.halfway)
	if err := <-s.then; err != nil {
		return int64(n), err
	}
	_, err := w.Write(data[n:])
	return int64(len(data)), err
}

func TestAnUploadThatStopsLeavesNothing(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	for _, then := range []error{errors.New("a value does not fit"), nil} {
		src := stalling{arrays{ones(1 << 20)}, make(chan struct{}), make(chan error)}
		spec := bulky("upload", 8)
		spec.Set[0] = Stream("x", src)
		failed := make(chan error)
		go func() { _, err := c.Submit(t.Context(), spec); failed <- err }()
		<-src.halfway
		if wantGone(t, c, "upload", true); then == nil { // the submitter is frozen, and wakes after a sweep
			tidy(t, c, func(a *runstore.Ages) { a.Upload = 0 })
		}
		src.then <- then
		if err := <-failed; err == nil || then != nil && !errors.Is(err, then) {
			t.Fatalf("Submit: %v", err)
		}
		if n := messages(t, c, "CLFLEET_DATA") + messages(t, c, "CLFLEET_JOBS"); n != 0 {
			t.Errorf("%d messages are left", n)
		}
	}
	serve(t, c, "w", 1, 0, nil)
	wantIdentity(t, must.Get(c.Submit(t.Context(), bulky("upload", 8))), 1)
}

func TestARootWithoutItsTicketIsStarted(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	l := must.Get(sweep(3).layOut(graph.Compile))
	lease := must.Get(c.upload(t.Context(), l, Options{}))
	lease.Drop()
	r := &Run{client: c, stored: lease.Run}
	c.store.Ages.Upload = time.Nanosecond
	serve(t, c, "w", 1, 0, nil)
	wantIdentity(t, r, 3)
}

func TestAnInputOutlivesAnOlderRunThatHadIt(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	stop, old := serve(t, c, "w", 1, 0, nil), must.Get(c.Submit(t.Context(), bulky("old", 2)))
	wantIdentity(t, old, 1)
	stop()
	must.Succeed(t, old.Fetched(t.Context()))
	again, replay := must.Get(c.Submit(t.Context(), bulky("again", 2))), must.Get(old.Replay(t.Context(), ReplayOptions{}))
	tidy(t, c, func(a *runstore.Ages) { a.Retention = 0 })
	wantGone(t, c, "old", true)
	serve(t, c, "w", 1, 0, nil)
	wantIdentity(t, again, 1)
	wantIdentity(t, replay, 1)
}

func TestAReplicaThatLagsFailsNoJob(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	// The test answers in the replicas' place, as one that has nothing yet.
	cfg := must.Get(c.Conn().JS.Stream(t.Context(), "CLFLEET_DATA")).CachedInfo().Config
	cfg.AllowDirect = false
	must.Get(c.Conn().JS.UpdateStream(t.Context(), cfg))
	must.Get(c.Conn().NATS.Subscribe("$JS.API.DIRECT.GET.CLFLEET_DATA", func(m *nats.Msg) {
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}})
	}))
	serve(t, c, "w", 1, 0, nil)
	wantIdentity(t, must.Get(c.Submit(t.Context(), bulky("run", 2))), 1)
}

// once is a Source that can be read only once, and then ends with an error, if it has one.
type once struct {
	Source
	read *bool
	err  error
}

func (s once) WriteTo(w io.Writer) (int64, error) {
	if *s.read {
		return 0, errors.New("it was read twice")
	}
	*s.read = true
	n, err := s.Source.WriteTo(w)
	return n, cmp.Or(err, s.err)
}

func TestARefusedRunEvictsNothing(t *testing.T) {
	t.Parallel()
	// The first input fits beside the old run, and the second only in its place.
	for _, mib := range []int{8, 16} {
		c := connect(t, Config(smallServer(t).Config()))
		serve(t, c, "w", 1, 0, nil)
		old := must.Get(c.Submit(t.Context(), bulky("old", 12)))
		wantIdentity(t, old, 1)
		must.Succeed(t, old.Fetched(t.Context()))
		for _, fault := range []error{errors.New("a value does not fit"), nil} {
			spec := bulky("new", mib)
			spec.Set[0] = Stream("x", once{arrays{ones(mib << 17)}, new(bool), fault})
			r, err := c.Submit(t.Context(), spec)
			if !errors.Is(err, fault) {
				t.Fatalf("%d MiB: got %v, want %v", mib, err, fault)
			}
			wantGone(t, c, "old", fault == nil)
			if fault == nil {
				wantIdentity(t, r, 1)
			}
		}
	}
}

func TestPartialResultsNeedRoom(t *testing.T) {
	cfg := Config(brokertest.Server(t).Config())
	cfg.StoreLimit = 30 << 20
	g := must.Get(graph.New("mean").Param("a", "0").Code("kernel void f(global float *y, int a) { *y = a; }").
		Buffer("y", "float[1000000]").Steps(graph.Kernel("f(y, a)", "1")).Output("m = mean(y)").Build())
	spec := Spec{Graph: g, Each: []Arg{Range("a", graph.Int(1), graph.Int(1000))}}
	if _, err := connect(t, cfg).Submit(t.Context(), spec); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
}
