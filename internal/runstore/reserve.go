package runstore

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// reserve claims room, and then sees whether it is there. In that order, two
// submitters cannot both be given the last of it.
func (l *Lease) reserve(ctx context.Context, size Size) (room, error) {
	if l.root.Transient { // it claims nothing of the disk
		if err := l.store.checkMemory(size.Inputs + size.Results); err != nil {
			return room{}, err
		}
		return room{}, l.update(ctx, func(*reservation) {})
	}
	claimErr := l.update(ctx, func(res *reservation) { res.Need = size.Inputs + size.Results })
	if claimErr != nil && !errors.Is(claimErr, records.ErrFull) {
		return room{}, claimErr
	}
	found, err := l.store.findRoom(ctx, l.root, size)
	found.first = found.first || claimErr != nil
	return found, err
}

// evict deletes the runs that are in the way, and claims their room.
func (l *Lease) evict(ctx context.Context, in *room) error {
	for _, marker := range in.evict {
		if err := l.store.evict(ctx, marker, l.root.ID); err != nil {
			return err
		}
		l.evicted = append(l.evicted, marker.ID)
	}
	if l.Run != nil {
		l.Run.mu.Lock()
		l.Run.evicted = l.evicted
		l.Run.mu.Unlock()
	}
	if in.first {
		if err := l.update(ctx, func(*reservation) {}); err != nil {
			return err
		}
	}
	*in = room{}
	if err := l.store.Records.KeepReserve(ctx); !errors.Is(err, records.ErrFull) {
		return err
	}
	return nil // a control stream may be too small for a reserve
}

// creditStep is how much room an open run asks for beyond its need, so that it seldom has to ask.
const creditStep = 1 << 30

// Spend accounts for an open run's next segment, whose inputs are already
// uploaded, and with which the run has so many jobs.
func (l *Lease) Spend(ctx context.Context, jobs int64, size Size) error {
	if l.root.Transient {
		return l.store.checkMemory(l.Run.leftovers.spend(size))
	}
	l.results += size.Results
	l.credit -= size.Inputs + size.Results
	if l.credit >= 0 {
		return nil
	}
	state, err := l.Run.State(ctx)
	if err != nil {
		return err
	}
	unwritten := max(size.Results, int64(float64(l.results)*(1-float64(state.Progress.Settled())/float64(jobs))))
	l.credit = min(creditStep, max(16*(size.Inputs+size.Results), l.results, 1<<20))
	room, err := l.reserve(ctx, Size{Inputs: size.Inputs + l.credit, Results: unwritten})
	if errors.Is(err, records.ErrFull) {
		l.credit = 0
		room, err = l.reserve(ctx, Size{Inputs: size.Inputs, Results: unwritten})
	}
	if err != nil {
		return err
	}
	return l.evict(ctx, &room)
}
