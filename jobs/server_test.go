package jobs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Workers that outlive a restore cut the same jobs into other batches than the workers after it.
func TestOverlappingOutcomesSettleEachJobOnce(t *testing.T) {
	t.Parallel()
	c, ctx := newClient(t), t.Context()
	r := must.Get(c.Submit(ctx, sweep(12)))
	must.Succeed(t, conclude(ctx, c, "early", batchOf(r, 3, 6), 0, nil))
	serve(t, c, "late", 6, 100, func(job int64) bool { return job%4 == 0 })
	outputs, failures := collect(t, r)
	for job := range int64(12) {
		switch early := job >= 3 && job <= 6; {
		case early && outputs[job][0] == job, !early && job%4 == 0 && failures[job] != nil, !early && job%4 != 0 && outputs[job][0] == job+100:
		default:
			t.Errorf("job %d gave %v, %v", job, outputs[job], failures[job])
		}
	}
	if s := must.Get(must.Get(c.Run(ctx, r.ID())).Status(ctx)); s.Done != 10 || s.Failed != 2 || len(must.Get(r.Failures(ctx, 100))) != 2 {
		t.Errorf("status %+v", s)
	}
	if got := differences(t, r, r); got != nil {
		t.Errorf("the run differs from itself: %v", got)
	}

	cancelled := must.Get(c.Submit(ctx, Spec{Graph: scale(false), Each: sweep(12).Each, Options: Options{Queue: "idle"}}))
	must.Succeed(t, conclude(ctx, c, "early", batchOf(cancelled, 3, 6), 0, nil))
	must.Succeed(t, cancelled.Cancel(ctx))
	if s := must.Get(cancelled.Status(ctx)); s.Done != 4 || s.Cancelled != 8 {
		t.Errorf("status %+v", s)
	}
}

// restorable returns a server, and what copies one folder of its store over another while it is stopped.
func restorable(t *testing.T) (node *brokertest.Node, copyStore func(from, to string)) {
	dir := t.TempDir()
	node = brokertest.Server(t, func(o *server.Options) { o.StoreDir = filepath.Join(dir, "live") })
	must.Succeed(t, os.Mkdir(filepath.Join(dir, "empty"), 0o700))
	return node, func(from, to string) {
		node.Stop()
		must.Succeed(t, os.RemoveAll(filepath.Join(dir, to)))
		must.Succeed(t, os.CopyFS(filepath.Join(dir, to), os.DirFS(filepath.Join(dir, from))))
		node.Start()
	}
}

func TestAReaderOutlivesARestore(t *testing.T) {
	t.Parallel()
	node, copyStore := restorable(t)
	c, ctx := connect(t, Config(node.Config())), t.Context()
	r := must.Get(c.Submit(ctx, sweep(8)))
	copyStore("live", "backup")
	for job := range int64(5) {
		must.Succeed(t, conclude(ctx, c, "w", batchOf(r, job, job), 0, nil))
	}
	seen := map[int64]int{}
	for result, err := range r.Results(ctx) {
		must.Succeed(t, err)
		seen[result.Job]++
		if result.Job == 4 && len(seen) == 5 {
			must.Get(r.Status(ctx))
			copyStore("backup", "live")
			if s := must.Get(r.Status(ctx)); s.Done != 0 {
				t.Errorf("after the restore: %+v", s)
			}
			serve(t, c, "w", 8, 0, nil) // its one outcome takes a sequence that the reader has passed
		}
	}
	for job := range int64(8) {
		if seen[job] != 1 {
			t.Errorf("job %d came %d times", job, seen[job])
		}
	}
}

func TestJobsThatLostTheirTicketGetANewOne(t *testing.T) {
	t.Parallel()
	c, ctx := newClient(t), t.Context()
	stop := serve(t, c, "w", 2, 0, nil)
	r := must.Get(c.Submit(ctx, sweep(8)))
	wantIdentity(t, r, 8)
	must.Eventually(t, "all are acked", func() bool {
		return must.Get(c.store.Records.Load(ctx, records.Lane{Queue: "default", Priority: "normal", Key: records.Any})).Held == 0
	})
	stop()
	// The tickets are acked, and the outcomes of some are gone, as in a copy of a running server.
	key := r.stored.Root.Key
	must.Succeed(t, c.store.Records.Purge(ctx, key.Outcome(batchOf(r, 2, 3).Jobs), key.Outcome(batchOf(r, 6, 7).Jobs)))
	before := messages(t, c, "CLFLEET_JOBS")
	for range 2 {
		tidy(t, c, func(a *runstore.Ages) { a.Quiet = 0 })
	}
	if n := messages(t, c, "CLFLEET_JOBS") - before; n != 2 {
		t.Errorf("%d new tickets for two lost batches", n)
	}
	serve(t, c, "w", 2, 0, nil)
	wantIdentity(t, r, 8)
}

