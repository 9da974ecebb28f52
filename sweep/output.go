package sweep

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
)

// folders has the outputs of earlier runs that a column names. A table may name one in every row.
type folders struct {
	mu      sync.Mutex
	sources map[fileName]*catalog.Source
	read    []string // the files that are parts of an array, whose Origin does not have them
}

// namesOutput reports whether a name is FOLDER:output.
func (c *column) namesOutput(name fileName) bool {
	output, _ := arrayfile.SplitIndex(name.key)
	return output != "" && catalog.IsFolder(disk.From(c.base, name.path))
}

// open reads the header of a file, or those of an earlier run's output.
func (c *column) open(name fileName, in arrayfile.Input) (*arrayfile.File, error) {
	if c.namesOutput(name) {
		return c.openOutput(name, in, 0)
	}
	f, err := arrayfile.Open(name.path, name.key, in)
	if output, _ := arrayfile.SplitIndex(name.key); err != nil && output != "" && !arrayfile.Known(name.path) {
		if info, statErr := os.Stat(disk.From(c.base, name.path)); statErr == nil && info.IsDir() {
			err = fmt.Errorf("%w; the folder has no %s, so it is not a run's output folder either", err, disk.StateFolder)
		}
	}
	return f, err
}

func (name fileName) fail(err error) error {
	return fmt.Errorf("%s: %w", arrayfile.JoinKey(name.path, name.key), err)
}

// findOutput returns the output that a name stands for, and the index that follows it.
func (c *column) findOutput(name fileName) (_ *catalog.Source, index string, _ error) {
	c.folders.mu.Lock()
	defer c.folders.mu.Unlock()
	output, index := arrayfile.SplitIndex(name.key)
	if source := c.folders.sources[fileName{name.path, output}]; source != nil {
		return source, index, nil
	}
	dir := disk.From(c.base, name.path)
	c.watcher.trackFolder(dir)
	source, err := catalog.Find(dir, output)
	if err != nil {
		return nil, "", name.fail(err)
	}
	if c.folders.sources == nil {
		c.folders.sources = map[fileName]*catalog.Source{}
	}
	c.folders.sources[fileName{name.path, output}] = source
	return source, index, nil
}

// openOutput returns an output as one array. Unless its index has stars, so many of its first axes will count jobs.
func (c *column) openOutput(name fileName, in arrayfile.Input, leading int) (*arrayfile.File, error) {
	source, index, err := c.findOutput(name)
	if err != nil {
		return nil, err
	}
	how := arrayfile.Composition{Path: name.path, Key: name.key, Index: index, Leading: leading}
	pieces, err := choosePieces(source, &how)
	if err != nil {
		return nil, name.fail(err)
	}
	files, err := openPieces(source, pieces, nil)
	if err != nil {
		return nil, name.fail(err)
	}
	c.folders.mu.Lock()
	for _, p := range pieces {
		c.folders.read = append(c.folders.read, p.Path)
	}
	c.folders.mu.Unlock()
	return arrayfile.Compose(how, files, in)
}

// choosePieces returns those that an index needs, and adjusts the composition to them.
func choosePieces(source *catalog.Source, how *arrayfile.Composition) ([]catalog.Piece, error) {
	switch {
	case source.Form == catalog.FilePerJob:
		first, err := arrayfile.SplitFirstAxis(how.Index, source.Rank+1, len(source.Pieces))
		if err != nil {
			return nil, err
		}
		if first.Count == 0 {
			return nil, errNoJobs
		}
		pieces := make([]catalog.Piece, first.Count)
		for i := range pieces {
			pieces[i] = source.Pieces[first.Start+i*first.Step]
		}
		how.NewAxis, how.Index = true, first.With(wholeAxis(first))
		return pieces, nil
	case source.Form == catalog.TableColumn && source.Joined:
		pieces := slices.Clone(source.Pieces)
		for i, p := range pieces {
			rows := *p.Raw // the jobs' own first axes follow each other
			rows.Shape = slices.Clone(rows.Shape[1:])
			if len(rows.Shape) > 0 {
				rows.Shape[0] *= int(p.Count)
			}
			pieces[i].Raw = &rows
		}
		return pieces, nil
	}
	return source.Pieces, nil
}

var errNoJobs = errors.New("the index takes none of the folder's jobs")

// wholeAxis returns the term that takes all of an axis that has been cut down to what an index wants of it.
func wholeAxis(first arrayfile.FirstAxis) string {
	switch {
	case first.Number:
		return "0"
	case first.Star:
		return "*"
	}
	return ":"
}

// openPieces reads the headers of pieces, and then makes sure that those are the run's. Some may be known.
func openPieces(source *catalog.Source, pieces []catalog.Piece, known openedPieces) ([]*arrayfile.File, error) {
	numbers := make([]int, len(pieces))
	for i := range numbers {
		numbers[i] = i
	}
	files, faults := openAll(numbers, func(i int) (*arrayfile.File, error) {
		if f := known[keyOf(pieces[i])]; f != nil {
			return f, nil
		}
		f, err := pieces[i].Open()
		if source.Form == catalog.TableColumn && i < len(pieces)-1 { // they have one file
			return f, err
		}
		if changed := source.Check(pieces[i]); changed != nil {
			return nil, changed
		}
		return f, err
	})
	return files, sumUp(faults, func(i int) string { return pieces[i].Path }, nil)
}

// sliceText returns the term that takes count items, a step apart.
func sliceText(start, step, count int) string {
	stop := strconv.Itoa(start + step*count)
	if start+step*count < 0 {
		stop = ""
	}
	return fmt.Sprintf("%d:%s:%d", start, stop, step)
}
