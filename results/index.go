package results

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/threshold"
)

// maxUnrun is the most cancelled jobs that are listed. Cancelling a sweep of a
// billion must not start the writing of gigabytes.
const maxUnrun = 10_000_000

// startIndex begins, as early as it is sure that they are wanted, the files
// that say what each job was given: a .npy for each swept param, and jobs.csv.
func (w *writer) startIndex() {
	l := w.layout
	if w.indexing || !w.anyDone || l.Jobs-w.settled > maxUnrun {
		return
	}
	w.indexing = true
	if l.has(catalog.Stack) {
		for _, p := range l.params {
			name := l.indexFile(p.Name, "npy")
			w.tasks.Go(func() error { return w.writeParam(name, p) })
		}
	}
	if l.listsJobs() {
		name := l.indexFile("jobs", "csv")
		w.tasks.Go(func() error { return w.listJobs(name) })
	}
}

var errWider = errors.New("a value needs a wider type")

// writeParam writes each job's value as int64 or, if that does not hold them all, as uint64 or float64.
// Integers that none of these holds, such as -1 beside 2^64 - 1, are written as text.
func (w *writer) writeParam(name string, p graph.NameInfo) (err error) {
	types := append(slices.Clip(numberTypes), graph.Record)
	if p.AlwaysFloat {
		types = []graph.Type{graph.Double}
	}
	for _, t := range types {
		err = w.draft.create(file{Name: name}, func(out io.Writer) error { return w.writeValues(out, p, t) })
		if !errors.Is(err, errWider) {
			break
		}
	}
	return err
}

// writeValues writes a .npy of numbers of a type or, for Record, of their digits.
func (w *writer) writeValues(out io.Writer, p graph.NameInfo, t graph.Type) error {
	l := w.layout.sweep
	all := graph.Array{Type: t, Shape: []int{int(l.Jobs)}}
	if t == graph.Record {
		all.ItemSize = 4 * mostDigits
	}
	data := arrayfile.Header(all, fmt.Sprintf("'<U%d'", mostDigits))
	for first := int64(0); first < l.Jobs; first += threshold.ValueReadJobs {
		values, err := l.Values(w.ctx, p.Name, first, min(threshold.ValueReadJobs, l.Jobs-first))
		switch {
		case err != nil:
			return err
		case t == graph.Record:
			data = appendDigits(data, values)
		case p.AlwaysFloat || holds(t, values): // jobs get the same roundings
			data = appendValues(data, t, values)
		default:
			return errWider
		}
		if _, err := out.Write(data); err != nil {
			return err
		}
		data = data[:0]
	}
	return w.ctx.Err()
}

// mostDigits is the length of the longest integer, with its sign.
const mostDigits = 20

// appendDigits appends integers as NumPy's texts of mostDigits characters.
func appendDigits(data []byte, values []graph.Value) []byte {
	for _, v := range values {
		var text [mostDigits]byte
		copy(text[:], v.String())
		for _, character := range text {
			data = binary.LittleEndian.AppendUint32(data, uint32(character))
		}
	}
	return data
}

func (w *writer) listJobs(name string) error {
	all := newRows(&memoryFile{}, nil)
	if err := all.add(0, w.layout.sweep.Jobs, nil, nil); err != nil {
		return err
	}
	return w.writeTable(w.ctx, name, newTable(w.layout.sweep, all, w.layout.labels))
}
