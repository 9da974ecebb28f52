package executor

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/ctype"
	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The wrappers of a program's kernels are built together, for one shape at a time.
type wrapperKey struct {
	shape       fuse.Shape
	unoptimised bool
}

type wrapperSet struct {
	kernels map[string]*queues.Kernel // by name
	refusal string                    // why there are none
}

// describeWrapper says how a wrapper passes a call's arguments on.
func (c *call) describeWrapper() fuse.Wrapper {
	w := fuse.Wrapper{Kernel: c.node.Kernel, Attributes: c.traits.Attributes, Params: make([]fuse.Param, len(c.args))}
	for i := range c.args {
		a := &c.args[i]
		space, declared := "__global", ctype.Source(a.param.Type)
		if a.param.Space == opencl.SpaceConstant {
			space = "__constant"
		}
		switch a.role {
		case asPointer:
			w.Params[i] = fuse.Param{Passing: fuse.Placed, Type: space}
		case asNumbers, asStruct:
			w.Params[i] = fuse.Param{Passing: fuse.Tabled, Type: declared}
		case asNull:
			w.Params[i].Type = space + " void *"
		case asLocal:
			w.Params[i].Type = "__local " + declared
		case asImage, asSampler: // a shared image is read-only, which is the default
			w.Params[i].Type = declared
		}
	}
	return w
}

// builtWrappers returns a set, and whether it has been built.
func (p *program) builtWrappers(key wrapperKey) (wrapperSet, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	set, built := p.wrappers[key]
	if !built && len(p.wrappers) >= threshold.WrapperBuilds {
		return wrapperSet{refusal: "its jobs differ in too many ways"}, true
	}
	return set, built
}

// buildWrappers builds the wrappers of all calls that could be launched in a shape.
// Two requests may do so at once, which the accelerator makes one build.
func (c compiler) buildWrappers(p *program, key wrapperKey) (set wrapperSet, err error) {
	set.kernels, err = c.wrapperKernels(p, key)
	if failure, refused := errors.AsType[*Failure](err); refused {
		set.refusal, _, _ = strings.Cut(failure.Message, "\n")
		set.refusal = "the driver refuses a wrapper around it (" + set.refusal + ")"
	} else if err != nil {
		return set, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wrappers[key] = set
	return set, nil
}

func (c compiler) wrapperKernels(p *program, key wrapperKey) (map[string]*queues.Kernel, error) {
	works, err := c.executor.driver.Passes(c.ctx, drivertest.Wrapping)
	if err != nil {
		return nil, err
	}
	if !works {
		return nil, &Failure{Message: "a test of one gave wrong answers"}
	}
	sources := map[string]string{}
	for _, call := range p.calls {
		if call != nil && call.fusionBlocker == "" && (key.unoptimised || !call.unoptimised) && call.takes(key.shape) {
			sources[call.wrapperName] = call.wrapper.Source(key.shape)
		}
	}
	names := slices.Sorted(maps.Keys(sources))
	v := variant{before: key.shape.Prelude(), unoptimised: key.unoptimised}
	for _, name := range names {
		v.after += sources[name]
	}
	built, err := c.build(p, v)
	if err != nil {
		return nil, err
	}
	kernels := map[string]*queues.Kernel{}
	for _, name := range names {
		if kernels[name], err = queues.KernelOf(c.executor.acc, built, name); err != nil {
			return nil, err
		}
	}
	return kernels, nil
}

// takes reports whether a shape can be right for the call.
func (c *call) takes(s fuse.Shape) bool {
	switch {
	case s.Dims != c.node.Dims():
		return false
	case s.Order.SharesGroups():
		return !c.cooperates && len(c.traits.Attributes) == 0
	default:
		return s.Mask != fuse.ByGroup || !c.cooperates
	}
}
