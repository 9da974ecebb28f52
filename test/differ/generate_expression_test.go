package differ

import (
	"fmt"
	"slices"
)

var comparisons = []string{"<", "<=", ">", ">=", "==", "!="}

// integer makes an expression whose value is seldom large.
func (g *generator) integer(depth int) *expr {
	if depth <= 0 {
		return g.integerLeaf()
	}
	next := func() *expr { return g.integer(depth - 1 - g.IntN(2)) }
	switch g.IntN(12) {
	case 0, 1, 2:
		return op(pick(g, []string{"+", "-", "*"}), next(), next())
	case 3, 4:
		return op(pick(g, []string{"/", "%", "ceildiv", "roundup"}), next(), g.divisor())
	case 5:
		return op(pick(g, []string{"&", "|", "^"}), next(), next())
	case 6:
		return op(pick(g, []string{"<<", ">>"}), next(), op("&", next(), whole(3)))
	case 7:
		return op(pick(g, []string{"-", "~", "abs", "!"}), next())
	case 8:
		return op(pick(g, []string{"min", "max"}), []*expr{next(), next(), next()}[:g.between(2, 3)]...)
	case 9:
		return op("where", g.condition(depth-1), next(), next())
	case 10:
		return op(pick(g, []string{"floor", "ceil", "int"}), g.real(depth-1))
	default:
		return g.condition(depth - 1)
	}
}

func (g *generator) integerLeaf() *expr {
	small := g.IntN(20)
	switch choice := g.IntN(20); {
	case choice < 2 && g.inSteps:
		if element := g.element(func(t *element) bool { return t.kind != floating }); element != nil {
			return op("%", element, whole(g.between(2, 100)))
		}
	case choice == 2:
		return spelled(fmt.Sprintf(pick(g, []string{"0x%x", "0%o", "%du"}), small), integer(small))
	case choice == 3:
		return op("%", pick(g, filtered(constants, func(c *expr) bool { return !c.value.isFloat() })), whole(97))
	case choice == 4 && g.hasWide():
		return op(pick(g, []string{"%", ">>"}), name("wide"), whole(61))
	case choice > 7 && len(g.integers) > 0:
		return pick(g, g.integers)
	}
	return whole(small)
}

func (g *generator) hasWide() bool {
	return slices.ContainsFunc(g.params, func(p param) bool { return p.name == "wide" })
}

// sweptName returns an integer that differs between jobs, if there is one.
func (g *generator) sweptName() *expr {
	if swept := filtered(g.integers, g.isSwept); len(swept) > 0 {
		return pick(g, swept)
	}
	return pick(g, g.integers)
}

// divisor is not zero, but for a slip.
func (g *generator) divisor() *expr {
	e := g.integerLeaf()
	if g.holds(op("!=", e, whole(0))) && len(g.samples) > 0 || g.slips() {
		return e
	}
	return pick(g, []*expr{whole(g.between(1, 7)), whole(-3), op("|", e, whole(1))})
}

// element reads one of an array that is never empty. It returns nil if there is no such array.
func (g *generator) element(wanted func(*element) bool) *expr {
	found := g.usable(func(d *declaration) bool { return d.isNumeric() && wanted(d.typ) && g.hasElements(d) })
	if len(found) == 0 {
		return nil
	}
	return g.elementIn(pick(g, found))
}

func (g *generator) hasElements(d *declaration) bool { return g.holds(op(">", d.length(), whole(0))) }

func (g *generator) elementIn(d *declaration) *expr {
	return elementOf(d.name, g.within(whole(0), op("-", d.length(), whole(1))))
}

func (g *generator) condition(depth int) *expr {
	switch choice := g.IntN(6); {
	case choice == 0 && depth > 0:
		return op(pick(g, []string{"&&", "||"}), g.condition(depth-1), g.condition(depth-1))
	case choice == 1:
		return op(pick(g, comparisons), g.real(depth), g.real(0))
	default:
		return op(pick(g, comparisons), g.integer(depth), g.integer(0))
	}
}

