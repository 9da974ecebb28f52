package graph

import (
	"cmp"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

func (c *compiler) steps() {
	// Without steps a job can still reduce or convert its inputs.
	if len(c.graph.Steps) == 0 && len(c.graph.Sources)+len(c.graph.Buffers) > 0 {
		c.failf(Pos{File: c.graph.origin()}, "there are no steps")
	}
	c.plan.steps = c.block(c.graph.Steps, nil, Text{})
	if c.err == nil {
		markPasses(c.plan.steps, false)
	}
}

// block compiles the top steps, or a loop's body and its until, which sees the
// body's lets.
func (c *compiler) block(steps []Step, loop *Node, until Text) []*Node {
	nodes := make([]*Node, 0, len(steps))
	var lets []string
	for i := range steps {
		n := c.step(&steps[i])
		if c.err != nil {
			return nil
		}
		nodes = append(nodes, n)
		if n.Kind == StepLet {
			lets = append(lets, n.name)
		}
	}
	if until.Text != "" {
		c.node = loop
		loop.Until = c.expression(until)
	}
	for _, name := range lets {
		delete(c.scope, name)
	}
	return c.order(steps, nodes)
}

func (c *compiler) step(s *Step) *Node {
	n := &Node{Index: len(c.plan.nodes), Kind: s.Kind, Text: oneLine(s.Text.Text), Pos: c.graph.pos(s.Text), id: s.ID.Text}
	c.plan.nodes = append(c.plan.nodes, n)
	c.node = n
	if s.Kind != StepKernel && s.Global.Text+s.Local.Text+s.Offset.Text != "" {
		c.failf(n.Pos, "only a kernel has a global, local or offset")
	}
	if s.Kind != StepFor && (len(s.Steps) > 0 || s.Until.Text != "") {
		c.failf(n.Pos, "only a for has steps or an until")
	}
	c.identify(n, s.ID)
	if s.If.Text != "" {
		n.If = c.expression(s.If)
	}
	switch s.Kind {
	case StepKernel:
		c.kernel(n, s)
	case StepFill:
		c.fill(n, s.Text)
	case StepCopy, StepWrite, StepRead:
		c.read(s.Text, func(r *reader) { r.transfer(n) })
	case StepSwap:
		c.plan.swaps = true
		c.read(s.Text, func(r *reader) { r.swap(n) })
	case StepLet:
		c.read(s.Text, func(r *reader) { r.let(n) })
	case StepFor:
		c.loop(n, s)
	case StepBarrier, StepMarker:
		c.read(s.Text, func(*reader) {})
	default:
		c.failf(n.Pos, "unknown %s", s.Kind)
	}
	n.sized = usesOf(n.sizes())
	n.Label = cmp.Or(n.id, n.Kernel, strings.TrimSpace(n.Kind.String()+" "+n.name))
	return n
}

func (c *compiler) identify(n *Node, id Text) {
	switch other := c.ids[id.Text]; {
	case id.Text == "":
	case len(id.Text) > maxNameBytes || !printable(id.Text):
		c.failf(c.graph.pos(id), "an id is one line of at most %d bytes", maxNameBytes)
	case other != nil:
		c.failf(c.graph.pos(id), "the id %q is already used (%s)", id.Text, other.Pos)
	default:
		c.ids[id.Text] = n
	}
}

// variable gives a step's own name a slot.
func (c *compiler) variable(n *Node, name, what string, at Pos, u uses) {
	n.slot = c.plan.slots
	c.plan.slots++
	c.declare(name, &symbol{what: what, pos: at, index: n.slot, uses: u})
}

func (c *compiler) kernel(n *Node, s *Step) {
	c.read(s.Text, func(r *reader) {
		n.Kernel = r.Name("a kernel's name")
		r.Expect("(")
		for r.Token() != ")" && r.Err == nil {
			if len(n.Args) == maxArgs {
				r.Failf(r.Offset(), "there are more than %d arguments", maxArgs)
			}
			n.Args = append(n.Args, r.argument())
			if !r.Accept(",") {
				break
			}
		}
		r.Expect(")")
	})
	if len(c.graph.Sources) == 0 {
		c.failf(n.Pos, "the kernel %s needs source (a file of kernels) or code (their text)", n.Kernel)
	}
	if s.Global.Text == "" {
		c.failf(n.Pos, "the kernel %s needs a global size", n.Kernel)
	}
	n.global = c.sizes(s.Global, "global", 0)
	n.local = c.sizes(s.Local, "local", len(n.global))
	n.offset = c.sizes(s.Offset, "offset", len(n.global))
}

// sizes reads a launch's sizes, of which there must be dims unless that is zero.
func (c *compiler) sizes(t Text, what string, dims int) (sizes []*Expr) {
	if t.Text == "" {
		return nil
	}
	c.read(t, func(r *reader) {
		bracket := r.Accept("[")
		sizes = r.list("sizes", 1, 3)
		if bracket {
			r.Expect("]")
		}
		if dims != 0 && len(sizes) != dims {
			r.Failf(0, "%s has %d dimension(s) and global has %d", what, len(sizes), dims)
		}
	})
	return sizes
}

// region reads x, x[i] or x[a:b], where a and b may be left out.
func (r *reader) region() Region {
	start := r.Offset()
	region := Region{Array: r.array()}
	if !r.Accept("[") {
		return region
	}
	if r.Token() != ":" {
		region.from = r.expression()
	}
	region.single = !r.Accept(":")
	if !region.single && r.Token() != "]" {
		region.to = r.expression()
	}
	if r.Token() == "," {
		r.Failf(r.Offset(), "an index is flat; write row * width + column")
	}
	r.Expect("]")
	if r.Err == nil && !region.Whole() && r.c.plan.arrays[region.Array].Image != 0 {
		r.Failf(start, "an image is filled or copied whole")
	}
	return region
}

func (c *compiler) fill(n *Node, t Text) {
	index := fillIndex(t.Text)
	n.Indexed = index != ""
	c.read(t, func(r *reader) {
		n.name = r.Token()
		if n.Indexed {
			c.variable(n, index, "a fill's index", r.pos(strings.LastIndex(t.Text, index)), uses{})
			defer delete(c.scope, index)
			n.Dst.Array = r.array()
			if !r.Accept("[") || !r.Accept(index) || !r.Accept("]") {
				r.Failf(0, "write a fill by index as %s[%s] = ... for %[2]s", n.name, index)
			}
		} else {
			n.Dst = r.region()
		}
		r.Expect("=")
		n.Value = r.expression()
		if n.Indexed {
			r.Expect("for")
			r.Expect(index)
		}
		if r.Token() == "," {
			r.Failf(r.Offset(), "a fill takes one value; if this is a decimal comma, write a point")
		}
		if r.Err == nil && c.plan.arrays[n.Dst.Array].Type == Record {
			r.Failf(0, "%s holds records, which have no number to fill with", n.name)
		}
	})
}

var spaceAfterBrackets = strings.NewReplacer(")", ") ", "]", "] ")

// fillIndex returns the i of a fill that ends in "for i", or "". It is used before
// that declares it, so the end has to be read first.
func fillIndex(text string) string {
	words := strings.Fields(spaceAfterBrackets.Replace(text))
	last := len(words) - 1
	if last < 2 || words[last-1] != "for" || !expr.IsName(words[last]) {
		return ""
	}
	return words[last]
}

// transfer reads a copy, write or read. A read may name a new array.
func (r *reader) transfer(n *Node) {
	p := r.c.plan
	n.name = r.Token()
	fresh := n.Kind == StepRead && r.c.scope[n.name] == nil
	if fresh {
		r.Name("a name for the output")
	} else {
		n.Dst = r.region()
	}
	r.Expect("=")
	start := r.Offset()
	n.Src = r.region()
	if r.Err != nil {
		return
	}
	src := p.arrays[n.Src.Array]
	if fresh {
		if !n.Src.Whole() || src.Type == Record {
			r.Failf(0, "declare %s as a buffer first", n.name)
		}
		n.Dst.Array = len(p.arrays)
		r.c.declareArray(ArrayInfo{Name: n.name, Pos: n.Pos, Type: src.Type.Stored(), Rank: src.Rank}, p.shapes[n.Src.Array])
	}
	if dst := p.arrays[n.Dst.Array]; dst.Type.Stored() != src.Type.Stored() {
		r.Failf(start, "%s holds %s and %s holds %s; a %s does not convert, but a kernel can", dst.Name, dst.Type, src.Name, src.Type, n.Kind)
	}
}

func (r *reader) swap(n *Node) {
	n.name = r.Token()
	n.Dst.Array = r.array()
	r.Expect(",")
	n.Src.Array = r.array()
	if r.Err != nil {
		return
	}
	switch a, b := r.c.plan.arrays[n.Dst.Array], r.c.plan.arrays[n.Src.Array]; {
	case a.Name == b.Name:
		r.Failf(0, "a swap takes two different arrays")
	case a.Type != b.Type || a.Rank != b.Rank || a.Image != b.Image:
		r.Failf(0, "%s is %s and %s is %s; a swap needs one type and shape", a.Name, r.c.plan.declaration(n.Dst.Array), b.Name, r.c.plan.declaration(n.Src.Array))
	}
}

func (r *reader) let(n *Node) {
	n.name = r.Name("a name, as in q = total / n")
	r.Expect("=")
	n.Value = r.expression()
	if r.Token() == "," {
		r.Failf(r.Offset(), "a let takes one value; if this is a decimal comma, write a point")
	}
	if r.Err != nil {
		return
	}
	if n.If != nil {
		n.Value.tree = expr.OrZero(n.If.tree, n.Value.tree)
		n.Value.text = "where(" + n.If.text + ", " + n.Value.text + ", 0)"
		n.Value.add(n.If.uses)
		n.If = nil
	}
	r.c.variable(n, n.name, "a let", n.Pos, n.Value.uses)
}

func (c *compiler) loop(n *Node, s *Step) {
	c.read(s.Text, func(r *reader) {
		n.name = r.Name("a name, as in i in range(n)")
		r.Expect("in")
		r.Expect("range")
		r.Expect("(")
		n.bounds = r.list("arguments", 1, 3)
		r.Expect(")")
	})
	if len(s.Steps) == 0 {
		c.failf(n.Pos, "the loop has no steps")
	}
	if c.err != nil {
		return
	}
	variable := usesOf(n.bounds)
	variable.looped = true
	c.variable(n, n.name, "a loop's variable", n.Pos, variable)
	n.Body = c.block(s.Steps, n, s.Until)
	n.weight = len(c.plan.nodes) - n.Index - 1
	delete(c.scope, n.name)
}

// markPasses marks the steps whose sizes a check may not see in every pass, and
// the loops whose passes differ. It reports whether the block uses a loop's variable.
func markPasses(block []*Node, uncertain bool) (looped bool) {
	for _, n := range block {
		n.uncertain = uncertain || n.sized.looped || n.sized.readsArray || n.If != nil
		n.looped = markPasses(n.Body, n.uncertain)
		looped = looped || n.looped || n.sized.looped || usesOf(n.values()).looped
	}
	return looped
}

// transfers keeps the host's side of each write and read away from other steps.
func (c *compiler) transfers() {
	p := c.plan
	returned := make([]bool, len(p.arrays))
	for _, array := range p.results() {
		returned[array] = true
	}
	host := make([]StepKind, len(p.arrays))
	for _, n := range p.nodes {
		switch {
		case n.Kind == StepWrite && !p.arrays[n.Src.Array].Input:
			c.failf(n.Pos, "a write takes an input, and %s is a buffer; use a copy", p.arrays[n.Src.Array].Name)
		case n.Kind == StepWrite:
			host[n.Src.Array] = StepWrite
		case n.Kind == StepRead && (!returned[n.Dst.Array] || p.arrays[n.Dst.Array].Input):
			c.failf(n.Pos, "a read gives a buffer that is an output, and %s is not one", n.name)
		case n.Kind == StepRead:
			host[n.Dst.Array] = StepRead
		}
	}
	for _, n := range p.nodes {
		for _, t := range n.touches(nil, nil) {
			if kind := host[t.array]; kind != 0 && (kind != n.Kind || t.writes != (kind == StepRead)) {
				c.failf(n.Pos, "%s is the host's side of a %s, so no other step can use it", p.arrays[t.array].Name, kind)
			}
		}
	}
}
