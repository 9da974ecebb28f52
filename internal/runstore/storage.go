package runstore

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Size is the bytes that a run takes.
type Size struct{ Inputs, Results int64 }

const (
	// highWater is the share of the store that runs may claim. A full store
	// would also refuse the splits and results that drain it.
	highWater = 0.9
	// uploadWater is the share that an upload may fill while the runs that it will replace are still there.
	uploadWater = 0.97
)

// room is what it takes for a run to fit.
type room struct {
	evict []fetchedMarker // fetched runs, oldest first
	first bool            // they must go even before the inputs are uploaded
}

// findRoom returns how a run can fit beside all that other runs have been promised, or ErrFull.
func (s *Store) findRoom(ctx context.Context, root *Root, size Size) (room, error) {
	now, err := s.Records.Now(ctx)
	if err != nil {
		return room{}, err
	}
	others, err := s.reconcileRuns(ctx, now, false)
	if err != nil {
		return room{}, err
	}
	others = slices.DeleteFunc(others, func(res reservation) bool { return res.Key == root.Key })
	var limit, free int64
	short := func(promised func(reservation) (int64, error)) (int64, error) {
		var used, all int64
		for _, res := range others {
			need, err := promised(res)
			if err != nil {
				return 0, err
			}
			all += need
		}
		used, limit, err = s.capacity(ctx, root, size)
		free = int64(float64(limit)*highWater) - used - all
		return size.Inputs + size.Results - free, err
	}
	missing, err := short(func(res reservation) (int64, error) { return res.Need, nil })
	if err == nil && missing > 0 {
		// Reservations overstate: what a run has already written is counted as used too.
		missing, err = short(func(res reservation) (int64, error) { return s.unwritten(ctx, res, root.ID) })
	}
	if err != nil || missing <= 0 {
		return room{}, err
	}
	evict, err := s.oldestFetched(ctx, missing, root.ReplayOf)
	if err == nil && evict == nil {
		err = fmt.Errorf("%w: the run needs %s (%s of inputs, %s of results) and there is room for %s; `submit delete` frees a run's storage", records.ErrFull,
			byteCount(size.Inputs+size.Results), byteCount(size.Inputs), byteCount(size.Results), byteCount(free))
	}
	return room{evict: evict, first: size.Inputs > free+int64(float64(limit)*(uploadWater-highWater))}, err
}

// capacity is records.Streams.Capacity with the spool's room, where a run would use that.
func (s *Store) capacity(ctx context.Context, root *Root, size Size) (used, limit int64, err error) {
	used, limit, err = s.Records.Capacity(ctx, root.Open())
	spool := s.Records.Access.Disk
	if err != nil || spool.Dir == "" {
		return used, limit, err
	}
	folder := spool.Dir
	if s.Conn.HasOwnSpool() {
		folder = filepath.Dir(folder) // the spool is made when it is first needed
	} else if !s.spools(root, size) || float64(used) > float64(limit)*highWater {
		return used, limit, nil
	}
	// The disk is asked, since the embedded broker's limit lags behind one that has just been filled or freed.
	room := disk.Of(folder).Room()
	if s.Conn.StoreLimit() < broker.Unbounded { // only that needs the spool's files counted
		spooled, err := spool.Used()
		if err != nil {
			return 0, 0, err
		}
		used += spooled
	}
	return used, min(used+room, s.Conn.StoreLimit()), nil
}

func byteCount(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// unwritten estimates the bytes that a run has yet to write. An unfinished
// upload under the id that is being submitted again gives way.
func (s *Store) unwritten(ctx context.Context, res reservation, resubmitted string) (int64, error) {
	r, err := s.RunOf(ctx, res.ID, res.Key)
	if errors.Is(err, ErrDeleted) && res.ID == resubmitted {
		return 0, s.erase(ctx, res.ID, res.Key)
	}
	if Gone(err) || err == nil && res.State == writing {
		return res.Need, nil
	}
	if err != nil {
		return 0, err
	}
	state, err := r.State(ctx)
	if Gone(err) {
		return res.Need, nil
	}
	return state.unsettledShare(res.Need), err
}

// oldestFetched returns the oldest fetched runs, other than spare, that together
// free the missing bytes, or nil if all of them would not.
func (s *Store) oldestFetched(ctx context.Context, missing int64, spare string) (oldest []fetchedMarker, err error) {
	for marker, err := range scan[fetchedMarker](ctx, s, records.Any.Fetched()) {
		if err != nil {
			return nil, err
		}
		if marker.head.ID == spare {
			continue
		}
		oldest = append(oldest, marker.head)
		missing -= marker.head.Bytes
		if missing <= 0 {
			return oldest, nil
		}
	}
	return nil, nil
}

// Evicted returns the ids of the fetched runs that this process deleted to make room for this one.
func (r *Run) Evicted() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.evicted)
}

// MakeRoom is for results that the store has refused. If the run has outgrown its claim, as results whose size depends
// on the data can, it deletes fetched runs. It returns a fault if the run would not fit even alone.
// After a long wait, it takes the run's other uploads of reductions to be dead workers', which stay until the run ends.
func (r *Run) MakeRoom(ctx context.Context, results int64, waited time.Duration) (*Fault, error) {
	if r.Root.Transient || r.Root.Open() && r.Plan.Reductions() == nil { // their writers make room as they add jobs
		return nil, nil
	}
	state, err := r.State(ctx)
	if err != nil || state.reservation == nil {
		return nil, err
	}
	inputs, err := r.inputBytes(ctx)
	if err != nil {
		return nil, err
	}
	var blobs records.Blobs
	if waited > r.store.Ages.Upload {
		blobs, err = r.store.Records.BlobsApart(ctx, r.Root.Key)
	}
	need, claimed := inputs+r.Root.StoredResults(max(state.Progress.Bytes, blobs.Bytes())+results), state.reservation.head.Need
	if err != nil || need <= claimed {
		return nil, err
	}
	_, limit, err := r.store.Records.Capacity(ctx, false)
	if err != nil {
		return nil, err
	}
	if float64(need) > float64(limit)*highWater {
		return &Fault{string(executor.Cancelled), fmt.Sprintf("the run's results are larger than could be foreseen: it has come to need %s, not %s, and the whole store has %s; "+
			"give it a larger store, or its workers a spool", byteCount(need), byteCount(claimed), byteCount(limit))}, nil
	}
	oldest, err := r.store.oldestFetched(ctx, 1, r.Root.ReplayOf) // one for each refusal
	if oldest == nil {
		return nil, err
	}
	return nil, r.store.evict(ctx, oldest[0], r.Root.ID)
}

// evict deletes a fetched run to make room for another.
func (s *Store) evict(ctx context.Context, fetched fetchedMarker, forRun string) error {
	if err := s.erase(ctx, fetched.ID, fetched.Key); err != nil {
		return err
	}
	s.Conn.Logger().Info("deleted a fetched run to make room", "run", fetched.ID, "for", forRun)
	return nil
}
