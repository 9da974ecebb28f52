package worker

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
)

// runBacklog is what is left of one run.
type runBacklog struct {
	queue string
	jobs  int64
	rate  float64
	time  time.Duration
}

func (w *Worker) backlogs(ctx context.Context) (all []runBacklog, err error) {
	defer func() { panics.Log(w.log, err) }()
	defer panics.Recover(&err)
	ids, err := w.store.Reserved(ctx)
	if err != nil {
		return nil, err
	}
	now, err := w.store.Records.Now(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		var state runstore.State
		run, err := w.store.Run(ctx, id)
		if err == nil {
			state, err = run.State(ctx)
		}
		if runstore.Gone(err) || state.Phase == runstore.Complete {
			continue
		}
		if err != nil {
			return nil, err
		}
		left := runBacklog{queue: run.Root.Queue, jobs: state.Jobs - state.Progress.Settled()}
		left.rate, left.time = state.Progress.RecentRate(state.Jobs, now)
		all = append(all, left)
	}
	return all, nil
}

func reportBacklog(report reporter, queues []string, runs []runBacklog) {
	for _, queue := range queues {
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
func backlog(queue string, runs []runBacklog) (left int64, seconds float64, known bool) {
	var rate float64
	var unrated int64
	for _, r := range runs {
		if r.queue != queue {
			continue
		}
		left += r.jobs
		rate += r.rate
		seconds = max(seconds, r.time.Seconds())
		if r.rate == 0 {
			unrated += r.jobs
		}
	}
	if rate > 0 {
		seconds += float64(unrated) / rate
	}
	return left, seconds, rate > 0 || left == 0
}
