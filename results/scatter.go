package results

import (
	"bytes"
	"cmp"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// A tile lies in an uncompressed file as many short rows, and a write costs more than its bytes. So tiles
// wait for a few more, and those that lie side by side are written together.

// A waitingTile is a box of an array, with its elements.
type waitingTile struct {
	array *draftArray
	box
	data jobs.Output
}

// rowAxis returns the last axis along which the tile is less than its array.
func (t waitingTile) rowAxis() int {
	axis := len(t.shape) - 1
	for axis > 0 && t.shape[axis] == t.array.Array.Shape[axis] {
		axis--
	}
	return axis
}

// follows reports whether the tile's rows go on from another's.
func (t waitingTile) follows(other waitingTile) bool {
	next, axis := slices.Clone(other.start), other.rowAxis()
	next[axis] += other.shape[axis]
	return t.array == other.array && slices.Equal(t.start, next)
}

func (w *writer) scatterSoon(t waitingTile) {
	w.waiting = append(w.waiting, t)
	if len(w.waiting) >= 2*threshold.JoinedTiles {
		w.scatterWaiting()
	}
}

// scatterWaiting starts the tasks that write the tiles which wait.
func (w *writer) scatterWaiting() {
	slices.SortFunc(w.waiting, func(a, b waitingTile) int {
		return cmp.Or(cmp.Compare(a.array.Name, b.array.Name), slices.Compare(a.start, b.start))
	})
	for len(w.waiting) > 0 {
		first, n := w.waiting[0], 1
		all, axis := box{first.start, slices.Clone(first.shape)}, first.rowAxis()
		for ; n < min(len(w.waiting), threshold.JoinedTiles) && w.waiting[n].follows(w.waiting[n-1]); n++ {
			all.shape[axis] += w.waiting[n].shape[axis]
		}
		joined := w.waiting[:n]
		w.scatter(first.array, all, func(out io.Writer) error { return w.interleave(out, joined, axis) })
		w.waiting = w.waiting[n:]
	}
}

// interleave writes the elements of tiles that follow each other along an axis: a row of each in turn.
func (w *writer) interleave(out io.Writer, tiles []waitingTile, axis int) error {
	rows := int64(1)
	for _, size := range tiles[0].shape[:axis] {
		rows *= int64(size)
	}
	var readers []*io.LimitedReader
	for _, t := range tiles {
		elements := t.data.Open(w.ctx)
		defer elements.Close()
		readers = append(readers, &io.LimitedReader{R: elements})
	}
	for range rows {
		for i, row := range readers {
			row.N = tiles[i].data.Size() / rows
			if _, err := io.Copy(out, row); err != nil {
				return err
			}
		}
	}
	return nil
}

// markFailed starts a task that fills a box of floats with NaN, which a Zarr array has there anyway.
func (w *writer) markFailed(t *draftArray, b box) {
	if catalog.IsZarr(t.Name) || !t.Array.Type.Stored().IsFloat() {
		return
	}
	size := graph.Array{Type: t.Array.Type, Shape: b.shape}.Size()
	w.scatter(t, b, func(out io.Writer) error {
		nans := bytes.Repeat([]byte{0xff}, int(min(size, 64<<10))) // in floats of any width
		for left := size; left > 0; left -= int64(len(nans)) {
			if _, err := out.Write(nans[:min(left, int64(len(nans)))]); err != nil {
				return err
			}
		}
		return nil
	})
}

// scatter starts a task that fills a box with the elements that a function writes.
func (w *writer) scatter(t *draftArray, b box, write func(io.Writer) error) {
	t.unsummed = true
	w.tasks.Go(func() error {
		next, stop := iter.Pull2(t.runs(b))
		defer stop()
		return w.draft.open(t.Name, 0, func(out *os.File) error {
			return buffered(&boxWriter{file: io.NewOffsetWriter(out, t.Offset), nextRun: next}, write)
		})
	})
}

// A boxWriter puts what it is given into one stretch of a file after another.
type boxWriter struct {
	file         io.WriterAt
	nextRun      func() (offset, size int64, ok bool)
	offset, left int64
}

func (b *boxWriter) Write(p []byte) (done int, _ error) {
	for done < len(p) {
		if b.left == 0 {
			var ok bool
			if b.offset, b.left, ok = b.nextRun(); !ok {
				return done, io.ErrShortWrite
			}
		}
		n, err := b.file.WriteAt(p[done:][:min(b.left, int64(len(p)-done))], b.offset)
		done, b.offset, b.left = done+n, b.offset+int64(n), b.left-int64(n)
		if err != nil {
			return done, err
		}
	}
	return done, nil
}
