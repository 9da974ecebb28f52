package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

const pageSize = 25

// page is some of the runs that a search finds.
type page struct {
	Now    time.Time     `json:"now"`
	Runs   []jobs.Status `json:"runs"`   // null until the poller has read the store
	Number int           `json:"number"` // the one that was asked for, or else the last; counted from 0
	First  int           `json:"first"`  // of its runs, counted from 0
	More   bool          `json:"more"`
}

// query asks for enough runs to fill a page, counted from 0.
type query struct {
	search string
	state  jobs.State // empty for any
	page   int
}

func (q query) filter() jobs.RunFilter {
	f := jobs.RunFilter{Search: q.search, Limit: (q.page+1)*pageSize + 1}
	if q.state != "" {
		f.States = []jobs.State{q.state}
	}
	return f
}

// lists pages through runs. The poller has those that are unfinished, and the store is searched for the rest.
type lists struct {
	fleet *poller
	ended *cache[query, []jobs.Status]
}

func newLists(serving context.Context, fleet *poller) lists {
	read := func(ctx context.Context, q query, _ []jobs.Status) ([]jobs.Status, error) {
		filter := q.filter()
		if q.state == "" {
			filter.States = []jobs.State{jobs.Succeeded, jobs.Failed, jobs.Cancelled}
		} else if !q.state.Final() {
			return nil, nil
		}
		return fleet.client.Runs(ctx, filter)
	}
	return lists{fleet, newCache(serving, 32, read, fleet.listed)}
}

func (l lists) page(r *http.Request) (page, error) {
	number, _ := strconv.ParseUint(r.FormValue("page"), 10, 20) // the first, unless it is given
	q := query{r.FormValue("search"), jobs.State(r.FormValue("state")), int(number)}
	ended, err := l.ended.get(q)
	store := l.fleet.lastStore()
	if err != nil || store.listed.IsZero() {
		return page{}, err
	}
	filter := q.filter()
	runs := slices.DeleteFunc(arrange(store, ended), func(s jobs.Status) bool { return !filter.Matches(s) })
	shown := min(q.page, max(len(runs)-1, 0)/pageSize)
	runs = runs[shown*pageSize:]
	return page{
		Now: time.Now(), Runs: append([]jobs.Status{}, runs[:min(len(runs), pageSize)]...),
		Number: shown, First: shown * pageSize, More: len(runs) > pageSize,
	}, nil
}

// arrange puts the runs that have begun first, then the queued, then the ended. Each
// kind is newest first, and a run that ended lately counts as new, so that it stays in view.
func arrange(s store, ended []jobs.Status) []jobs.Status {
	unfinished := slices.Clone(s.unfinished)
	rank := map[jobs.State]int{jobs.Queued: 1}
	slices.SortStableFunc(unfinished, func(a, b jobs.Status) int { return cmp.Compare(rank[a.State], rank[b.State]) })

	age := func(run jobs.Status) time.Time {
		if slices.ContainsFunc(s.lately, func(l jobs.Status) bool { return l.Run == run.Run }) {
			return run.Updated
		}
		return run.Created
	}
	ended = slices.Concat(s.lately, without(ended, slices.Concat(s.lately, unfinished)))
	slices.SortStableFunc(ended, func(a, b jobs.Status) int { return age(b).Compare(age(a)) })
	return append(unfinished, ended...)
}
