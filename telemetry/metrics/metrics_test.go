package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.opentelemetry.io/otel/metric"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/telemetry/metrics"
)

func TestEachProviderHasItsOwnPage(t *testing.T) {
	for range 2 {
		provider, handler, err := metrics.New(t.Context(), "worker")
		must.Succeed(t, err)
		jobs, err := provider.Meter("test").Int64Counter("clfleet.jobs", metric.WithDescription("Jobs run."))
		must.Succeed(t, err)
		jobs.Add(t.Context(), 3)

		page := httptest.NewRecorder()
		handler.ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
		for _, want := range []string{"\nclfleet_jobs_total 3\n", "\ngo_goroutines ", `service_name="worker"`} {
			if !strings.Contains(page.Body.String(), want) {
				t.Errorf("%q is not in\n%s", want, page.Body)
			}
		}
		if problems, err := promlint.New(page.Body).Lint(); err != nil || len(problems) > 0 {
			t.Errorf("promtool would say %v, %v", problems, err)
		}
	}
}
