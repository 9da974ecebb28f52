package runstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A transient run takes the same steps as any other, in streams and a spool that
// are in memory. Its client frees each result that it has read, and the inputs of
// those jobs, so a run of any length fits.

// ErrTransient means that a transient run cannot do what was asked.
var ErrTransient = errors.New("a transient run's results are read once, by one loop of the program that submitted it")

// occupyMemory makes a transient run's streams and folder.
func (l *Lease) occupyMemory(ctx context.Context, size Size) error {
	streams, key := l.store.Records, l.root.Key
	if err := streams.OpenMemory(ctx); err != nil {
		return fmt.Errorf("a transient run needs a server that allows streams in memory: %w", err)
	}
	if err := records.Put(ctx, streams, records.Draft[bool]{Subject: key.Alive()}); err != nil {
		return err
	}
	if !l.store.spools(l.root, size) {
		return nil
	}
	streams.Access.Memory.RemoveUnoccupied()
	leave, err := streams.Access.Memory.Occupy(string(key))
	if err != nil {
		return nil //nolint:nilerr // without a folder, its bodies go through the broker
	}
	l.vacate = append(l.vacate, leave)
	stop, err := streams.Serve(&files.Access{Memory: streams.Access.Memory})
	if err == nil {
		l.vacate = append(l.vacate, stop)
	}
	return err
}

// inMemory returns ErrDeleted if the broker has lost the run's streams.
func (r *Run) inMemory(ctx context.Context) error {
	_, err := r.store.Records.Get(ctx, r.Root.Key.Alive())
	if errors.Is(err, records.ErrMissing) {
		return fmt.Errorf("%w: a transient run ends with its broker", ErrDeleted)
	}
	return err
}

// checkMemory refuses a run that would hold more than a third of this machine's memory.
func checkMemory(bytes int64) error {
	if limit := files.Memory() / 3; bytes > limit {
		return fmt.Errorf("%w: a transient run would hold %s of inputs and unread results, and may hold %s; add jobs to an open run as results are read, or store the run",
			records.ErrFull, byteCount(bytes), byteCount(limit))
	}
	return nil
}

// leftovers is what a transient run has in memory, and will not need once its results have been read.
type leftovers struct {
	reading sync.Mutex // is held by the one reader, whom the next three belong to
	read    Progress
	// What the broker has of that, since the last purge.
	records, bytes int64

	mu       sync.Mutex     // guards the rest
	segments []addedSegment // with unread results, in order
	spent    int64          // for the segment that is being added
	held     int64
	lastAdd  uint64 // the sequence of the latest segment
}

type addedSegment struct {
	jobs  records.Range
	body  records.Body
	seq   uint64
	bytes int64 // with its results
}

func (l *leftovers) spend(size Size) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spent = size.Inputs + size.Results
	return checkMemory(l.held + l.spent)
}

func (l *leftovers) add(s *Segment, seq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, addedSegment{s.Jobs, s.body, seq, l.spent})
	l.held += l.spent
	l.lastAdd = max(l.lastAdd, seq)
}

// take removes the first segments whose jobs are covered. No ticket before the sequence is still needed.
func (l *leftovers) take(covered Coverage) (done []addedSegment, needed uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.segments) > 0 && covered.contains(l.segments[0].jobs) {
		done = append(done, l.segments[0])
		l.held -= l.segments[0].bytes
		l.segments[0] = addedSegment{}
		l.segments = l.segments[1:]
	}
	if len(l.segments) > 0 {
		return done, l.segments[0].seq
	}
	return done, l.lastAdd // the last one says how many jobs there are
}

// The broker is purged after so many records or bytes.
const (
	purgeRecords = 2048
	purgeBytes   = 32 << 20
)

// Consume is Follow for a transient run. It goes on from the last settlement that
// an earlier call finished. Each one's results are freed when visit returns true.
func (r *Run) Consume(ctx context.Context, visit func(Results) bool) error {
	l := r.leftovers
	if l == nil || !l.reading.TryLock() {
		return ErrTransient
	}
	defer l.reading.Unlock()
	var results Results
	var readErr error
	err := r.follow(ctx, false, l.read.clone(), func(s Settlement) bool {
		results, readErr = r.Read(ctx, s)
		return readErr == nil && visit(results)
	}, func(p *Progress) error {
		body := results.Body
		results = Results{}
		l.read = p.clone()
		return r.free(ctx, body)
	})
	return errors.Join(readErr, err)
}

// free frees a result's body, and all else that has been done with.
func (r *Run) free(ctx context.Context, result records.Body) error {
	l, streams := r.leftovers, r.store.Records
	done, needed := l.take(l.read.Covered)
	bodies := []records.Body{result}
	for _, s := range done {
		bodies = append(bodies, s.body)
	}
	for _, body := range bodies {
		if err := body.Recycle(ctx); err != nil {
			return err
		}
		if !body.HasFiles() {
			l.bytes += body.Size()
		}
	}
	l.records++
	if l.records < purgeRecords && l.bytes < purgeBytes {
		return nil
	}
	l.records, l.bytes = 0, 0
	// Others count on from the checkpoint, whose own record must stay for that.
	if err := r.save(ctx, l.read); err != nil {
		return err
	}
	err := streams.PurgeBefore(ctx, r.Root.Key.Outcomes(), l.read.Seq)
	if err != nil || needed == 0 {
		return err
	}
	return streams.PurgeBefore(ctx, r.Root.Lane().WithReroutes().Tickets(), needed)
}
