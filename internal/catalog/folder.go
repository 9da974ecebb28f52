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

const repeatUpdate = "repeat the command that wrote it, with --update"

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

// Manifests returns the paths of a folder's. It has one for each job file that has written to it.
func Manifests(dir string) (paths []string) {
	state := filepath.Join(dir, disk.StateFolder)
	entries, _ := os.ReadDir(state) // it then has none
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".manifest" {
			paths = append(paths, filepath.Join(state, e.Name()))
		}
	}
	return paths
}

// readAll returns a folder's manifests, the last that was written first.
func readAll(dir string) (all []*manifest, _ error) {
	for _, path := range Manifests(dir) {
		m := &manifest{}
		switch err := ReadManifest(path, m); {
		case errors.Is(err, errDamaged):
			return nil, fmt.Errorf("%w; %s", err, repeatUpdate)
		case err != nil:
			return nil, err
		}
		m.Catalog = cmp.Or(m.Catalog, &Catalog{})
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b *manifest) int { return cmp.Compare(b.Catalog.Written, a.Catalog.Written) })
	return all, nil
}

// Find returns an output of the last command that wrote one of that name to a folder. All jobs of that must have succeeded.
func Find(dir, name string) (*Source, error) {
	manifests, err := readAll(dir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, m := range manifests {
		for _, o := range m.Catalog.Outputs {
			if o.Name == name {
				return m.source(dir, o)
			}
			if !slices.Contains(names, o.Name) {
				names = append(names, o.Name)
			}
		}
	}
	if names != nil {
		return nil, fmt.Errorf("the folder has no output of that name; it has %s", strings.Join(names, ", "))
	}
	if _, err := os.Stat(filepath.Join(dir, disk.StateFolder, "runs")); err != nil {
		return nil, errors.New("the run that writes the folder is unfinished; wait for it, or " + repeatUpdate)
	}
	return nil, errors.New("the folder has no list of its outputs, as when an earlier clfleet wrote it; " + repeatUpdate + ", or name its files")
}

// Stamps returns those of all files that a folder's manifests list.
func Stamps(dir string) (map[int64]bool, error) {
	manifests, err := readAll(dir)
	stamps := map[int64]bool{}
	for _, m := range manifests {
		for _, f := range m.Files {
			stamps[f.Stamp] = true
		}
	}
	return stamps, err
}
