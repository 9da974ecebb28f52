package sweep

import (
	"bytes"
	"fmt"
	"path/filepath"
	"sort"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// A chain is the jobs of an output folder, whose results are the items of a column.
type chain struct {
	*catalog.Source
	name  fileName
	first arrayfile.FirstAxis // says which jobs

	// The column has a file for each of these, with some jobs.
	pieces []catalog.Piece
	files  []*arrayfile.File
	// jobs has the one that each item comes from. With more stars than one, a job gives several.
	jobs []int64
}

// parseChain checks the output that an input sweeps over.
func (c *column) parseChain(plan *graph.Plan, name fileName) error {
	files, err := c.sweepOutput(name, c.input(plan))
	if err != nil {
		return err
	}
	c.files = newFileSet(len(files))
	c.files.files = files
	c.files.pattern = c.chain != nil && c.chain.Form == catalog.FilePerJob
	c.files.stacked = !c.files.pattern
	faults := make([]error, len(files))
	for i, f := range files {
		faults[i] = c.setShape(plan, i, f.Shape)
	}
	return sumUp(faults, func(i int) string { return files[i].String() }, nil)
}

// readResults returns the values that an output gives a param.
func (c *column) readResults(name fileName) (values []graph.Value, err error) {
	in := arrayfile.Input{Name: c.Name, Type: graph.Double, Folder: c.base}
	files := make([]*arrayfile.File, 1)
	if c.Mode == Set {
		files[0], err = c.openOutput(name, in, 0)
	} else {
		files, err = c.sweepOutput(name, in)
	}
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		leading := f.Stars
		if c.Mode != Set && (c.chain == nil || c.chain.Form != catalog.FilePerJob) {
			leading = min(max(leading, 1), len(f.Shape))
		}
		if elements, _ := chunks.Product(f.Shape[leading:], 1); elements != 1 || c.Mode == Set && f.Stars > 0 {
			return nil, fmt.Errorf("%s has the shape %s, but the param %s takes one element; an index picks one, and --each makes a job of each", f, chunks.FormatShape(f.Shape[leading:]), c.Name)
		}
		some, err := f.Numbers()
		if err != nil {
			return nil, err
		}
		values = append(values, some...)
	}
	if len(values) == 0 {
		return nil, name.fail(errNoJobs)
	}
	return values, nil
}

// sweepOutput opens the files of an output whose first axes count the jobs. It sets the chain if the first is the folder's jobs.
func (c *column) sweepOutput(name fileName, in arrayfile.Input) ([]*arrayfile.File, error) {
	source, index, err := c.findOutput(name)
	if err != nil {
		return nil, err
	}
	ch := &chain{Source: source, name: name}
	if source.OfJobs {
		if ch.first, err = arrayfile.SplitFirstAxis(index, source.Rank+1, int(source.Jobs)); err != nil {
			return nil, name.fail(err)
		}
	}
	switch first := ch.first; {
	case !source.OfJobs && source.Rank == in.Rank && source.Form == catalog.OneArray && index == "":
		f, err := c.openOutput(fileName{name.path, name.key + "[None]"}, in, 1) // the folder's one job
		return []*arrayfile.File{f}, err
	case !source.OfJobs || first.Number || first.NewAxes > 0 || !first.Star && strings.Contains(index, "*"):
		f, err := c.openOutput(name, in, 1)
		return []*arrayfile.File{f}, err
	case first.Count == 0:
		return nil, name.fail(errNoJobs)
	case !source.Described:
		return nil, name.fail(fmt.Errorf("the folder's %d jobs are too many to follow one by one; name its file", source.Jobs))
	}
	if err := ch.open(c.watcher, in); err != nil {
		return nil, err
	}
	c.chain = ch
	return ch.files, nil
}

// open finds the pieces that have the jobs.
func (ch *chain) open(w *Watcher, in arrayfile.Input) error {
	var starts, counts []int // of each piece's jobs
	for nth := 0; nth < ch.first.Count; {
		job := int64(ch.first.Start + nth*ch.first.Step)
		p := ch.Pieces[sort.Search(len(ch.Pieces), func(i int) bool { return ch.Pieces[i].First+ch.Pieces[i].Count > job })]
		count := 0
		for at := job; nth < ch.first.Count && at >= p.First && at < p.First+p.Count; at += int64(ch.first.Step) {
			count, nth = count+1, nth+1
		}
		ch.pieces, starts, counts = append(ch.pieces, p), append(starts, int(job)), append(counts, count)
	}
	opened, err := w.openPieces(ch.Source, ch.pieces)
	if err != nil {
		return ch.name.fail(err)
	}
	for i, p := range ch.pieces {
		how := arrayfile.Composition{Path: ch.name.path, Key: ch.name.key, Index: ch.first.With("*"), Leading: 1}
		switch {
		case ch.Form == catalog.FilePerJob:
			how.Key, how.Index, how.Leading = ch.Name+ch.first.With(strconv.Itoa(starts[i])), ch.first.Rest(), 0
		case !ch.first.Star:
			how.Index = ch.first.With(sliceText(starts[i]-int(p.First), ch.first.Step, counts[i]))
		}
		f, err := arrayfile.Compose(how, opened[i:i+1], in)
		if err != nil {
			return err
		}
		ch.files = append(ch.files, f)
		each, _ := chunks.Product(ch.innerStars(f), 1)
		for nth := range int64(counts[i]) * each {
			ch.jobs = append(ch.jobs, int64(starts[i])+nth/each*int64(ch.first.Step))
		}
	}
	return nil
}

