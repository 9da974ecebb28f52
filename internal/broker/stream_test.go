package broker_test

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

func TestEnsureStreamKeepsAnOperatorsChanges(t *testing.T) {
	t.Parallel()
	conn := brokertest.Server(t).Connect()
	cfg := ensure(t, conn).CachedInfo().Config
	if cfg.Storage != jetstream.FileStorage || cfg.Replicas != 1 {
		t.Errorf("created %+v", cfg)
	}
	cfg.MaxBytes = 12345
	must.Get(conn.JS.UpdateStream(t.Context(), cfg))
	if got := ensure(t, conn).CachedInfo().Config.MaxBytes; got != 12345 {
		t.Errorf("MaxBytes became %d", got)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := brokertest.Cluster(t)
	conn := nodes.Connect()

	// The racers disagree, as two versions of the program might.
	var racers errgroup.Group
	for i := range 6 {
		racer := nodes.Connect()
		racers.Go(func() error {
			_, err := racer.EnsureStream(t.Context(), jetstream.StreamConfig{
				Name: "DATA", Subjects: []string{"data.*"}, MaxMsgs: int64(100 + i), PersistMode: jetstream.AsyncPersistMode,
			}, 1)
			return err
		})
	}
	must.Succeed(t, racers.Wait())
	if got := ensure(t, conn).CachedInfo().Config.Replicas; got != 3 {
		t.Errorf("%d replicas", got)
	}
	must.Retry(t, func() error { return publish(conn, "data.a", []byte("kept")) })

	single := nodes.Config()
	single.Replicas = 1
	if got := must.Get(brokertest.Connect(t, single).EnsureStream(t.Context(), jetstream.StreamConfig{Name: "ONE"}, 1)); got.CachedInfo().Config.Replicas != 1 {
		t.Error("the setting for replicas was ignored")
	}
	if _, limit, err := conn.Capacity(t.Context()); err != nil || limit != broker.Unbounded {
		t.Errorf("a cluster's limit is %d, %v", limit, err)
	}

	for _, node := range nodes {
		node.Stop()
	}
	nodes[0].Start()
	nodes[1].Start()
	if got := ensure(t, nodes.Connect()).CachedInfo().State.Msgs; got == 0 { // They have no leader yet.
		t.Error("the message is gone")
	}
}

func TestCapacityOfAnOutsideServer(t *testing.T) {
	t.Parallel()
	const serverLimit = 64 << 20
	node := brokertest.Server(t, func(o *server.Options) { o.JetStreamMaxStore = serverLimit })
	expect := func(cfg broker.Config, want int64) {
		t.Helper()
		used, limit, err := brokertest.Connect(t, cfg).Capacity(t.Context())
		if err != nil || used < 1000 || used > 1100 || limit > want || limit < want*99/100 {
			t.Errorf("got %d of %d, %v; want about 1000 of %d", used, limit, err, want)
		}
	}
	conn := node.Connect()
	must.Get(conn.EnsureStream(t.Context(), jetstream.StreamConfig{Name: "reserving", MaxBytes: 8 << 20}, 1))
	must.Succeed(t, publish(conn, "reserving", make([]byte, 1000)))

	expect(node.Config(), serverLimit)
	if n := must.Get(conn.JS.AccountInfo(t.Context())).Streams; n != 1 {
		t.Errorf("asking left %d streams", n)
	}
	expect(broker.Config{Server: node.URL, StoreLimit: 1 << 20}, 1<<20)
	must.Succeed(t, node.Server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {MaxStore: 16 << 20}}))
	expect(node.Config(), 16<<20)
}
