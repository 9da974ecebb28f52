package runstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A transient run takes the same steps as any other, in streams and a spool that
// are in memory. Its client frees each result that it has read, and the inputs of
// those jobs, so a run of any length fits.

var (
	// ErrTransient means that a transient run cannot do what was asked.
	ErrTransient = errors.New("a transient run's results are read once, by one loop of the program that submitted it")
	// ErrNoMemory means that the broker can have no transient run.
	ErrNoMemory = errors.New("a transient run needs a server that allows streams in memory")
	// ErrLost means that a transient run has gone with the broker's memory.
	ErrLost = fmt.Errorf("%w: a transient run ends with its broker", ErrDeleted)
)

// occupyMemory makes a transient run's streams and folder.
func (l *Lease) occupyMemory(ctx context.Context) error {
	streams, key := l.store.Records, l.root.Key
	if err := streams.OpenMemory(ctx); l.store.Outage(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrNoMemory, err)
	}
	if err := records.Put(ctx, streams, records.Draft[bool]{Subject: key.Alive()}); err != nil {
		return err
	}
	if streams.Access.Memory.Dir == "" {
		return nil
	}
	l.store.RemoveAbandoned(ctx)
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

// RemoveAbandoned deletes the transient runs of this machine's processes that died, so that no later
// program works on them. What it misses, the fleet deletes once the reservation is stale.
func (s *Store) RemoveAbandoned(ctx context.Context) {
	for _, key := range s.Records.Access.Memory.RemoveUnoccupied() {
		if res, _, err := records.Read[reservation](ctx, s.Records, records.Key(key).Reservation()); err == nil && res.State != tombstone {
			_ = s.erase(ctx, res.ID, res.Key)
		}
	}
}

// inMemory returns ErrLost if the broker has lost the run's streams.
func (r *Run) inMemory(ctx context.Context) error {
	_, err := r.store.Records.Get(ctx, r.Root.Key.Alive())
	if errors.Is(err, records.ErrMissing) {
		return ErrLost
	}
	return err
}

// checkMemory refuses a run that would hold more than the MemoryLimit.
func (s *Store) checkMemory(bytes int64) error {
	if bytes > s.MemoryLimit {
		return fmt.Errorf("%w: a transient run would hold %s of inputs and unread results, and may hold %s; add jobs to an open run as results are read, or store the run",
			records.ErrFull, byteCount(bytes), byteCount(s.MemoryLimit))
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

// spend returns the bytes that are held with the next segment.
func (l *leftovers) spend(size Size) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spent = size.Inputs + size.Results
	return l.held + l.spent
}

func (l *leftovers) add(s *Segment, seq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, addedSegment{s.Jobs, s.body, seq, l.spent})
	l.held += l.spent
	l.lastAdd = max(l.lastAdd, seq)
}

// take removes the segments whose jobs are covered. No ticket before the sequence is still needed.
func (l *leftovers) take(covered Coverage) (done []addedSegment, needed uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// One slow job must not keep the inputs of all that come after it.
	l.segments = slices.DeleteFunc(l.segments, func(s addedSegment) bool {
		if !covered.contains(s.jobs) {
			return false
		}
		done = append(done, s)
		l.held -= s.bytes
		return true
	})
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
		whole := results
		if readErr == nil && !results.Body.HasFiles() { // a restart of the broker must not leave visit with half of them
			var data []byte
			data, readErr = results.Body.Slice(ctx, 0, results.Body.Size())
			whole.Body = records.Inline(data)
		}
		return readErr == nil && visit(whole)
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
