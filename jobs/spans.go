package jobs

import (
	"context"
	"math/bits"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/jobs/internal/store"
	"github.com/clfleet/clfleet/telemetry"
)

func (r *root) attributes(operation string) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingSystemNameKey.String("nats"),
		semconv.MessagingOperationName(operation),
		semconv.MessagingOperationTypeKey.String(operation),
		semconv.MessagingDestinationName(r.Queue),
		semconv.MessagingMessageConversationID(r.ID),
		telemetry.RunKey.String(r.ID),
	}
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

func (r *Run) spanContext() trace.SpanContext {
	return trace.SpanContextFromContext(telemetry.Extract(context.Background(), r.root.Trace))
}

// TraceID names the run's trace. It is zero where tracing was off.
func (r *Run) TraceID() trace.TraceID { return r.spanContext().TraceID() }

// Sampled reports whether the first n jobs of the batch belong in the run's
// trace. They do if one of them is a landmark: the first 16 jobs are, and then
// eight in each doubling. So any fleet traces at most about 230 batches of a
// billion jobs, with no agreement between workers.
func (c *Claim) Sampled(n int64) bool {
	return c.Run.spanContext().IsSampled() && hasLandmark(store.Range{First: c.First, Last: c.First + n - 1})
}

func hasLandmark(jobs store.Range) bool {
	spacing := max(bits.Len64(uint64(jobs.Last))-4, 0)
	return jobs.Last>>spacing<<spacing >= jobs.First
}

// StartSpan begins the span of a worker's processing of the batch, after one
// for the time that the batch waited.
func (c *Claim) StartSpan(ctx context.Context, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	tracer, r := c.Run.client.tracing.Tracer(), &c.Run.root
	ctx = telemetry.Extract(ctx, r.Trace)
	attrs = append(attrs, attribute.Int64("clfleet.job.first", c.First), attribute.Int64("clfleet.job.last", c.Last))
	if queued := c.delivery.Time; queued.Before(c.Taken) { // the broker's clock may be ahead
		_, wait := tracer.Start(ctx, "wait in queue", trace.WithTimestamp(queued), trace.WithAttributes(attrs...))
		wait.End(trace.WithTimestamp(c.Taken))
	}
	return tracer.Start(ctx, "process "+r.Queue, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(c.Taken),
		trace.WithAttributes(attrs...), trace.WithAttributes(r.attributes("process")...),
		trace.WithAttributes(attribute.Bool("clfleet.redelivered", c.Redelivered)))
}
