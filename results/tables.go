package results

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// Tables is the Sink that makes what is made of all jobs, in memory: a run's tables and its
// reductions. Failed jobs are left out of both. Its zero value is ready for Collect.
type Tables struct {
	// Reductions are in the order of the plan's, once Collect has returned.
	Reductions []jobs.Reduction

	space   *jobs.Space
	reducer *jobs.Reducer
	partial *reduce.Partial // of all jobs, once they are in
	rows    *rows
}

// Begin implements Sink.
func (t *Tables) Begin(_ context.Context, space *jobs.Space) (err error) {
	*t = Tables{space: space, rows: newRows(&memoryFile{}, tabled(space.Plan))}
	t.reducer, err = space.NewReducer()
	return err
}

// Put implements Sink.
func (t *Tables) Put(ctx context.Context, o *jobs.Outcome) error {
	if err := t.reducer.Add(ctx, o); err != nil || o.Failure != nil {
		return err
	}
	return t.rows.addOutcome(ctx, o)
}

// Has implements Sink.
func (*Tables) Has(int64) bool { return false }

// Commit implements Sink.
func (t *Tables) Commit(ctx context.Context, r *Report) (err error) {
	if t.partial, err = t.reducer.Partial(ctx); err != nil {
		return err
	}
	return t.finish(r, func(int) bool { return true })
}

// finish makes the reductions, and gives Data to those that are wanted in memory.
func (t *Tables) finish(r *Report, inMemory func(reduction int) bool) error {
	t.Reductions = make([]jobs.Reduction, len(t.space.Plan.Reductions()))
	for i := range t.Reductions {
		var err error
		if inMemory(i) {
			t.Reductions[i], err = t.partial.Result(i)
		}
		if err != nil && !reduce.Impossible(err) {
			return err
		}
		if err != nil {
			t.Reductions[i].Data, r.Unreduced = nil, errors.Join(r.Unreduced, err)
		}
	}
	return t.rows.finish()
}

// ErrInexact matches the error of a table whose columns would lose digits in memory.
var ErrInexact = errors.New("the table would lose digits")

// A Column is one of a table's, with the name and the rows that its file has. It has either Texts or Numbers.
type Column struct {
	Name    string
	Texts   []string
	Numbers graph.Array
}

// Table returns a table of the job file, or no columns if no job has succeeded. Where some rows
// lack a cell, its column is of doubles and they have NaN. Carried cells that are all numbers are Numbers.
func (t *Tables) Table(ctx context.Context, name string) ([]Column, error) {
	i := slices.IndexFunc(t.space.Plan.Tables(), func(info graph.TableInfo) bool { return info.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("there is no table %s", name)
	}
	table, err := t.table(t.space.Plan.Tables()[i])
	if table == nil {
		return nil, err
	}
	given, results := make([][]cell, len(table.given)), make([]graph.Array, len(table.results))
	for i, c := range table.results {
		results[i].Type = c.kind
		if c.gaps {
			results[i].Type = graph.Double
		}
	}
	count := 0
	err = table.eachRow(ctx, table.rows.Blocks, func(r *row) (err error) {
		count++
		for i, c := range r.given {
			given[i] = append(given[i], c)
		}
		for i, element := range r.results {
			if results[i].Data, err = appendElement(results[i].Data, table.results[i], element); err != nil {
				return err
			}
		}
		return nil
	})
	var columns []Column
	for i, c := range table.given {
		columns = append(columns, columnOf(c.kind, given[i]))
	}
	for _, a := range results {
		a.Shape = []int{count}
		columns = append(columns, Column{Numbers: a})
	}
	for i, name := range table.names() {
		columns[i].Name = name
	}
	return columns, err
}

func appendElement(data []byte, c resultColumn, element []byte) ([]byte, error) {
	if !c.gaps {
		return append(data, element...), nil
	}
	v := graph.Float(math.NaN())
	if element != nil {
		v = c.kind.Get(element)
	}
	if arrayfile.NoDouble(v) {
		return nil, fmt.Errorf("%w: column %s has empty cells, which take doubles, and no double is %s; save the table as a file", ErrInexact, c.name, v)
	}
	return binary.LittleEndian.AppendUint64(data, math.Float64bits(v.Float())), nil
}

// columnOf has numbers only where no digit is lost. Carried cells must each be
// written just as their number would be, so 007 stays text, or be empty, which is NaN.
func columnOf(kind cellKind, cells []cell) Column {
	texts, values := make([]string, len(cells)), make([]graph.Value, len(cells))
	numeric := kind == number || kind == carried && slices.ContainsFunc(cells, func(c cell) bool { return c.text != "" })
	for i, c := range cells {
		texts[i], values[i] = c.text, c.value
		if kind == carried && numeric {
			var err error
			values[i], err = graph.ParseValue(cmp.Or(c.text, "nan"))
			numeric = err == nil && (c.text == "" || values[i].String() == c.text)
		}
	}
	for _, t := range numberTypes {
		if numeric && holds(t, values) {
			return Column{Numbers: graph.Array{Type: t, Shape: []int{len(values)}, Data: appendValues(nil, t, values)}}
		}
	}
	for i := 0; kind == number && i < len(values); i++ {
		texts[i] = values[i].String()
	}
	return Column{Texts: texts}
}

// numberTypes are tried in turn for the values that jobs were given.
var numberTypes = []graph.Type{graph.Long, graph.ULong, graph.Double}

// holds reports whether one of the numberTypes has every digit of some values. Only a double holds a float.
func holds(t graph.Type, values []graph.Value) bool {
	return !slices.ContainsFunc(values, func(v graph.Value) bool {
		switch t {
		case graph.Long:
			return v.Kind != graph.KindInt
		case graph.ULong:
			return v.IsFloat() || v.Kind == graph.KindInt && int64(v.Bits) < 0
		}
		return arrayfile.NoDouble(v)
	})
}

// appendValues appends values as elements of a type that holds them.
func appendValues(data []byte, t graph.Type, values []graph.Value) []byte {
	for _, v := range values {
		if t == graph.Double {
			v = graph.Float(v.Float())
		}
		data = binary.LittleEndian.AppendUint64(data, v.Bits)
	}
	return data
}

// memoryFile is where the rows of Tables are.
type memoryFile struct{ bytes.Buffer }

func (m *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(m.Bytes()).ReadAt(p, offset)
}
