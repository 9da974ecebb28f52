package jobs

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
)

// RunFilter chooses among the stored runs. Its zero value chooses all.
type RunFilter struct {
	Limit  int
	Since  time.Time
	Search string  // a part of the id or the name, in either letter case
	States []State // any of these
}

// Matches reports whether a run passes the filter's Search and States.
func (f RunFilter) Matches(s Status) bool {
	return f.finds(s.Run, s.Name) && (len(f.States) == 0 || slices.Contains(f.States, s.State))
}

func (f RunFilter) finds(id, name string) bool {
	text := strings.ToLower(f.Search)
	return strings.Contains(strings.ToLower(id), text) || strings.Contains(strings.ToLower(name), text)
}

// admits reports whether a run that has ended, or one that has not, can pass the filter.
func (f RunFilter) admits(ended bool) bool {
	return len(f.States) == 0 || slices.ContainsFunc(f.States, func(s State) bool { return s.Final() == ended })
}

// Runs returns the status of stored runs, newest first.
func (c *Client) Runs(ctx context.Context, filter RunFilter) ([]Status, error) {
	if !filter.admits(true) {
		return c.unfinished(ctx, filter)
	}
	fleet, seen := c.newSurvey(ctx), map[string]bool{}
	var found []Status
	// Look further back until enough have passed the filter.
	for limit := filter.Limit; ; limit *= 4 {
		ids, err := c.store.Newest(ctx, limit, filter.Since)
		if err != nil {
			return nil, err
		}
		all := limit <= 0 || len(ids) < limit
		ids = slices.DeleteFunc(ids, func(id string) bool { return seen[id] })
		for _, id := range ids {
			seen[id] = true
		}
		more, err := c.statuses(ctx, ids, filter, fleet)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
		if all || len(found) >= filter.Limit {
			return newest(found, filter.Limit), nil
		}
	}
}

// Unfinished returns the status of the runs that still have jobs to run, or may get some, newest first.
func (c *Client) Unfinished(ctx context.Context) ([]Status, error) {
	return c.unfinished(ctx, RunFilter{States: []State{Queued, Running, Waiting}})
}

func (c *Client) unfinished(ctx context.Context, filter RunFilter) ([]Status, error) {
	ids, err := c.store.Reserved(ctx)
	if err != nil {
		return nil, err
	}
	found, err := c.statuses(ctx, ids, filter, c.newSurvey(ctx))
	return newest(found, filter.Limit), err
}

func newest(runs []Status, limit int) []Status {
	slices.SortStableFunc(runs, func(a, b Status) int { return b.Created.Compare(a.Created) })
	if limit > 0 && limit < len(runs) {
		return runs[:limit]
	}
	return runs
}

// statuses leaves out the runs that fail the filter, are gone, or cannot be read by this release.
func (c *Client) statuses(ctx context.Context, ids []string, filter RunFilter, fleet *survey) ([]Status, error) {
	all := make([]Status, len(ids))
	err := panics.Each(len(ids), 16, func(i int) (err error) {
		all[i], err = c.statusIf(ctx, ids[i], filter, fleet)
		if runstore.Gone(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(s Status) bool { return s.Run == "" || !filter.Matches(s) }), nil
}

// statusIf returns the zero Status as soon as it is clear that a run fails the filter.
func (c *Client) statusIf(ctx context.Context, id string, filter RunFilter, fleet *survey) (Status, error) {
	r, err := c.Run(ctx, id)
	if err != nil || r.Created().Before(filter.Since) || !filter.finds(id, r.stored.Root.Graph.Name) {
		return Status{}, err
	}
	state, err := r.stored.State(ctx)
	if err != nil || !filter.admits(state.Phase == runstore.Complete) {
		return Status{}, err
	}
	return r.status(ctx, state, fleet)
}
