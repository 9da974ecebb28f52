package sweep

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// frames knows the items of a stack that grows by their contents, since the file's version changes with each new one.
type frames struct {
	shape   []int
	digests []frameDigest
	// trusted means that some were not read from the file as it is now.
	trusted bool
	// withheld means that blank ones at the end are left out.
	withheld bool
}

type frameDigest struct {
	sum   [table.DigestSize]byte
	blank bool
}

// unsure reports whether time alone may change which frames there are.
func (f *frames) unsure(lastLook bool) bool { return f != nil && (f.withheld || f.trusted && lastLook) }

// mayGrow reports whether a file is a stack to follow frame by frame. That takes a pass over its data, so
// the files of a pattern, which mostly come whole, must show that they grow.
func (c *column) mayGrow(f *watchedFile, array *arrayfile.File) bool {
	stack := c.Mode != Set && len(array.Shape) == c.Input.Rank+1 && array.Stars <= 1
	return stack && (f.frames != nil || array.HasWriter() || array.Extendible() && (!c.jobPerFile || f.taken != nil))
}

// takeFrames takes the frames that a stack has now. While patient, it leaves out blank ones at the end, for which only room has been made.
func (w *Watcher) takeFrames(f *watchedFile, array *arrayfile.File, patient bool) error {
	count := array.Shape[0]
	if patient {
		count = sort.Search(count, func(i int) bool {
			rest, err := array.Rows(i, array.Shape[0]-i)
			return err == nil && rest.Unwritten()
		})
	}
	now, err := w.readFrames(f, array, count)
	if err != nil {
		return err
	}
	for patient && count > 0 && now.digests[count-1].blank && (f.frames == nil || count > len(f.frames.digests)) {
		count--
	}
	if count == 0 {
		return fmt.Errorf("%s: it has no frames yet", array)
	}
	now.digests, now.withheld = now.digests[:count], count < array.Shape[0]
	if now.withheld {
		if array, err = array.Rows(0, count); err != nil {
			return err
		}
	}
	if f.frames == nil || !slices.Equal(f.frames.digests, now.digests) {
		w.noteChange()
	}
	// The folder learns the file's last version, so that a later update finds nothing to do.
	w.changed = w.changed || !now.trusted && (f.frames.trusted || f.taken.file.Version() != array.Version())
	f.taken, f.frames = &reading{file: array}, now
	return nil
}

// readFrames digests the first frames of a stack. If it has a writer or has grown, and
// its first and last frames of before are the same, those between are taken on trust, until that writer closes it.
func (w *Watcher) readFrames(f *watchedFile, array *arrayfile.File, count int) (*frames, error) {
	now, old := &frames{shape: array.Shape[1:]}, f.frames
	closed := f.taken.growing() && !array.HasWriter()
	if old != nil && !w.last && !closed && slices.Equal(old.shape, now.shape) && count >= len(old.digests) {
		known := len(old.digests)
		same := array.Version() == f.taken.file.Version()
		first, err := digestFrames(array, 0, 1)
		if err != nil {
			return nil, err
		}
		rest, err := digestFrames(array, known-1, count-known+1)
		if err != nil {
			return nil, err
		}
		if (array.HasWriter() || count > known || same) && first[0] == old.digests[0] && rest[0] == old.digests[known-1] {
			now.digests, now.trusted = slices.Concat(old.digests, rest[1:]), old.trusted || !same || array.HasWriter()
			return now, nil
		}
	}
	var err error
	now.digests, err = digestFrames(array, 0, count)
	now.trusted = array.HasWriter() && !w.last
	return now, err
}

func digestFrames(array *arrayfile.File, first, count int) ([]frameDigest, error) {
	if count == 0 {
		return nil, nil
	}
	some, err := array.Rows(first, count)
	if err != nil {
		return nil, err
	}
	d := &digester{size: some.Array().Size() / int64(count), shape: array.Shape[1:], hash: sha256.New()}
	if d.size == 0 {
		return make([]frameDigest, count), nil
	}
	_, err = some.WriteTo(d)
	return d.digests, err
}

// A digester makes a digest of each frame that is written to it.
type digester struct {
	size, done int64
	shape      []int
	hash       hash.Hash
	nonzero    bool
	digests    []frameDigest
}

func (d *digester) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part := rest[:min(int64(len(rest)), d.size-d.done)]
		d.hash.Write(part)
		d.nonzero = d.nonzero || bytes.Count(part, []byte{0}) < len(part)
		rest, d.done = rest[len(part):], d.done+int64(len(part))
		if d.done == d.size {
			d.hash.Write(fmt.Append(nil, d.shape))
			d.digests = append(d.digests, frameDigest{[table.DigestSize]byte(d.hash.Sum(nil)), !d.nonzero})
			d.hash.Reset()
			d.done, d.nonzero = 0, false
		}
	}
	return len(p), nil
}

// addContents gives an origin the digests of the frames that are known by them. The
// version of a file whose frames were taken on trust must not vouch for them.
func (c *column) addContents(o *jobs.Origin) {
	set := c.files
	known := make([]*frames, len(set.files))
	for i, f := range set.files {
		if watched := c.watcher.files[watchedName{c.Name, fileName{f.Path, f.Key()}}]; watched != nil {
			known[i] = watched.frames
		}
	}
	if !slices.ContainsFunc(known, func(f *frames) bool { return f != nil }) {
		return
	}
	var item int64
	for i, f := range known {
		for nth := 0; item < set.ends[i]; nth, item = nth+1, item+1 {
			version := o.Versions[int(item)*table.DigestSize%len(o.Versions):][:table.DigestSize]
			if f == nil {
				o.Contents = append(o.Contents, version...)
				continue
			}
			o.Contents = append(o.Contents, f.digests[nth].sum[:]...)
			if f.trusted && (o.PerJob || nth == 0) {
				rand.Read(version)
			}
		}
	}
}