// real makes an expression for where a float is due.
func (g *generator) real(depth int) *expr {
	if depth <= 0 {
		return g.realLeaf()
	}
	next := func() *expr { return g.real(depth - 1 - g.IntN(2)) }
	positive := func() *expr { return op("+", op("abs", next()), literal(float(0.5))) }
	switch g.IntN(10) {
	case 0, 1, 2:
		return op(pick(g, []string{"+", "-", "*", "min", "max"}), next(), pick(g, []func() *expr{next, g.exactInteger})())
	case 3:
		return op("/", next(), positive())
	case 4:
		return op(pick(g, []string{"sqrt", "log", "log2"}), positive())
	case 5:
		return op(pick(g, []string{"exp", "sin", "cos", "tan"}), op("min", next(), whole(4)))
	case 6:
		if g.between(0, 1) == 0 {
			return op("atan2", next(), next())
		}
		return op("pow", positive(), literal(float(float64(g.between(-4, 4))/2)))
	case 7:
		return op("where", g.condition(depth-1), next(), g.exactInteger())
	case 8:
		return op("-", next())
	default:
		return op("float", g.exactInteger())
	}
}

// exactInteger may become a float, since it drops any remainder on purpose.
func (g *generator) exactInteger() *expr {
	e := g.integer(1)
	if e.has(func(part *expr) bool { return part.op == "/" }) && !g.slips() {
		return op("int", e)
	}
	return e
}

func (g *generator) realLeaf() *expr {
	switch choice := g.IntN(8); {
	case choice < 3 && len(g.floats) > 0:
		return pick(g, g.floats)
	case choice < 5 && len(g.integers) > 0:
		return op("*", op("int", pick(g, g.integers)), literal(float(0.37)))
	case choice == 5:
		return pick(g, []*expr{spelled("0.1f", float(0.1)), spelled("1e-3", float(1e-3)), spelled(".5", float(0.5)), constant("M_PI")})
	default:
		return literal(float(float64(g.between(-400, 400)) / 16))
	}
}

func constant(text string) *expr {
	return filtered(constants, func(c *expr) bool { return c.text == text })[0]
}

// within makes an integer from low to high, where low is not above high.
func (g *generator) within(low, high *expr) *expr {
	for range 3 {
		e := pick(g, []*expr{whole(g.IntN(4)), whole(g.IntN(12)), pick(g, g.integers), op("/", op("+", low, high), whole(2))})
		if g.holds(op("&&", op("<=", low, e), op("<=", e, high))) || g.slips() && g.oneIn(4) {
			return e
		}
	}
	e := g.integer(1)
	switch {
	case g.oneIn(2):
		return op("min", op("max", e, low), high)
	case low.text == "0":
		return op("%", op("abs", e), op("+", high, whole(1)))
	default:
		return op("+", low, op("%", op("abs", e), op("+", op("-", high, low), whole(1))))
	}
}

// valueFor makes a value for a type. An integer seed, if given, goes into it.
func (g *generator) valueFor(t *element, seeds ...*expr) *expr {
	switch {
	case t.kind == normalized:
		return op("/", op("%", op("abs", g.exactInteger()), whole(8)), literal(float(7)))
	case len(seeds) == 0 && g.oneIn(6):
		return g.edgeFor(t)
	case t.kind == floating && len(seeds) == 0:
		return g.real(g.IntN(3))
	case t.kind == floating:
		return op("+", op("*", op("%", seeds[0], whole(997)), literal(float(0.1))), g.real(g.IntN(2)))
	}
	e := g.integer(g.IntN(3))
	for _, seed := range seeds {
		e = op(pick(g, []string{"+", "-", "^"}), e, seed)
	}
	least, most := t.limits()
	switch {
	case t.kind == signed && t.size > 2, g.slips():
		return e
	case g.holds(op("&&", op("<=", literal(number{integer: least}), e), op("<=", e, literal(number{integer: most})))):
		return e
	case t.kind == signed:
		return op("%", e, literal(number{integer: most}))
	default:
		return op("&", e, literal(number{integer: most}))
	}
}

func (g *generator) edgeFor(t *element) *expr {
	switch {
	case t.kind == floating && g.inSteps && g.oneIn(3):
		if element := g.element(func(own *element) bool { return own.size <= t.size && own.kind == floating }); element != nil {
			return element
		}
	case t.size == 8 && g.hasWide() && (t.kind != signed || g.holds(op("<", name("wide"), op("<<", whole(1), whole(63))))):
		return pick(g, []*expr{op("abs", op("/", name("wide"), whole(-1+2*g.IntN(2)))), op("max", name("wide"), whole(0))})
	case t.kind == floating && t != halfType && g.oneIn(4):
		return constant("FLT_MAX")
	case t.kind != floating && g.oneIn(4):
		return spelled("1e2", float(100))
	}
	switch v := pick(g, edgesOf(t)); {
	case v.isNaN():
		return constant("NAN")
	case v.isFloat() && !finite(v.float):
		return pick(g, []*expr{constant("INFINITY"), op("-", constant("INFINITY"))})
	default:
		return literal(v)
	}
}
