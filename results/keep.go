package results

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// keep gives the draft the results that an update keeps, and lists their jobs in the manifest.
func (w *writer) keep(m *manifest) (err error) {
	r := w.reuse
	if r == nil {
		return nil
	}
	w.anyDone = true
	w.startIndex()
	kept := stretchesOf(r.from)
	for _, some := range kept {
		m.Kept.Add(some.now, some.count)
	}
	for o := range w.layout.jobFiles() {
		for job := range w.layout.sweep.Jobs {
			if earlier := r.fileOf(o, job); earlier != nil {
				w.keepFile(earlier, w.layout.fileOf(o, job))
			}
		}
	}
	for i, earlier := range r.stacks {
		if err := w.fitStack(i, earlier.row(), earlier.Tile[1:]); err != nil {
			return err
		}
		stack := w.stacks[i]
		w.tasks.Go(func() error { return w.keepRows(earlier, stack, stretchesOf(r.sweep)) })
	}
	if w.rowFile != nil {
		err = w.readEarlier(r.find(catalog.RowsFile, ""), func(earlier *os.File) error {
			for _, some := range kept {
				if err := w.tables.rows.addEarlier(r.Rows, earlier, some.before, some.now, some.count); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return errors.Join(err, w.keepReductions())
}

// A stretch is consecutive jobs that are kept, and that were consecutive before too.
type stretch struct{ before, now, count int64 }

// stretchesOf lists the jobs that are kept. from has the earlier number of each job, or -1.
func stretchesOf(from []int64) (all []stretch) {
	for job, old := range from {
		switch {
		case old < 0:
		case job > 0 && old > 0 && from[job-1] == old-1:
			all[len(all)-1].count++
		default:
			all = append(all, stretch{before: old, now: int64(job), count: 1})
		}
	}
	return all
}

// readEarlier calls read with one of the folder's files, which must be as its manifest has it throughout.
func (w *writer) readEarlier(earlier *file, read func(*os.File) error) error {
	f, err := os.Open(filepath.Join(w.Dir, earlier.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	err = read(f)
	if info, statErr := f.Stat(); statErr != nil || !earlier.Is(info) {
		return changedMeanwhile(f.Name())
	}
	return err
}

func changedMeanwhile(path string) error {
	return &os.PathError{Op: "keep", Path: path, Err: errors.New("it changed during the update")}
}

// keepFile leaves a job's file where it is, or gives it the job's new name. A draft that is set aside touches none that a user sees.
func (w *writer) keepFile(earlier *file, f file) {
	f.Shape = earlier.Shape
	if earlier.Name == f.Name || w.withheld && !earlier.Hidden() {
		f.Name, f.Version, f.Sum, f.Stamp = earlier.Name, earlier.Version, earlier.Sum, earlier.Stamp
		w.stays = append(w.stays, &f)
		return
	}
	w.tasks.Go(func() error {
		// A Zarr array cannot be linked, and some file systems have no links.
		if catalog.IsZarr(f.Name) || os.Link(filepath.Join(w.Dir, earlier.Name), w.draft.path(f.Name)) != nil {
			return w.copyFile(earlier, f)
		}
		f.Version, f.Stamp = earlier.Version, earlier.Stamp
		w.draft.add(f, earlier.Sum)
		if info, err := os.Lstat(w.draft.path(f.Name)); err != nil || !earlier.Is(info) {
			return changedMeanwhile(filepath.Join(w.Dir, earlier.Name))
		}
		return nil
	})
}

// copyFile copies a job's file to its new name.
func (w *writer) copyFile(earlier *file, f file) error {
	parts, err := catalog.PartsOf(filepath.Join(w.Dir, earlier.Name))
	if err != nil {
		return err
	}
	var names [][2]string
	for _, part := range parts {
		names = append(names, [2]string{part, part})
	}
	begun, err := w.draft.beginParts(f)
	if err != nil {
		return err
	}
	return w.copyParts(earlier, begun, names)
}

// copyParts copies parts, by their names before and now, from one of the folder's files to one of the draft's.
func (w *writer) copyParts(from, to *file, names [][2]string) error {
	err := inParallel(len(names), func(i int) error {
		earlier, err := os.Open(filepath.Join(w.Dir, from.Name, names[i][0]))
		if err != nil {
			return err
		}
		defer earlier.Close()
		return w.draft.createIn(to, names[i][1], func(out io.Writer) error {
			_, err := io.Copy(out, earlier)
			return errors.Join(err, w.ctx.Err())
		})
	})
	if changed := w.checkSame(from); changed != nil {
		return changed
	}
	return err
}

func (w *writer) keepRows(from, to *draftArray, kept []stretch) error {
	if catalog.IsZarr(to.Name) {
		return w.keepChunks(from, to, kept)
	}
	size := from.row().Size()
	buffer := files.NewBuffer()
	defer buffer.Release()
	return w.readEarlier(from.file, func(earlier *os.File) error {
		for _, some := range kept {
			rows := io.NewSectionReader(earlier, from.Offset+some.before*size, some.count*size)
			if err := w.draft.fill(to.file, to.Offset+some.now*size, rows.Size(), func(out io.Writer) error {
				_, err := io.CopyBuffer(out, rows, buffer.Bytes)
				return errors.Join(err, w.ctx.Err())
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

// keepReductions adds the jobs that are kept to the reductions of those that ran.
func (w *writer) keepReductions() error {
	kept := w.tables.partial.Empty()
	for _, p := range w.reuse.partials {
		if err := w.keepPartial(kept, p); err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	if err := w.savePartial(catalog.KeptPartial, kept); err != nil {
		return err
	}
	for i, f := range w.earlierPartials {
		if info, err := f.Stat(); err != nil || !w.reuse.partials[i].Is(info) {
			return changedMeanwhile(f.Name())
		}
	}
	w.tables.partial.Absorb(kept)
	return nil
}

func (w *writer) keepPartial(kept *reduce.Partial, p earlierPartial) error {
	earlier, err := reduce.New(w.layout.Plan, w.reuse.Axes)
	if err != nil {
		return err
	}
	f, err := os.Open(filepath.Join(w.Dir, p.Name))
	if err != nil {
		return err
	}
	w.earlierPartials = append(w.earlierPartials, f)
	if err := earlier.Attach(io.NewSectionReader(f, 0, p.Version.Size)); err != nil {
		return err
	}
	return kept.AbsorbRenumbered(earlier, p.numbers)
}
