package dashboard

import (
	"context"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// withSensors gives a real executor the readings of a GPU, which a CPU device lacks.
type withSensors struct {
	worker.Executor
	hot <-chan struct{}
}

func (e withSensors) Status(ctx context.Context) (executor.Status, error) {
	s, err := e.Executor.Status(ctx)
	s.Info.Name = markup
	s.Sensors = opencl.Sensors{TemperatureC: new(41.0), Utilisation: new(0.0), Throttled: new(false)}
	select {
	case <-e.hot:
		s.Sensors.TemperatureC, s.Sensors.PowerW, s.Sensors.Utilisation = new(87.4), new(698.0), new(1.0)
		s.Sensors.Throttled, s.Sensors.ThrottleReasons = new(true), []string{"power cap", "heat"}
	default:
	}
	return s, err
}

func TestAWorkersSensorsSharesRefusalsAndLoss(t *testing.T) {
	t.Parallel()
	server := brokertest.Server(t)
	c, own := connect(t, server.Config()), connect(t, server.Config())
	hot, share := make(chan struct{}), t.TempDir()
	gpu := startWorker(t, own, worker.Config{Share: []string{share}, Launch: func(ctx context.Context, device string) (worker.Executor, error) {
		p, err := executor.Start(ctx, device, executor.Config{})
		return withSensors{p, hot}, err
	}})
	b := openBrowser(t, serve(t, c))
	b.sees("#workers", markup, "shares "+share, "41 °C · 0% in use\n")
	b.is(howMany("#workers .warn, .injected"), "0")
	close(hot)
	b.sees("#workers", "87 °C · 698 W · 100% in use", "throttled · power cap · heat")

	needy := counting("needy", "sweep", kernel, 1)
	needy.Graph.Needs = []string{"cl_absent"}
	must.Get(c.Submit(t.Context(), needy))
	b.sees("#workers", "refused jobs of needy", "lacks what the run needs: cl_absent")

	leaving := startWorker(t, c, worker.Config{})
	b.sees("#workers", leaving.ID())
	must.Succeed(t, leaving.Drain(t.Context()))
	own.Conn().NATS.Close() // as a kill would
	b.sees("#workers", gpu.ID(), "lost", "last heard at ")
	b.is(howMany("#workers tbody tr"), "1")
	b.sees("#figures", "0 of 0 devices")
}

func TestThroughAJoinFile(t *testing.T) {
	t.Parallel()
	host := connect(t, broker.Config{Home: t.TempDir()})
	join := must.Get(host.Conn().Listen(t.Context(), "127.0.0.1:0"))
	w := startWorker(t, host, worker.Config{})
	// This output lies in the host's spool, which the guest does not have.
	spec := counting("far", "sweep", kernel, 2)
	spec.Graph.Buffers[0].Value.Text = "long[1000, 500]"
	must.Get(host.Submit(t.Context(), spec))

	b := openBrowser(t, serve(t, connect(t, broker.Config{Home: t.TempDir(), Join: join})))
	b.sees("#workers", w.ID())
	b.open("far")
	b.sees("#detail", "succeeded", "y.npy", "job 1 a=2", "long[1000, 500], from 0 to 2", "process default")
	b.sees("#link", "Live")
}

func TestWhileAClusterLosesAServer(t *testing.T) {
	cluster, ctx := brokertest.Cluster(t), t.Context()
	leader := func() *brokertest.Node { return cluster.Leader("CLFLEET_RUNS") }
	c := connect(t, cluster.Config())
	w := startWorker(t, c, worker.Config{})
	cfg := cluster.Config()
	cfg.Server = leader().URL // it learns of the others
	b := openBrowser(t, serve(t, connect(t, cfg)))

	writer := must.Get(c.Open(ctx, jobs.Spec{Graph: counting("", "sweep", kernel, 1).Graph, Options: jobs.Options{ID: "across"}}))
	add := func() {
		for range 50 {
			must.Get(writer.Add(ctx))
		}
		must.Succeed(t, writer.Flush(ctx))
	}
	add()
	b.open("across")
	b.sees("#summary", "100% of 50 jobs so far")

	b.eval(`new MutationObserver(() => window.lie ??= document.querySelector("main").innerText.match(/No run is|No worker is|not found/)?.[0])
		.observe(document.body, { subtree: true, childList: true, characterData: true })`)
	leader().Stop()
	add()
	must.Succeed(t, writer.Seal(ctx))
	b.sees(row("across"), "succeeded", "100 jobs")
	b.sees("#summary", "succeeded", "100 jobs")
	b.sees("#workers", w.ID(), "idle")
	b.sees("#link", "Live")
	b.is("window.lie", "undefined")
}
