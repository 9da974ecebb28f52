package graph

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	outputFormats = []string{"npy", "png", "tif", "bin", "zarr", "h5", "csv"}
	opNames       = []string{"sum", "min", "max", "mean", "var", "std", "argmin", "argmax"}
)

// A wanted is what an output holds: an array, a range of one, or a reduction of one.
type wanted struct {
	pos   Pos
	label string // for a column that has no name of its own
	array int
	rows  *Node // of a range
	op    Op
	Grouping
}

func (w wanted) same(other wanted) bool {
	return w.array == other.array && w.op == other.op && w.Key() == other.Key() && w.bounds() == other.bounds()
}

// bounds returns a range as text, or "" for a whole array.
func (w wanted) bounds() string {
	if w.rows == nil {
		return ""
	}
	text := cmp.Or(w.rows.Src.from.String(), "0") + ":" + w.rows.Src.to.String()
	return strings.Join(strings.Fields(text), "")
}

// A declared output has its place in Plan.Outputs or Plan.Reductions.
type declared struct {
	holds wanted
	index int
}

// An outputList compiles a graph's outputs.
type outputList struct {
	c      *compiler
	byName map[string]declared
	files  map[string]bool
}

func (c *compiler) outputs() {
	if len(c.graph.Outputs) == 0 {
		c.failf(Pos{File: c.graph.origin()}, "there are no outputs; list the arrays to return")
	}
	l := outputList{c: c, byName: map[string]declared{}, files: map[string]bool{}}
	var tables []Text // they may name any other output, so they come last
	for _, t := range c.graph.Outputs {
		name, format, what := splitOutput(t)
		l.claimFile(t, name, format)
		if format == "csv" {
			tables = append(tables, t)
			continue
		}
		var w wanted
		c.read(what, func(r *reader) { w = r.wanted(func(string) bool { return false }) })
		if c.err != nil {
			return
		}
		l.add(name, format, w)
	}
	for _, t := range tables {
		l.table(t)
	}
	c.plan.listReduced()
}

// splitOutput takes NAME[.FORMAT] [= WHAT] apart. Without WHAT, the name is that too.
func splitOutput(t Text) (name, format string, what Text) {
	file, right, assigned := strings.Cut(t.Text, "=")
	name, format, dotted := strings.Cut(strings.TrimSpace(file), ".")
	format = strings.ToLower(format)
	if !dotted {
		format = "npy"
	}
	what = Text{name, t.Line, t.Col}
	if assigned {
		what = Text{right, t.Line, t.Col + utf8.RuneCountInString(file) + 1}
	}
	return name, format, what
}

func (l *outputList) claimFile(t Text, name, format string) {
	file, _, assigned := strings.Cut(t.Text, "=")
	at := l.c.graph.pos(t)
	if !assigned && strings.ContainsAny(name, "([") {
		l.c.failf(at, "this output needs a name: write NAME = %.60s", strings.TrimSpace(t.Text))
	}
	l.c.checkName(name, at)
	switch {
	case !slices.Contains(outputFormats, format):
		l.c.failf(at, "unknown output format %q%s", format, Suggest(format, outputFormats))
	case l.files[name+"."+format]:
		l.c.failf(at, "%s is an output twice", strings.TrimSpace(file))
	}
	l.files[name+"."+format] = true
}

// wanted reads x, x[a:b], or op(x) with its grouping.
func (r *reader) wanted(isColumn func(name string) bool) wanted {
	start := r.Offset()
	w := wanted{pos: r.pos(start), label: r.Token()}
	if r.Peek() == "(" {
		r.reduction(&w, isColumn)
		return w
	}
	r.c.node = &Node{Kind: StepRead, Pos: w.pos}
	region := r.region()
	w.array = region.Array
	if region.single {
		r.Failf(start, "an output is a whole array or a range of its first axis, as in %s[0:n]", w.label)
	}
	if !region.Whole() {
		if r.Err == nil && r.c.plan.arrays[w.array].Rank == 0 {
			r.Failf(start, "%s has no axis to take a range of", w.label)
		}
		w.rows = r.c.node
		w.rows.Src, w.rows.Text = region, r.Since(start)
		w.rows.sized = usesOf(w.rows.sizes())
	}
	return w
}

func (r *reader) reduction(w *wanted, isColumn func(name string) bool) {
	start := r.Offset()
	name := r.Next()
	if !slices.Contains(opNames, name) {
		r.Failf(start, "unknown reduction %q%s", name, Suggest(name, opNames))
	}
	r.Expect("(")
	w.op, w.label = Op(name), name+"_"+r.Token()
	w.array = r.array()
	if r.Token() == "[" {
		r.Failf(r.Offset(), "a reduction takes a whole array")
	}
	r.Expect(")")
	w.Grouping = r.grouping(isColumn)
}

