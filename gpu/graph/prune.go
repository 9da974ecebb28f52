package graph

import "slices"

// A pruner drops the steps whose results reach no output.
type pruner struct {
	plan     *Plan
	readOnly Access
	live     []bool // by array: a later step or an output needs what it holds
	kept     []bool // by node
}

// prune returns the live steps, and the dead ones.
func (p *Plan) prune(readOnly Access) (live, dead []*Node) {
	r := pruner{plan: p, readOnly: readOnly, live: make([]bool, len(p.arrays)), kept: make([]bool, len(p.nodes))}
	for _, array := range p.results() {
		r.live[array] = true
	}
	for _, n := range slices.Backward(p.steps) {
		if n.Kind == StepFor {
			r.loop(n)
			continue
		}
		touches := n.touches(nil, readOnly)
		if !r.needed(n, touches) {
			continue
		}
		r.kept[n.Index] = true
		if n.Kind == StepSwap && n.If == nil {
			r.live[n.Dst.Array], r.live[n.Src.Array] = r.live[n.Src.Array], r.live[n.Dst.Array]
			continue
		}
		for _, t := range touches {
			r.live[t.array] = true
		}
		if n.overwrites() {
			r.live[n.Dst.Array] = false
		}
	}
	dead = slices.DeleteFunc(slices.Clone(p.nodes), func(n *Node) bool { return r.kept[n.Index] })
	return r.filter(p.steps), dead
}

// overwrites reports whether n always sets all of Dst without reading it.
func (n *Node) overwrites() bool {
	copies := n.transfers() && n.Src.Array != n.Dst.Array
	return (copies || n.Kind == StepFill) && n.Dst.Whole() && !n.ReadsDst() && n.If == nil
}

// needed reports whether n changes a live array, or is there for something else.
func (r *pruner) needed(n *Node, touches []touch) bool {
	switch {
	case n.awaited || len(n.after) > 0 || n.Kind == StepKernel && r.plan.prints:
		return true
	case n.Kind == StepFor:
		return n.Until != nil
	}
	writes := false
	for _, t := range touches {
		if t.writes && r.live[t.array] {
			return true
		}
		writes = writes || t.writes
	}
	return !writes
}

// loop keeps each step of a loop that writes an array which is needed after the
// loop or by another such step. Their order does not count, since passes repeat.
func (r *pruner) loop(top *Node) {
	writers, parent := map[int][]*Node{}, map[*Node]*Node{}
	var work []*Node
	var collect func(*Node)
	collect = func(n *Node) {
		touches := n.touches(nil, r.readOnly)
		if r.needed(n, touches) {
			work = append(work, n)
		}
		for _, t := range touches {
			if t.writes {
				writers[t.array] = append(writers[t.array], n)
			}
		}
		for _, inner := range n.Body {
			parent[inner] = n
			collect(inner)
		}
	}
	collect(top)
	for i := 0; i < len(work); i++ {
		n := work[i]
		if n == nil || r.kept[n.Index] {
			continue
		}
		r.kept[n.Index] = true
		work = append(work, parent[n])
		for _, t := range n.touches(nil, r.readOnly) {
			if !r.live[t.array] {
				r.live[t.array] = true
				work = append(work, writers[t.array]...)
			}
		}
	}
}

// filter returns the kept nodes of a block, with adjacent transfers joined.
func (r *pruner) filter(block []*Node) (kept []*Node) {
	for _, n := range block {
		if !r.kept[n.Index] {
			continue
		}
		if n.Kind == StepFor {
			loop := *n
			loop.Body = r.filter(n.Body)
			n = &loop
		}
		if last := len(kept) - 1; last >= 0 && adjacent(kept[last], n) {
			kept[last] = r.plan.join(kept[last], n)
		} else {
			kept = append(kept, n)
		}
	}
	return kept
}

// adjacent reports whether b carries on a's transfer or fill where a stops.
func adjacent(a, b *Node) bool {
	if a.Kind != b.Kind || !a.joinable() || !b.joinable() || !a.Dst.meets(b.Dst) {
		return false
	}
	if a.Kind == StepFill {
		return a.Value.text == b.Value.text
	}
	return a.Src.Array != a.Dst.Array && a.Src.meets(b.Src)
}

// joinable leaves out steps that must stay visible, and those whose bounds
// Groups may not have checked, since the joint between two is checked no more.
func (n *Node) joinable() bool {
	return (n.transfers() || n.Kind == StepFill) && n.id == "" && len(n.after) == 0 && len(n.scalarReads) == 0 && !n.uncertain
}

func (r Region) meets(next Region) bool {
	return r.Array == next.Array && r.to != nil && next.from != nil && !next.single && r.to.text == next.from.text
}

func (p *Plan) join(a, b *Node) *Node {
	joined := *a
	joined.Dst.to, joined.Src.to = b.Dst.to, b.Src.to
	joined.sized = usesOf(joined.sizes())
	right := a.Value.String()
	if a.transfers() {
		right = p.regionText(joined.Src)
	}
	joined.Text = p.regionText(joined.Dst) + " = " + right
	return &joined
}

func (p *Plan) regionText(r Region) string {
	return p.arrays[r.Array].Name + "[" + r.from.String() + ":" + r.to.String() + "]"
}
