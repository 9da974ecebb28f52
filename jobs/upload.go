package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// An input's hash tells a repeated submit from a conflict. Without one of these
// prefixes it is the SHA-256 of all the data, by which workers know a shared input too.
const (
	hashOfParts = "parts:" // of groups of parts, which were read side by side
	hashOfFiles = "files:" // the same, with paths and stamps for the parts in place
)

const (
	// An input is cut into about so many groups, within these sizes.
	groups                = 64
	leastGroup, mostGroup = 1 << 20, 32 << 20
	// decodingMemory bounds the parts that are decoded at once.
	decodingMemory = 128 << 20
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
	bodies := []records.Body{values}
	for i := 0; err == nil && i < len(l.sources); i++ {
		if l.sources[i] != nil {
			var input records.Body
			input, l.root.Columns[i].Hash, err = u.input(ctx, i)
			bodies = append(bodies, input)
		}
	}
	if err != nil {
		return records.Body{}, err
	}
	content := l.root
	content.Key, content.Trace, content.OwnTrace, content.Hash, content.Place = "", "", false, "", runstore.Place{}
	content.Origins = nil
	encoded, err := records.Encode(content)
	sum := sha256.Sum256(append(encoded, l.values...))
	l.root.Hash = hex.EncodeToString(sum[:])
	return u.store.Records.Join(bodies...), err
}

func (u upload) put(ctx context.Context, size, jobs int64, fill records.Fill) (records.Body, error) {
	if u.key == "" {
		return records.Body{}, fill(io.Discard)
	}
	return u.store.Records.UploadRoot(ctx, u.key, size, jobs, fill)
}

// input returns the body and the hash of the nth column.
func (u upload) input(ctx context.Context, nth int) (records.Body, string, error) {
	l := u.layout
	column, parts := &l.root.Columns[nth], l.parts[nth]
	var way string
	switch {
	case column.Len == 1 || parts == nil:
	case u.like != nil && nth < len(u.like.Columns):
		hash := u.like.Columns[nth].Hash
		way = hash[:strings.IndexByte(hash, ':')+1]
	case l.inPlace && slices.ContainsFunc(parts, isInFile):
		way = hashOfFiles
	case column.Size() > leastGroup || parts[0].lent != nil:
		way = hashOfParts
	}
	if way == "" {
		return u.whole(ctx, nth)
	}
	if way == hashOfFiles && !l.inPlace {
		resolved, _, err := l.resolveParts()
		if err != nil {
			return records.Body{}, "", &InvalidError{err}
		}
		parts = resolved[nth]
	}
	body, hash, err := u.inGroups(ctx, nth, groupParts(parts, column.Size(), way == hashOfFiles))
	return body, way + hash, err
}

func isInFile(p Part) bool { return p.Path != "" }

// whole reads an input as one stream.
func (u upload) whole(ctx context.Context, nth int) (body records.Body, hash string, err error) {
	l := u.layout
	column, parts, src := &l.root.Columns[nth], l.parts[nth], l.sources[nth]
	size, sum := column.Size(), sha256.New()
	write := func(w ...io.Writer) error { return l.write(io.MultiWriter(w...), nth, size, src.WriteTo) }
	_, repeatable := src.(RepeatableSource)
	switch {
	case u.key == "" || column.Len > 1:
	case len(parts) == 1 && parts[0].stays(l.inPlace):
		err = write(sum)
		return u.store.Records.Refer(parts[0].fileRange()), hex.EncodeToString(sum.Sum(nil)), err
	case repeatable && size >= runstore.LeastShared && !l.root.Transient:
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

// A group is parts that one goroutine copies, or one part that stays in place.
type group struct {
	parts   []Part
	size    int64
	inPlace bool
}

// groupParts depends on its arguments alone, since the hash depends on it.
func groupParts(parts []Part, total int64, inPlace bool) (all []group) {
	enough := min(max(total/groups, leastGroup), mostGroup) / leastGroup * leastGroup
	add := func(p Part) {
		if last := len(all) - 1; last < 0 || all[last].inPlace || all[last].size >= enough {
			all = append(all, group{})
		}
		last := &all[len(all)-1]
		last.parts, last.size = append(last.parts, p), last.size+p.Size
	}
	for i, p := range parts {
		if p.stays(inPlace) {
			all = append(all, group{parts[i : i+1], p.Size, true})
			continue
		}
		for isInFile(p) && p.Size > 2*enough {
			head := p
			head.Size = enough
			add(head)
			p.Offset, p.Size = p.Offset+enough, p.Size-enough
		}
		add(p)
	}
	return all
}

// memory is about how much decoding the group takes.
func (g group) memory() (most int64) {
	for _, p := range g.parts {
		if !isInFile(p) {
			most = max(most, p.Size)
		}
	}
	return min(most, decodingMemory)
}

// inGroups reads groups side by side. Of several faults, it returns that of the first group.
func (u upload) inGroups(ctx context.Context, nth int, all []group) (records.Body, string, error) {
	column := &u.layout.root.Columns[nth]
	var total int64
	for _, g := range all {
		total += g.size
	}
	if total != column.Size() {
		return records.Body{}, "", &InvalidError{fmt.Errorf("%s has parts of %d bytes where its shapes need %d", column.Name, total, column.Size())}
	}
	bodies, sums, faults := make([]records.Body, len(all)), make([]uint64, len(all)), make([]error, len(all))
	memory := semaphore.NewWeighted(decodingMemory)
	var failed atomic.Bool
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0) + 4) // some wait for the disk
	for i, g := range all {
		if g.inPlace {
			r := g.parts[0].fileRange()
			bodies[i], sums[i] = u.store.Records.Refer(r), xxhash.Sum64(fmt.Append(nil, r.Path, r.Offset, r.Size, r.Stamp))
			continue
		}
		faults[i] = memory.Acquire(ctx, g.memory())
		if faults[i] != nil || failed.Load() {
			break
		}
		readers.Go(func() error {
			defer memory.Release(g.memory())
			sum := xxhash.New()
			bodies[i], faults[i] = u.put(ctx, g.size, g.size/max(total/column.Len, 1), func(w io.Writer) error {
				return u.layout.write(io.MultiWriter(w, sum), nth, g.size, func(w io.Writer) (int64, error) { return WriteParts(w, g.parts) })
			})
			sums[i] = sum.Sum64()
			failed.CompareAndSwap(false, faults[i] != nil)
			return nil
		})
	}
	_ = readers.Wait() // faults has the errors
	return u.store.Records.Join(bodies...), fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, sums))), cmp.Or(faults...)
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
