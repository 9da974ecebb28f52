// Package metrics serves OpenTelemetry instruments as Prometheus metrics. It
// uses no global, so a program that embeds a worker keeps its own metrics apart.
package metrics

import (
	"context"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/clfleet/clfleet/telemetry"
)

// New returns a provider, which the caller shuts down, and the handler for
// /metrics. That shows the provider's instruments beside the Go runtime's and
// the process's metrics. Observable instruments are read only on a scrape.
func New(ctx context.Context, service string) (*sdkmetric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, nil, fmt.Errorf("starting the Prometheus exporter: %w", err)
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithResource(telemetry.Resource(ctx, service)))
	// One bad series, such as a device name that is not UTF-8, must not hide the rest.
	return provider, promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}), nil
}
