package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// An upload reads a run's inputs through, and fills in the root's hashes. Without a key it stores nothing.
type upload struct {
	layout *layout
	store  *runstore.Store
	key    records.Key
	// like is the root of an earlier submit, whose inputs were hashed in the ways to use.
	like *runstore.Root
}

// body returns the root's body.
func (u upload) body(ctx context.Context) (records.Body, error) {
	l := u.layout
	values, err := u.put(ctx, int64(len(l.values)), l.root.Jobs, records.Bytes(l.values))
	if err != nil {
		return records.Body{}, err
	}
	bodies := []records.Body{values}
	for i, src := range l.sources {
		if src == nil {
			continue
		}
		input, hash, err := u.input(ctx, i)
		if err != nil {
			return records.Body{}, err
		}
		noteHash(&l.root.Columns[i], hash)
		bodies = append(bodies, input)
	}
	return u.store.Records.Join(bodies...), l.hash()
}

// hash sets the root's hash, from those of its inputs. It leaves out what only names the jobs.
func (l *layout) hash() error {
	content := l.root
	content.Key, content.Trace, content.OwnTrace, content.Hash, content.Place = "", "", false, "", runstore.Place{}
	content.ForFiles, content.Spooled, content.Base, content.Carried = false, false, "", nil
	content.Columns = slices.Clone(content.Columns)
	for i := range content.Columns {
		content.Columns[i].Origin = Origin{}
	}
	encoded, err := records.Encode(content)
	sum := sha256.Sum256(append(encoded, l.values...))
	l.root.Hash = hex.EncodeToString(sum[:])
	return err
}

func (u upload) put(ctx context.Context, size, jobs int64, fill records.Fill) (records.Body, error) {
	if u.key == "" {
		return records.Body{}, fill(io.Discard)
	}
	return u.store.Records.UploadRoot(ctx, u.key, size, jobs, fill)
}

// input returns the body and the hash of the nth column.
func (u upload) input(ctx context.Context, nth int) (records.Body, string, error) {
	in, err := u.group(nth)
	if err != nil {
		return records.Body{}, "", err
	}
	if in.way == "" {
		return u.whole(ctx, nth)
	}
	body, err := u.storeGroups(ctx, nth, in.groups)
	return body, in.hash(), err
}

// whole reads an input as one stream.
func (u upload) whole(ctx context.Context, nth int) (body records.Body, hash string, err error) {
	l := u.layout
	column, parts, src := &l.root.Columns[nth], l.parts[nth], l.sources[nth]
	size, sum := column.Size(), sha256.New()
	write := func(w ...io.Writer) error { return l.write(io.MultiWriter(w...), nth, size, src.WriteTo) }
	switch {
	case u.key == "" || column.Len > 1 || column.Map != nil || column.Cut != nil:
	case len(parts) == 1 && parts[0].stays(l.inPlace):
		err = write(sum)
		return u.store.Records.Refer(parts[0].fileRange()), hex.EncodeToString(sum.Sum(nil)), err
	case parts != nil && size >= threshold.SharedCopyBytes && !l.root.Transient:
		first := xxhash.New()
		if err := write(sum, first); err != nil {
			return body, "", err
		}
		hash = hex.EncodeToString(sum.Sum(nil))
		body, err = u.store.Share(ctx, u.key, hash, size, func(w io.Writer) error {
			second := xxhash.New()
			if err := write(w, second); err != nil || second.Sum64() == first.Sum64() {
				return err
			}
			return &InvalidError{fmt.Errorf("%s changed while it was being submitted", column.Name)}
		})
		return body, hash, err
	}
	body, err = u.put(ctx, size, column.Len, func(w io.Writer) error { return write(w, sum) })
	return body, hex.EncodeToString(sum.Sum(nil)), err
}

// write writes size bytes of the nth column. What goes wrong is the fault of its source.
func (l *layout) write(w io.Writer, nth int, size int64, writeTo func(io.Writer) (int64, error)) error {
	counter := &records.CountingWriter{To: w}
	_, err := writeTo(counter)
	if err == nil && counter.Bytes != size {
		err = fmt.Errorf("%s has %d bytes of data where its shapes need %d", l.root.Columns[nth].Name, counter.Bytes, size)
	}
	if err != nil {
		return &InvalidError{err}
	}
	return nil
}

// storedInputs is the bytes of the body that do not stay in place.
func (l *layout) storedInputs() int64 {
	size := l.size
	for _, parts := range l.parts {
		for _, p := range parts {
			if p.stays(l.inPlace) {
				size -= p.Size
			}
		}
	}
	return size
}
