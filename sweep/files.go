package sweep

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/panics"
)

// readers is how many files are open at once.
func readers() int { return min(runtime.GOMAXPROCS(0), 8) }

// fileName is a file, and the array within it if it has several.
type fileName struct{ path, key string }

// parseFiles checks the file, the pattern or the stack of arrays of an input.
func (c *column) parseFiles(plan *graph.Plan) error {
	text := expandHome(c.text)
	path, key := arrayfile.SplitKey(c.base, text)
	if key != "" && c.Mode != Set && arrayfile.Known(key) {
		if matches, _ := glob(c.base, text); len(matches) > 0 { // the colon is part of their names
			path, key = text, ""
		}
	}
	paths, pattern, err := c.expand(path)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Assignment, err)
	}
	if pattern {
		c.within = key
	}
	names := make([]fileName, len(paths))
	for i, path := range paths {
		names[i] = fileName{path, key}
	}
	return sumUp(c.openFiles(plan, names, pattern), func(i int) string { return paths[i] }, nil)
}

func (c *column) input(plan *graph.Plan) arrayfile.Input {
	in := arrayfile.Input{Name: c.Name, Type: c.Input.Type, Rank: c.Input.Rank, Folder: c.base}
	if in.Rank > 0 {
		in.Last, _ = plan.FixedDim(c.Name, in.Rank-1)
	}
	return in
}

// openFiles checks the files' headers, and returns the fault of each. Unless
// there is a job for each file, a swept input is one stack of arrays.
func (c *column) openFiles(plan *graph.Plan, names []fileName, jobPerFile bool) []error {
	in := c.input(plan)
	// A table may name one file in many rows.
	first := make(map[fileName]int, len(names))
	for i, name := range slices.Backward(names) {
		first[name] = i
	}
	set := &fileSet{files: make([]*arrayfile.File, len(names)), shapes: make([][]int, len(names))}
	faults := make([]error, len(names))
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(readers(), len(names)) {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < len(names); i = int(next.Add(1) - 1) {
				if first[names[i]] == i {
					faults[i] = panics.Catch(func() (err error) {
						set.files[i], err = arrayfile.Open(names[i].path, names[i].key, in)
						return err
					})
				}
			}
		})
	}
	wg.Wait()

	// A picture's rows are never jobs: one PNG is a list of one file.
	set.pattern = jobPerFile || c.Mode != Set && faults[0] == nil && set.files[0].Image()
	set.stacked = c.Mode != Set && !set.pattern
	c.files, c.count = set, int64(len(names))
	for i, name := range names {
		set.files[i], faults[i] = set.files[first[name]], faults[first[name]]
		if f := set.files[i]; f != nil && !f.Raw() {
			faults[i] = c.setShape(plan, i, f.Shape)
		}
	}
	return faults
}

// setShape compares a file's shape with the input's rank and constant sizes.
// Sizes that depend on other names are checked with each job's values, later.
func (c *column) setShape(plan *graph.Plan, i int, whole []int) error {
	set, shape := c.files, whole
	mismatch := func(hint string) error {
		return fmt.Errorf("%s: it has the shape %s, but %s is %s%s", set.files[i], chunks.FormatShape(whole), c.Name, c.Input.Decl, hint)
	}
	switch rank := c.Input.Rank; {
	case set.stacked && len(whole) != rank+1:
		return mismatch(", and a swept file needs one more axis in front, which counts the jobs")
	case set.stacked && whole[0] == 0:
		return fmt.Errorf("%s: its first axis is empty, so there are no jobs", set.files[i])
	case set.stacked:
		c.count, set.rows, shape = int64(whole[0]), int64(whole[0]), whole[1:]
	case len(whole) == rank+1 && c.Mode == Set && !set.files[i].Image():
		return mismatch("; for a job per row, use --each " + c.Text)
	case len(whole) != rank:
		return mismatch("")
	}
	for axis, size := range shape {
		if want, fixed := plan.FixedDim(c.Name, axis); fixed && size != want {
			return mismatch("")
		}
	}
	set.shapes[i] = shape
	return nil
}
