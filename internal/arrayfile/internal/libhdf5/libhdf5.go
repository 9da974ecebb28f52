// Package libhdf5 describes the datasets of an HDF5 file through the system's libhdf5, which
// it loads when the first file is opened. It also reads those that only the library can decode.
package libhdf5

import (
	"errors"
	"slices"
	"strings"
)

// File is an open HDF5 file.
type File struct {
	file id
	held []id // what Close releases, the last first
}

// Open opens a file for reading. One that is growing has a writer under SWMR. The caller must Close it.
func Open(path string, growing bool) (*File, error) {
	if err := load(); err != nil {
		return nil, err
	}
	if err := checkUnlocked(path); err != nil {
		return nil, err
	}
	defer enter()()
	const swmrReader = 0x40
	var flags uint32
	if growing {
		flags = swmrReader
	}
	file := c.OpenFile(path, flags, withoutLocks())
	if file < 0 {
		return nil, failure()
	}
	return &File{file: file, held: []id{file}}, nil
}

// Close closes the file and its datasets.
func (f *File) Close() {
	defer enter()()
	f.release(0)
}

// release lets go of all but the first objects that are held.
func (f *File) release(kept int) {
	for _, object := range slices.Backward(f.held[kept:]) {
		c.Release(object)
	}
	f.held = f.held[:kept]
}

func (f *File) hold(object id) id {
	if object >= 0 {
		f.held = append(f.held, object)
	}
	return object
}

// The kinds of objects.
const kindGroup, kindDataset = 2, 5

// An Object is a group, a dataset or a named type.
type Object struct {
	Path      string
	IsDataset bool
	// A group has these. Its members are in the order of their names.
	Address int64
	Members []string
}

// Describe is Find for any object.
func (f *File) Describe(path string) (Object, *Link, error) {
	defer enter()()
	defer f.release(len(f.held))
	object, walked, link, err := f.walk(path)
	if err != nil || link != nil {
		return Object{}, link, err
	}
	kind := c.KindOf(object)
	if object != f.file && kind != kindGroup {
		return Object{Path: walked, IsDataset: kind == kindDataset}, nil, nil
	}
	address, err := addressOf(object)
	if err != nil {
		return Object{}, nil, err
	}
	const byName, upwards = 0, 0
	visited = nil
	if c.EachLink(object, byName, upwards, nil, callbacks.link, 0) < 0 {
		return Object{}, nil, failure()
	}
	return Object{Path: walked, Address: address, Members: visited}, nil, nil
}

// ErrNoDataset means that a path does not lead to a dataset.
var ErrNoDataset = errors.New("there is no such dataset")

// A Link is where a path goes on.
type Link struct {
	File string // empty for the same one
	Path string
	// Rest is what was left of the path, which follows Path.
	Rest string
}

// Find returns the dataset at a path, or else the first link on the way. The caller follows
// that, since the library says neither which files it passed nor why one failed.
func (f *File) Find(path string) (*Dataset, *Link, error) {
	defer enter()()
	object, walked, link, err := f.walk(path)
	if err != nil || link != nil {
		return nil, link, err
	}
	if c.HasAttribute(object, "MATLAB_sparse") > 0 { // a group, whose datasets are not its values
		return nil, nil, errors.New("it is a sparse MATLAB array; save it in full")
	}
	if c.KindOf(object) != kindDataset {
		return nil, nil, ErrNoDataset
	}
	d := &Dataset{Path: strings.TrimSuffix(walked, "/"), file: f, dataset: object}
	return d, nil, d.describe()
}

// walk opens the object at a path, or else returns the first link on the way. The path that it has walked ends in a slash.
func (f *File) walk(path string) (object id, walked string, _ *Link, _ error) {
	const hard, soft = 0, 1
	object, walked = f.file, "/"
	for rest := path; rest != ""; {
		var name string
		if name, rest, _ = strings.Cut(rest, "/"); name == "" || name == "." {
			continue
		}
		if object != f.file && c.KindOf(object) != kindGroup || c.HasLink(object, name, 0) == 0 {
			return 0, "", nil, ErrNoDataset
		}
		var info [16]int32
		if c.LinkInfo(object, name, &info, 0) < 0 {
			return 0, "", nil, failure()
		}
		if info[0] != hard {
			value := make([]byte, 2*maxName)
			c.LinkValue(object, name, &value[0], len(value)-2, 0)
			if info[0] != soft { // a byte of flags, a file and a path
				names := strings.SplitN(string(value[1:]), "\x00", 3)
				return 0, "", &Link{names[0], names[1], rest}, nil
			}
			target, _, _ := strings.Cut(string(value), "\x00")
			if !strings.HasPrefix(target, "/") {
				target = walked + target
			}
			return 0, "", &Link{"", target, rest}, nil
		}
		if object, walked = f.hold(c.OpenObject(object, name, 0)), walked+name+"/"; object < 0 {
			return 0, "", nil, failure()
		}
	}
	return object, walked, nil, nil
}
