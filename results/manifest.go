package results

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/jobs"
)

// A manifest says which jobs' results a folder has, and in which files. Every fetch writes one.
// It is a stored format, of which package catalog reads a part.
type manifest struct {
	Keys keys
	Axes reduce.Axes
	// Done is the jobs that have results, and Kept those of them that were not run but found.
	Done, Kept jobs.Subset
	Rows       catalog.RowIndex
	Files      []*file
	// Stacks says where each stack has its rows, by its Output.
	Stacks map[string]arrayLayout
	// Unreduced means that some reduction could not be made.
	Unreduced bool
	Catalog   *catalog.Catalog

	incomplete bool // some of its jobs' files are not intact
	stale      bool // some files have other versions than are stored
	// edited has the stamps of the files that are not intact, by name. An edit may leave a file's time as it was.
	edited map[string]int64
}

// What a manifest says of files is read by later commands too, so package catalog has it.
type (
	file   = catalog.File
	digest = catalog.Digest
)

// readManifest returns the manifest at a path from dir, with those of its files that are intact. Without a sound one, it is empty.
func readManifest(dir, name string) (*manifest, error) {
	m := &manifest{}
	err := catalog.ReadManifest(filepath.Join(dir, name), m)
	switch {
	case errors.Is(err, catalog.ErrNewer):
		return nil, refuse("%s: %v", dir, err)
	case err != nil:
		return &manifest{}, nil //nolint:nilerr // jobs then run again, if the folder can be written to
	}
	return m, m.dropChanged(dir)
}

// dropChanged forgets the files that are not intact.
func (m *manifest) dropChanged(dir string) error {
	now := make([]*disk.Version, len(m.Files))
	err := inParallel(len(m.Files), func(i int) error {
		now[i] = m.Files[i].IntactIn(dir)
		return nil
	})
	all := m.Files
	m.Files, m.edited = nil, map[string]int64{}
	for i, f := range all {
		if now[i] == nil {
			m.edited[f.Name] = f.Stamp
			m.incomplete = m.incomplete || f.Kind != catalog.LeftoverFile && f.Kind != catalog.OutdatedFile
			continue
		}
		m.stale = m.stale || *now[i] != f.Version
		f.Version, m.Files = *now[i], append(m.Files, f)
	}
	return err
}

// find returns the first file of a kind, and of an output if it has one, or nil.
func (m *manifest) find(kind catalog.Kind, output string) *file {
	if i := slices.IndexFunc(m.Files, func(f *file) bool { return f.Kind == kind && f.Output == output }); i >= 0 {
		return m.Files[i]
	}
	return nil
}
