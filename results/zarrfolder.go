package results

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// beginParts lists a file whose parts are yet to be written. A Zarr array has many, and any other file one, with an empty name.
func (d *draft) beginParts(f file) (*file, error) {
	if catalog.IsZarr(f.Name) {
		if err := d.mkdir(f.Name); err != nil {
			return nil, err
		}
	}
	return d.add(f, files.Sum{}), nil
}

// createIn is create for a part of a file that was begun.
func (d *draft) createIn(folder *file, name string, write func(io.Writer) error) error {
	var sum files.Sum
	if err := d.open(filepath.Join(folder.Name, name), os.O_CREATE|os.O_EXCL, func(out *os.File) error {
		direct := files.NewDirectWriter(out, 0)
		return errors.Join(write(io.MultiWriter(direct, &sum)), direct.Close())
	}); err != nil {
		return err
	}
	d.addPart(folder, name, sum)
	return nil
}

func (d *draft) addPart(folder *file, name string, sum files.Sum) {
	d.mu.Lock()
	defer d.mu.Unlock()
	folder.Sum = catalog.WithPart(folder.Sum, name, sum)
}

// drop takes a folder that was begun out of the draft.
func (d *draft) drop(folder *file) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.files = slices.DeleteFunc(d.files, func(f *file) bool { return f == folder })
	return os.RemoveAll(d.path(folder.Name))
}

// discard removes one of the output folder's files. A Zarr array leaves at once, and is taken apart with the draft.
func (d *draft) discard(path string) error {
	if !catalog.IsZarr(path) {
		return os.Remove(path)
	}
	bin, err := os.MkdirTemp(d.path(disk.StateFolder), "discarded-")
	if err != nil {
		return err
	}
	return os.Rename(path, filepath.Join(bin, "array"))
}

// replace moves a file of the draft to a path, in place of whatever is there.
func (d *draft) replace(name, path string) error {
	if _, err := os.Lstat(path); err != nil || !catalog.IsZarr(path) {
		return os.Rename(d.path(name), path)
	}
	if err := disk.Exchange(d.path(name), path); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if err := d.discard(path); err != nil {
		return err
	}
	return os.Rename(d.path(name), path)
}
