package differ

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A table has a header, and rows of as many cells.
type table struct {
	header []string
	rows   [][]cell
}

// A cell has a text or a number. The zero cell is empty.
type cell struct {
	text   string
	number number
	typ    *element // of the number
}

func numberCell(v number) cell {
	if v.isFloat() {
		return cell{number: v, typ: doubleType}
	}
	return cell{number: v, typ: longType}
}

func (c *command) withFiles() []*column { return filtered(c.columns, (*column).hasFiles) }

// label is a job's name in an output folder.
func (c *command) label(job int) string {
	count := c.jobCount()
	number := fmt.Sprintf("%0*d", len(strconv.Itoa(count-1)), job)
	if len(c.withFiles()) == 0 {
		return number
	}
	first := c.withFiles()[0]
	file := first.file(c.position(first, job))
	label := strings.TrimSuffix(path.Base(file), path.Ext(file))
	if first.spelling == asFolders && len(first.values) > 1 {
		label = path.Base(path.Dir(file)) + "_" + label
	}
	if count > len(first.values) {
		return label + "-" + number
	}
	return label
}

// describeJobs returns the columns that say what each job of a command was given. The second is its label.
func (c *command) describeJobs() table {
	swept := c.swept()
	columns := slices.Concat(
		c.withFiles(),
		filtered(swept, func(col *column) bool { return col.isInput() && !col.hasFiles() }),
		filtered(swept, (*column).isParam),
		filtered(swept, func(col *column) bool { return col.spelling == asCarried }),
	)
	var t table
	for job := range c.jobCount() {
		t.header = []string{"job", "label"}
		row := []cell{numberCell(integer(job)), {text: c.label(job)}}
		for _, col := range columns {
			names, cells := c.describeName(col, job)
			t.header, row = append(t.header, names...), append(row, cells...)
		}
		t.rows = append(t.rows, row)
	}
	return t
}

// describeName returns the header and the cells that say what a job has for one name.
func (c *command) describeName(col *column, job int) ([]string, []cell) {
	switch nth := c.position(col, job); {
	case col.hasFiles():
		return []string{col.name}, []cell{{text: col.file(nth)}}
	case col.isInput():
		return []string{col.name + "_index"}, []cell{numberCell(integer(nth))}
	case col.isParam():
		return []string{col.name}, []cell{numberCell(col.given(nth))}
	default:
		return []string{col.name}, []cell{{text: col.values[nth].text}}
	}
}

// table makes an output's table. It reports false if a sum in it overflows.
func (a *answer) table(o *output) (table, bool) {
	g := o.contents[0].grouping
	if !g.hasRows() {
		return tabulate(a.givenColumns(), o.contents, mapped(o.contents, a.arraysOf)), true
	}
	var columns [][]array
	for _, c := range o.contents {
		r := a.reduced[c]
		if r.overflows {
			return table{}, false
		}
		rows := make([]array, len(r.rowJobs))
		for row, jobs := range r.rowJobs {
			if len(jobs) > 0 {
				rows[row] = r.rows(row, row+1)
			}
		}
		columns = append(columns, rows)
	}
	if g.by != nil {
		given, _ := a.groups(g.by)
		return tabulate(given, o.contents, columns), true
	}
	return tabulate(a.without(g.over).givenColumns(), o.contents, columns), true
}

// givenColumns is describeJobs, with labels only where files are swept.
func (c *command) givenColumns() table {
	given := c.describeJobs()
	if len(c.withFiles()) == 0 {
		given.header = slices.Delete(given.header, 1, 2)
		given.rows = mapped(given.rows, func(row []cell) []cell { return slices.Delete(row, 1, 2) })
	}
	return given
}

// tabulate takes, for each content, an array for each given row. It leaves out rows that have the zero array.
func tabulate(given table, contents []*content, columns [][]array) table {
	t := table{header: given.header}
	widths := make([]int, len(contents))
	for i, own := range contents {
		for _, arr := range columns[i] {
			if arr.typ != nil {
				widths[i] = max(widths[i], cellCount(own, arr))
			}
		}
		for nth := range widths[i] {
			name := own.column()
			if widths[i] > 1 {
				name += "_" + strconv.Itoa(nth)
			}
			for slices.Contains(t.header, name) {
				name += "_"
			}
			t.header = append(t.header, name)
		}
	}

	ranged := slices.IndexFunc(contents, func(own *content) bool { return !own.isWhole() })
	for job, start := range given.rows {
		if columns[0][job].typ == nil {
			continue
		}
		items := 1
		if ranged >= 0 {
			items = columns[ranged][job].shape[0]
		}
		for item := range items {
			row := slices.Clone(start)
			for i, own := range contents {
				arr := columns[i][job]
				if !own.isWhole() {
					arr = arr.rows(item, item+1)
				}
				cells := make([]cell, widths[i])
				for nth := range arr.len() {
					cells[nth] = cell{number: arr.get(nth), typ: arr.typ}
				}
				row = append(row, cells...)
			}
			t.rows = append(t.rows, row)
		}
	}
	return t
}

// cellCount is how many of an array's elements go into one row.
func cellCount(c *content, a array) int {
	if c.isWhole() {
		return a.len()
	}
	return product(a.shape[1:])
}
