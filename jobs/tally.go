package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// coverage is a set of jobs, as ranges in order that do not touch.
type coverage []store.Range

// search returns the index of the first range that ends at job or later.
func (c coverage) search(job int64) int {
	return sort.Search(len(c), func(i int) bool { return c[i].Last >= job })
}

func (c coverage) contains(r store.Range) bool {
	i := c.search(r.First)
	return i < len(c) && c[i].Contains(r)
}

// add adds r and reports true, unless one of its jobs is in the set already.
func (c *coverage) add(r store.Range) bool {
	set := *c
	from := set.search(r.First)
	to := from
	if to < len(set) && set[to].First <= r.Last {
		return false
	}
	if to < len(set) && set[to].First == r.Last+1 {
		r.Last, to = set[to].Last, to+1
	}
	if from > 0 && set[from-1].Last+1 == r.First {
		r.First, from = set[from-1].First, from-1
	}
	*c = slices.Replace(set, from, to, r)
	return true
}

// An outcome's headers let a status be counted without reading any result.
const (
	// headerCounts is "done failed cancelled". A split has none.
	headerCounts = "Clfleet-Counts"
	// headerCharged marks one job that broke its executor.
	headerCharged = "Clfleet-Charged"
)

func (o *outcome) header() nats.Header {
	if len(o.Parts) == 0 {
		return nil
	}
	var done, failed, cancelled int64
	header := nats.Header{}
	for _, p := range o.Parts {
		switch {
		case p.Failure == nil:
			done += p.Count
		case p.Failure.Code == string(executor.Cancelled):
			cancelled += p.Count
		default:
			if failed += p.Count; p.Failure.charged() {
				header.Set(headerCharged, "1")
			}
		}
	}
	header.Set(headerCounts, fmt.Sprint(done, failed, cancelled))
	return header
}

func (t *tally) covered() int64 { return t.Done + t.Failed + t.Cancelled }

// countOutcome adds a record from a run's outcomes to t. It returns the jobs that the
// record settles, and false for a split or whatever else settles none.
func (r *Run) countOutcome(t *tally, record *store.Record) (store.Range, bool) {
	t.Seq = record.Seq
	if record.Subject == r.root.Key.Sealed() {
		n, err := strconv.ParseInt(record.Header.Get(store.HeaderJobs), 10, 64)
		r.grow(n, err == nil)
		return store.Range{}, false
	}
	jobs, err := store.ParseOutcome(record.Subject)
	if err != nil {
		return jobs, false
	}
	if t.Started.IsZero() {
		t.Started = record.Time
	}
	var done, failed, cancelled uint64
	if _, err := fmt.Sscan(record.Header.Get(headerCounts), &done, &failed, &cancelled); err != nil ||
		done+failed+cancelled != uint64(jobs.Count()) || r.root.Jobs > 0 && jobs.Last >= r.root.Jobs || !t.Covered.add(jobs) {
		return jobs, false
	}
	t.Done, t.Failed, t.Cancelled = t.Done+int64(done), t.Failed+int64(failed), t.Cancelled+int64(cancelled)
	t.Bytes, t.Updated = t.Bytes+record.BodySize(), record.Time
	return jobs, true
}

// covers reports whether every job that the run will ever have is settled in t.
func (r *Run) covers(t *tally) bool {
	n, sealed := r.Jobs()
	return sealed && (n == 0 || t.Covered.contains(store.Range{Last: n - 1}))
}

// remember keeps t if it is newer than the tally in memory, and returns a copy of the newer.
func (r *Run) remember(t tally) tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.Seq > r.latest.Seq {
		r.latest = t
		r.latest.Covered = slices.Clone(t.Covered)
	}
	t = r.latest
	t.Covered = slices.Clone(t.Covered)
	return t
}

// checkpointEvery is how many outcomes it takes to make a checkpoint worth its write.
const checkpointEvery = 256

// tally counts the run's outcomes, from the last checkpoint on. The first to
// find a run complete says so in a checkpoint, and frees its hold.
func (r *Run) tally(ctx context.Context) (t tally, complete bool, err error) {
	s, key := r.client.store, r.root.Key
	saved, _, err := store.Read[tally](ctx, s, key.Checkpoint())
	if Unreadable(err) {
		saved = tally{}
	} else if err != nil {
		return t, false, err
	}
	if _, _, err = r.count(ctx); err != nil {
		return t, false, err
	}
	if saved.Seq > 0 && r.covers(&saved) {
		return saved, true, nil
	}
	read := 0
	if t = r.remember(saved); !r.covers(&t) {
		for record, err := range s.Scan(ctx, store.Query{Filter: key.Outcomes(), After: t.Seq, HeadersOnly: true}) {
			if err != nil {
				return t, false, err
			}
			r.countOutcome(&t, record)
			read++
		}
		r.remember(t)
	}
	if complete = r.covers(&t); complete {
		err = s.Purge(ctx, key.Hold())
	}
	if err == nil && (complete || read >= checkpointEvery) {
		if err = store.Put(ctx, s, store.Draft[tally]{Subject: key.Checkpoint(), Key: key, Head: t}); errors.Is(err, ErrFull) {
			err = nil // a checkpoint only saves time
		}
	}
	return t, complete, err
}
