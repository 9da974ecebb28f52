package worker

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

const (
	// tracedTroubles is how many of a run's failures and retries a device adds to the sampled batches.
	tracedTroubles = 16
	// profileEvery is how many of a device's sampled batches there are to one that is timed on its clock.
	profileEvery = 16
)

// batchTrace notes what happens to a batch. Spans are made from it afterwards,
// so that a batch that goes wrong is traced even if it was not sampled.
type batchTrace struct {
	sampled  bool
	spans    []executor.Span
	troubles []trouble
	result   *executor.Result
	failure  *jobs.Failure
	children int
	passed   bool // to other classes of device
}

type trouble struct {
	at   time.Time
	what string
}

func (t *batchTrace) span(name string, start time.Time) {
	t.spans = append(t.spans, executor.Span{Name: name, Start: start, End: time.Now()})
}

func (t *batchTrace) trouble(what string) { t.troubles = append(t.troubles, trouble{time.Now(), what}) }

// profiled reports whether the batch's steps should be timed for the trace.
func (b *batch) profiled() bool {
	return b.trace.sampled && b.estimate.traced.Add(1)%profileEvery == 1
}

func (t *batchTrace) record(b *batch, err error) {
	if b.claim.IsDirect() { // it has no run to keep a trace
		return
	}
	if err != nil {
		t.trouble("handed back: " + err.Error())
	}
	troubled := t.failure != nil || len(t.troubles) > 0
	if !t.sampled && (!troubled || b.estimate.troubles.Add(1) > tracedTroubles) {
		return
	}
	w := b.device.worker
	ctx, span := b.claim.StartSpan(b.storing, w.tracer, telemetry.WorkerKey.String(w.id), telemetry.DeviceKey.String(b.device.label()))
	defer span.End()
	if t.passed {
		span.SetAttributes(attribute.Bool("clfleet.passed", true))
	}
	if t.children > 0 {
		span.SetAttributes(attribute.Int("clfleet.split", t.children))
	}
	for _, e := range t.troubles {
		span.AddEvent("retry", trace.WithTimestamp(e.at), trace.WithAttributes(attribute.String("clfleet.cause", e.what)))
	}
	if t.failure != nil {
		span.SetAttributes(semconv.ErrorTypeKey.String(string(t.failure.Code)))
		span.SetStatus(codes.Error, t.failure.Message[:min(len(t.failure.Message), 1024)])
	}
	if t.result != nil {
		span.SetAttributes(attribute.Int64("clfleet.launches", t.result.Launches), attribute.Bool("clfleet.fused", t.result.Fused))
		t.spans = append(t.spans, t.result.Spans...)
	}
	for _, s := range t.spans {
		_, child := w.tracer.Start(ctx, s.Name, trace.WithTimestamp(s.Start))
		if s.Device {
			child.SetAttributes(telemetry.QueueKey.Int(s.Queue))
		}
		if s.More > 0 {
			child.SetAttributes(telemetry.SummedKey.Int(1 + s.More))
		}
		child.End(trace.WithTimestamp(s.End))
	}
}

// label names a device in outcomes and traces, with the driver: that is what a replay is compared across.
func (d *device) label() string {
	return d.info.Name + " (" + d.info.ID + ", driver " + d.info.Driver + ")"
}
