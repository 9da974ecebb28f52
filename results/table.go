package results

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/jobs"
)

// A tableBuilder makes the rows and columns of an output table or of jobs.csv, whether they go to a file or stay in memory.
type tableBuilder struct {
	space   *jobs.Space
	given   []givenColumn
	results []resultColumn
	rows    *rows
	ranges  []int // which of the rows' arrays are ranges, and give a row for each item
	// firstJobs is set where the rows are groups. Each has the given cells of its first job.
	firstJobs []int64
}

// cellKind says how the cells of a column are written.
type cellKind uint8

const (
	number cellKind = iota
	label
	fileName
	carried
)

// A givenColumn says something of what each job was given. It is a param, or has a function for its cells.
type givenColumn struct {
	name string
	kind cellKind
	cell func(job int64) cell
}

type cell struct {
	text  string
	value graph.Value
}

// A resultColumn is one element of an array, or of each item of a range.
type resultColumn struct {
	name           string
	kind           graph.Type
	array, element int
	ranged         bool
	gaps           bool // some jobs' arrays lack the element
}

// A row lasts until the next.
type row struct {
	first   bool // of its job's
	given   []cell
	results [][]byte // nil for an empty cell
}

// newTable returns one that has no results yet. It has labels if files are swept, or else if they are given.
func newTable(space *jobs.Space, r *rows, labels *labels) *tableBuilder {
	t := &tableBuilder{space: space, rows: r}
	t.given = []givenColumn{{"job", number, func(job int64) cell { return cell{value: graph.Int(job)} }}}
	files := sweptFiles(space)
	if labels == nil && files != nil {
		labels = newLabels(space)
	}
	if labels != nil {
		t.given = append(t.given, givenColumn{"label", label, func(job int64) cell { return cell{text: labels.of(job)} }})
	}
	for _, c := range files {
		t.given = append(t.given, columnsOf(c)...)
	}
	for _, c := range space.Stacked() {
		t.given = append(t.given, columnsOf(c)...)
	}
	for _, p := range sweptParams(space) {
		t.given = append(t.given, givenColumn{name: p.Name, kind: number})
	}
	for _, c := range space.Carried {
		t.given = append(t.given, columnsOf(c)...)
	}
	return t
}

// columnsOf returns what a table says of one name.
func columnsOf(c jobs.Column) (columns []givenColumn) {
	switch {
	case c.IsCarried():
		return []givenColumn{{asText(c.Name), carried, func(job int64) cell { return cell{text: c.Cells[c.Item(job)]} }}}
	case !c.IsInput():
		return []givenColumn{{name: c.Name, kind: number}}
	case c.Origin.PerJob || !c.Swept:
		return []givenColumn{{c.Name, fileName, func(job int64) cell { return cell{text: c.Origin.Name(c.Item(job))} }}}
	}
	for _, index := range indexColumns(c) {
		columns = append(columns, givenColumn{index.Column.Name, number, func(job int64) cell { return cell{value: graph.Int(index.Index(job))} }})
	}
	return columns
}

// indexColumns says where in its stack each job's array is, with a column for each starred axis.
func indexColumns(c jobs.Column) (columns []catalog.Column) {
	for _, index := range c.Indices() {
		columns = append(columns, catalog.Column{Column: index, First: int64(c.Origin.First), Step: int64(cmp.Or(c.Origin.Step, 1))})
	}
	return columns
}

// table returns a table of the job file, or nil if nothing of it could be made.
func (t *Tables) table(info graph.TableInfo) (*tableBuilder, error) {
	if info.HasRows() {
		return t.reducedTable(info)
	}
	if t.rows.Likes == nil {
		return nil, nil
	}
	own := newTileTable(t.space, t.rows)
	for _, c := range info.Columns {
		if t.space.Plan.Outputs()[c.Index].Range != nil {
			own.ranges = append(own.ranges, slices.Index(t.rows.outputs, c.Index))
		}
	}
	for _, c := range info.Columns {
		own.addResults(c.Name, slices.Index(t.rows.outputs, c.Index))
	}
	return own, nil
}

// reducedTable has a row for each row of its reductions that has any job.
func (t *Tables) reducedTable(info graph.TableInfo) (*tableBuilder, error) {
	var like []graph.Array
	for _, c := range info.Columns {
		a := t.Reductions[c.Index].Array
		if a.Data == nil {
			return nil, nil
		}
		like = append(like, graph.Array{Type: a.Type, Shape: a.Shape[1:]})
	}
	var some jobs.Subset
	for row, count := range t.Reductions[info.Columns[0].Index].RowJobs {
		some.Add(int64(row), min(count, 1))
	}
	own, err := t.describeRows(info.Grouping)
	if err != nil {
		return nil, err
	}
	for r := range some.All() {
		if err := own.rows.add(r.First, r.Count(), like, func(dst []byte, i int, nth int64) error {
			copy(dst, t.Reductions[info.Columns[i].Index].Data[(r.First+nth)*like[i].Size():])
			return nil
		}); err != nil {
			return nil, err
		}
	}
	for i, c := range info.Columns {
		own.addResults(c.Name, i)
	}
	return own, own.rows.finish()
}

