package graph

import (
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// NoAxis stands for a cut dimension that an array lacks.
const NoAxis = -1

// CutInfo describes a dimension along which a job's arrays may be cut into tiles.
type CutInfo struct {
	Dim string
	Pos Pos
	// HaloKnown says that the graph uses before() or after() of it.
	HaloKnown bool

	halo *Expr
	// These are the slots of the dimension, and of expr.TileFunctions of it.
	size, origin, whole, before, after int
}

// Cuts lists the dimensions that may be cut, as they were declared.
func (p *Plan) Cuts() []CutInfo { return p.cuts }

// TileValues reports whether the graph has reductions or tables, and so a value for each tile.
func (p *Plan) TileValues() bool { return p.cuts != nil && (p.reductions != nil || p.tables != nil) }

// SetTile makes the batch's jobs a tile along one dimension. Its size has the halo, and so has its origin.
// Without that, a job is its one tile.
func (b Batch) SetTile(dim string, size, origin, whole, before, after int) {
	b.Params[dim] = []Value{Int(int64(size))}
	delete(b.Repeats, dim)
	for i, v := range []int{origin, whole, before, after} {
		b.Params[expr.TileName(expr.TileFunctions[i], dim)] = []Value{Int(int64(v))}
	}
}

// An Extent is what a job has to cut.
type Extent struct {
	Whole, Halo []int   // for each of Plan.Cuts
	Arrays      []Array // the type and shape of each of Plan.Arrays
}

// Extent returns that of one of a batch's jobs, which are not tiles.
func (p *Plan) Extent(b Batch, job int) (Extent, error) {
	e := p.NewEnv()
	if err := e.bindScalars(b, job); err != nil {
		return Extent{}, err
	}
	if err := e.bindArrays(); err != nil {
		return Extent{}, err
	}
	extent := Extent{Arrays: e.arrays}
	for _, cut := range p.cuts {
		halo, err := e.size(cut.halo)
		if err != nil {
			return Extent{}, err
		}
		whole := e.slot(cut.size)
		extent.Whole, extent.Halo = append(extent.Whole, whole), append(extent.Halo, min(halo, maxBytes))
	}
	return extent, nil
}

// ExtentDependsOn lists the params, dimensions and inputs that a job's Extent depends on, but for its buffers.
func (p *Plan) ExtentDependsOn() []string {
	var all []*Expr
	for _, cut := range p.cuts {
		all = append(all, cut.halo)
	}
	var names []string
	for _, in := range p.inputs {
		all, names = append(all, p.shapes[in.Array]...), append(names, in.Name)
	}
	return append(names, p.dependsOn(all)...)
}

// slot returns a dimension's value, or -1 for one that cannot be a size.
func (e *Env) slot(slot int) int {
	n, err := e.frame.Slots[slot].Value.Int64()
	if err != nil || n > maxBytes {
		return -1
	}
	return int(n)
}

// bindTile makes a job that is no tile its own, and checks the halo of one that is.
func (e *Env) bindTile() error {
	for i := range e.plan.cuts {
		cut := &e.plan.cuts[i]
		if !e.given.has(cut.origin) {
			e.set(cut.whole, e.frame.Slots[cut.size].Value)
			for _, slot := range []int{cut.origin, cut.before, cut.after} {
				e.set(slot, expr.Int(0))
			}
			continue
		}
		if before, after := e.slot(cut.before), e.slot(cut.after); min(before, after) < 0 || before+after > e.slot(cut.size) {
			return failf(&cut.Pos, "the halo of %s does not fit its tile", cut.Dim)
		}
	}
	return nil
}

// Inner returns the box of one of a group's outputs that is left without the halo.
func (p *Plan) Inner(g *Group, output int) (start, shape []int) {
	shape = slices.Clone(g.Outputs[output].Shape)
	start = make([]int, len(shape))
	for i, axis := range p.outputs[output].Cut {
		before, after := g.scalars[p.cuts[i].before].Bits, g.scalars[p.cuts[i].after].Bits
		start[axis], shape[axis] = int(before), shape[axis]-int(before+after)
	}
	return start, shape
}

// tileNames declares origin(d) and the like, for each dimension that may be cut.
func (c *compiler) tileNames() {
	p := c.plan
	for _, d := range c.graph.Tiles {
		dim, at := d.Name.Text, c.graph.pos(d.Name)
		size, known := p.slotOf[dim]
		switch {
		case !known || p.scalars[size].Kind != NameDimension:
			c.failf(at, "%.60q cannot be cut, since it is no dimension that an input's shape gives%s", dim, Suggest(dim, p.dimensions()))
		case slices.ContainsFunc(p.cuts, func(other CutInfo) bool { return other.Dim == dim }):
			c.failf(at, "%s is under tiles twice", dim)
		case p.slots+len(expr.TileFunctions) > maxScalars || len(p.cuts) == maxRank:
			c.failf(at, "too many dimensions are cut")
		}
		if c.err != nil {
			return
		}
		cut := CutInfo{Dim: dim, Pos: at, size: size, origin: p.slots, whole: p.slots + 1, before: p.slots + 2, after: p.slots + 3}
		for _, function := range expr.TileFunctions {
			s := &symbol{what: "a dimension", pos: at, index: p.slots}
			s.scalars.add(p.slots)
			name := expr.TileName(function, dim)
			c.scope[name] = s
			p.scalars = append(p.scalars, scalar{NameInfo: NameInfo{Name: name, Kind: NameDimension}, pos: at})
			p.slots++
		}
		for _, slot := range []int{cut.size, cut.origin, cut.before, cut.after} {
			p.ofTile.add(slot)
		}
		p.cuts = append(p.cuts, cut)
	}
}

func (p *Plan) dimensions() (names []string) {
	for _, s := range p.scalars {
		if s.Kind == NameDimension && expr.IsName(s.Name) {
			names = append(names, s.Name)
		}
	}
	return names
}

// noteHalo notes the use of a scalar that may be a halo.
func (p *Plan) noteHalo(slot int) {
	for i := range p.cuts {
		cut := &p.cuts[i]
		cut.HaloKnown = cut.HaloKnown || slot == cut.before || slot == cut.after
	}
}

// ofTiles reports whether an expression may differ between the tiles of a job.
func (p *Plan) ofTiles(x *Expr) bool { return x.scalars.meets(&p.ofTile) }

// tiles reads the halos, and finds the axes along which each array is cut.
func (c *compiler) tiles() {
	p := c.plan
	for i, d := range c.graph.Tiles {
		cut := &p.cuts[i]
		if strings.TrimSpace(d.Value.Text) == "" {
			c.failf(cut.Pos, "%s needs a halo: how far the steps read along it, or 0", cut.Dim)
		}
		cut.halo = c.expression(d.Value)
		if c.err != nil {
			return
		}
		if p.ofTiles(cut.halo) {
			c.failf(cut.halo.Pos, "a halo cannot depend on the size or place of its tile; whole(%s) is the size that is cut", cut.Dim)
		}
		for slot := cut.origin; slot <= cut.after; slot++ {
			p.scalars[slot].inputs = p.scalars[cut.size].inputs
		}
	}
	for array := range p.arrays {
		axes, misfit := p.cutAxes(array)
		a := &p.arrays[array]
		if misfit == nil {
			a.Cut = axes
		} else if a.Input {
			c.failf(misfit.Pos, "%s cannot be cut into tiles along %s: an input has each cut dimension at most once, and as an axis of its own", a.Name, misfit)
		}
	}
}

// cutAxes returns an array's axis for each cut dimension, or nil if it has none.
// Or it returns the size of an axis that differs between tiles in another way.
func (p *Plan) cutAxes(array int) (axes []int, misfit *Expr) {
	for axis, size := range p.shapes[array] {
		if !p.ofTiles(size) {
			continue
		}
		if axes == nil {
			axes = slices.Repeat([]int{NoAxis}, len(p.cuts))
		}
		slot, bare := size.tree.Slot()
		nth := slices.IndexFunc(p.cuts, func(cut CutInfo) bool { return bare && cut.size == slot })
		if nth < 0 || axes[nth] != NoAxis {
			return nil, size
		}
		axes[nth] = axis
	}
	return axes, nil
}

// checkTiled returns OutputInfo.Cut. It refuses an output of a graph with tiles that is neither one whole array nor a value of each tile.
func (l *outputList) checkTiled(name, format string, w wanted) (axes []int) {
	p := l.c.plan
	a, sizes := p.arrays[w.array], p.shapes[w.array]
	if w.rows != nil && len(sizes) > 0 {
		sizes = sizes[1:]
	}
	switch isFile := w.op == "" && format != ""; {
	case p.cuts == nil:
	case isFile && (w.rows != nil || a.Cut == nil || slices.Contains(a.Cut, NoAxis)):
		l.c.failf(w.pos, "%s is a value of each tile, since it is no whole array with every cut dimension as an axis; put it into a reduction or a table", name)
	case isFile && format == "png":
		l.c.failf(w.pos, "%s is put together from tiles, and a PNG cannot be; write it as .tif", name)
	case isFile:
		return a.Cut
	case slices.ContainsFunc(sizes, p.ofTiles):
		l.c.failf(w.pos, "%s has the size of its tile, and a reduction or a table needs one shape for all tiles; reduce it into a smaller buffer in a step", a.Name)
	}
	return nil
}