// add declares an output that is not a table.
func (l *outputList) add(name, format string, w wanted) declared {
	p := l.c.plan
	a := p.arrays[w.array]
	if earlier, ok := l.byName[name]; ok && !earlier.holds.same(w) {
		l.c.failf(w.pos, "%s is already the name of another output (%s)", name, earlier.holds.pos)
	}
	d := declared{holds: w, index: len(p.outputs)}
	stored, rank := a.Type.Stored(), a.Rank
	cut := l.checkTiled(name, format, w)
	if w.op == "" {
		l.addOutput(name, format, w)
		p.outputs[d.index].Cut = cut
	} else {
		r := ReductionInfo{Name: name, Op: w.op, Array: w.array, Of: stored, Grouping: w.Grouping, Format: format, Pos: w.pos}
		d.index, stored = len(p.reductions), r.Type()
		p.reductions = append(p.reductions, r)
		l.c.tokens++
	}
	switch {
	case l.c.tokens > 2*maxTokens:
		l.c.failf(w.pos, "there are too many outputs")
	case a.Type == Record && (w.op != "" || format == "tif" || format == "zarr" || format == "h5"):
		l.c.failf(w.pos, "%s holds records, and this output needs numbers", a.Name)
	case format == "png" && stored != UChar && stored != UShort:
		l.c.failf(w.pos, "a PNG holds uchar or ushort, and %s holds %s; write it as .npy, or scale it into such a buffer", name, stored)
	case format == "png" && rank != 2 && rank != 3:
		l.c.failf(w.pos, "a PNG has the shape [h, w] or [h, w, channels], and %s has %d dimension(s)", name, rank)
	case format == "png" && w.HasRows(), (format == "png" || format == "tif") && w.rows != nil:
		l.c.failf(w.pos, "%s is not one whole picture; write it as .npy", name)
	}
	l.byName[name] = d
	return d
}

func (l *outputList) addOutput(name, format string, w wanted) {
	p := l.c.plan
	out := OutputInfo{Name: name, Array: w.array, Type: p.arrays[w.array].Type, Format: format, Range: w.rows}
	sizes := p.shapes[w.array]
	if w.rows != nil {
		sizes = slices.Concat(sizes, w.rows.sizes())
		out.Measured = w.rows.sized.readsArray
	}
	out.DependsOn = p.dependsOn(sizes)
	l.c.tokens += len(out.DependsOn)
	p.outputs = append(p.outputs, out)
}

func (l *outputList) table(t Text) {
	name, _, what := splitOutput(t)
	table := TableInfo{Name: name}
	var bounds string
	l.c.read(what, func(r *reader) {
		for more := true; more; more = r.Accept(",") {
			start := r.Offset()
			column, w := l.column(r, name)
			if r.Err != nil || l.c.err != nil {
				return
			}
			if table.Columns == nil {
				table.Grouping = w.Grouping
			}
			bounds = cmp.Or(bounds, w.bounds())
			switch {
			case l.c.plan.arrays[w.array].Type == Record:
				r.Failf(start, "%s holds records, and a table needs numbers", column.Name)
			case w.op == "" && l.c.plan.outputs[column.Index].Cut != nil:
				r.Failf(start, "%s is put together from tiles, and a table has values of each tile", column.Name)
			case w.op != "" && !w.HasRows():
				r.Failf(start, "%s is one array for the whole run, so it has no rows; make it an output of its own", column.Name)
			case w.Key() != table.Key():
				r.Failf(start, "%s has other rows than %s: give all columns the same over or by, or reduce none", column.Name, table.Columns[0].Name)
			case w.rows != nil && w.bounds() != bounds:
				r.Failf(start, "the ranges of a table give its rows, so all need the same bounds: [%s]", bounds)
			case slices.ContainsFunc(table.Columns, func(c TableColumn) bool { return c.Name == column.Name }):
				r.Failf(start, "%s is a column twice", column.Name)
			case len(table.Columns) == maxArgs:
				r.Failf(start, "a table has at most %d arrays", maxArgs)
			}
			table.Columns = append(table.Columns, column)
		}
	})
	l.c.plan.tables = append(l.c.plan.tables, table)
}

// column reads the name of an output, or else anything that an output can hold.
func (l *outputList) column(r *reader, table string) (TableColumn, wanted) {
	if d, ok := l.byName[r.Token()]; ok && (r.Peek() == "," || r.Peek() == "") && l.hasFile(d) {
		return TableColumn{r.Next(), d.index}, d.holds
	}
	w := r.wanted(func(name string) bool {
		isColumn := l.byName[name].holds.HasRows()
		if _, isGiven := l.c.plan.names[name]; isGiven && isColumn {
			r.Failf(r.Offset(), "%s could belong to this by or be the next column, as an output has that name too; rename the output", name)
		}
		return isColumn
	})
	if r.Err != nil {
		return TableColumn{}, w
	}
	d, taken := l.byName[w.label]
	switch {
	case !taken:
		d = l.add(w.label, "", w)
	case !d.holds.same(w):
		d = l.add(table+"."+w.label, "", w)
	}
	return TableColumn{w.label, d.index}, w
}

// hasFile tells an output that the user has named from one that an earlier table needs.
func (l *outputList) hasFile(d declared) bool {
	if d.holds.op != "" {
		return l.c.plan.reductions[d.index].Format != ""
	}
	return l.c.plan.outputs[d.index].Format != ""
}
