package results

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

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

// sameParts is sameBytes for what may be Zarr arrays.
func sameParts(a, b string) bool {
	first, errFirst := catalog.PartsOf(a)
	second, errSecond := catalog.PartsOf(b)
	return errFirst == nil && errSecond == nil && slices.Equal(first, second) &&
		!slices.ContainsFunc(first, func(name string) bool { return !sameBytes(filepath.Join(a, name), filepath.Join(b, name)) })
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
