package sweep

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// origin returns the names and versions of an input's files. base is the real path of the folder that they were named in.
func (c *column) origin(base string) (jobs.Origin, error) {
	set := c.files
	if set.snapshot != nil {
		return *set.snapshot, nil
	}
	if c.chain != nil {
		return c.chain.origin(set, base)
	}
	o := jobs.Origin{Fields: set.fields(), PerJob: set.pattern, Within: c.within}
	if set.files[0].IsHeld() {
		return o, nil
	}
	if !set.files[0].IsNamed() {
		o.Versions = versionOf(set.files[0])
		return o, nil
	}
	if set.stacked && set.files[0].Stars > 0 {
		o.Stars = set.axes[0]
	}
	// Pages of several axes, which count as one, have no one index.
	if sliced := set.files[0].Sliced; set.stacked && int64(sliced.Count) >= c.count {
		noteSlice(&o, sliced)
	}
	starred := set.pattern && set.files[0].Stars > 0
	ownNames := !set.pattern || c.listed || starred
	if ownNames {
		o.Within = ""
	}
	realPaths := disk.RealPaths{}
	for i, f := range set.files {
		name := filepath.ToSlash(f.Path)
		if ownNames {
			name = filepath.ToSlash(f.String())
		}
		target, err := targetOf(f, base, realPaths)
		if err != nil {
			return o, err
		}
		if target == filepath.Clean(disk.From(base, name)) {
			target = ""
		}
		version := versionOf(f)
		if !starred {
			o.Names, o.Targets, o.Versions = append(o.Names, name), append(o.Targets, target), append(o.Versions, version...)
			continue
		}
		for index := range chunks.Indexes(set.axes[i]) {
			o.Names, o.Targets = append(o.Names, table.Unstar(name, index)), append(o.Targets, target)
			o.Versions = append(o.Versions, jobs.VersionOf(fmt.Append(nil, version, index))...)
		}
	}
	if starred || c.matched || c.listed && slices.ContainsFunc(set.files, hasIndex) {
		o.Labels = c.labels()
	}
	return o, nil
}

// noteSlice says which of a stack's arrays are the items, unless those are its first.
func noteSlice(o *jobs.Origin, taken chunks.Range) {
	if taken.Start != 0 || taken.Step != 1 {
		o.First, o.Step = taken.Start, taken.Step
	}
}

// targetOf returns the real path of a file. An array of several files has none.
func targetOf(f *arrayfile.File, base string, known disk.RealPaths) (string, error) {
	switch {
	case f.Location() == "":
		return "", nil
	case f.IsSymlink():
		return disk.RealPath(disk.From(base, f.Path))
	}
	return known.OfRegular(disk.From(base, f.Path))
}

// versionOf returns a digest that changes with any file that has some of an array.
func versionOf(array *arrayfile.File) []byte {
	var text []byte
	for _, f := range array.Members() {
		text = fmt.Appendln(text, f.Version(), f.Key())
		for _, other := range f.Others() {
			text = fmt.Appendln(text, other.Version)
			// A Zarr chunk's name is its place, and renaming its folder leaves its version.
			if place, ok := strings.CutPrefix(other.Path, f.Location()); ok && f.Location() != "" {
				text = append(text, place...)
			}
		}
	}
	return jobs.VersionOf(text)
}

func hasIndex(f *arrayfile.File) bool {
	_, index := arrayfile.SplitIndex(f.Key())
	return index != ""
}

var indexNumbers = regexp.MustCompile(`[-0-9]+`)

// labels returns a short name for each array of a pattern with stars or of keys, or of a list with indexes: the stem
// of its file, then its key without the groups that all share, and then the numbers of its stars or its index.
func (c *column) labels() (labels []string) {
	set := c.files
	keys := make([][]string, len(set.files))
	for i, f := range set.files {
		within, _ := arrayfile.SplitIndex(f.Key())
		keys[i] = strings.FieldsFunc(within, func(r rune) bool { return r == '/' })
	}
	shared := commonPrefix(keys)
	for i, f := range set.files {
		_, index := arrayfile.SplitIndex(f.Key())
		words := append([]string{arrayfile.Stem(filepath.ToSlash(f.Path))}, keys[i][shared:]...)
		if f.Stars == 0 {
			labels = append(labels, strings.Join(append(words, indexNumbers.FindAllString(index, -1)...), "_"))
			continue
		}
		for index := range chunks.Indexes(set.axes[i]) {
			labels = append(labels, numbered(strings.Join(words, "_"), index))
		}
	}
	return labels
}

// commonPrefix returns how many names all paths start with.
func commonPrefix(paths [][]string) int {
	n := len(paths[0])
	for _, names := range paths {
		for n > len(names) || !slices.Equal(names[:n], paths[0][:n]) {
			n--
		}
	}
	return n
}
