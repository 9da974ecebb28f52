package outdir

import (
	"bytes"
	"context"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/inorder"
	"github.com/clfleet/clfleet/internal/threshold"
)

// column is an array of a table. It has a cell for each element, or for each element of an item of a range.
type column struct {
	name   string
	array  int // which of a block's it is
	ranged bool
	cells  int // in the widest job
}

// cellsOf returns how many of an array's elements go into one row.
func (c column) cellsOf(a graph.Array) int {
	if c.ranged {
		a.Shape = a.Shape[1:]
	}
	return int(a.Len())
}

func cellNames(columns []column) (names []string) {
	for _, c := range columns {
		if c.cells == 1 {
			names = append(names, c.name)
			continue
		}
		for i := range c.cells {
			names = append(names, c.name+"_"+strconv.Itoa(i))
		}
	}
	return names
}

// writeTables writes the tables whose columns are outputs.
func (w *Writer) writeTables(ctx context.Context) error {
	if err := w.spill.finish(); err != nil {
		return err
	}
	l := w.layout
	for _, t := range l.plan.Tables() {
		if t.Over != "" {
			continue
		}
		columns := make([]column, len(t.Columns))
		for i, own := range t.Columns {
			c := column{name: own.Name, array: slices.Index(l.tabled, own.Index), ranged: l.outputs[own.Index].Range != nil}
			for _, like := range w.spill.Likes {
				c.cells = max(c.cells, c.cellsOf(like[c.array]))
			}
			columns[i] = c
		}
		if err := w.writeWhole(t.Name, "csv", func(out io.Writer) error { return w.writeTable(ctx, out, columns) }); err != nil {
			return err
		}
	}
	return nil
}

// writeWhole writes a file that is made of all jobs, and so is partial without any of them.
func (w *Writer) writeWhole(name, format string, write func(io.Writer) error) error {
	file := name + "." + format
	if w.report.Done < w.report.Jobs {
		file = name + ".partial." + format
	}
	w.report.Files = append(w.report.Files, file)
	return named(file, w.stage.create(file, func(f *os.File) error { return buffered(f, write) }))
}

func (w *Writer) writeTable(ctx context.Context, out io.Writer, columns []column) error {
	l := w.layout
	if _, err := out.Write(l.newJobCells(w.values).header(cellNames(columns)...)); err != nil {
		return err
	}
	portions := w.spill.portions()
	return inOrder(out, len(portions), func(nth int, text *rowText) error {
		blocks := portions[nth]
		last := blocks[len(blocks)-1]
		cells := l.newJobCells(w.values)
		cells.window = min(threshold.ValueReadJobs, last.First+last.Count-blocks[0].First)
		return w.spill.read(blocks, func(b block, arrays []graph.Array) error {
			rows := 1
			if i := slices.IndexFunc(columns, func(c column) bool { return c.ranged }); i >= 0 {
				rows = arrays[columns[i].array].Shape[0]
			}
			for job := int64(0); job < b.Count && rows > 0; job++ {
				start, err := cells.of(ctx, b.First+job)
				if err != nil {
					return err
				}
				for row := range rows {
					text.addRow(start, columns, arrays, int(job), int(job)*rows+row)
				}
			}
			return ctx.Err()
		})
	})
}

// rowText writes rows through a buffer, which keeps any error for its flush.
type rowText struct {
	out  io.Writer
	text []byte
}

// addRow takes the nth array of each column, or for a range the nth item of them all.
func (t *rowText) addRow(start []byte, columns []column, arrays []graph.Array, nthArray, nthItem int) {
	t.text = append(t.text[:0], start...)
	for _, c := range columns {
		a, nth := arrays[c.array], nthArray
		if c.ranged {
			nth = nthItem
		}
		cells, size := c.cellsOf(a), a.Type.Size()
		for i := range c.cells {
			t.text = append(t.text, ',')
			if i < cells {
				t.text = appendNumber(t.text, a.Type, a.Data[(nth*cells+i)*size:])
			}
		}
	}
	t.text = append(t.text, '\n')
	_, _ = t.out.Write(t.text)
}

// appendNumber writes the shortest text that reads back as the element, in the element's own type.
func appendNumber(text []byte, t graph.Type, element []byte) []byte {
	v := t.Get(element)
	switch {
	case v.Kind == graph.KindInt:
		return strconv.AppendInt(text, int64(v.Bits), 10)
	case v.Kind == graph.KindUint:
		return strconv.AppendUint(text, v.Bits, 10)
	case math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0):
		return append(text, v.String()...)
	}
	start := len(text)
	text = strconv.AppendFloat(text, v.Float(), 'g', -1, 8*max(4, t.Size()))
	if !bytes.ContainsAny(text[start:], ".e") {
		text = append(text, ".0"...) // or the column would be read as integers
	}
	return text
}

// inOrder makes the rows of a table's portions on all cores, and writes them one after another.
func inOrder(out io.Writer, portions int, format func(nth int, text *rowText) error) error {
	parts := inorder.New(out, runtime.GOMAXPROCS(0)+1)
	for nth := range portions {
		write := func(w io.Writer) error { return format(nth, &rowText{out: w}) }
		if !parts.Go(func(w io.Writer) error { return buffered(w, write) }) {
			break
		}
	}
	return parts.Wait()
}
