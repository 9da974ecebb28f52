package worker

import (
	"context"

	"go.opentelemetry.io/otel/attribute"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// reportBacklog reports nothing without the broker. The backlog is then absent, not zero, and /readyz says why.
func (w *Worker) reportBacklog(ctx context.Context, report reporter) {
	runs, err := w.client.Unfinished(ctx)
	if err != nil {
		panics.Log(w.log, err)
		return
	}
	for _, queue := range w.queues {
		left, seconds, known := backlog(queue, runs)
		report(backlogJobs, float64(left), attribute.String("queue", queue))
		if known {
			report(backlogTime, seconds, attribute.String("queue", queue))
		}
	}
}

// backlog takes the time left from the run that will end last: each run's rate
// already reflects its share of the fleet. Runs that have no rate yet are
// thought to go at the queue's.
func backlog(queue string, runs []jobs.Status) (left int64, seconds float64, known bool) {
	var rate float64
	var unrated int64
	for _, r := range runs {
		if r.Queue != queue {
			continue
		}
		unsettled := r.Jobs - r.Done - r.Failed - r.Cancelled
		left += unsettled
		rate += r.Rate
		seconds = max(seconds, r.Left.Seconds())
		if r.Rate == 0 {
			unrated += unsettled
		}
	}
	if rate > 0 {
		seconds += float64(unrated) / rate
	}
	return left, seconds, rate > 0 || left == 0
}
