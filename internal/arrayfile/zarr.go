package arrayfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
)

// A zarrArray says how a folder stores an array. A chunk has a file of its own, or shares a shard with others.
type zarrArray struct {
	folder string
	grid   chunks.Grid
	axes   []int // the array's axis for each of the grid's
	// A file's name has the prefix, if any, and its index.
	prefix, separator string
	shards            *zarrShards // nil without
}

func readZarr(f *File) error {
	node, err := readZarrNode(inFolder(f.Location(), f.key))
	switch {
	case errors.Is(err, errNoArray) && f.key == "":
		return fmt.Errorf("is a folder; for a job per file, use --each %s='%s'", f.input.Name, filepath.Join(f.Path, "*"))
	case err == nil && node.isGroup():
		node, err = f.pickZarr(node)
	}
	if err != nil {
		return err
	}
	z, err := node.array()
	if err != nil {
		return err
	}
	z.grid.Name, z.grid.Locate = f.name(), z.locate
	f.file.Version, f.others = node.file.Version, append(f.others, node.file)
	f.from, f.array = z.grid.Type, chunks.Whole(&z.grid).Present(inverse(z.axes))
	f.noteScaling(func(name string) bool { return node.Attributes[name] != nil })
	return nil
}

// pickZarr returns the array of a group that has the input's name, or the only one.
func (f *File) pickZarr(group *zarrNode) (*zarrNode, error) {
	node, err := readZarrNode(inFolder(group.folder, f.input.Name))
	if !errors.Is(err, errNoArray) && (err != nil || !node.isGroup()) {
		return node, err
	}
	names, err := listZarr(group.folder, "")
	if err != nil {
		return nil, err
	}
	if len(names) != 1 {
		return nil, f.whichZarr(group, names)
	}
	return readZarrNode(inFolder(group.folder, names[0]))
}

const mostListed = 20

func (f *File) whichZarr(group *zarrNode, names []string) error {
	typed := filepath.Join(f.Path, f.key)
	if levels := group.levels(); len(levels) > 0 {
		return fmt.Errorf("it is an OME-Zarr image with the levels %s; choose one, as in %s for the finest", strings.Join(levels, ", "), filepath.Join(typed, levels[0]))
	}
	if len(names) == 0 {
		return errors.New("it is a Zarr group without arrays")
	}
	if len(names) > mostListed {
		names = append(names[:mostListed], "...")
	}
	return fmt.Errorf("%w called %s, only %s; choose one, as in %s", errNoArray, f.input.Name, strings.Join(names, ", "), filepath.Join(typed, names[0]))
}

// listZarr returns the paths of the arrays under a group. It stops once they are too many to show.
func listZarr(root, group string) (names []string, _ error) {
	entries, err := os.ReadDir(inFolder(root, group))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			continue
		}
		name := path.Join(group, entry.Name())
		node, err := readZarrNode(inFolder(root, name))
		switch {
		case errors.Is(err, errNoArray):
		case err != nil || !node.isGroup():
			names = append(names, name)
		case entry.IsDir(): // a link might lead in circles
			inner, err := listZarr(root, name)
			if err != nil {
				return nil, err
			}
			names = append(names, inner...)
		}
		if len(names) > mostListed {
			break
		}
	}
	return names, nil
}

func (z *zarrArray) locate(stored []int) (chunks.Location, error) {
	index := make([]int, len(stored))
	for i, axis := range z.axes {
		index[axis] = stored[i]
	}
	if z.shards != nil {
		return z.shards.locate(index, z.path)
	}
	file, err := statZarrFile(z.path(index))
	switch {
	case file == nil:
		return chunks.Location{}, err
	case file.Version.Size == 0:
		return chunks.Location{File: file, Skipped: chunks.Lost}, nil
	}
	return chunks.Location{File: file, Size: file.Version.Size}, nil
}

// hasNestedChunks reports whether an array's folder has numbered folders. Early writers made
// them without saying so in the metadata. All but a few entries are chunks, so the first ones tell.
func hasNestedChunks(folder string) bool {
	dir, err := os.Open(folder)
	if err != nil {
		return false
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(32) // it may be empty
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return entry.IsDir() && strings.Trim(entry.Name(), "0123456789") == ""
	})
}

// path is that of the chunk or shard with an index.
func (z *zarrArray) path(index []int) string {
	name := append(make([]byte, 0, 64), z.prefix...)
	for _, i := range index {
		if len(name) > 0 {
			name = append(name, z.separator...)
		}
		name = strconv.AppendInt(name, int64(i), 10)
	}
	if len(name) == 0 { // the array has no axes
		name = append(name, '0')
	}
	return inFolder(z.folder, string(name))
}

// inFolder is filepath.Join without the cleaning, which would lead "link/.." elsewhere.
func inFolder(folder, name string) string {
	return strings.TrimSuffix(folder, "/") + "/" + name
}

// statZarrFile returns nil for a file that was never written. A link to nothing stands for one that was.
func statZarrFile(path string) (*chunks.File, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil //nolint:nilnil // a missing chunk is no fault
	}
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		info, err = os.Stat(path)
	}
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return &chunks.File{Path: path, Version: disk.SettledVersionOf(info)}, nil
}

// permuted returns values in an order.
func permuted(values, order []int) []int {
	all := make([]int, len(order))
	for i, from := range order {
		all[i] = values[from]
	}
	return all
}

// inverse returns the order that undoes another.
func inverse(order []int) []int {
	undo := make([]int, len(order))
	for i := range undo {
		undo[i] = slices.Index(order, i)
	}
	return undo
}
