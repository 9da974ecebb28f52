package arrayfile

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
)

// Match returns the keys of the arrays in a .npz or HDF5 file that match a pattern, and of the broken
// links that do. A name that exists as typed, such as "run [1]", stands only for itself, unless it has * or ?.
func Match(folder, path, pattern string) ([]string, error) {
	if extension(path) != ".npz" {
		return matchHDF5(folder, path, pattern)
	}
	keys, err := listNPZ(disk.From(folder, path))
	return matching(keys, strings.TrimPrefix(pattern, "/")), err
}

func matching(names []string, pattern string) []string {
	if !strings.ContainsAny(pattern, "*?") && slices.Contains(names, pattern) {
		return []string{pattern}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !doublestar.MatchUnvalidated(pattern, name) })
}

func matchHDF5(folder, path, pattern string) ([]string, error) {
	f := &File{Path: path, file: chunks.File{Path: disk.From(folder, path)}, input: Input{Folder: folder}}
	file, err := os.Open(f.Location())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	f.file.Version = disk.VersionOf(info)
	r, home, err := newHDF5Reader(f, file)
	if err != nil {
		return nil, err
	}
	return (&hdf5Search{hdf5Reader: r}).run(home, pattern)
}

// An hdf5Search matches a pattern one name at a time, so that it goes through every kind of link.
type hdf5Search struct {
	*hdf5Reader
	// lenient passes over what cannot be opened on the way. Otherwise that is an error, since it may have matches.
	lenient bool
	found   []string

	// The file that was looked at last stays open.
	last    *hdf5File
	library *libhdf5.File
}

// An hdf5Node is what a key leads to.
type hdf5Node struct {
	libhdf5.Object
	key  string
	file *hdf5File
	err  error // why it cannot be opened
}

// A groupID is the same by whatever links a group is reached.
type groupID struct {
	file    disk.Version
	address int64
}

func (s *hdf5Search) run(home *hdf5File, pattern string) ([]string, error) {
	defer s.close()
	root := s.describe(home, "/", 0)
	if root.err != nil {
		return nil, root.err
	}
	segments := slices.DeleteFunc(strings.Split(pattern, "/"), func(name string) bool { return name == "" || name == "." })
	if path.Base(pattern) == "**" {
		segments = append(segments, "*")
	}
	err := s.match(root, segments)
	return s.found, err
}

func (s *hdf5Search) close() {
	if s.library != nil {
		s.library.Close()
	}
	s.last, s.library = nil, nil
}

// match finds what the rest of a pattern leads to from a node.
func (s *hdf5Search) match(n hdf5Node, segments []string) error {
	switch {
	case len(segments) == 0:
		if n.IsDataset || n.err != nil { // Open says what is wrong with it
			s.found = append(s.found, n.key)
		}
		return nil
	case n.err != nil && !s.lenient:
		return fmt.Errorf("%s may have arrays that match, but cannot be opened: %w", n.key, n.err)
	case segments[0] == "**":
		return s.matchBelow(n, segments[1:], map[groupID]bool{})
	}
	for _, name := range matching(n.Members, segments[0]) {
		if err := s.match(s.member(n, name), segments[1:]); err != nil {
			return err
		}
	}
	return nil
}

// matchBelow is match from a node and from all groups below it. It enters each once, since links may form a loop.
func (s *hdf5Search) matchBelow(n hdf5Node, segments []string, entered map[groupID]bool) error {
	if n.err == nil {
		id := groupID{n.file.Version, n.Address}
		if n.IsDataset || entered[id] {
			return nil
		}
		entered[id] = true
	}
	if err := s.match(n, segments); err != nil {
		return err
	}
	for _, name := range n.Members {
		if err := s.matchBelow(s.member(n, name), segments, entered); err != nil {
			return err
		}
	}
	return nil
}

func (s *hdf5Search) member(group hdf5Node, name string) hdf5Node {
	n := s.describe(group.file, path.Join(group.Path, name), 0)
	n.key = group.key + "/" + name
	return n
}

// describe follows the links on a path.
func (s *hdf5Search) describe(file *hdf5File, path string, hops int) hdf5Node {
	if hops > maxHops {
		return hdf5Node{err: errLoop}
	}
	if file != s.last {
		s.close()
		library, err := libhdf5.Open(file.Path, file.swmr)
		if err != nil {
			return hdf5Node{err: err}
		}
		s.last, s.library = file, library
	}
	object, link, err := s.library.Describe(path)
	if link == nil {
		return hdf5Node{Object: object, file: file, err: err}
	}
	var n hdf5Node
	n.err = s.follow(file, link, func(file *hdf5File, path string) error {
		n = s.describe(file, path, hops+1)
		return n.err
	})
	return n
}

// list returns the paths of a file's datasets and broken links, those in linked groups too.
func (r *hdf5Reader) list(home *hdf5File) ([]string, error) {
	// The array does not depend on the files that are only listed.
	apart := &hdf5Reader{File: &File{input: r.input}, files: map[string]*hdf5File{home.Path: home}}
	paths, err := (&hdf5Search{hdf5Reader: apart, lenient: true}).run(home, "**")
	slices.Sort(paths)
	return paths, err
}
