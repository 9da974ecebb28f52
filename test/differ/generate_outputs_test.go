package differ

import "slices"

// makeOutputs returns most of the arrays that steps write, so that few steps are dead, and some other things.
func (g *generator) makeOutputs() {
	if g.aim.isHeavy() {
		return
	}
	steps := flatten(g.steps)
	for _, d := range g.arrays() {
		written := slices.ContainsFunc(steps, func(s *step) bool { return s.target.array == d.name })
		if d != g.main && len(g.outputs) < 8 && !g.isOutput(d) && (written && !g.oneIn(4) || g.oneIn(4)) {
			g.outputOf(d)
		}
	}
	for len(g.outputs) == 0 || g.oneIn(4) {
		g.outputOf(pick(g, g.arrays()))
	}
}

func (g *generator) isOutput(d *declaration) bool {
	return slices.ContainsFunc(g.contents(), func(c *content) bool { return c.array == d.name })
}

func (g *generator) addOutput(format string, contents ...*content) *output {
	o := &output{name: g.newName("o"), format: format, contents: contents}
	taken := func(name string) bool {
		return slices.ContainsFunc(g.outputs, func(o *output) bool { return o.name == name })
	}
	switch first := contents[0]; {
	case format != "csv" && first.isWhole() && first.reduction == "" && !taken(first.array) && !g.oneIn(3):
		o.name = first.array
	case g.oneIn(25):
		// After a by, the name of a param cannot also be that of a column.
		if clash := pick(g, []string{"jobs", "a", "n"}); !taken(clash) && (clash == "jobs" || !first.hasRows()) {
			o.name = clash
		}
	}
	g.outputs = append(g.outputs, o)
	return o
}

func (g *generator) outputOf(d *declaration) {
	c := &content{region: region{array: d.name}}
	// Many files take long, so large runs mostly stack their outputs.
	mayHaveFiles := g.jobCount() < 100
	choice := g.IntN(12)
	if g.route.placement == direct { // reductions and tables need a run
		choice = g.between(6, 11)
	}
	switch {
	case choice < 3 && g.isReducible(d):
		g.reductionOf(d)
	case choice < 6 && g.fitsTable(d):
		g.tableOf(d)
	case choice < 8 && d.isPlain() && len(d.shape) > 0 && mayHaveFiles:
		c.region = g.part(d.name, d.shape[0])
		g.addOutput(pick(g, append(formatsOfAnyShape(d.typ), "npy", "npy", "npy")), c)
	case choice < 10 && mayHaveFiles:
		g.addOutput(pick(g, g.formatsFor(d, d.typ)), c)
	default:
		g.addOutput("npy", c)
	}
}

func formatsOfAnyShape(t *element) []string {
	if t == recordType {
		return []string{"npy", "bin"}
	}
	return []string{"npy", "bin", "zarr", "zarr", "h5", "h5"}
}

// formatsFor lists the formats of an array that has d's shape. A rare one is listed more often.
func (g *generator) formatsFor(d *declaration, t *element) []string {
	formats := formatsOfAnyShape(t)
	if t == recordType || !g.hasElements(d) && !g.slips() {
		return formats
	}
	formats = append(formats, "tif")
	isPixels := t.descr == ucharType.descr || t.descr == ushortType.descr
	if isPixels && (len(d.shape) == 2 || len(d.shape) == 3 && g.holds(op("<=", d.shape[2], whole(4)))) {
		formats = append(formats, slices.Repeat([]string{"png"}, 12)...)
	}
	return formats
}

func (g *generator) isReducible(d *declaration) bool {
	return d.typ != recordType && (g.isFixed(d) || g.slips()) && g.affords(d, 10_000)
}

func (g *generator) fitsTable(d *declaration) bool {
	return d.typ != recordType && g.affords(d, 10_000)
}

// grouping returns names to group by, a name to reduce over, or nothing.
func (g *generator) grouping() grouping {
	columns := filtered(g.columns, func(c *column) bool { return c.mode != setMode || c.isParam() && g.oneIn(8) })
	if len(columns) == 0 || g.oneIn(2) {
		return grouping{over: g.over()}
	}
	names := mapped(columns, func(c *column) string { return c.name })
	if g.slips() {
		names = append(names, "nowhere")
	}
	g.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	by := names[:g.between(1, min(3, len(names)))]
	if g.column("sample") != nil && !slices.Contains(by, "sample") && g.oneIn(2) {
		by[0] = "sample"
	}
	return grouping{by: by}
}

// over returns a name to reduce over, or nothing.
func (g *generator) over() string {
	names := []string{""}
	for _, axis := range g.axes() {
		if len(axis) == 1 && axis[0].mode != rowsMode {
			names = append(names, axis[0].name, axis[0].name)
		}
	}
	if g.slips() {
		return "p"
	}
	return pick(g, names)
}

func (g *generator) reductionOf(d *declaration) {
	rows := g.grouping()
	for range g.between(1, 3) {
		c := &content{region: region{array: d.name}, reduction: pick(g, reductions), grouping: rows}
		format := "npy"
		if !rows.hasRows() && g.oneIn(3) {
			format = pick(g, g.formatsFor(d, reducedType(c.reduction, d.typ)))
		}
		g.addOutput(format, c)
	}
}

func (g *generator) tableOf(first *declaration) {
	arrays := []*declaration{first}
	for _, d := range g.usable(g.fitsTable) {
		if d != first && len(arrays) < 4 && g.oneIn(2) {
			arrays = append(arrays, d)
		}
	}
	columns := mapped(arrays, func(d *declaration) *content { return &content{region: region{array: d.name}} })
	switch rows := g.grouping(); {
	case rows.hasRows() && g.isReducible(first):
		columns = filtered(columns, func(c *content) bool { return c.array == first.name || g.isReducible(g.declaration(c.array)) })
		for _, c := range columns {
			c.reduction, c.grouping = pick(g, reductions), rows
		}
	case first.isPlain() && g.oneIn(2):
		g.giveRanges(arrays, columns)
	}
	if c := pick(g, columns); g.oneIn(4) {
		own := *c
		c.alias = g.addOutput("npy", &own).name
	}
	g.addOutput("csv", columns...)
}

// giveRanges gives the first column of a table a range, and some others the same one.
func (g *generator) giveRanges(arrays []*declaration, columns []*content) {
	ranged, shortest := []*content{columns[0]}, arrays[0].shape[0]
	for i, d := range arrays[1:] {
		if d.isPlain() && !g.oneIn(3) {
			ranged, shortest = append(ranged, columns[i+1]), op("min", shortest, d.shape[0])
		}
	}
	bounds := g.part("", shortest)
	for range 8 * g.IntN(2) { // a range that a job computes seldom comes by chance
		if !bounds.from.readsArrays() && !bounds.to.readsArrays() {
			bounds = g.part("", shortest)
		}
	}
	for _, c := range ranged {
		c.from, c.to = bounds.from, bounds.to
	}
}
