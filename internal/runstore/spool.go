package runstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A run's submitter gives it a folder in the spool, and others write only into a
// folder that they find. So a worker whose spool is not the submitter's, or is not
// mounted, sends chunks, and no result lies on a disk that goes with one worker.

// spools reports whether a run of this size gets a folder in the spool.
func (s *Store) spools(root *Root, size Size) bool {
	large := root.Open() || size.Inputs+max(size.Results, root.OutputBytes) >= threshold.SpooledBytes
	return large && s.Records.Access.Disk.Dir != ""
}

// makeFolder makes the folders that a run's bodies go to.
func (l *Lease) makeFolder(ctx context.Context, size Size) error {
	s, root := l.store, l.root
	root.Spooled = !root.Transient && s.spools(root, size)
	if root.Transient {
		return l.occupyMemory(ctx)
	}
	if err := root.Results().Make(); err != nil {
		return err
	}
	if root.Place.Folder != "" {
		if room := disk.Of(root.Place.Folder).Room(); room < root.OutputBytes {
			return fmt.Errorf("%w: the results need %s, and %s has room for %s", records.ErrFull, byteCount(root.OutputBytes), root.Place.Folder, byteCount(room))
		}
	}
	if root.Spooled {
		s.makeSpoolFolder(root.Key, records.Root(root.ID))
	}
	return nil
}

// makeSpoolFolder makes the folder of a key, which the record on a subject has or will have.
func (s *Store) makeSpoolFolder(key records.Key, subject string) {
	spool := s.Records.Access.Disk
	if s.Conn.HasOwnSpool() {
		_ = os.Mkdir(spool.Dir, 0o700) // mostly it is there
	}
	if err := spool.Make(string(key), s.Records.Identity()+" "+subject); err != nil {
		s.Conn.Logger().Warn("the spool takes no files, so large data goes through the broker", "error", err)
	}
}

func (s *Store) removeFolder(key records.Key) error {
	if err := s.Records.Spool(key).Remove(string(key)); !errors.Is(err, os.ErrPermission) {
		return err
	}
	return nil // it is another user's, and is left to Collect
}

// removeOrphans removes the files of attempts that died or lost, once a run is complete.
func (r *Run) removeOrphans(ctx context.Context) error {
	spool, key := r.Access.Disk, string(r.Root.Key)
	if spool.Settled(key) && r.Root.Place.Folder == "" {
		return nil
	}
	var p Progress
	named := map[string]bool{}
	err := r.catchUp(ctx, &p, func(record *records.Record, _ []Settlement) bool {
		named[record.BodyName()] = true
		return true
	})
	if err != nil || !r.covers(&p) { // a replica that lags must not make a result pass for an orphan
		return err
	}
	orphan := func(file string) bool {
		body, isResult := records.BodyOfResult(file)
		return isResult && !named[body]
	}
	return errors.Join(spool.Settle(key, orphan), r.Access.RemoveOrphans(r.Root.Results(), orphan))
}

// Collect does in this process's spools what others could not reach, or did not live to do:
// it removes the folders of runs that have gone, and the orphans of those that are complete.
func (s *Store) Collect(ctx context.Context) error {
	s.RemoveAbandoned(ctx)
	owners, err := s.Records.Access.Disk.Owners()
	for key, owner := range owners {
		// Another store's folders are its own business.
		if subject, ours := strings.CutPrefix(owner, s.Records.Identity()+" "); ours && records.ValidToken(key) {
			err = errors.Join(err, s.collect(ctx, records.Key(key), subject))
		}
	}
	return err
}

func (s *Store) collect(ctx context.Context, key records.Key, subject string) (err error) {
	defer panics.Recover(&err)
	// A run has its reservation from before its folder until after its root, so they are read in that order.
	res, _, err := records.Read[reservation](ctx, s.Records, key.Reservation())
	if !errors.Is(err, records.ErrMissing) && res.State != tombstone {
		return err
	}
	type keyed struct {
		ID  string      `msgpack:"id"`
		Key records.Key `msgpack:"key"`
	}
	owner, _, err := records.Read[keyed](ctx, s.Records, subject)
	switch {
	case errors.Is(err, records.ErrMissing), err == nil && owner.Key != key:
		return s.removeFolder(key)
	case err == nil && owner.ID != "" && !s.Records.Access.Disk.Settled(string(key)):
		var r *Run
		r, err = s.RunOf(ctx, owner.ID, key)
		if err == nil {
			err = r.removeOrphans(ctx)
		}
	}
	if Gone(err) {
		return nil
	}
	return err
}
