package results

import (
	"bytes"
	"errors"
	"io"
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
	if err := m.write(w.Dir, name); err != nil {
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

// leaveEqualFiles takes out of the draft what a run has already written there, byte for byte.
// The next command of a script then finds its inputs unchanged.
func (w *writer) leaveEqualFiles(occupants []occupant) error {
	if occupants == nil {
		return nil
	}
	// A file that is linked to a new name must give up its old one, or an edit of either would change both.
	there, linked := map[string]*file{}, map[disk.Version]bool{}
	for _, f := range w.draft.files {
		linked[f.Version.Unlinked()] = true
	}
	for _, o := range occupants {
		if o.author != unknownAuthor && !linked[o.Version.Unlinked()] {
			there[o.Name] = o.file
		}
	}
	drafted, equal := w.draft.files, make([]bool, len(w.draft.files))
	if err := inParallel(len(drafted), func(i int) error {
		f, old := drafted[i], there[drafted[i].Name]
		// A file that the manifest lacks has no sum.
		if old == nil || old.Version.Size != f.Sum.Bytes || old.Sum.Bytes > 0 && old.Sum != f.Sum {
			return nil
		}
		if equal[i] = sameParts(w.draft.path(f.Name), filepath.Join(w.Dir, f.Name)); !equal[i] {
			return nil
		}
		f.Version, f.Stamp = old.Version, old.Stamp
		if old.Rows != nil {
			f.Rows = old.Rows
		}
		return os.RemoveAll(w.draft.path(f.Name))
	}); err != nil {
		return err
	}
	w.draft.files = nil
	for i, f := range drafted {
		if equal[i] {
			w.stays = append(w.stays, f)
		} else {
			w.draft.files = append(w.draft.files, f)
		}
	}
	return nil
}

// sameBytes reports whether two files of one size can be read, and are equal.
func sameBytes(a, b string) bool {
	first, errFirst := os.Open(a)
	defer first.Close() //nolint:staticcheck // closing nil is harmless
	second, errSecond := os.Open(b)
	defer second.Close() //nolint:staticcheck // likewise
	buffer := files.NewBuffer()
	defer buffer.Release()
	p, q := buffer.Bytes[:len(buffer.Bytes)/2], buffer.Bytes[len(buffer.Bytes)/2:]
	for errFirst == nil && errSecond == nil {
		var n, m int
		n, errFirst = io.ReadFull(first, p)
		m, errSecond = io.ReadFull(second, q)
		if !bytes.Equal(p[:n], q[:m]) {
			return false
		}
	}
	ended := func(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
	return ended(errFirst) && ended(errSecond)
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
