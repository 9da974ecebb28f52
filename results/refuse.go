package results

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/jobs"
)

// RefusedError says why a folder cannot take a run's files.
type RefusedError struct {
	Reason string
	// Exists means that the only cause is files that Overwrite would replace.
	Exists bool
}

func (e *RefusedError) Error() string { return e.Reason }

func refuse(format string, args ...any) error {
	return &RefusedError{Reason: fmt.Sprintf(format, args...)}
}

// nearestFolder returns a path if it exists, and else the nearest above it that does.
func nearestFolder(path string) string {
	for path = filepath.Clean(path); path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return path
}

// checkWritable leaves nothing behind.
func checkWritable(dir string) error {
	probe, err := os.MkdirTemp(nearestFolder(dir), disk.StateFolder)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return refuse("cannot write to %s: %v", dir, pathErr.Err)
	}
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

// CheckRoom refuses a run whose stacks would not fit. A row is first a worker's file, and then
// copied into its stack, so it takes its room twice on a disk that has both.
func (f Folder) CheckRoom(client *jobs.Client, spec jobs.Spec) error {
	space, err := spec.Space()
	if err != nil {
		return err
	}
	return f.checkRoom(client, spec, newLayout(space))
}

func (f Folder) checkRoom(client *jobs.Client, spec jobs.Spec, l *layout) error {
	copied := func(o output) bool {
		return o.Format != "zarr" && (o.form == catalog.Stack || o.form == catalog.OneArray && l.Tiles != nil)
	}
	if !slices.ContainsFunc(l.outputs, copied) {
		return nil
	}
	running := l.Jobs
	if spec.Only != nil {
		running, spec.Only = spec.Only.Len(), nil
	}
	sample, err := spec.Sample()
	if err != nil {
		return err
	}
	var row float64
	for g := range l.Plan.Groups(sample) {
		for i, o := range l.outputs {
			if g.Err != nil || !copied(o) {
				continue
			}
			whole := g.Outputs[i]
			if l.Tiles != nil {
				whole.Shape = l.Tiles.Tile(0).Place(o.Cut, whole.Shape).Whole
			}
			row += float64(whole.Size()) / float64(tilesPerJob(l.Tiles))
		}
	}
	stacks, rows := row*float64(l.Jobs), row*float64(running)
	here, need := disk.Of(nearestFolder(f.Dir)), stacks
	sameDisk := client.Spool() != "" && disk.Of(nearestFolder(client.Spool())).ID == here.ID
	if sameDisk || spec.Placement.Applies(int64(min(rows, 1<<62))) {
		need += rows
	}
	if need <= float64(here.Room()) {
		return nil
	}
	size := func(bytes float64) string { return humanize.IBytes(uint64(min(max(bytes, 0), 1<<62))) }
	instead := "y.bin has a file for each job"
	if l.Tiles != nil {
		instead = "y.zarr has a file for each tile"
	}
	return refuse("%s has room for %s, and the run needs %s there to write stacks of %s; an output such as %s instead, which a run in place writes once",
		f.Dir, size(float64(here.Room())), size(need), size(stacks), instead)
}

// An occupant is a file that the folder has under one of the run's names.
type occupant struct {
	*file
	job    int64 // whose name that is, or -1
	author author
}

// occupants lists them, but for those that an update keeps. It returns a *RefusedError unless all may be replaced.
func (w *writer) occupants() (all []occupant, _ error) {
	authors, tracked := readLedger(w.Dir, w.runs), map[string]*file{}
	for _, f := range w.present.Files {
		tracked[f.Name] = f
	}
	var others []string
	look := func(name string, job int64) error {
		path := filepath.Join(w.Dir, name)
		info, err := catalog.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return refuse("%v", err)
		case info.IsDir():
			return refuse("%s is a folder, where the run writes a file", path)
		case catalog.IsZarr(name) && !arrayfile.IsZarrArray(path):
			return refuse("%s is not a Zarr array, and the run writes one there; move it away", path)
		case w.isInput(path):
			return refuse("%s is an input of this run, and an output would overwrite it", path)
		}
		f := tracked[name]
		if f == nil || !f.Is(info) {
			f = &file{Name: name, Version: catalog.VersionOf(info), Stamp: info.ModTime().UnixNano()}
		}
		author := authors[f.Stamp]
		if w.present.edited[name] == f.Stamp {
			author = unknownAuthor
		}
		all = append(all, occupant{f, job, author})
		if !w.mayReplace(author) {
			others = append(others, path)
		}
		return nil
	}
	names := w.layout.commonFiles()
	// An update removes the index that it wrote for other shapes, unless another job file may share it.
	if w.Update && len(catalog.Manifests(w.Dir)) == 1 {
		for _, name := range w.layout.otherIndexFiles() {
			if f := tracked[name]; f != nil && w.mayReplace(authors[f.Stamp]) && !w.isInput(filepath.Join(w.Dir, name)) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		if err := look(name, -1); err != nil {
			return nil, err
		}
	}
	for o := range w.layout.jobFiles() {
		if o.form == catalog.FilePerJob {
			path := filepath.Join(w.Dir, o.Name)
			if info, err := os.Lstat(path); err != nil {
				continue
			} else if !info.IsDir() {
				return nil, refuse("%s is a file or a link, where the run writes a folder", path)
			}
		}
		for job := range w.layout.sweep.Jobs {
			name := w.layout.fileOf(o, job).Name
			if w.layout.Tiles != nil {
				if err := look(partial(name), job); err != nil {
					return nil, err
				}
			}
			if kept := w.reuse.fileOf(o, job); kept != nil && kept.Name == name {
				continue
			}
			if err := look(name, job); err != nil {
				return nil, err
			}
		}
	}
	if others == nil {
		return all, nil
	}
	const named = 5
	if len(others) > named {
		others = append(others[:named], fmt.Sprintf("and %d more", len(others)-named))
	}
	return nil, &RefusedError{"these files already exist and are not this run's: " + strings.Join(others, ", "), true}
}

func (f Folder) mayReplace(a author) bool {
	return f.Overwrite || a >= anEarlierRun || f.Update && a == anotherRun
}

// inputTest returns a test for whether a path is one of a run's inputs, by any
// name or link. The inputs are only looked at if it is called.
func inputTest(space *jobs.Space, others []string) func(path string) bool {
	inputs := sync.OnceValue(func() map[disk.Version][]string {
		paths := slices.Clone(others)
		for _, c := range space.Columns {
			for i, target := range c.Origin.Targets {
				paths = append(paths, cmp.Or(target, disk.From(space.Base, c.Origin.Names[i])))
			}
		}
		paths = slices.Compact(paths) // a file with stars is named for each of its arrays
		versions := make([]disk.Version, len(paths))
		_ = inParallel(len(paths), func(i int) error { // one that is gone is like no other
			if info, err := os.Stat(paths[i]); err == nil {
				versions[i] = disk.VersionOf(info).Unlinked()
			}
			return nil
		})
		byVersion := make(map[disk.Version][]string, len(paths))
		for i, v := range versions {
			byVersion[v] = append(byVersion[v], paths[i])
		}
		return byVersion
	})
	return func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && slices.ContainsFunc(inputs()[disk.VersionOf(info).Unlinked()], func(input string) bool {
			other, err := os.Stat(input)
			return err == nil && os.SameFile(info, other)
		})
	}
}
