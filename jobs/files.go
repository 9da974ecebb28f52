package jobs

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Placement says whether a run owns copies of its files, or uses them where they lie.
type Placement int

const (
	// Copy makes the run independent of its files as soon as it is stored.
	Copy Placement = iota
	// InPlace leaves inputs in their files, and puts large results in Options.Folder.
	// A job whose file changes or goes fails as input_changed.
	InPlace
	// InPlaceIfLarge is InPlace when inputs and results pass 1 GiB, and every worker of
	// the queue can reach the files. It is for a program that waits, with worker.Assist.
	InPlaceIfLarge
)

const largeRun = 1 << 30

// A PartedSource is a Source whose data comes in parts. They are read on all
// cores, and those that lie in files can stay there.
type PartedSource interface {
	RepeatableSource
	// Parts returns what WriteTo writes, in order.
	Parts() []Part
}

// A Part is consecutive bytes of a Source.
type Part struct {
	Size int64
	// Data writes the bytes, unless there is a Path.
	Data io.WriterTo
	// Path and Offset say where a file has just these bytes.
	Path   string
	Offset int64
	// FileSize and Modified, in Unix nanoseconds, are the file's. It must keep them.
	FileSize, Modified int64

	lent *files.Range // where Data lies in a Memory, for a transient run
}

// stays reports whether a run refers to the part, and has no copy of it.
func (p Part) stays(inPlace bool) bool { return p.lent != nil || inPlace && p.Path != "" }

func (p Part) fileRange() files.Range {
	if p.lent != nil {
		return *p.lent
	}
	return files.Range{Path: p.Path, Offset: p.Offset, Size: p.Size, Stamp: files.Stamp{Size: p.FileSize, Modified: p.Modified}}
}

// WriteTo writes the part's bytes.
func (p Part) WriteTo(w io.Writer) (int64, error) {
	if p.Path == "" {
		return p.Data.WriteTo(w)
	}
	counter := &records.CountingWriter{To: w}
	err := p.fileRange().Copy(files.Own.ReadAt, counter)
	if fault, ok := err.(*files.Error); ok && fault.Kind == files.ErrChanged { //nolint:errorlint // one from w is not about this file
		err = fmt.Errorf("%s: the file changed while it was being submitted; wait until it is written, and try again", p.Path)
	}
	return counter.Bytes, err
}

