package intake

import (
	"context"
	"math/bits"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/telemetry"
)

// Sampled reports whether the first n jobs of the batch belong in the run's
// trace. They do if one of them is sampled: the first 16 jobs are, and then
// eight in each doubling. So any fleet traces at most about 230 batches of a
// billion jobs, with no agreement between workers.
func (c *Claim) Sampled(n int64) bool {
	return c.direct == nil && c.Run.Root.SpanContext().IsSampled() && hasSampledJob(c.first(n))
}

func hasSampledJob(jobs records.Range) bool {
	spacing := max(bits.Len64(uint64(jobs.Last))-4, 0)
	return jobs.Last>>spacing<<spacing >= jobs.First
}

// StartSpan begins the span of a worker's processing of the batch, after one
// for the time that the batch waited.
func (c *Claim) StartSpan(ctx context.Context, tracer trace.Tracer, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	r := &c.Run.Root
	ctx = telemetry.Extract(ctx, r.Trace)
	attrs = append(attrs, telemetry.FirstJobKey.Int64(c.Jobs.First), telemetry.LastJobKey.Int64(c.Jobs.Last))
	if queued := c.delivery.Time; queued.Before(c.Taken) { // the broker's clock may be ahead
		_, wait := tracer.Start(ctx, "wait in queue", trace.WithTimestamp(queued), trace.WithAttributes(attrs...))
		wait.End(trace.WithTimestamp(c.Taken))
	}
	return tracer.Start(ctx, "process "+r.Queue, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(c.Taken),
		trace.WithAttributes(attrs...), trace.WithAttributes(r.Attributes("process")...),
		trace.WithAttributes(attribute.Bool("clfleet.redelivered", c.Redelivered)))
}
