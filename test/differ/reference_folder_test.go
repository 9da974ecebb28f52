package differ

import (
	"slices"
	"strconv"
	"strings"
)

// folder returns the files of an output folder, but for failed.jsonl.
func (a *answer) folder() map[string]item {
	files := map[string]item{}
	if len(a.succeeded()) == 0 {
		return files
	}
	partial := ""
	if len(a.failures()) > 0 {
		partial = ".partial"
	}
	var stacked, perJob bool
	for _, o := range a.outputs {
		switch c, file := o.contents[0], o.name+partial+"."+o.format; {
		case o.isTable():
			if t, ok := a.table(o); ok {
				files[file] = t.asCSV()
			}
		case c.reduction != "":
			if r := a.reduced[c]; !r.overflows {
				files[file] = asFile(r.array, o.format)
			}
		case len(a.swept()) == 0:
			files[file] = asFile(a.arraysOf(c)[0], o.format)
		case a.hasFilePerJob(o):
			perJob = true
			for job, arr := range a.arraysOf(c) {
				if arr.typ != nil {
					files[o.name+"/"+a.label(job)+"."+o.format] = asFile(arr, o.format)
				}
			}
		default:
			stacked = true
			files[file] = item{array: a.stackedFile(o)}
		}
	}

	addIndex := func(name, extension string, index item) {
		for slices.ContainsFunc(a.outputs, func(o *output) bool {
			return o.name == name && "."+o.format == extension && (o.isTable() || o.contents[0].reduction != "" || !a.hasFilePerJob(o))
		}) {
			name += "_"
		}
		files[name+extension] = index
	}
	if perJob || stacked && len(a.withFiles()) > 0 || stacked && slices.ContainsFunc(a.columns, func(c *column) bool { return c.spelling == asCarried }) {
		addIndex("jobs", ".csv", a.describeJobs().asCSV())
	}
	for _, col := range a.swept() {
		if stacked && col.isParam() {
			values := make([]number, len(a.jobs))
			for job := range values {
				values[job] = a.arriving(col, job)
			}
			addIndex(col.name, ".npy", item{array: numberArray(values)})
		}
	}
	return files
}

func (a *answer) hasFilePerJob(o *output) bool {
	c := o.contents[0]
	if o.prefersStack() {
		var shapes [][]int // failed jobs have a say too
		for _, result := range a.jobs {
			if result.kept != nil {
				shapes = append(shapes, result.kept[slices.Index(a.contents(), c)].shape)
			}
		}
		return !c.isWhole() || len(slices.CompactFunc(shapes, slices.Equal)) > 1
	}
	sizes := slices.Concat(a.declaration(c.array).shape, []*expr{c.from, c.to})
	return len(a.withFiles()) > 0 || o.format != "npy" || c.isMeasured() || slices.ContainsFunc(sizes, a.isSwept)
}

// isMeasured reports whether a range depends on what the job computed.
func (c *content) isMeasured() bool { return c.from.readsArrays() || c.to.readsArrays() }

// isSwept reports whether an expression uses a swept param, itself or through a default.
func (c *testCase) isSwept(e *expr) bool {
	return e.has(func(part *expr) bool {
		if part.op != nameOp {
			return false
		}
		if col := c.column(part.text); col != nil {
			return col.mode != setMode
		}
		return slices.ContainsFunc(c.params, func(p param) bool { return p.name == part.text && c.isSwept(p.fallback) })
	})
}

// stacked has zeros for the jobs that failed.
func (a *answer) stacked(c *content) array {
	rows := a.arraysOf(c)
	like := rows[a.succeeded()[0]]
	for job := range a.failures() {
		rows[job] = zeros(like.typ, like.shape...)
	}
	return stack(rows)
}

func (o *output) prefersStack() bool { return o.format == "zarr" || o.format == "h5" }

func (a *answer) stackedFile(o *output) array {
	all := a.stacked(o.contents[0])
	for job := range a.failures() {
		if row := missing(all.typ, all.shape[1:]); o.prefersStack() {
			copy(all.data[job*len(row.data):], row.data)
		}
	}
	return all
}

// asFile returns what a format keeps of an array.
func asFile(a array, format string) item {
	switch {
	case format == "bin":
		return item{array: array{a.typ, []int{a.len()}, a.data}}
	case format == "png" && len(a.shape) == 3 && a.shape[2] == 1:
		return item{array: array{a.typ, a.shape[:2], a.data}}
	default:
		return item{array: a}
	}
}

// asCSV has each float as the shortest text for its type, and a quote before a spreadsheet's formula.
func (t table) asCSV() item {
	return t.asItem(func(_ int, c cell) string {
		switch {
		case strings.HasPrefix(c.text, "="):
			return "'" + c.text
		case c.typ == nil:
			return c.text
		case c.typ.kind == floating:
			return strconv.FormatFloat(c.number.float, 'e', -1, max(32, 8*c.typ.size))
		default:
			return c.number.String()
		}
	})
}

func (t table) asItem(text func(column int, c cell) string) item {
	rows := [][]string{t.header}
	for _, cells := range t.rows {
		row := make([]string, len(cells))
		for column, c := range cells {
			row[column] = text(column, c)
		}
		rows = append(rows, row)
	}
	return item{rows: rows}
}
