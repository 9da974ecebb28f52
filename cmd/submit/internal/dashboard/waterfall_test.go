package dashboard

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/telemetry"
)

func TestTheWaterfallOfARunThatWaitedAndCompiled(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	run := must.Get(c.Submit(ctx, counting("slow", "sweep", kernel, 2)))
	tracing := must.Get(telemetry.Start(ctx, c.Conn(), "worker"))
	begin := time.Now()
	span := func(ctx context.Context, name string, from, to float64, attributes ...attribute.KeyValue) context.Context {
		at := func(seconds float64) trace.SpanEventOption {
			return trace.WithTimestamp(begin.Add(time.Duration(seconds * float64(time.Second))))
		}
		ctx, s := tracing.Tracer().Start(ctx, name, at(from), trace.WithAttributes(attributes...))
		s.End(at(to))
		return ctx
	}
	// Two batches wait for three minutes, and then run side by side. The driver compiles in the middle of that.
	inRun := telemetry.Extract(ctx, fmt.Sprintf("00-%s-0000000000000001-01", run.TraceID()))
	for job := range 2 {
		jobs := []attribute.KeyValue{telemetry.FirstJobKey.Int(job), telemetry.LastJobKey.Int(job)}
		span(inRun, "wait in queue", 0, 180, jobs...)
		batch := span(inRun, "process default", 180, 240, jobs...)
		span(batch, "run", 180, 230)
		span(batch, "compile", 185, 225)
		span(batch, "f", 225, 230, telemetry.QueueKey.Int(0))
		span(batch, "upload", 230, 232, telemetry.SummedKey.Int(40))
		span(batch, "read back", 230.1, 232.1, telemetry.SummedKey.Int(40))
		span(batch, "store", 234, 240)
	}
	must.Succeed(t, tracing.Shutdown(ctx))

	b := openBrowser(t, serve(t, c))
	b.open("slow")
	b.sees("#waterfall", "2 jobs in 2 batches", "add up to 4 min", "send default")
	b.is(`[...document.querySelector("#waterfall tbody").rows].slice(0, 6).map((row) => row.cells[0].innerText + " " + row.cells[1].innerText)`,
		"wait in queue 3 min,compile 40 s,run 10 s,store 6 s,read back 2 s,upload 2 s")

	// The ends of the bars of "store", in seconds of the run and hundredths of its batch.
	const bars = `[...[...document.querySelectorAll("#waterfall .scroll tr")].find((row) => row.cells[0].innerText.trim() === "store").querySelectorAll("rect")]
		.flatMap((bar, i) => {
			const [drawn, track] = [bar, bar.parentNode].map((e) => e.getBoundingClientRect());
			return [drawn.left, drawn.right].map((x) => Math.round((x - track.left) / track.width * [240, 100][i]));
		})`
	b.sees("#waterfall .scroll thead", "In the run\n0\n4 min", "In its batch\n0\n100%")
	b.is(bars, "234,240,90,100")
	b.fitsAPhone()
	b.sees("#waterfall .scroll thead", "In the run\n0\n4 min", "In its batch\n0\n100%")
	b.is(`document.querySelector("#waterfall .x").checkVisibility()`, "true")
}
