package runstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A run that has folders for its results is given room on their disks. A worker that can
// write in none of them sends its results through the broker, which may be far smaller.

// CheckFolders returns why this process must send large results through the broker, if the run's room did not allow for that.
func (r *Run) CheckFolders() error {
	hasFolders := r.Root.Spooled || r.Root.Place.Folder != ""
	if !hasFolders || r.Root.Transient || r.Root.OutputBytes < threshold.SpooledBytes {
		return nil
	}
	return r.store.Records.TryResults(r.Root.Key, r.Access, r.Root.Results())
}

// ClaimBroker claims room in the broker for all results that the run still lacks, or returns records.ErrFull.
// A run that filled the broker would stop all others.
func (r *Run) ClaimBroker(ctx context.Context) error {
	state, err := r.State(ctx)
	if err != nil || state.reservation == nil {
		return err
	}
	used, limit, err := r.store.Records.Capacity(ctx, false)
	if err != nil {
		return err
	}
	need := state.unsettledShare(r.Root.OutputBytes)
	if free := int64(float64(limit)*highWater) - used; need > free {
		oldest, err := r.store.oldestFetched(ctx, need-free, r.Root.ReplayOf)
		if err != nil {
			return err
		}
		if oldest == nil {
			return fmt.Errorf("%w: %s of results, and room for %s", records.ErrFull, byteCount(need), byteCount(free))
		}
		// One at a time, since its bytes may have been in the spool.
		if err := r.store.evict(ctx, oldest[0], r.Root.ID); err != nil {
			return err
		}
		return r.ClaimBroker(ctx)
	}
	res := state.reservation.head
	if res.State != stored || res.Need >= r.Root.OutputBytes {
		return nil
	}
	res.Need += r.Root.OutputBytes
	_, err = records.Swap(ctx, r.store.Records, records.Draft[reservation]{Subject: res.Key.Reservation(), Head: res}, state.reservation.record.Seq)
	if errors.Is(err, records.ErrTaken) { // another worker has claimed it, or the run has ended
		return nil
	}
	return err
}
