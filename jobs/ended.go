package jobs

import (
	"context"
	"time"

	"github.com/clfleet/clfleet/internal/runstore"
)

// DeleteEnded deletes the runs whose last job ended before a time or, for the
// zero time, all that have ended. It returns their ids, also with an error.
func (c *Client) DeleteEnded(ctx context.Context, before time.Time) (deleted []string, err error) {
	runs, err := c.Runs(ctx, RunFilter{})
	if err != nil {
		return nil, err
	}
	for _, s := range runs {
		if !s.State.Final() || !before.IsZero() && !s.Updated.Before(before) {
			continue
		}
		r, err := c.Run(ctx, s.Run)
		if err == nil && !r.Created().Equal(s.Created) {
			continue // the id is a new run's by now
		}
		if err == nil {
			err = r.Delete(ctx)
		}
		if err == nil {
			deleted = append(deleted, s.Run)
		} else if !runstore.Gone(err) {
			return deleted, err
		}
	}
	return deleted, nil
}
