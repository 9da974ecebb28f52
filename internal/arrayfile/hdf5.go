package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/hdf5index"
	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
)

// maxHops bounds the links and virtual datasets on the way to a dataset, which may form a loop.
const maxHops = 32

var (
	errLoop    = fmt.Errorf("it leads through more than %d links or virtual datasets", maxHops)
	errMissing = errors.New("is missing")
	errShort   = errors.New("is too short")
	errNotHDF5 = errors.New("not HDF5: the file lacks its signature")
)

func isHDF5(file *os.File) bool {
	_, ok := hdf5index.FindSuperblock(file)
	return ok
}

// An hdf5File is one that the array depends on.
type hdf5File struct {
	*chunks.File
	name  string // for messages
	super hdf5index.Superblock
	swmr  bool // the library is to expect a writer, of this file or of its parts
}

func (h *hdf5File) readSuperblock(file *os.File) error {
	var ok bool
	if h.super, ok = hdf5index.FindSuperblock(file); ok {
		h.Growing, h.swmr = h.super.Growing, h.super.Growing
		return nil
	}
	if h.Version.Size == 0 {
		return errors.New("the file is empty")
	}
	return errNotHDF5
}

// An hdf5Reader follows links and virtual datasets from a File to the chunks of its array.
type hdf5Reader struct {
	*File
	files    map[string]*hdf5File // by their paths
	datasets map[hdf5Place]*dataset
	// misled is set once a name is met by which the library would find another file, or none.
	misled error
}

type hdf5Place struct {
	file *hdf5File
	path string
}

func newHDF5Reader(f *File, file *os.File) (r *hdf5Reader, home *hdf5File, _ error) {
	home = &hdf5File{File: &f.file, name: f.Path}
	r = &hdf5Reader{File: f, files: map[string]*hdf5File{home.Path: home}, datasets: map[hdf5Place]*dataset{}}
	return r, home, home.readSuperblock(file)
}

func readHDF5(f *File, file *os.File) error {
	r, home, err := newHDF5Reader(f, file)
	if err != nil {
		return err
	}
	d, err := r.pickDataset(home)
	if err != nil {
		return err
	}
	f.from, f.array = d.element, d.array
	f.extendible = len(d.Shape) > 0 && d.MaxShape[0] != d.Shape[0]
	return nil
}

// pickDataset opens the dataset at the key. Without a key, it is the one that
// has the input's name, or the only one.
func (r *hdf5Reader) pickDataset(home *hdf5File) (*dataset, error) {
	wanted := cmp.Or(r.key, r.input.Name)
	d, err := r.find(home, wanted, 0)
	if !errors.Is(err, libhdf5.ErrNoDataset) {
		return d, err
	}
	paths, err := r.list(home)
	if err != nil {
		return nil, err
	}
	named := slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return path.Base(p) != wanted })
	switch {
	case r.key != "":
	case len(paths) == 1:
		return r.find(home, paths[0], 0)
	case len(named) == 1:
		return r.find(home, named[0], 0)
	case len(named) > 1:
		return nil, fmt.Errorf("it has %d arrays called %s; choose one, as in %s:%s", len(named), wanted, r.Path, named[0])
	}
	return nil, r.noSuchArray(wanted, paths)
}

// find maps the dataset at a path. It closes each file before it opens the next, since they may be thousands.
func (r *hdf5Reader) find(file *hdf5File, path string, hops int) (*dataset, error) {
	if d := r.datasets[hdf5Place{file, path}]; d != nil {
		return d, nil
	}
	if hops > maxHops {
		return nil, errLoop
	}
	library, err := libhdf5.Open(file.Path, file.swmr)
	if err != nil {
		return nil, err
	}
	stored, link, err := library.Find(path)
	if err == nil && link == nil {
		err = r.readAttributes(stored)
	}
	library.Close()
	// The library opens the parts of an unlimited dataset to find its shape. It refuses or leaves out those that have a writer.
	if !file.swmr && (errors.Is(err, libhdf5.ErrOpen) || stored != nil && slices.ContainsFunc(stored.Mappings, libhdf5.Mapping.Unlimited)) {
		file.swmr = true
		return r.find(file, path, hops)
	}
	if err != nil {
		return nil, err
	}
	if link != nil {
		var d *dataset
		err := r.follow(file, link, func(file *hdf5File, path string) (err error) {
			d, err = r.find(file, path, hops+1)
			return err
		})
		return d, err
	}
	d, err := r.mapDataset(file, stored, hops)
	r.datasets[hdf5Place{file, path}] = d
	return d, err
}

