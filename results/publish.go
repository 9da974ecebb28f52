package results

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// lock lets one writer at a time change a folder, where its file system has locks.
func lock(dir string) (unlock func()) {
	turn := flock.New(filepath.Join(dir, disk.StateFolder, "commit.lock"), flock.SetPermissions(0o666))
	_ = turn.Lock()
	disk.InheritInGroup(turn.Path())
	return func() { _ = turn.Close() }
}

// publish makes the draft's files durable and moves them into the folder. If it is cut
// short, the manifest of before stands, and trusts no file that has been replaced.
func (w *writer) publish(m *manifest, r *Report) error {
	defer lock(w.Dir)()
	occupants, err := w.occupants()
	if err != nil {
		return err
	}
	if err := w.leaveEqualFiles(occupants); err != nil {
		return err
	}
	if err := w.claimDraft(); err != nil {
		return err
	}
	if err := inParallel(len(w.stays), func(i int) error { return w.checkSame(w.stays[i]) }); err != nil {
		return err
	}
	m.Files = slices.Concat(w.draft.files, w.stays)
	r.Files = w.layout.summary(m.Files)
	w.noteOtherJobFiles(occupants)
	earlier := w.sortEarlier(m, r, occupants)
	if err := w.moveOutdated(earlier.outdated); err != nil {
		return err
	}
	if err := w.moveIn(); err != nil {
		return err
	}
	if err := w.remove(earlier.spent); err != nil {
		return err
	}
	// The folder and its parent may be new too.
	for _, folder := range append(w.layout.folders(), ".") {
		if err := files.SyncFolder(filepath.Join(w.Dir, folder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := files.SyncParent(w.Dir); err != nil {
		return err
	}
	if w.moves != nil {
		if err := w.run.Moved(w.moves); err != nil {
			return err
		}
	}
	m.Files = slices.Concat(m.Files, earlier.outdated, earlier.staying)
	w.noteEarlier(m)
	if err := os.RemoveAll(filepath.Join(w.Dir, w.layout.hiddenFile("aside"))); err != nil {
		return err
	}
	return w.record(m, w.layout.hiddenFile("manifest"), slices.Concat(w.draft.files, earlier.outdated, earlier.staying))
}

// claimDraft makes the draft's files durable, and known as this run's.
func (w *writer) claimDraft() error {
	added, err := w.draft.sync()
	if err != nil {
		return err
	}
	stamps := map[string]bool{strconv.FormatInt(w.draft.stamp.UnixNano(), 10): true}
	for _, f := range added {
		stamps[strconv.FormatInt(f.Stamp, 10)] = true
	}
	return addToLedger(w.Dir, w.runs[0], slices.Collect(maps.Keys(stamps))...)
}

// setAside keeps the draft hidden, for an update to go on from.
func (w *writer) setAside(m *manifest) error {
	defer lock(w.Dir)()
	aside := w.layout.hiddenFile("aside")
	if err := w.claimDraft(); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(w.Dir, aside)); err != nil {
		return err
	}
	if err := os.Rename(w.draft.dir, filepath.Join(w.Dir, aside)); err != nil {
		return err
	}
	for _, f := range w.draft.files {
		f.Name = filepath.Join(aside, f.Name)
	}
	m.Files = slices.Concat(w.draft.files, slices.DeleteFunc(w.stays, func(f *file) bool { return w.checkSame(f) != nil }))
	return w.record(m, filepath.Join(aside, "manifest"), m.Files)
}

// record writes a manifest, with the versions that some of its files have now that they may have been moved or linked.
func (w *writer) record(m *manifest, name string, moved []*file) error {
	if err := inParallel(len(moved), func(i int) error {
		f := moved[i]
		if info, err := catalog.Lstat(filepath.Join(w.Dir, f.Name)); err == nil && (f.Is(info) || info.ModTime().UnixNano() == f.Stamp) {
			f.Version = catalog.VersionOf(info)
		}
		return nil
	}); err != nil {
		return err
	}
	if err := catalog.WriteManifest(filepath.Join(w.Dir, name), m); err != nil {
		return err
	}
	return w.own()
}

func (w *writer) checkSame(f *file) error {
	path := filepath.Join(w.Dir, f.Name)
	if info, err := catalog.Lstat(path); err != nil || !f.Is(info) {
		return changedMeanwhile(path)
	}
	return nil
}

// moveIn moves a subfolder that the output folder lacks as a whole, and all other files one by one.
func (w *writer) moveIn() error {
	moved := map[string]bool{}
	for _, f := range w.draft.files {
		name, folder := f.Name, filepath.Dir(f.Name)
		whole, looked := moved[folder]
		if !looked {
			_, err := catalog.Lstat(filepath.Join(w.Dir, folder))
			if moved[folder] = errors.Is(err, fs.ErrNotExist); moved[folder] {
				name = folder
			}
		}
		if whole {
			continue
		}
		if err := w.draft.replace(name, filepath.Join(w.Dir, name)); err != nil {
			return err
		}
	}
	return nil
}
