package results

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// earlierFiles says what becomes of the files that a folder had, and that are not among the run's.
type earlierFiles struct {
	spent    []*file // newer results stand for them, so they go
	outdated []*file // they hold results of jobs that have now failed
	staying  []*file
}

// sortEarlier decides that, for a folder that is to have the files of a manifest.
func (w *writer) sortEarlier(m *manifest, r *Report, occupants []occupant) (e earlierFiles) {
	// succeeded has the name of each job that is asked for.
	succeeded := sync.OnceValue(func() map[digest]bool {
		all := make(map[digest]bool, m.Keys.Jobs)
		for job := range m.Keys.Jobs {
			if !m.Keys.Tiles.Has(job) {
				continue
			}
			name := m.Keys.name(job)
			others, seen := all[name]
			all[name] = m.Done.Has(job) && (others || !seen)
		}
		return all
	})
	lost := sync.OnceValue(func() []digest { return w.lostResults(m, r) })
	const absent, replaced, unchanged = 0, 1, 2
	state, occupantOf, written := map[string]int{}, map[string]occupant{}, map[string]bool{}
	for i, f := range m.Files {
		state[f.Name] = replaced
		if i >= len(w.draft.files) {
			state[f.Name] = unchanged
		}
	}
	all := slices.Clone(w.present.Files)
	for _, o := range occupants {
		occupantOf[o.Name] = o
	}
	all = slices.DeleteFunc(all, func(f *file) bool { return occupantOf[f.Name].file != nil })
	for _, o := range occupants {
		all = append(all, o.file)
	}
	renamed, authors := map[*file]bool{}, readLedger(w.Dir, w.runs)
	for _, o := range w.layout.outputs {
		written[o.file] = o.hasOwnFiles() || o.prefersStack() // whose jobs had a file each while their shapes differed
	}
	for o := range w.layout.jobFiles() {
		for job := int64(0); w.reuse != nil && job < w.layout.sweep.Jobs; job++ {
			renamed[w.reuse.fileOf(o, job)] = true
		}
	}

	for _, f := range all {
		if state[f.Name] == unchanged {
			continue
		}
		o, occupies := occupantOf[f.Name]
		if f.Kind == catalog.JobFile && w.present.Keys.Program != "" && !renamed[f] {
			f.Awaits = []digest{w.present.Keys.name(f.Job * tilesPerJob(w.present.Keys.Tiles))}
		}
		if f.Kind != catalog.OutdatedFile { // whatever stays has nothing of the manifest's jobs
			f.Kind = catalog.LeftoverFile
		}
		// The run speaks for a file of an earlier job only if it has that output, and may replace it. Only an update minds those of other names.
		minds := occupies || w.Update || w.layout.Only != nil
		var superseded, failed bool
		if f.Awaits != nil && (f.Kind == catalog.OutdatedFile || minds && written[f.Output] && w.mayReplace(authors[f.Stamp])) {
			f.Awaits = slices.DeleteFunc(f.Awaits, func(name digest) bool { return succeeded()[name] })
			superseded = len(f.Awaits) == 0
			if !superseded && f.Kind == catalog.LeftoverFile {
				_, failed = succeeded()[f.Awaits[0]]
			}
		}
		obsolete := superseded || renamed[f] || f.Hidden() || occupies && (o.author == thisRun || f.Name == failedFile)
		switch {
		case obsolete:
		case failed:
			e.outdated = append(e.outdated, f)
			continue
		case !occupies:
			e.staying = append(e.staying, f)
			continue
		case o.job >= 0 && state[f.Name] == absent:
			f.Awaits = m.Keys.names(o.job*tilesPerJob(m.Keys.Tiles), o.job*tilesPerJob(m.Keys.Tiles))
			e.outdated = append(e.outdated, f)
			continue
		case o.job < 0 && r.Failures != nil && (m.Keys.Program == "" || lost() != nil):
			f.Awaits = lost()
			e.outdated = append(e.outdated, f)
			continue
		}
		if state[f.Name] == absent {
			e.spent = append(e.spent, f)
		}
	}
	return e
}

