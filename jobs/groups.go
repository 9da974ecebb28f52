package jobs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// An input's hash tells a repeated submit from a conflict. Without one of these
// prefixes it is the SHA-256 of all the data, by which workers know a shared input too.
const (
	hashOfParts = "parts:"    // of groups of parts, which were read side by side
	hashOfFiles = "versions:" // the same, with paths and versions for the parts in place
	// hashOfFiles3 is that of formats 2 and 3, whose versions have no time of change or inode number.
	hashOfFiles3 = "files:"
)

func isOfFiles(way string) bool { return way == hashOfFiles || way == hashOfFiles3 }

// An input is cut into about so many groups.
const groups = 128

// grouped is an input whose parts are read side by side. One without a way is read as one stream.
type grouped struct {
	way    string // the prefix of its hash
	groups []*group
}

// A group is parts that one goroutine copies, or one part that stays in place.
type group struct {
	parts   []Part
	size    int64
	inPlace bool
	sum     uint64 // of its bytes, once they are read, or else of its file's version
}

func (in grouped) hash() string {
	sums := make([]uint64, len(in.groups))
	for i, g := range in.groups {
		sums[i] = g.sum
	}
	return fmt.Sprintf("%s%x", in.way, sha256.Sum256(fmt.Append(nil, sums)))
}

// wayOf returns the prefix of an input's hash.
func wayOf(hash string) string { return hash[:strings.IndexByte(hash, ':')+1] }

func isInFile(p Part) bool { return p.Path != "" }

// group decides how the nth column is read. The groups that stay in place need no more.
func (u upload) group(nth int) (in grouped, err error) {
	l := u.layout
	column, parts := &l.root.Columns[nth], l.parts[nth]
	switch {
	case column.Len == 1 && column.Map == nil && column.Cut == nil || len(parts) == 0:
	case u.like != nil && nth < len(u.like.Columns):
		in.way = wayOf(u.like.Columns[nth].Hash)
	case l.inPlace && slices.ContainsFunc(parts, isInFile):
		in.way = hashOfFiles
	case column.Size() > threshold.LeastUploadPartBytes || parts[0].lent != nil:
		in.way = hashOfParts
	}
	if in.way == "" {
		return in, nil
	}
	if isOfFiles(in.way) && !l.inPlace {
		resolved, _, err := l.resolveParts()
		if err != nil {
			return in, &InvalidError{err}
		}
		parts = resolved[nth]
	}
	in.groups = groupParts(parts, column.Size(), isOfFiles(in.way))
	var total int64
	for _, g := range in.groups {
		total += g.size
		if g.inPlace {
			r := g.parts[0].fileRange()
			text := fmt.Append(nil, r.Path, r.Offset, r.Size, struct{ Size, Modified int64 }{r.Version.Size, r.Version.Modified})
			if in.way == hashOfFiles {
				text = fmt.Append(text, r.Version.Changed, r.Version.Inode)
			}
			g.sum = xxhash.Sum64(text)
		}
	}
	if total != column.Size() {
		return in, &InvalidError{fmt.Errorf("%s has parts of %d bytes where its shapes need %d", column.Name, total, column.Size())}
	}
	return in, nil
}

// groupParts depends on its arguments alone, since the hash depends on it.
func groupParts(parts []Part, total int64, inPlace bool) (all []*group) {
	const least, most = threshold.LeastUploadPartBytes, threshold.MostUploadPartBytes
	enough := min(max(total/groups, least), most) / least * least
	add := func(p Part) {
		if last := len(all) - 1; last < 0 || all[last].inPlace || all[last].size >= enough {
			all = append(all, &group{})
		}
		last := all[len(all)-1]
		last.parts = append(last.parts, p)
		last.size += p.Size
	}
	for i, p := range parts {
		if p.stays(inPlace) {
			all = append(all, &group{parts: parts[i : i+1], size: p.Size, inPlace: true})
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
func (g *group) memory() (most int64) {
	for _, p := range g.parts {
		if !isInFile(p) {
			most = max(most, p.Size)
		}
	}
	return most
}

// storeGroups reads the groups of the nth column side by side, and returns their body.
// Of several faults, it returns that of the first group.
func (u upload) storeGroups(ctx context.Context, nth int, all []*group) (records.Body, error) {
	limit := hostmemory.ForDecoding()
	memory := semaphore.NewWeighted(limit)
	bodies := make([]records.Body, len(all))
	goroutines := runtime.GOMAXPROCS(0) + 4 // some wait for the disk
	err := panics.Each(len(all), goroutines, func(i int) (err error) {
		if all[i].inPlace {
			bodies[i] = u.store.Records.Refer(all[i].parts[0].fileRange())
			return nil
		}
		weight := min(all[i].memory(), limit)
		if err := memory.Acquire(ctx, weight); err != nil {
			return err
		}
		defer memory.Release(weight)
		bodies[i], err = u.storeGroup(ctx, nth, all[i])
		return err
	})
	return u.store.Records.Join(bodies...), err
}

func (u upload) storeGroup(ctx context.Context, nth int, g *group) (records.Body, error) {
	column, sum := &u.layout.root.Columns[nth], xxhash.New()
	items := g.size / max(column.Size()/column.Len, 1)
	body, err := u.put(ctx, g.size, items, func(w io.Writer) error {
		return u.layout.write(io.MultiWriter(w, sum), nth, g.size, func(w io.Writer) (int64, error) { return WriteParts(w, g.parts) })
	})
	g.sum = sum.Sum64()
	return body, err
}
