package differ

import "slices"

var basicProgram, imageProgram = &program{sources: []string{"common.cl", "basic.cl"}}, &program{sources: []string{"common.cl", "images.cl"}}

var groupProgram = &program{sources: []string{"common.cl", "groups.cl"}}

var headerProgram = &program{
	sources: []string{"common.cl"}, header: "headers/salt.h", define: "salt",
	code: "#include \"salt.h\"\nKERNEL(sized)(global uchar *to, uint room) { mark(to, room, get_global_id(0), salted()); }",
}

// spellings ask for the launch's size in ways that are legal, and easy to miss. Each is a program, so that none hides another.
var spellings = mapped([]string{
	"uint (width)(void) { return get_global_size(0); }",
	"#define ASK(what) get_##what(0)\n#define width() ASK(global_size)",
	"uint inner(uint d);\nuint width(void) <% return inner(0); %>\nuint inner(uint d) { return get_global_\\\nsize /* of the launch */ (d); }",
}, func(width string) *program {
	return &program{code: width + "\nkernel void sized(global uchar *to, uint room) {\n  if (get_global_id(0) < room) to[get_global_id(0)] += width();\n}"}
})

func init() {
	type maker = func(*generator) *step
	stir := (*generator).stir
	basicProgram.kernels = []maker{stir, stir, stir, (*generator).scale, (*generator).count, (*generator).poke, (*generator).scalars, (*generator).records}
	groupProgram.kernels = []maker{(*generator).geometry, (*generator).geometry, (*generator).neighbour, (*generator).fold}
	imageProgram.kernels = []maker{(*generator).look, (*generator).look, (*generator).look3, (*generator).paint}
	for _, p := range slices.Concat(spellings, []*program{headerProgram}) {
		p.kernels = []maker{(*generator).sized}
	}
}

func (g *generator) chooseProgram() {
	switch choice := g.IntN(20); {
	case g.aim.uses(noKernels):
	case g.aim.uses(images):
		g.program = imageProgram
	case g.aim.threshold != "" || choice < 8:
		g.program = basicProgram
	case choice < 11:
		g.program = groupProgram
	case choice < 13:
		g.program = imageProgram
	case choice < 15:
		g.program = pick(g, spellings)
	case choice == 15:
		g.program = headerProgram
	}
}

func scalar(t *element, value *expr) argument {
	return argument{kind: scalarArgument, typ: t, values: []*expr{value}}
}

func (g *generator) anyScalar(t *element) argument { return scalar(t, g.valueFor(t)) }

// pointer passes an array, sometimes from an index on, and then how many elements that leaves.
func (g *generator) pointer(d *declaration) []argument {
	r, length := region{array: d.name}, d.length()
	if g.program == basicProgram && d.typ != recordType && g.oneIn(6) {
		r.from = g.within(whole(0), length)
		length = op("-", length, r.from)
	}
	return []argument{{kind: arrayArgument, region: r}, scalar(uintType, length)}
}

// bytes is pointer for a kernel that takes any array as bytes.
func (g *generator) bytes(d *declaration) []argument {
	args := g.pointer(d)
	if d.typ.size > 1 || g.oneIn(4) {
		args[0].kind = bytesArgument
		args[1] = scalar(uintType, op("*", args[1].values[0], whole(d.typ.size)))
	}
	return args
}

// call makes a kernel step. Its first argument is the array that it writes.
func call(kernel string, global *expr, args ...[]argument) *step {
	all := slices.Concat(args...)
	return &step{kind: kernelStep, kernel: kernel, global: []*expr{global}, args: all, target: region{array: all[0].region.array}}
}

// items makes a global size that often covers a length, and often does not.
func (g *generator) items(length *expr) *expr {
	return pick(g, []*expr{length, length, whole(1), name("n"), op("+", name("p"), whole(g.IntN(70))), g.within(whole(0), whole(40))})
}

// spread gives a launch more dimensions and an offset, now and then.
func (g *generator) spread(s *step) {
	for len(s.global) < 3 && g.oneIn(3) {
		s.global = append(s.global, g.within(whole(1), whole(4)))
	}
	if g.oneIn(5) {
		for range s.global {
			s.offset = append(s.offset, g.within(whole(0), whole(3)))
		}
	}
}

// extents returns the arguments w and h of place.
func extents(s *step) (args []argument) {
	for axis, extent := range slices.Concat(s.global, []*expr{whole(1)})[:2] {
		if axis < len(s.offset) {
			extent = op("+", extent, s.offset[axis])
		}
		args = append(args, scalar(uintType, extent))
	}
	return args
}

// group gives a launch a local size, and rounds its global size up to that.
func (g *generator) group(s *step, first *expr) {
	for axis, size := range s.global {
		local := whole(g.between(1, 2))
		if axis == 0 {
			local = first
		}
		s.local = append(s.local, local)
		if !g.slips() {
			s.global[axis] = op("roundup", size, local)
		}
	}
}

func (g *generator) localSize() *expr {
	return pick(g, []*expr{whole(4), whole(4), whole(16), op("<<", whole(4), op("*", op("&", name("p"), whole(1)), whole(2)))})
}

func (g *generator) stir() *step {
	target, each := g.anyArray(), pick(g, []int{1, 3, 8, 64})
	to := g.bytes(target)
	s := call("stir", g.items(op("ceildiv", to[1].values[0], whole(each))), to)
	g.spread(s)
	if g.oneIn(5) {
		g.group(s, g.localSize())
	}
	return g.finishStir(s, each, g.anyArray(target))
}