// WriteParts writes parts in order, which is all that a PartedSource's WriteTo has to do.
func WriteParts(w io.Writer, parts []Part) (total int64, err error) {
	for _, p := range parts {
		n, err := p.WriteTo(w)
		total += n
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// A File is arrays that lie back to back in a file, little-endian and in C order.
type File struct {
	Path   string
	Offset int64       // of the first array
	Count  int64       // of arrays; 0 stands for 1
	Like   graph.Array // the type and shape of each, without Data
}

// Files is Input for arrays in files. It notes each file's size and modification time, which must not change.
func Files(name string, each ...File) Arg {
	src := &fileSource{files: each}
	for _, f := range each {
		count, size := max(f.Count, 1), f.Like.Size()
		info, err := os.Stat(f.Path)
		if err == nil && (f.Offset < 0 || f.Offset > info.Size() || size < 0 || size > (info.Size()-f.Offset)/count) {
			err = fmt.Errorf("%s has %d bytes, too few for %d of %v%v from byte %d on", f.Path, info.Size(), count, f.Like.Type, f.Like.Shape, f.Offset)
		}
		if err != nil {
			return Arg{name: name, err: err}
		}
		src.parts = append(src.parts, Part{Size: count * size, Path: f.Path, Offset: f.Offset, FileSize: info.Size(), Modified: info.ModTime().UnixNano()})
		src.ends = append(src.ends, src.Len()+count)
	}
	return Stream(name, src)
}

type fileSource struct {
	files []File
	parts []Part
	ends  []int64 // the number of arrays up to the end of each file
}

func (s *fileSource) Len() int64 {
	if len(s.ends) == 0 {
		return 0
	}
	return s.ends[len(s.ends)-1]
}

func (s *fileSource) Describe(i int64) (graph.Array, string) {
	f := s.files[sort.Search(len(s.ends), func(n int) bool { return s.ends[n] > i })]
	return f.Like, f.Path
}

func (s *fileSource) WriteTo(w io.Writer) (int64, error) { return WriteParts(w, s.parts) }
func (s *fileSource) Parts() []Part                      { return s.parts }
func (*fileSource) Repeatable()                          {}

// resolver gives paths as any process would open them: absolute, and without links.
type resolver map[string]string // by folder

func (r resolver) resolve(path string) (string, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink != 0 {
		return realPath(path)
	}
	folder, name := filepath.Split(path)
	if _, known := r[folder]; !known {
		resolved, err := realPath(folder + ".")
		if err != nil {
			return "", err
		}
		r[folder] = resolved
	}
	return filepath.Join(r[folder], name), nil
}

// realPath allows for last elements that do not exist yet.
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if parent := filepath.Dir(path); os.IsNotExist(err) && parent != path {
		resolved, err = realPath(parent)
		return filepath.Join(resolved, filepath.Base(path)), err
	}
	if err != nil || filepath.IsAbs(resolved) {
		return resolved, err
	}
	// A path that starts with .. is taken from where the working folder truly is.
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	return filepath.Join(here, resolved), err
}

// place decides whether a checked run works in place, and if so resolves its paths.
func (c *Client) place(ctx context.Context, l *layout, o Options) error {
	if o.Transient {
		c.memories.lend(l)
	}
	if o.Placement == Copy || o.Placement == InPlaceIfLarge && l.size+l.root.OutputBytes <= largeRun {
		return nil
	}
	resolved, paths, err := l.resolveParts()
	var folder string
	if err == nil && o.Folder != "" {
		folder, err = realPath(o.Folder)
		paths = append(paths, filepath.Join(folder, files.StateFolder))
	}
	if err != nil {
		return &InvalidError{err}
	}
	if o.Placement == InPlaceIfLarge {
		if reached, err := c.allReach(ctx, l.root.Queue, paths); err != nil || !reached {
			return err
		}
	}
	l.parts, l.inPlace, l.root.Place.Folder = resolved, true, folder
	return nil
}

// resolveParts returns the parts of each column with resolved paths, and those paths.
func (l *layout) resolveParts() (all [][]Part, paths []string, err error) {
	known := resolver{}
	for _, parts := range l.parts {
		parts = slices.Clone(parts)
		for i, p := range parts {
			if p.Path == "" {
				continue
			}
			parts[i].Path, err = known.resolve(p.Path)
			if err != nil {
				return nil, nil, err
			}
			paths = append(paths, parts[i].Path)
		}
		all = append(all, parts)
	}
	return all, paths, nil
}

// allReach reports whether every worker of a queue has all of some paths among its shares.
func (c *Client) allReach(ctx context.Context, queue string, paths []string) (bool, error) {
	workers, err := c.Workers(ctx)
	workers = slices.DeleteFunc(workers, func(w WorkerInfo) bool {
		return w.Draining || len(w.Devices) == 0 || !slices.Contains(w.Queues, queue) || w.Assists
	})
	if err != nil || len(workers) == 0 { // then only this machine's devices are sure to come
		return c.Embedded() && queue == DefaultQueue, err
	}
	for _, w := range workers {
		reach := files.Reach{Shares: w.Shares}
		if slices.ContainsFunc(paths, func(path string) bool { return !reach.Covers(path) }) {
			return false, nil
		}
	}
	return true, nil
}

// InPlace reports whether any of the run's inputs or results are in the user's own files.
func (r *Run) InPlace() bool { return r.stored.InPlace() }

// A Move says that an output's bytes are in a file of the run's Options.Folder.
type Move struct {
	Output Output // one that is Loose
	Name   string // of the file, from the folder
	Offset int64  // of the bytes in it
}

// PNG returns the bytes of one job's output as a PNG file, if it is stored as one. See Options.ForFiles.
func (o Output) PNG() (Output, bool) {
	file, ok := o.body.PNG(o.offset, o.size)
	like := graph.Array{Type: graph.UChar, Shape: []int{int(file.Size())}}
	return Output{Name: o.Name, Array: like, body: file, reach: o.reach, size: file.Size()}, ok
}

// Loose reports whether the output is just one hidden file in the run's Options.Folder, which Moved can free.
func (o Output) Loose() bool {
	file, ok := o.body.File(o.offset, o.size)
	return ok && o.reach.Results.Has(file.Path)
}

// Link gives a Loose output's file a second name, so that no byte is copied. The
// caller may then write a header before the offset, and nothing else. It reports
// false if the output does not start at that offset, or the file cannot be linked.
func (o Output) Link(path string, offset int64) bool {
	file, ok := o.body.File(o.offset, o.size)
	return ok && file.Offset == offset && o.reach.Link(file, path)
}

// Moved frees the hidden files of outputs whose bytes are now synced in other files.
// The run reads them from there, for as long as they are unchanged.
func (r *Run) Moved(moves []Move) error {
	var all []files.Move
	for _, m := range moves {
		if file, ok := m.Output.body.File(m.Output.offset, m.Output.size); ok {
			all = append(all, files.Move{Path: file.Path, Name: m.Name, Shift: m.Offset - file.Offset})
		}
	}
	if all == nil {
		return nil
	}
	return r.stored.Reach.Place(all)
}
