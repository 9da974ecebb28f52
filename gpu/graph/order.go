package graph

import (
	"maps"
	"slices"
	"strings"
)

// A touch is a step's use of an array.
type touch struct {
	array  int
	writes bool
}

// touches appends the arrays that n itself uses, leaving out its body.
func (n *Node) touches(list []touch, readOnly Access) []touch {
	for _, array := range n.scalarReads {
		list = append(list, touch{array: array})
	}
	switch {
	case n.Kind == StepKernel:
		reads := readOnly[n.Kernel]
		for i, a := range n.Args {
			if a.Kind == ArgArray {
				list = append(list, touch{array: a.Array, writes: i >= len(reads) || !reads[i]})
			}
		}
	case n.Kind == StepFill:
		list = append(list, touch{array: n.Dst.Array, writes: true})
	case n.transfers() || n.Kind == StepSwap:
		list = append(list, touch{array: n.Src.Array, writes: n.Kind == StepSwap})
		list = append(list, touch{array: n.Dst.Array, writes: true})
	}
	return list
}

// allTouches is touches with the body.
func (n *Node) allTouches(list []touch, readOnly Access) []touch {
	list = n.touches(list, readOnly)
	for _, inner := range n.Body {
		list = inner.allTouches(list, readOnly)
	}
	return list
}

// dependencies returns, for each node of a block, the positions of those that
// it must follow: earlier ones that it conflicts with, barriers, and added ones.
func dependencies(block []*Node, readOnly Access) [][]int {
	type history struct {
		writer  []int // none or one
		readers []int // since the writer
	}
	position := make(map[int]int, len(block))
	for i, n := range block {
		position[n.Index] = i
	}
	arrays := map[int]history{}
	deps := make([][]int, len(block))
	var barrier, open []int // the last barrier; the nodes since the last barrier or marker
	var touches []touch
	for i, n := range block {
		list := slices.Clone(barrier)
		touches = n.allTouches(touches[:0], readOnly)
		for _, t := range touches {
			h := arrays[t.array]
			list = append(list, h.writer...)
			if t.writes {
				list = append(list, h.readers...)
				h = history{writer: []int{i}}
			} else {
				h.readers = append(h.readers, i)
			}
			arrays[t.array] = h
		}
		for _, other := range n.after {
			if j, live := position[other.Index]; live {
				list = append(list, j)
			}
		}
		if n.Kind == StepBarrier || n.Kind == StepMarker && len(n.after) == 0 {
			list = append(list, open...)
			open = open[:0]
		}
		open = append(open, i)
		if n.Kind == StepBarrier {
			barrier = []int{i}
		}
		slices.Sort(list)
		deps[i] = slices.DeleteFunc(slices.Compact(list), func(j int) bool { return j == i })
	}
	return deps
}

// order resolves a block's added dependencies, and moves each node below those
// that it must follow. Nodes that share an array never change places.
func (c *compiler) order(steps []Step, block []*Node) []*Node {
	if !slices.ContainsFunc(steps, func(s Step) bool { return len(s.After) > 0 }) {
		return block
	}
	c.resolveAfter(steps, block)
	if c.err != nil {
		return nil
	}
	deps := dependencies(block, nil)
	let := -1
	for i, n := range block {
		if let >= 0 {
			deps[i] = append(deps[i], let)
		}
		if n.Kind == StepLet {
			let = i
		}
	}
	sorted := make([]*Node, 0, len(block))
	entered, placed := make([]bool, len(block)), make([]bool, len(block))
	var path []*Node
	var visit func(int)
	visit = func(i int) {
		if placed[i] || c.err != nil {
			return
		}
		path = append(path, block[i])
		if entered[i] {
			c.cycle(path[slices.Index(path, block[i]):])
			return
		}
		entered[i] = true
		for _, j := range deps[i] {
			visit(j)
		}
		path = path[:len(path)-1]
		placed[i] = true
		sorted = append(sorted, block[i])
	}
	for i := range block {
		visit(i)
	}
	return sorted
}

// resolveAfter finds the node behind each id that a step waits for.
func (c *compiler) resolveAfter(steps []Step, block []*Node) {
	ids := map[string]*Node{}
	for _, n := range block {
		if n.id != "" {
			ids[n.id] = n
		}
	}
	for i, n := range block {
		for _, id := range steps[i].After {
			switch other := ids[id.Text]; other {
			case nil:
				c.failf(n.Pos, "%s waits for the unknown node %q, which must be the id of a step in the same block%s",
					n.Label, id.Text, Suggest(id.Text, slices.Collect(maps.Keys(ids))))
				return
			case n:
				c.cycle([]*Node{n, n})
			default:
				n.after = append(n.after, other)
				other.awaited = true
			}
		}
	}
}

func (c *compiler) cycle(path []*Node) {
	labels := make([]string, len(path))
	for i, n := range path {
		labels[i] = n.Label
	}
	c.failf(path[0].Pos, "the steps form a cycle, each waiting for the next: %.2000s (a step also waits for earlier ones that use its arrays)", strings.Join(labels, " -> "))
}
