package jobs

import (
	"context"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

const watchEvery = 2 * time.Second

// Watch looks at the run whenever its Outcomes have yielded nothing for a while, and
// calls waiting with each new reason that it has to wait. It does so until stop is called.
func (r *Run) Watch(ctx context.Context, waiting func(reason string)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watch := func() (err error) {
		defer panics.Recover(&err)
		var reason string
		for before := r.yielded.Load(); records.Sleep(ctx, watchEvery) == nil; {
			if now := r.yielded.Load(); now != before {
				before, reason = now, ""
			} else if status, err := r.Status(ctx); err == nil && status.Waiting != reason {
				if reason = status.Waiting; reason != "" {
					waiting(reason)
				}
			}
		}
		return nil
	}
	watcher.Go(func() { panics.Log(r.client.Conn().Logger(), watch()) })
	return func() {
		cancel()
		watcher.Wait()
	}
}
