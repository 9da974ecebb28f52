// Package libhdf5 reads the datasets of an HDF5 file through the system's
// libhdf5, which it loads when the first file is opened.
package libhdf5

import (
	"errors"
	"fmt"
	"slices"
)

// File is an open HDF5 file.
type File struct {
	path string
	file id
	held []id // what Close releases, the last first
}

// Open opens a file for reading. The caller must Close it.
func Open(path string) (*File, error) {
	if err := load(); err != nil {
		return nil, err
	}
	defer enter()()
	const readOnly = 0
	file := c.OpenFile(path, readOnly, 0)
	if file < 0 {
		return nil, fmt.Errorf("not HDF5, damaged, or still being written: %w", failure())
	}
	return &File{path: path, file: file, held: []id{file}}, nil
}

// Close closes the file and its datasets.
func (f *File) Close() {
	defer enter()()
	for _, object := range slices.Backward(f.held) {
		c.Release(object)
	}
}

func (f *File) hold(object id) id {
	if object >= 0 {
		f.held = append(f.held, object)
	}
	return object
}

// Datasets lists the paths of all datasets, in the order of their names.
func (f *File) Datasets() ([]string, error) {
	defer enter()()
	const byName, upwards = 0, 0
	visited = nil
	if c.VisitLinks(f.file, byName, upwards, callbacks.link, 0) < 0 {
		return nil, fmt.Errorf("damaged: %w", failure())
	}
	var paths []string
	for _, link := range visited {
		if dataset := c.OpenDataset(f.file, link, 0); dataset >= 0 {
			c.Release(dataset)
			paths = append(paths, "/"+link)
		}
	}
	return paths, nil
}

// ErrNoDataset means that a path does not lead to a dataset.
var ErrNoDataset = errors.New("no dataset")

// Dataset opens the dataset at a path.
func (f *File) Dataset(path string) (*Dataset, error) {
	defer enter()()
	d := &Dataset{Name: path, file: f, dataset: f.hold(c.OpenDataset(f.file, path, 0))}
	if d.dataset < 0 {
		return nil, fmt.Errorf("%w: %w", ErrNoDataset, failure())
	}
	return d, d.describe()
}