func TestAWipedStoreEndsTheWaitAndServesAgain(t *testing.T) {
	t.Parallel()
	node, copyStore := restorable(t)
	c := connect(t, Config(node.Config()))
	r := must.Get(c.Submit(t.Context(), sweep(8)))
	must.Succeed(t, conclude(t.Context(), c, "w", batchOf(r, 0, 0), 0, nil))
	var last error
	for _, err := range r.Outcomes(t.Context()) {
		last = err
		if err == nil {
			copyStore("empty", "live")
		}
	}
	if !errors.Is(last, ErrDeleted) {
		t.Errorf("the reader got %v", last)
	}
	serve(t, c, "w", 8, 0, nil)
	wantIdentity(t, must.Get(c.Submit(t.Context(), sweep(8))), 8)
}

func limitAccount(t *testing.T, node *brokertest.Node, change func(*server.JetStreamAccountLimits)) {
	limits := server.JetStreamAccountLimits{MaxMemory: -1, MaxStore: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1}
	change(&limits)
	must.Succeed(t, node.Server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
}

func TestServersWithLimits(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *brokertest.Node{
		"max_request_batch": func(t *testing.T) *brokertest.Node {
			return brokertest.Server(t, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 3 })
		},
		"max_payload": func(t *testing.T) *brokertest.Node {
			return brokertest.Server(t, func(o *server.Options) { o.MaxPayload = 4000 })
		},
		"max_bytes_required": func(t *testing.T) *brokertest.Node {
			node := brokertest.Server(t)
			limitAccount(t, node, func(l *server.JetStreamAccountLimits) {
				l.MaxBytesRequired, l.MaxStore, l.StoreMaxStreamBytes = true, 20<<20, 10<<20
			})
			return node
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t, Config(start(t).Config()))
			serve(t, c, "w", 2, 0, nil)
			spec := sweep(20)
			spec.Graph, spec.Set = scale(true), []Arg{Input("x", ones(2000))}
			wantIdentity(t, must.Get(c.Submit(t.Context(), spec)), 20)
			w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
			for job := range int64(50) {
				addJob(t, w, job, 1+int(job%2)*500)
			}
			must.Succeed(t, w.Seal(t.Context()))
			wantIdentity(t, w.Run, 50)
		})
	}
}

func TestARefusalEndsTheCall(t *testing.T) {
	t.Parallel()
	tiny := brokertest.Server(t, func(o *server.Options) { o.MaxPayload = 1024 })
	if _, err := Connect(t.Context(), Config(tiny.Config())); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("a tiny max_payload gave %v", err)
	}

	c := newClient(t)
	data := must.Get(c.Conn().JS.Stream(t.Context(), "CLFLEET_DATA")).CachedInfo().Config
	data.MaxMsgSize = 1000
	must.Get(c.Conn().JS.UpdateStream(t.Context(), data))
	if _, err := c.Submit(t.Context(), bulky("large", 2)); !errors.Is(err, broker.ErrRefused) || errors.Is(err, ErrFull) {
		t.Errorf("a message over the stream's limit gave %v", err)
	}

	node := brokertest.Server(t)
	c = connect(t, Config(node.Config()))
	r := must.Get(c.Submit(t.Context(), sweep(1)))
	limitAccount(t, node, func(l *server.JetStreamAccountLimits) { l.MaxConsumers = 1 })
	must.Get(must.Get(c.Conn().JS.Stream(t.Context(), "CLFLEET_DATA")).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "other"}))
	for _, err := range r.Outcomes(t.Context()) {
		if !errors.Is(err, broker.ErrRefused) || !strings.Contains(err.Error(), "consumers") {
			t.Errorf("a reader without a consumer got %v", err)
		}
	}
}
