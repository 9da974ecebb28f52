package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/disk"
)

const repeatUpdate = "repeat the command that wrote it, with --update"

// manifest is a part of that of package results.
type manifest struct {
	Catalog Catalog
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

// Find returns an output of the last command that wrote one of that name to a folder. All jobs of that must have succeeded.
func Find(dir, name string) (*Source, error) {
	var owners map[string]Owner
	if err := ReadManifest(OwnersFile(dir), &owners); err != nil {
		return nil, unlisted(dir, err)
	}
	owner, found := owners[name]
	switch {
	case !found:
		return nil, fmt.Errorf("the folder has no output of that name; it has %s", strings.Join(slices.Sorted(maps.Keys(owners)), ", "))
	case owner.Withheld:
		return nil, errors.New("the last run into the folder failed or was cut short, so its files are out of date; " + repeatUpdate + ", or name the files")
	}
	var m manifest
	if err := ReadManifest(filepath.Join(dir, owner.Manifest), &m); err != nil {
		return nil, unlisted(dir, err)
	}
	for _, o := range m.Catalog.Outputs {
		if o.Name == name {
			return m.source(dir, o)
		}
	}
	return nil, errUnfinished // it has written the manifest, but not yet the owners
}

var errUnfinished = errors.New("the run that writes the folder is unfinished; wait for it, or " + repeatUpdate)

// unlisted explains why a list of a folder's outputs could not be read.
func unlisted(dir string, err error) error {
	if errors.Is(err, errDamaged) {
		return fmt.Errorf("%w; %s", err, repeatUpdate)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, disk.StateFolder, "runs")); err != nil {
		return errUnfinished
	}
	return errors.New("the folder has no list of its outputs, as when an earlier clfleet wrote it; " + repeatUpdate + ", or name its files")
}

// Stamps returns those of all files that a folder's manifests list.
func Stamps(dir string) (map[int64]bool, error) {
	stamps := map[int64]bool{}
	for _, path := range Manifests(dir) {
		var m manifest
		if err := ReadManifest(path, &m); err != nil {
			return nil, err
		}
		for _, f := range m.Files {
			stamps[f.Stamp] = true
		}
	}
	return stamps, nil
}
