package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/telemetry"
)

func TestMain(m *testing.M) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func start(t testing.TB, conn *broker.Conn, service string) *telemetry.Tracing {
	tracing, err := telemetry.Start(t.Context(), conn, service)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = tracing.Shutdown(context.Background()) })
	return tracing
}

// flush outwaits Flush's own limit, which a loaded machine may pass.
func flush(t testing.TB, tracing *telemetry.Tracing) {
	t.Helper()
	for range 30 {
		if tracing.Flush(t.Context()) == nil {
			return
		}
	}
	t.Fatal("the spans were never flushed")
}

// record stores a trace of one span.
func record(t *testing.T, tracing *telemetry.Tracing, options ...trace.SpanStartOption) trace.TraceID {
	_, span := tracing.Tracer().Start(t.Context(), "span", options...)
	span.End()
	flush(t, tracing)
	return span.SpanContext().TraceID()
}

func read(t *testing.T, conn *broker.Conn, id trace.TraceID) *telemetry.Trace {
	t.Helper()
	stored, err := telemetry.Read(t.Context(), conn, id)
	must.Succeed(t, err)
	return stored
}

func expectNone(t *testing.T, conn *broker.Conn, id trace.TraceID) {
	t.Helper()
	if _, err := telemetry.Read(t.Context(), conn, id); !errors.Is(err, telemetry.ErrNotFound) {
		t.Errorf("got %v, want ErrNotFound", err)
	}
}

func TestOneTraceAcrossProcesses(t *testing.T) {
	for name, nodes := range map[string]brokertest.Nodes{"lone": {brokertest.Server(t)}, "cluster": brokertest.Cluster(t)} {
		t.Run(name, func(t *testing.T) {
			conn := nodes.Connect()
			_, err := telemetry.EnsureStream(t.Context(), conn)
			must.Succeed(t, err)
			submit, worker := start(t, conn, "submit"), start(t, nodes.Connect(), "worker")
			ctx, run := submit.Tracer().Start(t.Context(), "run")
			_, batch := worker.Tracer().Start(telemetry.Extract(t.Context(), telemetry.Inject(ctx)), "batch")
			batch.SetStatus(codes.Error, "caf\xe9 "+strings.Repeat("log ", 1<<20))
			batch.End()
			run.End()
			flush(t, worker)
			other, id := record(t, submit), run.SpanContext().TraceID()

			tree := read(t, conn, id).Tree()
			if tree.Spans != 2 || len(tree.Roots) != 1 {
				t.Fatalf("got %+v", tree)
			}
			if got := tree.Roots[0].Children[0]; !got.Failed || !strings.HasPrefix(got.Process, "worker@") || !strings.HasPrefix(got.Message, "caf\uFFFD log") {
				t.Errorf("got %.200v", fmt.Sprint(got))
			}
			must.Succeed(t, telemetry.Purge(t.Context(), conn, id))
			expectNone(t, conn, id)
			read(t, conn, other)
		})
	}
}

func TestManySpansPassASmallMaxPayload(t *testing.T) {
	conn := brokertest.Server(t, func(o *server.Options) { o.MaxPayload = 8 << 10 }).Connect()
	tracing := start(t, conn, "worker")
	ctx, root := tracing.Tracer().Start(t.Context(), "run")
	for range 10_000 {
		_, span := tracing.Tracer().Start(ctx, "step")
		span.End()
	}
	for i := range 10 {
		root.SetAttributes(attribute.String(fmt.Sprint(i), strings.Repeat("x", 4000)))
	}
	root.End()
	flush(t, tracing)
	if tree := read(t, conn, root.SpanContext().TraceID()).Tree(); tree.Spans != 10_001 || len(tree.Roots) != 1 {
		t.Errorf("%d spans under %d roots", tree.Spans, len(tree.Roots))
	}
}

func TestOldTracesMakeRoom(t *testing.T) {
	conn := brokertest.Server(t, func(o *server.Options) { o.JetStreamMaxStore = 16 << 20 }).Connect()
	tracing := start(t, conn, "worker")
	first := record(t, tracing)
	var last trace.TraceID
	for range 200 {
		last = record(t, tracing, trace.WithAttributes(attribute.String("text", strings.Repeat("x", 4000))))
	}
	expectNone(t, conn, first)
	read(t, conn, last)
	stream, err := conn.JS.Stream(t.Context(), telemetry.StreamName)
	must.Succeed(t, err)
	if info := stream.CachedInfo(); info.State.Bytes > 512<<10 || info.Config.PersistMode != jetstream.AsyncPersistMode {
		t.Errorf("got %+v", info)
	}
}

func TestRecordingOutlastsTheBroker(t *testing.T) {
	node := brokertest.Server(t)
	conn := node.Connect()
	tracing := start(t, conn, "worker")
	record(t, tracing)
	must.Succeed(t, conn.JS.DeleteStream(t.Context(), telemetry.StreamName))
	read(t, conn, record(t, tracing))

	node.Stop()
	for range 50_000 { // more than the queue holds, so this would hang if it blocked
		_, span := tracing.Tracer().Start(t.Context(), "lost")
		span.End()
	}
	node.Start()
	flush(t, tracing)
	read(t, conn, record(t, tracing))
}

func TestStandardVariables(t *testing.T) {
	conn := brokertest.Server(t).Connect()
	for name, value := range map[string]string{"OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_SAMPLER": "always_off"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			id := record(t, start(t, conn, "submit"))
			if !id.IsValid() {
				t.Error("the trace has no id")
			}
			expectNone(t, conn, id)
			must.Succeed(t, telemetry.Purge(t.Context(), conn, id))
		})
	}
	t.Setenv("OTEL_SERVICE_NAME", "lab")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=rack7")
	if got := read(t, conn, record(t, start(t, conn, "submit"))).Tree().Roots[0].Process; !strings.HasPrefix(got, "lab@rack7[") {
		t.Errorf("the process is %q", got)
	}
}

func TestUnreadableMessagesAreCounted(t *testing.T) {
	conn := brokertest.Server(t).Connect()
	id := record(t, start(t, conn, "submit"))
	for format, data := range map[string]string{"1": "\xff\xff", "2": ""} {
		_, err := conn.JS.PublishMsg(t.Context(), &nats.Msg{
			Subject: "clfleet.traces." + id.String(), Header: nats.Header{"Clfleet-Format": {format}}, Data: []byte(data),
		})
		must.Succeed(t, err)
	}
	if got := read(t, conn, id); got.Unreadable != 2 || len(got.Data) != 1 {
		t.Errorf("%d messages read and %d not", len(got.Data), got.Unreadable)
	}
}

func BenchmarkSpan(b *testing.B) {
	tracer := start(b, brokertest.Server(b).Connect(), "worker").Tracer()
	ctx, _ := tracer.Start(b.Context(), "run")
	for b.Loop() {
		_, span := tracer.Start(ctx, "batch", trace.WithAttributes(telemetry.RunKey.String("run")))
		span.End()
	}
}
