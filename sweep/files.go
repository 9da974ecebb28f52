package sweep

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
)

// readers is how many files are open at once.
func readers() int { return min(runtime.GOMAXPROCS(0), 8) }

// parseFiles checks the file, the pattern or the stack of arrays of an input.
func (c *column) parseFiles(plan *graph.Plan) error {
	in := arrayfile.Input{Name: c.Name, Type: c.Input.Type, Rank: c.Input.Rank}
	if in.Rank > 0 {
		in.Last, _ = plan.FixedDim(c.Name, in.Rank-1)
	}
	path, key := arrayfile.SplitKey(c.text)
	paths, pattern, err := c.expand(expandHome(path))
	if err != nil {
		return fmt.Errorf("%s: %w", c.Assignment, err)
	}

	set := &fileSet{files: make([]*arrayfile.File, len(paths)), shapes: make([][]int, len(paths)), pattern: pattern}
	faults := make([]error, len(paths))
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(readers(), len(paths)) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(paths)); i = next.Add(1) - 1 {
				set.files[i], faults[i] = arrayfile.Open(paths[i], key, in)
			}
		})
	}
	wg.Wait()

	// A picture's rows are never jobs: one PNG is a list of one file.
	set.pattern = pattern || c.Mode != Set && faults[0] == nil && set.files[0].Image()
	set.stacked = c.Mode != Set && !set.pattern
	c.files, c.count = set, int64(len(paths))
	for i, f := range set.files {
		if f != nil && !f.Raw() {
			faults[i] = c.setShape(plan, i, f.Shape)
		}
	}
	return errors.Join(faults...)
}

// expand lists the files that path stands for.
func (c *column) expand(path string) (paths []string, pattern bool, err error) {
	if !strings.ContainsAny(path, "*?[") {
		return []string{path}, false, nil
	}
	_, statErr := os.Stat(path)
	if c.Mode == Set {
		if statErr != nil {
			return nil, false, fmt.Errorf("an input that all jobs share is one file; for a job per file, use --each '%s'", c.Text)
		}
		return []string{path}, false, nil
	}
	paths, err = glob(path)
	switch {
	case errors.Is(err, doublestar.ErrBadPattern):
		return nil, false, errors.New(`the pattern has an unclosed [ or {; write \[ for the character itself`)
	case err != nil:
		return nil, false, err
	case len(paths) == 0 && statErr == nil:
		return []string{path}, false, nil
	case len(paths) == 0:
		return nil, false, errors.New("the pattern matches no files")
	}
	slices.Sort(paths)
	return slices.Compact(paths), true, nil
}

// glob leaves out hidden files, such as the ._a.png that macOS adds. A folder
// that exists as typed, such as "run [1]", stands only for itself.
func glob(pattern string) ([]string, error) {
	options := []doublestar.GlobOption{doublestar.WithNoHidden(), doublestar.WithFailOnIOErrors()}
	pattern = filepath.Clean(pattern)
	for dir := filepath.Dir(pattern); strings.ContainsAny(dir, "*?[{}") && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		paths, err := doublestar.Glob(os.DirFS(dir), filepath.ToSlash(pattern[len(dir)+1:]), options...)
		for i, path := range paths {
			paths[i] = filepath.Join(dir, path)
		}
		return paths, err
	}
	return doublestar.FilepathGlob(pattern, options...)
}

// expandHome does what the shell would have done without the quotes around a pattern.
func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

// setShape compares a file's shape with the input's rank and constant sizes.
// Sizes that depend on other names are checked with each job's values, later.
func (c *column) setShape(plan *graph.Plan, i int, whole []int) error {
	set, shape := c.files, whole
	mismatch := func(hint string) error {
		return fmt.Errorf("%s: it has the shape %s, but %s is %s%s", set.files[i], arrayfile.FormatShape(whole), c.Name, c.Input.Decl, hint)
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