// follow gives visit the target of a link, and names that in any error.
func (r *hdf5Reader) follow(file *hdf5File, link *libhdf5.Link, visit func(*hdf5File, string) error) (err error) {
	path := strings.TrimSuffix(link.Path+"/"+link.Rest, "/")
	target := JoinKey(cmp.Or(link.File, file.name), path)
	if link.File != "" {
		if file, err = r.beside(file, link.File, "HDF5_EXT_PREFIX"); err != nil {
			return leadingTo("its link's target", target, err)
		}
	}
	return leadingTo("its link's target", target, visit(file, path))
}

// leadingTo names the dataset that another one needs, if there is an error.
func leadingTo(relation, name string, err error) error {
	if err == nil || errors.Is(err, errLoop) {
		return err
	}
	if errors.Is(err, libhdf5.ErrNoDataset) { // no other dataset may be taken in its place
		return fmt.Errorf("%s %s %w from that file", relation, name, errMissing)
	}
	if err == errMissing { //nolint:errorlint // it is this file that is missing, and not one that it needs
		return fmt.Errorf("%s %s %w: there is no such file", relation, name, errMissing)
	}
	return fmt.Errorf("%s %s: %w", relation, name, err)
}

// beside finds a file that another one names, in the folders that libhdf5 tries. A variable may list the first of them.
func (r *hdf5Reader) beside(home *hdf5File, name, variable string) (*hdf5File, error) {
	var paths []string
	if filepath.IsAbs(name) {
		paths, name = []string{name}, filepath.Base(name)
	}
	for _, prefix := range filepath.SplitList(os.Getenv(variable)) {
		paths = append(paths, disk.From(home.expand(prefix), name))
	}
	target, _ := filepath.EvalSymlinks(home.Path)
	paths = append(paths, folderOf(home.Path)+name, disk.From(r.input.Folder, name), folderOf(target)+name)
	for i, path := range paths {
		if inWorkingFolder := i == len(paths)-2; inWorkingFolder {
			r.misled = cmp.Or(r.misled, r.checkFolder(name))
		}
		if file := r.files[path]; file != nil {
			return file, nil
		}
		other, err := r.dependOn(path)
		if err != nil {
			continue
		}
		file := &hdf5File{File: other, name: path}
		if err := other.Use(file.readSuperblock); err != nil {
			return nil, err
		}
		r.files[path] = file
		return file, nil
	}
	return nil, errMissing
}

// checkFolder returns an error if a name means another file to the library, which starts
// from this process's folder, than in the input's. They differ once a Python program has moved.
func (r *hdf5Reader) checkFolder(name string) error {
	found, errFound := os.Stat(name)
	meant, errMeant := os.Stat(disk.From(r.input.Folder, name))
	if eitherExists := errFound == nil || errMeant == nil; eitherExists && !os.SameFile(found, meant) {
		return chunks.Unsupported("libhdf5 would look for %s in the folder where the connection was made; connect again from this one", name)
	}
	return nil
}

// folderOf does not clean the path, since a link may come before two dots.
func folderOf(path string) string {
	folder, _ := filepath.Split(path)
	return folder
}

// expand puts the file's folder into a prefix, as libhdf5 does.
func (h *hdf5File) expand(prefix string) string {
	return strings.Replace(prefix, "${ORIGIN}", cmp.Or(folderOf(h.Path), "./"), 1)
}

// dependOn adds a regular file to the others.
func (r *hdf5Reader) dependOn(path string) (*chunks.File, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, errMissing
	}
	file := &chunks.File{Path: path, Version: disk.SettledVersionOf(info)}
	r.others = append(r.others, file)
	return file, nil
}

// readAttributes notes or refuses those that change what the values mean.
func (r *hdf5Reader) readAttributes(d *libhdf5.Dataset) error {
	r.noteScaling(d.Has)
	if !d.Has("MATLAB_class") {
		return nil
	}
	if d.Has("MATLAB_empty") { // the dataset has its shape
		return errors.New("it is an empty MATLAB array")
	}
	if class := d.Text("MATLAB_class"); class == "char" || d.Has("MATLAB_object_decode") {
		return fmt.Errorf("it is a MATLAB %s, and an input takes numbers", class)
	}
	r.note("as in h5py, a MATLAB array has its axes in reverse order")
	return nil
}
