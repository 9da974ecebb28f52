package telemetry

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/broker"
)

// The attributes that place a span. One without WorkerKey, DeviceKey or QueueKey
// is drawn where its parent is, if both come from the same process.
const (
	RunKey    attribute.Key = "clfleet.run.id"
	WorkerKey attribute.Key = "clfleet.worker.id"
	DeviceKey attribute.Key = "clfleet.device"
	// QueueKey is the OpenCL command queue that ran a step, as a name or a number.
	QueueKey attribute.Key = "clfleet.command_queue"
)

// The attributes that a waterfall counts with.
const (
	FirstJobKey attribute.Key = "clfleet.job.first"
	LastJobKey  attribute.Key = "clfleet.job.last"
	// SummedKey is how many spans one stands for. Its duration is the sum of theirs.
	SummedKey attribute.Key = "clfleet.summed"
)

// Scope is the instrumentation scope of clfleet's spans and metrics.
const Scope = "github.com/clfleet/clfleet"

// flushTimeout bounds what a broker that is down can add to a program's exit.
const flushTimeout = 2 * time.Second

// Tracing records one process's spans.
type Tracing struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// Start begins to record spans to conn's trace stream. It sets no global and
// sends nothing until there is a span. It follows OTEL_SDK_DISABLED,
// OTEL_SERVICE_NAME (which replaces service), OTEL_RESOURCE_ATTRIBUTES, and the
// variables for the sampler, span limits and batch processor.
func Start(ctx context.Context, conn *broker.Conn, service string) (*Tracing, error) {
	options := []sdktrace.TracerProviderOption{sdktrace.WithResource(Resource(ctx, service))}
	if strings.EqualFold(strings.TrimSpace(os.Getenv("OTEL_SDK_DISABLED")), "true") {
		// Spans still get ids, because a run is stored with its trace's.
		options = append(options, sdktrace.WithSampler(sdktrace.NeverSample()))
	} else {
		exporter, err := otlptrace.New(ctx, &publisher{conn: conn})
		if err != nil {
			return nil, fmt.Errorf("starting the trace exporter: %w", err)
		}
		options = append(options, sdktrace.WithBatcher(exporter, batching()...))
	}
	provider := sdktrace.NewTracerProvider(options...)
	return &Tracing{provider, provider.Tracer(Scope, trace.WithSchemaURL(semconv.SchemaURL))}, nil
}

// batching departs from the SDK's defaults where the environment is silent: a
// trace should be whole soon after its run, and a profile comes in bursts.
func batching() []sdktrace.BatchSpanProcessorOption {
	var options []sdktrace.BatchSpanProcessorOption
	if os.Getenv("OTEL_BSP_SCHEDULE_DELAY") == "" {
		options = append(options, sdktrace.WithBatchTimeout(200*time.Millisecond))
	}
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") == "" {
		options = append(options, sdktrace.WithMaxQueueSize(16384))
	}
	return options
}

// Resource describes this process, with the environment's attributes on top.
// The command line is left out, as it may hold a URL with a password.
func Resource(ctx context.Context, service string) *resource.Resource {
	// With a malformed OTEL_RESOURCE_ATTRIBUTES the rest is still returned, and
	// the SDK's providers report the fault when they read it again.
	res, _ := resource.New(ctx,
		resource.WithAttributes(semconv.ServiceName(service)),
		resource.WithHost(), resource.WithProcessPID(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	return res
}

// Tracer returns the tracer whose spans go to the stream.
func (t *Tracing) Tracer() trace.Tracer { return t.tracer }

// Flush waits, for two seconds at most, until the ended spans are stored or dropped.
func (t *Tracing) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	return t.provider.ForceFlush(ctx)
}

// Shutdown flushes and stops recording. Call it before closing the connection.
func (t *Tracing) Shutdown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	return t.provider.Shutdown(ctx)
}

const traceparent = "traceparent"

// Inject returns the W3C traceparent of the span in ctx, or "" without one.
func Inject(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparent]
}

// Extract returns ctx with the remote parent that Inject described. It ignores
// a malformed value.
func Extract(ctx context.Context, parent string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparent: parent})
}