func (g *generator) finishStir(s *step, each int, source *declaration) *step {
	salt := scalar(intType, op("+", name("a"), op("%", g.integer(1), whole(1000))))
	s.args = slices.Concat(s.args, extents(s), []argument{scalar(uintType, whole(each))}, g.bytes(source), []argument{salt})
	return s
}

func (g *generator) scale() *step {
	y := g.arrayOf(floatType)
	return call("scale", g.items(y.length()), g.pointer(y), g.pointer(g.arrayOf(floatType, y)), []argument{g.anyScalar(floatType)})
}

func (g *generator) count() *step {
	bins := g.arrayOf(pick(g, []*element{uintType, intType}))
	from := g.bytes(g.anyArray(bins))
	return call("count", g.items(from[1].values[0]), g.pointer(bins), from)
}

func (g *generator) poke() *step {
	d := g.arrayOf(intType)
	if !g.hasElements(d) {
		d = g.newBuffer(intType, whole(4))
	}
	return g.pokeAt(d, op("%", op("abs", g.integer(1)), d.length()))
}

// pokeAt writes one element. The index may be the array's length, but no more: a GPU's guard space is small.
func (g *generator) pokeAt(d *declaration, at *expr) *step {
	to := argument{kind: arrayArgument, region: region{array: d.name}}
	s := call("poke", whole(1), []argument{to, scalar(intType, at), scalar(intType, op("+", name("a"), whole(100)))})
	s.writesAt = at
	return s
}

func (g *generator) vector(t *element, lanes int) argument {
	a := argument{kind: vectorArgument, typ: t, lanes: lanes}
	for range pick(g, []int{1, lanes}) {
		a.values = append(a.values, g.valueFor(t))
	}
	return a
}

func (g *generator) scalars() *step {
	to := g.bytes(g.anyArray())
	maybe := argument{kind: nullArgument}
	if g.oneIn(2) {
		maybe = argument{kind: arrayArgument, region: region{array: g.newBuffer(uintType, whole(2), whole(4)).name}}
		if g.oneIn(2) {
			maybe.region.from = whole(4)
		}
	}
	values := mapped(slices.Concat(integerTypes, []*element{floatType, doubleType}), g.anyScalar)
	return call("scalars", g.items(to[1].values[0]), to, values, []argument{g.vector(floatType, 4), g.vector(shortType, 3), maybe})
}

func (g *generator) records() *step {
	records := g.usable(func(d *declaration) bool { return d.typ == recordType })
	if len(records) == 0 {
		return g.stir()
	}
	to := g.bytes(g.anyArray(records...))
	one := argument{kind: structArgument, region: region{array: records[1].name}}
	return call("records", g.items(to[1].values[0]), to, g.pointer(records[0]), []argument{one})
}

func (g *generator) geometry() *step {
	s := call("geometry", g.items(name("n")), g.bytes(g.anyArray()))
	g.spread(s)
	g.group(s, g.localSize())
	s.args = append(s.args, extents(s)...)
	return s
}

func (g *generator) neighbour() *step {
	target, size := g.anyArray(), g.localSize()
	shared := argument{kind: localArgument, typ: uintType, values: []*expr{op("max", size, g.within(whole(0), whole(30)))}}
	s := call("neighbour", g.items(target.length()), g.bytes(target), g.bytes(g.anyArray(target)), []argument{shared})
	g.group(s, size)
	return s
}

func (g *generator) fold() *step {
	target := g.anyArray()
	s := call("fold", g.items(target.length()), g.bytes(target), g.bytes(g.anyArray(target)))
	g.group(s, whole(8))
	return s
}

// sized has sizes that are near each other, which the product would like to launch together.
func (g *generator) sized() *step {
	return call("sized", op("+", pick(g, []*expr{name("p"), name("n")}), whole(g.between(1, 90))), g.bytes(g.anyArray()))
}

func (g *generator) imageArray(dimensions int) *declaration {
	found := g.usable(func(d *declaration) bool { return d.image == dimensions })
	if len(found) == 0 || g.oneIn(8) {
		return g.addBuffer(g.image(dimensions, whole(g.between(1, 5)), op("+", op("%", name("n"), whole(7)), whole(1))))
	}
	return pick(g, found)
}

func imageArgument(d *declaration) argument {
	return argument{kind: arrayArgument, region: region{array: d.name}}
}

func (g *generator) look() *step {
	sampler := argument{kind: samplerArgument, sampler: pick(g, [][]string{
		{"nearest"},
		{"clamp"},
		{"linear", "clamp_to_edge"},
		{"unnormalized", "linear", "clamp"},
		{"normalized", "repeat"},
		{"mirrored_repeat", "normalized", "linear"},
	})}
	to, stride := g.bytes(g.anyArray()), scalar(floatType, literal(float(float64(g.between(1, 12))/8)))
	return call("look", g.items(to[1].values[0]), to, []argument{imageArgument(g.imageArray(2)), sampler, stride})
}

func (g *generator) look3() *step {
	to := g.bytes(g.anyArray())
	return call("look3", g.items(to[1].values[0]), to, []argument{imageArgument(g.imageArray(3))})
}

func (g *generator) paint() *step {
	d := g.imageArray(2)
	s := call("paint", g.items(d.shape[1]), []argument{imageArgument(d), scalar(intType, name("a"))})
	s.global = append(s.global, d.shape[0])
	return s
}