// lostResults returns the names of the jobs that have now failed, and that had or may have had results in the folder.
func (w *writer) lostResults(m *manifest, r *Report) (names []digest) {
	for _, f := range r.Failures {
		names = append(names, m.Keys.names(f.Job, f.Last)...)
	}
	before := w.present
	if before.Keys.Program == "" {
		return names
	}
	had := map[digest]bool{}
	for some := range before.Done.All() {
		for _, name := range before.Keys.names(some.First, some.Last) {
			had[name] = true
		}
	}
	if names = slices.DeleteFunc(names, func(name digest) bool { return !had[name] }); len(names) == 0 {
		return nil
	}
	return names
}

// outdatedFolder gives way to an output of its name.
func (l *layout) outdatedFolder() string {
	name := "outdated"
	for slices.Contains(l.folders(), name) {
		name += "_"
	}
	return name
}

// moveOutdated moves files into the outdated folder or, if that would replace one, into a numbered folder there.
func (w *writer) moveOutdated(all []*file) error {
	folder := w.layout.outdatedFolder()
	clashes := func(f *file) bool {
		_, err := os.Lstat(filepath.Join(w.Dir, folder, f.Name))
		return err == nil
	}
	for n := 2; slices.ContainsFunc(all, clashes); n++ {
		folder = filepath.Join(w.layout.outdatedFolder(), strconv.Itoa(n))
	}
	made := map[string]bool{}
	for _, f := range all {
		from, to := filepath.Join(w.Dir, f.Name), filepath.Join(w.Dir, folder, f.Name)
		f.Name, f.Kind, made[filepath.Dir(to)] = filepath.Join(folder, f.Name), catalog.OutdatedFile, true
		if err := disk.MkdirAll(filepath.Dir(to)); err != nil {
			return err
		}
		if err := os.Rename(from, to); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for folder := range made {
		if err := errors.Join(files.SyncFolder(folder), files.SyncParent(folder)); err != nil {
			return err
		}
	}
	return nil
}

// remove removes files that are as they were and are no inputs, and the folders that this empties.
func (w *writer) remove(all []*file) error {
	folders := map[string]bool{}
	for _, f := range all {
		path := filepath.Join(w.Dir, f.Name)
		if w.checkSame(f) != nil || !f.Hidden() && w.isInput(path) {
			continue
		}
		if err := w.draft.discard(path); err != nil {
			return err
		}
		folders[filepath.Dir(f.Name)] = true
	}
	for folder := range folders {
		for folder != "." && os.Remove(filepath.Join(w.Dir, folder)) == nil {
			folder = filepath.Dir(folder)
		}
	}
	return nil
}

// noteEarlier counts the files of earlier runs that a folder still has.
func (w *writer) noteEarlier(m *manifest) {
	count := map[catalog.Kind]int64{}
	for _, f := range m.Files {
		count[f.Kind]++
	}
	if n := count[catalog.LeftoverFile]; n > 0 {
		tell(w.note, fmt.Sprintf("%s still has %s of jobs that are no longer asked for", w.Dir, Count(n, "file")))
	}
	if n := count[catalog.OutdatedFile]; n > 0 {
		tell(w.note, fmt.Sprintf("%s has %s with earlier results of jobs that have since failed", filepath.Join(w.Dir, w.layout.outdatedFolder()), Count(n, "file")))
	}
}

// noteOtherJobFiles names the files, such as jobs.csv, that go with another job file's results and are about to give way.
func (w *writer) noteOtherJobFiles(occupants []occupant) {
	going := map[string]int64{} // their stamps, by name
	for _, o := range occupants {
		if o.job < 0 && !slices.ContainsFunc(w.stays, func(f *file) bool { return f.Name == o.Name }) {
			going[o.Name] = o.Stamp
		}
	}
	if len(going) == 0 {
		return
	}
	for _, path := range catalog.Manifests(w.Dir) {
		var other struct{ Files []*file }
		if path == filepath.Join(w.Dir, w.layout.hiddenFile("manifest")) || catalog.ReadManifest(path, &other) != nil {
			continue
		}
		for _, f := range other.Files {
			if stamp, goes := going[f.Name]; goes && stamp == f.Stamp {
				tell(w.note, fmt.Sprintf("%s no longer describes the results that another job file has there; give each job file a folder of its own", filepath.Join(w.Dir, f.Name)))
			}
		}
	}
}
