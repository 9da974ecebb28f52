package graph

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A check is a node to check, with those of its body.
type check struct {
	node *Node
	body []check
}

func checks(block []*Node, wanted func(*Node) bool) (list []check) {
	for _, n := range block {
		if body := checks(n.Body, wanted); len(body) > 0 || wanted(n) {
			list = append(list, check{n, body})
		}
	}
	return list
}

// A checker walks one job's steps without a device.
type checker struct {
	env    *Env
	key    []uint64 // what decides which checks a job meets
	work   float32  // the sum of the launch sizes and passes met on the way
	items  int      // of the largest launch
	effort int      // one walk's share of threshold.CheckedSteps
	budget int
}

func (c *checker) begin() {
	c.key = c.key[:0]
	c.work, c.items = 0, 0
	c.budget = c.effort
}

// skips notes that a step is skipped, and the checks within it too.
func (c *checker) skips(n *Node, skipped bool) bool {
	if skipped {
		c.key = append(c.key, uint64(n.Index))
	}
	return skipped
}

func (c *checker) condition(x *Expr) error {
	if v, err := c.env.eval(x); err != nil || v.True() {
		return err
	}
	var values []string
	for slot := range x.scalars.all() {
		values = append(values, fmt.Sprintf("%s = %s", c.env.plan.scalars[slot].Name, c.env.frame.Slots[slot].Value))
	}
	return failf(&x.Pos, "the job requires %s, which is false for %s", x, strings.Join(values, ", "))
}

// pictures checks the shapes of PNG and TIFF outputs.
func (c *checker) pictures() (err error) {
	for _, out := range c.env.plan.outputs {
		err = cmp.Or(err, c.picture(out.Name, out.Array, out.Format))
	}
	for _, r := range c.env.plan.reductions {
		err = cmp.Or(err, c.picture(r.Name, r.Array, r.Format))
	}
	return err
}

func (c *checker) picture(name string, array int, format string) error {
	a, at := &c.env.arrays[array], &c.env.plan.arrays[array].Pos
	switch {
	case format == "png" && (a.Len() == 0 || len(a.Shape) == 3 && a.Shape[2] > 4):
		return failf(at, "%s has the shape %s, and a PNG needs at least one pixel and at most 4 channels", name, formatShape(a.Shape))
	case format == "tif" && a.Len() == 0:
		return failf(at, "%s has the shape %s, and a TIFF needs at least one pixel", name, formatShape(a.Shape))
	}
	return nil
}

// tables checks that the ranges of each table are equally long. They have the
// same bounds, so only those that run to the ends of their arrays can differ.
func (c *checker) tables() error {
	p := c.env.plan
	for _, table := range p.tables {
		if table.HasRows() {
			continue
		}
		var first *Node
		for _, column := range table.Columns {
			n := p.outputs[column.Index].Range
			if n == nil || n.Src.to != nil {
				continue
			}
			first = cmp.Or(first, n)
			if a, b := c.env.arrays[first.Src.Array].Shape[0], c.env.arrays[n.Src.Array].Shape[0]; a != b {
				return failf(&n.Pos, "the ranges of %s.csv give its rows, but %s ends at %d and %s at %d; give both the same end", table.Name, first.Text, a, n.Text, b)
			}
		}
	}
	return nil
}

// block checks steps, passing over what depends on the device's data.
func (c *checker) block(list []check) error {
	for _, step := range list {
		if err := c.step(step); err != nil && !errors.Is(err, expr.ErrUnknown) {
			return err
		}
	}
	return nil
}

func (c *checker) step(step check) error {
	n := step.node
	if n.If != nil {
		if holds, err := c.env.Holds(n.If); !holds {
			c.skips(n, n.Kind == StepFor) // any other step is checked whole in each job whose condition may differ
			return err
		}
	}
	switch n.Kind {
	case StepKernel:
		return c.kernel(n)
	case StepFill:
		return c.fill(n)
	case StepCopy, StepWrite, StepRead:
		_, _, _, err := c.env.Copy(n)
		return err
	case StepSwap:
		return c.env.CheckSwap(n)
	case StepLet:
		return c.env.Let(n)
	case StepFor:
		return c.loop(n, step.body)
	default:
		return nil
	}
}

func (c *checker) kernel(n *Node) error {
	l, err := c.env.Launch(n)
	if err != nil || c.skips(n, l.Empty()) {
		return err
	}
	c.work += float32(l.Items())
	c.items = max(c.items, l.Items())
	for i := range n.Args {
		if err := c.argument(&n.Args[i]); err != nil && !errors.Is(err, expr.ErrUnknown) {
			return err
		}
	}
	return nil
}

func (c *checker) argument(a *Arg) error {
	switch a.Kind {
	case ArgArray:
		_, _, err := c.env.Range(a.Tail())
		return err
	case ArgLocal:
		_, err := c.env.LocalBytes(*a)
		return err
	case ArgScalar:
		_, err := c.env.eval(a.Values[0])
		return err
	default:
		var element [8]byte
		for _, x := range a.Values {
			v, err := c.env.Eval(x)
			if err != nil {
				return err
			}
			if err := a.Type.Put(element[:], v); err != nil {
				return x.explain(err)
			}
		}
		return nil
	}
}

func (c *checker) fill(n *Node) error {
	first, count, err := c.env.Range(n.Dst)
	if err != nil || c.skips(n, count == 0) {
		return err
	}
	var element [8]byte
	dst := element[:c.env.plan.arrays[n.Dst.Array].Type.Size()]
	return c.sample(count, n.Indexed, 1, func(i int64) error { return c.env.Fill(n, first+i, dst) })
}

func (c *checker) loop(n *Node, body []check) error {
	l, err := c.env.Loop(n)
	if err != nil || c.skips(n, l.Passes == 0) {
		return err
	}
	c.work += float32(l.Passes)
	// With an until, only the first pass is sure to run.
	return c.sample(l.Passes, n.looped && n.Until == nil, n.weight, func(pass int64) error {
		c.env.Pass(n, l, pass)
		if err := c.block(body); err != nil {
			return err
		}
		_, err := c.env.Until(n)
		return err
	})
}

// sample tries the first of count cases. If they differ it goes on with the last
// and then the others, for as long as the budget lasts.
func (c *checker) sample(count int64, differ bool, cost int, try func(int64) error) error {
	if err := try(0); err != nil || !differ {
		return err
	}
	for i := int64(0); i < count-1 && c.budget > 0; i++ {
		c.budget -= cost
		next := i
		if i == 0 {
			next = count - 1
		}
		if err := try(next); err != nil {
			return err
		}
	}
	return nil
}
