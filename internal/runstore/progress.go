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
	// headerFreed is Outcome.Freed.
	headerFreed = "Clfleet-Freed"
	// headerCharged marks one job that broke its executor.
	headerCharged = "Clfleet-Charged"
)

func (o *Outcome) header() nats.Header {
	if len(o.Parts) == 0 {
		return nil
	}
	var p Progress
	header := nats.Header{}
	for _, part := range o.Parts {
		p.addJobs(part.Count, part.Failure)
		if part.Failure != nil && part.Failure.charged() {
			header.Set(headerCharged, "1")
		}
	}
	if o.Freed > 0 {
		header.Set(headerFreed, strconv.FormatInt(o.Freed, 10))
	}
	header.Set(headerCounts, fmt.Sprint(p.Done, p.Failed, p.Cancelled))
	return header
}

func (p *Progress) addJobs(count int64, f *Fault) {
	switch {
	case f == nil:
		p.Done += count
	case f.Code == string(executor.Cancelled):
		p.Cancelled += count
	default:
		p.Failed += count
	}
}

// Settled is the number of jobs that have an outcome.
func (p *Progress) Settled() int64 { return p.Done + p.Failed + p.Cancelled }

func (p *Progress) clone() Progress {
	copied := *p
	copied.Covered = slices.Clone(p.Covered)
	copied.Samples = slices.Clone(p.Samples)
	return copied
}

// countRecord adds a record from a run's outcomes to p, and returns the jobs
// that it settles: none for a split, and never one that an earlier record did.
func (r *Run) countRecord(ctx context.Context, p *Progress, record *records.Record) ([]Settlement, error) {
	p.Seq, p.SeqTime = record.Seq, record.Time
	p.Records++
	if record.Subject == r.Root.Key.Sealed() {
		n, err := strconv.ParseInt(record.Header.Get(records.HeaderJobs), 10, 64)
		r.grow(n, err == nil)
		return nil, nil
	}
	if p.Started.IsZero() && !r.Root.byFeeder(record) {
		p.Started = record.Time
	}
	defer p.sample(record.Time)
	jobs, counts, ok := r.parseCounts(record)
	if !ok {
		return nil, nil
	}
	var settled []Settlement
	for _, gap := range p.Covered.Gaps(jobs) {
		s := Settlement{Jobs: gap, stored: jobs, Failures: counts.Done < jobs.Count()}
		if gap != jobs {
			var err error
			counts, err = r.countPart(ctx, s)
			if err != nil {
				return nil, err
			}
		}
		p.Done, p.Failed, p.Cancelled = p.Done+counts.Done, p.Failed+counts.Failed, p.Cancelled+counts.Cancelled
		p.Covered.Add(gap)
		settled = append(settled, s)
	}
	if settled != nil {
		freed, _ := strconv.ParseUint(record.Header.Get(headerFreed), 10, 55) // none, without the header
		p.Bytes, p.Updated = max(p.Bytes+record.BodySize()-int64(freed), 0), record.Time
	}
	return settled, nil
}

// parseCounts reads the jobs and counts of an outcome with results or failures, if the record is one.
func (r *Run) parseCounts(record *records.Record) (jobs records.Range, counts Progress, ok bool) {
	jobs, err := records.ParseOutcome(record.Subject)
	if err != nil || !r.Root.Open() && jobs.Last >= r.Root.Jobs {
		return jobs, counts, false
	}
	_, err = fmt.Sscan(record.Header.Get(headerCounts), &counts.Done, &counts.Failed, &counts.Cancelled)
	return jobs, counts, err == nil && min(counts.Done, counts.Failed, counts.Cancelled) >= 0 && counts.Settled() == jobs.Count()
}

// countPart counts a settlement that is only part of its record, which the headers cannot do.
func (r *Run) countPart(ctx context.Context, s Settlement) (counts Progress, err error) {
	results, err := r.Read(ctx, s)
	for _, p := range results.Pieces {
		counts.addJobs(p.Jobs.Count(), p.Failure)
	}
	return counts, err
}

// covers reports whether every job that the run will ever have is settled in p.
func (r *Run) covers(p *Progress) bool {
	n, sealed := r.Jobs()
	return sealed && (n == 0 || p.Covered.contains(records.Range{Last: n - 1}))
}

// catchUp adds the outcomes stored since p was counted. seen, if set, is shown each record.
func (r *Run) catchUp(ctx context.Context, p *Progress, seen func(*records.Record, []Settlement) (more bool)) error {
	query := records.Query{Filter: r.Root.Key.Outcomes(), After: p.Seq, AfterTime: p.SeqTime, HeadersOnly: true}
	for record, err := range r.store.Records.Scan(ctx, query) {
		if errors.Is(err, records.ErrRewound) {
			*p = Progress{}
			return r.catchUp(ctx, p, seen)
		}
		if err != nil {
			return err
		}
		settled, err := r.countRecord(ctx, p, record)
		if err != nil {
			return err
		}
		if seen != nil && !seen(record, settled) {
			break
		}
	}
	return nil
}

// remember keeps the progress for the next reading to start from.
func (r *Run) remember(p *Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = p.clone()
}

// recall returns the later of some progress and that which was remembered.
func (r *Run) recall(p Progress) Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.progress.Seq > p.Seq {
		return r.progress.clone()
	}
	return p
}