// innerStars returns the sizes of the starred axes within each job's array.
func (ch *chain) innerStars(f *arrayfile.File) []int {
	if ch.Form == catalog.FilePerJob || f.Stars == 0 {
		return f.Shape[:f.Stars]
	}
	return f.Shape[1:f.Stars]
}

// label returns that of one of the folder's jobs.
func (ch *chain) label(job int64) string {
	if ch.Labels != nil {
		return ch.Labels[job]
	}
	return fmt.Sprintf("%0*d", len(strconv.FormatInt(ch.Jobs-1, 10)), job)
}

// labelled reports whether the items have labels. Otherwise they make a stack, as the folder's jobs did.
func (ch *chain) labelled() bool { return ch.Labels != nil || ch.Form == catalog.FilePerJob }

// origin gives each item a version of its own, so that an update of the folder leaves those of other jobs alone.
func (ch *chain) origin(set *fileSet, base string) (o jobs.Origin, _ error) {
	o = jobs.Origin{Fields: set.fields(), OfResults: true, PerJob: ch.labelled()}
	dir, err := disk.RealPath(disk.From(base, ch.name.path))
	if err != nil {
		return o, err
	}
	item := 0
	for i, f := range ch.files {
		p, stars := ch.pieces[i], ch.innerStars(f)
		each, _ := chunks.Product(stars, 1)
		contents, err := ch.digestItems(f, set.shapes[i])
		if err != nil {
			return o, err
		}
		for nth := int64(0); int64(item) < set.ends[i]; nth, item = nth+1, item+1 {
			job, within := ch.jobs[item], chunks.Unravel(nth%each, stars)
			if contents != nil {
				o.Versions = append(o.Versions, contents[nth]...)
			} else {
				o.Versions = append(o.Versions, jobs.VersionOf(fmt.Append(ch.Identity(p, job), ch.first.Rest(), within))...)
			}
			if o.PerJob {
				o.Names, o.Labels = append(o.Names, ch.itemName(p, job, within)), append(o.Labels, numbered(ch.label(job), within))
				o.Targets = append(o.Targets, filepath.Join(dir, p.File.Name))
			}
		}
	}
	if !o.PerJob {
		noteSlice(&o, ch.first.Range)
		o.Names = table.Texts{arrayfile.JoinKey(filepath.ToSlash(ch.name.path), ch.name.key)}
		o.Targets = table.Texts{filepath.Join(dir, ch.pieces[0].File.Name)}
		if stars := ch.innerStars(ch.files[0]); len(stars) > 0 && len(ch.files) == 1 {
			o.Stars = set.axes[0]
		}
	}
	return o, nil
}

// itemName returns what a user could type for one item.
func (ch *chain) itemName(p catalog.Piece, job int64, within []int) string {
	if ch.Form == catalog.FilePerJob && p.Raw == nil && ch.first.Rest() == "" {
		return filepath.ToSlash(filepath.Join(ch.name.path, p.File.Name))
	}
	return filepath.ToSlash(ch.name.path) + ":" + ch.Name + table.Unstar(ch.first.With(strconv.FormatInt(job, 10)), within)
}

func numbered(label string, numbers []int) string {
	for _, n := range numbers {
		label += "_" + strconv.Itoa(n)
	}
	return label
}

// digestItems returns a digest of each item of a table's column, and none for any other output.
func (ch *chain) digestItems(f *arrayfile.File, shape []int) ([][]byte, error) {
	if ch.Form != catalog.TableColumn {
		return nil, nil
	}
	var data bytes.Buffer
	if _, err := f.WriteTo(&data); err != nil {
		return nil, err
	}
	items, _ := chunks.Product(f.Shape[:len(f.Shape)-len(shape)], 1)
	digests, size := make([][]byte, items), data.Len()/int(max(items, 1))
	for i := range digests {
		digests[i] = jobs.VersionOf(append(fmt.Append(nil, shape), data.Next(size)...))
	}
	return digests, nil
}
