package runstore

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

func (i sharedInput) valid() bool { return records.ValidToken(string(i.Key)) }

// shares reports whether a column of the run is one that Share would take.
func (r *Run) shares(c table.Column) bool {
	if !c.IsInput() || c.Len != 1 || c.Map != nil || c.Size() < threshold.SharedCopyBytes || !records.ValidToken(c.Hash) {
		return false
	}
	file, isFile := r.body.File(c.Offset, c.Size())
	return !isFile || r.Access.Disk.Has(file.Path)
}

// ownInputBytes is what deleting the run is sure to free of its root's body.
func (r *Run) ownInputBytes(ctx context.Context) (int64, error) {
	size := r.body.Stored()
	for _, c := range r.Root.Columns {
		if !r.shares(c) {
			continue
		}
		input, _, err := records.Read[sharedInput](ctx, r.store.Records, records.Shared(c.Hash))
		if err != nil && !beyondUs(err) {
			return 0, err
		}
		if len(input.Users) > 1 && slices.Contains(input.Users, r.Root.Key) {
			size -= c.Size()
		}
	}
	return size, nil
}

// Share returns the body of an input with this SHA-256, for a run to use. If
// another run has stored the same bytes it does not call fill. The copy lasts
// until the last run that uses it is deleted.
func (s *Store) Share(ctx context.Context, user records.Key, hash string, size int64, fill records.Fill) (records.Body, error) {
	fresh, isNew := records.NewKey(), false
	joined, err := s.changeShared(ctx, records.Shared(hash), func(current *sharedInput) bool {
		if current.Key == "" {
			current.Key = fresh
		} else if len(current.Users) == 0 {
			return false
		}
		if !slices.Contains(current.Users, user) {
			current.Users, isNew = append(current.Users, user), true
		}
		return true
	})
	if err != nil {
		return records.Body{}, err
	}
	if joined.Key == fresh {
		return s.storeShared(ctx, fresh, hash, size, fill)
	}
	if slices.Contains(joined.Users, user) {
		if body, ok := s.readShared(ctx, joined.Key, size); ok {
			return body, nil
		}
	}
	// The copy is still being written, is being removed or cannot be read from here.
	if isNew {
		if err := s.leaveShared(ctx, records.Shared(hash), user); err != nil {
			return records.Body{}, err
		}
	}
	return s.Records.UploadRoot(ctx, user, size, 1, fill)
}

func (s *Store) storeShared(ctx context.Context, key records.Key, hash string, size int64, fill records.Fill) (records.Body, error) {
	if s.Records.Access.Disk.Dir != "" {
		s.makeSpoolFolder(key, records.Shared(hash))
	}
	body, err := s.Records.UploadRoot(ctx, key, size, 1, fill)
	if err != nil {
		return body, err
	}
	return body, records.Ensure(ctx, s.Records, records.Draft[bool]{Subject: key.SharedBody(), Key: key, Body: body})
}

// readShared reads a copy in the spool through, so that one which was damaged is not passed on to new runs.
func (s *Store) readShared(ctx context.Context, key records.Key, size int64) (records.Body, bool) {
	record, err := s.Records.Get(ctx, key.SharedBody())
	if err != nil {
		return records.Body{}, false
	}
	_, body, err := records.Decode[bool](ctx, record)
	if err != nil || body.Size() != size || body.Stored() != size {
		return records.Body{}, false
	}
	if file, isFile := body.File(0, size); isFile {
		err = file.Copy(s.Records.Access.ReadAt, io.Discard)
	}
	return body, err == nil
}

// changeShared changes a record until its write wins, unless change returns false. It returns the record as it then is.
func (s *Store) changeShared(ctx context.Context, subject string, change func(*sharedInput) bool) (sharedInput, error) {
	for {
		var seq uint64
		input, record, err := records.Read[sharedInput](ctx, s.Records, subject)
		switch {
		case err == nil && input.valid():
			seq = record.Seq
		case err == nil, beyondUs(err) && record != nil: // it is not ours to change
			return sharedInput{}, nil
		case !errors.Is(err, records.ErrMissing):
			return input, err
		}
		if !change(&input) {
			return input, nil
		}
		err = records.Urgently(ctx, s.Records, records.Draft[sharedInput]{Subject: subject, Head: input},
			func(ctx context.Context, streams *records.Streams, d records.Draft[sharedInput]) error {
				_, err := records.Swap(ctx, streams, d, seq)
				return err
			})
		if !errors.Is(err, records.ErrTaken) {
			return input, err
		}
	}
}

// unshare takes a run off the users of all shared inputs, and removes those that have none left.
func (s *Store) unshare(ctx context.Context, user records.Key) error {
	var subjects []string
	for input, err := range scan[sharedInput](ctx, s, records.Shared("*")) {
		if err != nil {
			return err
		}
		if len(input.head.Users) == 0 || slices.Contains(input.head.Users, user) {
			subjects = append(subjects, input.record.Subject)
		}
	}
	for _, subject := range subjects {
		if err := s.leaveShared(ctx, subject, user); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) leaveShared(ctx context.Context, subject string, user records.Key) error {
	input, err := s.changeShared(ctx, subject, func(input *sharedInput) bool {
		before := len(input.Users)
		input.Users = slices.DeleteFunc(input.Users, func(key records.Key) bool { return key == user })
		return len(input.Users) < before
	})
	// A delete needs no room, and no run can join while the store has none.
	if err != nil && !errors.Is(err, records.ErrFull) {
		return err
	}
	if len(input.Users) > 0 || !input.valid() {
		return nil
	}
	return s.removeShared(ctx, subject, input.Key)
}

func (s *Store) removeShared(ctx context.Context, subject string, key records.Key) error {
	if err := errors.Join(s.removeFolder(key), s.Records.Purge(ctx, key.Data())); err != nil {
		return err
	}
	input, record, err := records.Read[sharedInput](ctx, s.Records, subject)
	if err == nil && input.Key == key {
		return s.Records.Remove(ctx, record)
	}
	if beyondUs(err) {
		return nil
	}
	return err
}