// describeRows returns a table whose jobs are the rows of a reduction.
func (t *Tables) describeRows(g graph.Grouping) (*tableBuilder, error) {
	if g.By == nil {
		return newTable(t.space.Sweep().Without(g.Over), newRows(&memoryFile{}, nil), nil), nil
	}
	own := &tableBuilder{space: t.space, rows: newRows(&memoryFile{}, nil), firstJobs: t.space.Axes()[g.Key()].FirstJobs()}
	for _, name := range g.By {
		c, err := t.space.Grouped(name)
		if err != nil {
			return nil, err
		}
		own.given = append(own.given, columnsOf(c)...)
	}
	return own, nil
}

// addResults adds a column for each element that one of the arrays has in its widest job.
func (t *tableBuilder) addResults(name string, array int) {
	ranged := slices.Contains(t.ranges, array)
	narrowest, widest := math.MaxInt, 0
	for _, like := range t.rows.Likes {
		width := widthOf(like[array], ranged)
		widest = max(widest, width)
		if hasRows := t.ranges == nil || like[t.ranges[0]].Shape[0] > 0; hasRows {
			narrowest = min(narrowest, width)
		}
	}
	for element := range widest {
		c := resultColumn{name: name, kind: t.rows.Likes[0][array].Type, array: array, element: element, ranged: ranged, gaps: element >= narrowest}
		if widest > 1 {
			c.name += "_" + strconv.Itoa(element)
		}
		t.results = append(t.results, c)
	}
}

// widthOf returns how many of an array's elements go into one row.
func widthOf(a graph.Array, ranged bool) int {
	if ranged {
		a.Shape = a.Shape[1:]
	}
	return int(a.Len())
}

// names gives each column a name of its own. A graph may have a param called job, and an
// output the name of an input or a carried column. Those that the user chose come first.
func (t *tableBuilder) names() (names []string) {
	ours := 1
	if t.firstJobs != nil { // groups have no column of job numbers
		ours = 0
	}
	for _, c := range t.given {
		names = append(names, c.name)
		if c.kind == label {
			ours++
		}
	}
	for _, c := range t.results {
		names = append(names, c.name)
	}
	taken := map[string]bool{}
	for _, some := range [][]string{names[ours:], names[:ours]} {
		for i := range some {
			for taken[some[i]] {
				some[i] += "_"
			}
			taken[some[i]] = true
		}
	}
	return names
}

// eachRow visits the rows of some blocks, in order.
func (t *tableBuilder) eachRow(ctx context.Context, blocks []catalog.Block, visit func(*row) error) error {
	r := &row{given: make([]cell, len(t.given)), results: make([][]byte, len(t.results))}
	params := make([][]graph.Value, len(t.given))
	return t.rows.read(blocks, func(b catalog.Block, arrays []graph.Array) (err error) {
		items := 1
		for nth, array := range t.ranges {
			if nth > 0 && arrays[array].Shape[0] != items {
				return fmt.Errorf("the ranges of job %d differ in length, so they make no rows", b.First)
			}
			items = arrays[array].Shape[0]
		}
		for i, c := range t.given {
			if c.cell != nil {
				continue
			}
			if params[i], err = t.values(ctx, c.name, b); err != nil {
				return err
			}
		}
		for nth := range int(b.Count) {
			for i, c := range t.given {
				if c.cell != nil {
					r.given[i] = c.cell(t.jobOf(b.First + int64(nth)))
				} else {
					r.given[i] = cell{value: params[i][nth]}
				}
			}
			for item := range items {
				r.first = item == 0
				t.takeResults(r, arrays, nth, nth*items+item)
				if err := visit(r); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	})
}

func (t *tableBuilder) jobOf(row int64) int64 {
	if t.firstJobs == nil {
		return row
	}
	return t.firstJobs[row]
}

// values returns a param's for each job or group of a block.
func (t *tableBuilder) values(ctx context.Context, param string, b catalog.Block) (all []graph.Value, _ error) {
	if t.firstJobs == nil {
		return t.space.Values(ctx, param, b.First, b.Count)
	}
	for _, job := range t.firstJobs[b.First:][:b.Count] {
		one, err := t.space.Values(ctx, param, job, 1)
		if err != nil {
			return nil, err
		}
		all = append(all, one...)
	}
	return all, nil
}

// takeResults gives a row the elements of the nth job's arrays or, of ranges, those of the nth item of them all.
func (t *tableBuilder) takeResults(r *row, arrays []graph.Array, nthJob, nthItem int) {
	width := 0
	for i, c := range t.results {
		a, nth := &arrays[c.array], nthJob
		if c.ranged {
			nth = nthItem
		}
		if c.element == 0 {
			width = widthOf(*a, c.ranged)
		}
		r.results[i] = nil
		if size := c.kind.Size(); c.element < width {
			r.results[i] = a.Data[(nth*width+c.element)*size:][:size]
		}
	}
}
