package outdir

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/threshold"
)

// MaxUnrun is the most cancelled jobs that are listed. Cancelling a sweep of a
// billion must not start the writing of gigabytes.
const MaxUnrun = 10_000_000

// startIndex begins, as early as it is sure that they are wanted, the files
// that say what each job was given: a .npy for each swept param, and jobs.csv.
func (w *Writer) startIndex() {
	if r := &w.report; w.indexed || r.Done == 0 || r.Jobs-r.Done-r.Failed > MaxUnrun {
		return
	}
	w.indexed = true
	var params []graph.NameInfo
	if w.layout.has(stacked) {
		params = w.layout.params
	}
	table := w.layout.listsJobs()
	w.tasks.Go(func() error { return w.writeIndex(params, table) })
}

func (w *Writer) writeIndex(params []graph.NameInfo, table bool) error {
	for _, p := range params {
		if err := w.stage.create(w.layout.indexFile(p.Name, "npy"), func(f *os.File) error { return w.writeParam(f, p) }); err != nil {
			return err
		}
	}
	if !table {
		return nil
	}
	return w.stage.create(w.layout.indexFile("jobs", "csv"), func(f *os.File) error { return buffered(f, w.listJobs) })
}

func (read Values) exactly(ctx context.Context, param string, first, count int64) ([]graph.Value, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	values, err := read(ctx, param, first, int(count))
	if err == nil && int64(len(values)) != count {
		err = fmt.Errorf("the run has %d values of %s from job %d, where %d are due", len(values), param, first, count)
	}
	return values, err
}

var errNeedsFloats = errors.New("no integer type holds all the values")

func (w *Writer) writeParam(f *os.File, p graph.NameInfo) error {
	err := w.writeColumn(f, p.Name, p.AlwaysFloat)
	if errors.Is(err, errNeedsFloats) {
		return w.writeColumn(f, p.Name, true)
	}
	return err
}

// writeColumn writes a param as float64, int64 or uint64. Their headers are
// equally long, so the header can come last, when the sign is known.
func (w *Writer) writeColumn(f *os.File, param string, floats bool) error {
	column := graph.Array{Type: graph.Long, Shape: []int{int(w.layout.jobs)}}
	out := io.NewOffsetWriter(f, int64(len(arrayfile.Header(column, ""))))
	data := make([]byte, 8*min(threshold.ValueReadJobs, w.layout.jobs))
	negative := false
	for first := int64(0); first < w.layout.jobs; first += threshold.ValueReadJobs {
		values, err := w.values.exactly(w.ctx, param, first, min(threshold.ValueReadJobs, w.layout.jobs-first))
		if err != nil {
			return err
		}
		for i, v := range values {
			switch {
			case floats:
				column.Type, v.Bits = graph.Double, math.Float64bits(v.Float())
			case v.Kind == graph.KindFloat:
				return errNeedsFloats
			case v.Kind == graph.KindUint:
				column.Type = graph.ULong
			case int64(v.Bits) < 0:
				negative = true
			}
			binary.LittleEndian.PutUint64(data[8*i:], v.Bits)
		}
		if negative && column.Type == graph.ULong {
			return errNeedsFloats
		}
		if _, err := out.Write(data[:8*len(values)]); err != nil {
			return err
		}
	}
	_, err := f.WriteAt(arrayfile.Header(column, ""), 0)
	return err
}

func (w *Writer) listJobs(out io.Writer) error {
	cells := w.layout.newJobCells(w.values)
	cells.labels = true
	_, err := out.Write(cells.header())
	for job := int64(0); job < w.layout.jobs && err == nil; job++ {
		var line []byte
		line, err = cells.of(w.ctx, job)
		if err == nil {
			_, err = out.Write(append(line, '\n'))
		}
	}
	return err
}
