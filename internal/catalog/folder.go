package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/disk"
)

// A Folder has the manifests of the job files that have written to it, the last first.
type Folder struct {
	dir       string
	manifests []*manifest
}

// manifest is a part of that of package results.
type manifest struct {
	Catalog *Catalog
	Files   []*File
	Rows    RowIndex
}

// IsFolder reports whether a run has written to a folder, or has begun to.
func IsFolder(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, disk.StateFolder))
	return err == nil && info.IsDir()
}

// Open reads the manifests of a folder.
func Open(dir string) (*Folder, error) {
	state := filepath.Join(dir, disk.StateFolder)
	entries, err := os.ReadDir(state)
	if err != nil {
		return nil, err
	}
	f, older := &Folder{dir: dir}, false
	for _, e := range entries {
		older = older || strings.HasPrefix(e.Name(), "memo-") || e.Name() == "runs"
		if filepath.Ext(e.Name()) != ".manifest" {
			continue
		}
		m := &manifest{}
		switch err := ReadManifest(filepath.Join(state, e.Name()), m); {
		case errors.Is(err, errDamaged):
			return nil, fmt.Errorf("%w; %s", err, repeatUpdate)
		case err != nil:
			return nil, err
		case m.Catalog != nil:
			f.manifests = append(f.manifests, m)
		}
	}
	switch {
	case f.manifests == nil && older:
		return nil, errors.New("the folder has no list of its outputs, as when an earlier clfleet wrote it; " + repeatUpdate + ", or name its files")
	case f.manifests == nil:
		return nil, errors.New("the run that writes the folder is unfinished; wait for it, or " + repeatUpdate)
	}
	slices.SortFunc(f.manifests, func(a, b *manifest) int { return cmp.Compare(b.Catalog.Written, a.Catalog.Written) })
	return f, nil
}

const repeatUpdate = "repeat the command that wrote it, with --update"

// Find returns an output of the last command that had one of that name. All jobs of that must have succeeded.
func (f *Folder) Find(name string) (*Source, error) {
	var names []string
	for _, m := range f.manifests {
		for _, o := range m.Catalog.Outputs {
			if o.Name == name {
				return m.source(f.dir, o)
			}
			if !slices.Contains(names, o.Name) {
				names = append(names, o.Name)
			}
		}
	}
	return nil, fmt.Errorf("the folder has no output of that name; it has %s", strings.Join(names, ", "))
}
