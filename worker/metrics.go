package worker

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

// metrics counts as batches end. All else is read only when someone asks.
type metrics struct {
	jobs     metric.Int64Counter
	splits   metric.Int64Counter
	duration metric.Float64Histogram
	observer metric.Registration
}

func newMetrics(w *Worker, provider metric.MeterProvider) (*metrics, error) {
	meter, m := provider.Meter(telemetry.Scope), &metrics{}
	var errs [4]error
	m.jobs, errs[0] = meter.Int64Counter("clfleet.jobs", metric.WithDescription("Jobs that this worker settled, by outcome."))
	m.splits, errs[1] = meter.Int64Counter("clfleet.splits", metric.WithDescription("Batches that this worker split."))
	m.duration, errs[2] = meter.Float64Histogram("clfleet.batch.duration", metric.WithUnit("s"),
		metric.WithDescription("Time from taking a batch to having stored its outcome."),
		metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600))
	m.observer, errs[3] = observe(w, meter)
	return m, errors.Join(errs[:]...)
}

func (m *metrics) close() error {
	if m == nil || m.observer == nil {
		return nil
	}
	return m.observer.Unregister()
}

func (b *batch) labels() metric.MeasurementOption {
	return metric.WithAttributes(attribute.String("device", b.device.info.ID), attribute.String("queue", b.run.Root.Queue))
}

func (m *metrics) settled(b *batch, count int64, f *jobs.Failure) {
	outcome := "succeeded"
	if f != nil {
		outcome = string(f.Code)
	} else {
		b.device.worker.untold.Add(count)
	}
	m.jobs.Add(b.storing, count, b.labels(), metric.WithAttributes(attribute.String("outcome", outcome)))
}

func (m *metrics) handled(b *batch) {
	if b.trace.children > 0 {
		m.splits.Add(b.storing, 1, b.labels())
		return
	}
	m.duration.Record(b.storing, time.Since(b.claim.Taken).Seconds(), b.labels())
}

// observe registers the readings of devices and of the backlog.
func observe(w *Worker, meter metric.Meter) (metric.Registration, error) {
	instruments := map[*reading]metric.Float64Observable{}
	var all []metric.Observable
	for _, r := range readings {
		var err error
		if unit, about := metric.WithUnit(r.unit), metric.WithDescription(r.about); r.counter {
			instruments[r], err = meter.Float64ObservableCounter(r.name, unit, about)
		} else {
			instruments[r], err = meter.Float64ObservableGauge(r.name, unit, about)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, instruments[r])
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		report := func(common ...attribute.KeyValue) reporter {
			return func(r *reading, value float64, labels ...attribute.KeyValue) {
				o.ObserveFloat64(instruments[r], value, metric.WithAttributes(common...), metric.WithAttributes(labels...))
			}
		}
		for _, d := range w.Info(ctx).Devices {
			reportDevice(report(attribute.String("device", d.Info.ID)), d)
		}
		// Without the broker the backlog is absent, not zero, and /readyz says why.
		if runs, err := w.backlogs(ctx); err == nil {
			reportBacklog(report(), w.queues, runs)
		}
		return nil
	}, all...)
}
