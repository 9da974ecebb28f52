package runstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// An outcome's headers let a run be counted without reading any result.
const (
	// headerCounts is "done failed cancelled". A split has none.
	headerCounts = "Clfleet-Counts"
	// headerCharged marks one job that broke its executor.
	headerCharged = "Clfleet-Charged"
)

func (o *Outcome) header() nats.Header {
	if len(o.Parts) == 0 {
		return nil
	}
	var t Tally
	header := nats.Header{}
	for _, p := range o.Parts {
		t.addJobs(p.Count, p.Failure)
		if p.Failure != nil && p.Failure.charged() {
			header.Set(headerCharged, "1")
		}
	}
	header.Set(headerCounts, fmt.Sprint(t.Done, t.Failed, t.Cancelled))
	return header
}

func (t *Tally) addJobs(count int64, f *Fault) {
	switch {
	case f == nil:
		t.Done += count
	case f.Code == string(executor.Cancelled):
		t.Cancelled += count
	default:
		t.Failed += count
	}
}

// Settled is the number of jobs that have an outcome.
func (t *Tally) Settled() int64 { return t.Done + t.Failed + t.Cancelled }

func (t *Tally) clone() Tally {
	copied := *t
	copied.Covered = slices.Clone(t.Covered)
	copied.Marks = slices.Clone(t.Marks)
	return copied
}

// countRecord adds a record from a run's outcomes to t, and returns the jobs
// that it settles: none for a split, and never one that an earlier record did.
func (r *Run) countRecord(ctx context.Context, t *Tally, record *records.Record) ([]Settlement, error) {
	t.Seq, t.SeqTime = record.Seq, record.Time
	t.Records++
	if record.Subject == r.Root.Key.Sealed() {
		n, err := strconv.ParseInt(record.Header.Get(records.HeaderJobs), 10, 64)
		r.grow(n, err == nil)
		return nil, nil
	}
	byFeeder := r.Root.Fed && record.Subject == r.Root.Key.Outcome(r.Root.all())
	if t.Started.IsZero() && !byFeeder {
		t.Started = record.Time
	}
	defer t.mark(record.Time)
	jobs, counts, ok := r.parseCounts(record)
	if !ok {
		return nil, nil
	}
	var settled []Settlement
	for _, gap := range t.Covered.gaps(jobs) {
		s := Settlement{Jobs: gap, stored: jobs, failures: counts.Done < jobs.Count()}
		if gap != jobs {
			var err error
			counts, err = r.countPart(ctx, s)
			if err != nil {
				return nil, err
			}
		}
		t.Done, t.Failed, t.Cancelled = t.Done+counts.Done, t.Failed+counts.Failed, t.Cancelled+counts.Cancelled
		t.Covered.add(gap)
		settled = append(settled, s)
	}
	if settled != nil {
		t.Bytes, t.Updated = t.Bytes+record.BodySize(), record.Time
	}
	return settled, nil
}

// parseCounts reads the jobs and counts of an outcome with results or failures, if the record is one.
func (r *Run) parseCounts(record *records.Record) (jobs records.Range, counts Tally, ok bool) {
	jobs, err := records.ParseOutcome(record.Subject)
	if err != nil || !r.Root.Open() && jobs.Last >= r.Root.Jobs {
		return jobs, counts, false
	}
	_, err = fmt.Sscan(record.Header.Get(headerCounts), &counts.Done, &counts.Failed, &counts.Cancelled)
	return jobs, counts, err == nil && min(counts.Done, counts.Failed, counts.Cancelled) >= 0 && counts.Settled() == jobs.Count()
}

// countPart counts a settlement that is only part of its record, which the headers cannot do.
func (r *Run) countPart(ctx context.Context, s Settlement) (counts Tally, err error) {
	results, err := r.Read(ctx, s)
	for _, p := range results.Pieces {
		counts.addJobs(p.Jobs.Count(), p.Failure)
	}
	return counts, err
}

// covers reports whether every job that the run will ever have is settled in t.
func (r *Run) covers(t *Tally) bool {
	n, sealed := r.Jobs()
	return sealed && (n == 0 || t.Covered.contains(records.Range{Last: n - 1}))
}

// catchUp adds the outcomes stored since t was counted. seen, if set, is shown each record.
func (r *Run) catchUp(ctx context.Context, t *Tally, seen func(*records.Record, []Settlement) (more bool)) error {
	query := records.Query{Filter: r.Root.Key.Outcomes(), After: t.Seq, AfterTime: t.SeqTime, HeadersOnly: true}
	for record, err := range r.store.Records.Scan(ctx, query) {
		if errors.Is(err, records.ErrRewound) {
			*t = Tally{}
			return r.catchUp(ctx, t, seen)
		}
		if err != nil {
			return err
		}
		settled, err := r.countRecord(ctx, t, record)
		if err != nil {
			return err
		}
		if seen != nil && !seen(record, settled) {
			break
		}
	}
	return nil
}

// remember keeps a tally for the next reading to start from.
func (r *Run) remember(t *Tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally = t.clone()
}

// recall returns the later of a tally and the one that was remembered.
func (r *Run) recall(t Tally) Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tally.Seq > t.Seq {
		return r.tally.clone()
	}
	return t
}
