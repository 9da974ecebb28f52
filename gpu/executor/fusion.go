package executor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// errUnfusable makes a piece start again with one launch a job.
var errUnfusable = errors.New("the launch cannot be fused")

// cacheable is the size up to which a shared input stays in a cache anyway.
const cacheable = 256 << 10

// A wrapper is how a group's jobs share the launches of one step.
type wrapper struct {
	shape  fuse.Shape
	params []fuse.Param
	name   string
	kernel *opencl.Kernel // nil if the wrapper does not build
}

// whyNotFused returns what keeps a kernel from being called by a wrapper, or "".
func (r *run) whyNotFused(p *program, c *kernelCall) string {
	switch {
	case c.kernel.LocalMemory > 0 && r.acc.Adapter().Name != "nvidia":
		// OpenCL leaves open what they mean in a kernel that another calls. PoCL lets
		// all work-groups share them; NVIDIA's compiler gives each its own.
		return "it declares local variables, rather than taking local(...) arguments"
	case p.traits.Opaque:
		return "the program has inline assembly or its own work-item functions"
	}
	return ""
}

// fuse builds the wrappers for a group's kernels, one program for each shape.
func (r *run) fuse(g *group) error {
	env := g.program.plan.NewEnv()
	if err := env.Bind(g.batch, g.First, g.Count); err != nil {
		return err
	}
	g.wrappers = make([]*wrapper, len(g.program.calls))
	rehearse(env, g.schedule.Tasks, func(n *graph.Node, l graph.Launch) {
		c := g.program.calls[n.Index]
		w := g.wrappers[n.Index]
		if r.whyNotFused(g.program, c) != "" {
			g.mixed = true
			return
		}
		if w != nil && w.shape.Order != fuse.Packed {
			return
		}
		if w == nil {
			w = g.newWrapper(c, env)
		}
		w.shape = fuse.ShapeFor(g.order(c, l), fuse.Range{Dims: l.Dims, Offset: l.Offset})
		g.wrappers[n.Index] = w
	})
	byShape := map[fuse.Shape][]int{}
	for node, w := range g.wrappers {
		if w != nil {
			byShape[w.shape] = append(byShape[w.shape], node)
		}
	}
	for shape, nodes := range byShape {
		if err := r.buildWrappers(g, shape, nodes); err != nil {
			return environmental(err)
		}
	}
	return nil
}

func (g *group) order(c *kernelCall, l graph.Launch) fuse.Order {
	switch {
	case l.Global == [3]int{1, 1, 1} && !c.cooperates:
		return fuse.Packed
	case l.Dims < 3 && g.sharedBytes(c) > cacheable:
		return fuse.Interleaved
	default:
		return fuse.Stacked
	}
}

// sharedBytes is how much a kernel is given that is the same memory for all jobs.
func (g *group) sharedBytes(c *kernelCall) (size int64) {
	for i := range c.args {
		if a := &c.args[i]; (a.role == asPointer || a.role == asImage) && g.uses[a.Array].shared {
			size += g.Arrays[a.Array].Size()
		}
	}
	return size
}

func (g *group) newWrapper(c *kernelCall, env *graph.Env) *wrapper {
	w := &wrapper{params: make([]fuse.Param, len(c.args))}
	name := []byte("clfleet_" + c.node.Kernel + "_")
	for i := range c.args {
		a := &c.args[i]
		space := "__global"
		if a.param.Space == opencl.SpaceConstant {
			space = "__constant"
		}
		p := fuse.Param{Type: a.param.Type}
		switch a.role {
		case asPointer:
			p = fuse.Param{Passing: fuse.Sliced, Type: space}
		case asNull:
			p.Type = space + " void *"
		case asLocal:
			p.Type = "__local " + p.Type
		case asNumbers, asStruct:
			if g.varies(a, env) {
				p.Passing = fuse.Tabled
			}
		case asImage, asSampler: // a shared image is read-only, which is the default
		}
		w.params[i], name = p, append(name, '0'+byte(p.Passing))
	}
	w.name = string(name)
	return w
}

// varies reports whether a value may differ between the jobs bound to env.
func (g *group) varies(a *argument, env *graph.Env) bool {
	if a.role == asStruct {
		return !g.uses[a.Array].shared
	}
	return slices.ContainsFunc(a.Values, env.Varies)
}

func (r *run) buildWrappers(g *group, shape fuse.Shape, nodes []int) error {
	distinct := map[string]int{}
	for _, node := range nodes {
		distinct[g.wrappers[node].name] = node
	}
	names := slices.Sorted(maps.Keys(distinct))
	built, err := r.build(g.program, fmt.Sprint(shape, names), func() (string, string) {
		var text strings.Builder
		for _, name := range names {
			node := distinct[name]
			text.WriteString(shape.Wrapper(name, g.program.calls[node].node.Kernel, g.wrappers[node].params))
		}
		return shape.Prelude(), text.String()
	})
	if built == nil {
		g.mixed = true
		if errors.As(err, new(*Failure)) {
			return nil
		}
		return err
	}
	for _, node := range nodes {
		w := g.wrappers[node]
		if w.kernel, err = built.Kernel(w.name); err != nil {
			return err
		}
	}
	return nil
}

// rehearse shows kernel the launches that tasks would make in the first pass of
// every loop, and then in the last. It skips what it cannot work out beforehand.
func rehearse(env *graph.Env, tasks []graph.Task, kernel func(*graph.Node, graph.Launch)) {
	looped := false
	var walk func(tasks []graph.Task, last bool) bool
	walk = func(tasks []graph.Task, last bool) bool {
		for _, t := range tasks {
			switch n := t.Node; {
			case n == nil:
			case n.Kind == graph.StepLet && env.Let(n) != nil:
				return false
			case n.Kind == graph.StepKernel:
				if l, err := env.Launch(n); err == nil && !l.Empty() {
					kernel(n, l)
				}
			case n.Kind == graph.StepFor:
				if loop, err := env.Loop(n); err == nil && loop.Passes > 0 {
					looped = true
					if env.Pass(n, loop, 0); last {
						env.Pass(n, loop, loop.Passes-1)
					}
					walk(t.Body, last)
				}
			}
		}
		return true
	}
	if walk(tasks, false); looped {
		walk(tasks, true)
	}
}

// check does for a group's first job what a launch would check, without launching.
func (r *run) check(g *group) (err error) {
	p := &piece{run: r, stretch: stretch{group: g, count: 1}, env: g.program.plan.NewEnv()}
	p.steps = make([]stepState, len(g.program.calls))
	if err := p.env.Bind(g.batch, g.First, 1); err != nil {
		return err
	}
	// A value that is read from the device cannot be known here.
	unknown := errors.New("unknown")
	p.env.Read = func(int, int64) (graph.Value, error) { return graph.Value{}, unknown }
	rehearse(p.env, g.schedule.Tasks, func(n *graph.Node, l graph.Launch) {
		c := g.program.calls[n.Index]
		if why := r.whyNotFused(g.program, c); why != "" {
			r.note("%s: jobs cannot share launches of %s: %s", n.Pos, n.Kernel, why)
		}
		if fault := p.checkLaunch(c, l); err == nil && !errors.Is(fault, unknown) {
			err = fault
		}
	})
	return err
}
