package sweep

import (
	"fmt"
	"runtime"
	"slices"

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
	c.readsFiles = true
	text := expandHome(c.text)
	path, key := arrayfile.SplitKey(c.base, text)
	if c.Mode != Set && c.namesOutput(fileName{path, key}) {
		return c.parseChain(plan, fileName{path, key})
	}
	if key != "" && c.Mode != Set && arrayfile.Known(key) {
		if matches, _ := glob(c.base, text); len(matches) > 0 { // the colon is part of their names
			path, key = text, ""
		}
	}
	names, pattern, err := c.expandArrays(path, key)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", c.Assignment, err)
	case pattern && c.Mode == Set:
		if err := c.joinFiles(plan, fileName{path, key}, names); err != nil {
			return fmt.Errorf("%w\n  without --each, a pattern's files make one array; for a job per file, use --each '%s'", err, c.Text)
		}
		return nil
	case pattern && !c.listed:
		c.within = key
	}
	faults := c.openFiles(plan, names, pattern)
	if err := c.leaveOut(faults, sumUp(faults, func(i int) string { return names[i].path }, nil)); err != nil {
		return err
	}
	if c.files.dropEmpty(); len(c.files.files) == 0 {
		return fmt.Errorf("%s: a starred axis is empty in all that match, so there are no jobs", c.Assignment)
	}
	return nil
}

// joinFiles makes one array of the files that a pattern matches.
func (c *column) joinFiles(plan *graph.Plan, pattern fileName, names []fileName) error {
	in := c.input(plan)
	part := in
	part.Rank--
	files, faults := c.readFiles(names, part)
	if err := sumUp(faults, func(i int) string { return names[i].path }, nil); err != nil {
		return err
	}
	joined, err := arrayfile.Join(pattern.path, pattern.key, files, in)
	if err != nil {
		return err
	}
	c.files = newFileSet(1)
	c.files.files[0] = joined
	return c.setShape(plan, 0, joined.Shape)
}

func (c *column) input(plan *graph.Plan) arrayfile.Input {
	in := arrayfile.Input{Name: c.Name, Type: c.Input.Type, Rank: c.Input.Rank, Folder: c.base}
	if in.Rank > 0 {
		in.Last, _ = plan.FixedDim(c.Name, in.Rank-1)
	}
	return in
}

// openAll opens files side by side. A table may name one in many rows, which then share it.
func openAll[N comparable, T any](names []N, open func(N) (T, error)) (files []T, faults []error) {
	first := make(map[N]int, len(names))
	for i, name := range slices.Backward(names) {
		first[name] = i
	}
	files, faults = make([]T, len(names)), make([]error, len(names))
	_ = panics.Each(len(names), readers(), func(i int) error { // a file's fault stops no other
		defer panics.Recover(&faults[i])
		if first[names[i]] == i {
			files[i], faults[i] = open(names[i])
		}
		return nil
	})
	for i, name := range names {
		files[i], faults[i] = files[first[name]], faults[first[name]]
	}
	return files, faults
}

// openFiles checks the files' headers, and returns the fault of each. Unless
// there is a job for each file, a swept input is one stack of arrays.
func (c *column) openFiles(plan *graph.Plan, names []fileName, jobPerFile bool) (faults []error) {
	in, set := c.input(plan), newFileSet(len(names))
	c.jobPerFile = jobPerFile
	set.files, faults = c.readFiles(names, in)
	// A picture's rows are never jobs: one PNG is a list of one file.
	set.pattern = jobPerFile || c.Mode != Set && faults[0] == nil && set.files[0].Image()
	set.stacked = c.Mode != Set && !set.pattern
	c.files = set
	for i, f := range set.files {
		if f != nil && !f.Raw() {
			faults[i] = c.setShape(plan, i, f.Shape)
		}
	}
	return faults
}

// setShape compares a file's shape with the input's rank and constant sizes.
// Sizes that depend on other names are checked with each job's values, later.
func (c *column) setShape(plan *graph.Plan, i int, whole []int) error {
	set, f := c.files, c.files.files[i]
	mismatch := func(hint string) error {
		return fmt.Errorf("%s: it has the shape %s, but %s is %s%s", f, chunks.FormatShape(whole), c.Name, c.Input.Decl, hint)
	}
	leading := f.Stars
	if leading == 0 && set.stacked {
		leading = f.Leading()
	}
	switch rank := c.Input.Rank; {
	case f.Stars > 0 && c.Mode == Set:
		return fmt.Errorf("%s: a star makes a job for each index, so use --each '%s'", f, c.Text)
	case f.Stars > 0 && len(whole) != rank+leading:
		return fmt.Errorf("%s: each job would get the shape %s, but %s is %s", f, chunks.FormatShape(whole[leading:]), c.Name, c.Input.Decl)
	case set.stacked && len(whole) != rank+leading:
		return mismatch(", and a swept file needs one more axis in front, which counts the jobs")
	case slices.Contains(whole[:leading], 0) && set.pattern: // other files may have jobs
		set.axes[i] = whole[:leading]
		return nil
	case slices.Contains(whole[:leading], 0) && f.Stars > 0:
		return fmt.Errorf("%s: a starred axis is empty, so there are no jobs", f)
	case slices.Contains(whole[:leading], 0):
		return fmt.Errorf("%s: its first axis is empty, so there are no jobs", f)
	case len(whole) == rank+1 && c.Mode == Set && !f.Image():
		return mismatch("; for a job per row, use --each " + c.Text)
	case len(whole) == rank+1 && set.pattern && leading == 0 && f.Key() == "":
		return mismatch("; for a job per item of its first axis, add [*] to the name")
	case len(whole) != rank+leading:
		return mismatch("")
	}
	for axis, size := range whole[leading:] {
		if want, fixed := plan.FixedDim(c.Name, axis); fixed && size != want {
			return mismatch("")
		}
	}
	set.axes[i], set.shapes[i] = whole[:leading], whole[leading:]
	return nil
}
