package executor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/ctype"
	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/traits"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A call is a kernel step whose arguments fit the kernel's signature.
type call struct {
	node   *graph.Node
	kernel *queues.Kernel
	args   []argument
	traits traits.Kernel
	// cooperates is set if the work-items of a group may act together.
	cooperates bool

	wrapper     fuse.Wrapper
	wrapperName string
	// fusionBlocker says where and why no wrapper can be used, if so.
	fusionBlocker string
	unoptimised   bool // it is built so, to avoid a fault of the driver
	hasTails      bool
	takesTurns    bool // no two of its work-groups may run at once
}

// ignoresGroupSize reports whether the kernel does the same in work-groups of any size.
func (c *call) ignoresGroupSize() bool {
	return !c.traits.SeesGroups && !c.cooperates && c.kernel.Kernel.RequiredLocal[0] == 0
}

type argument struct {
	given   graph.Arg // as the step has it
	param   opencl.Param
	ctype   ctype.Type
	role    role
	sampler *opencl.Sampler
}

// isTail reports whether the argument is written x[a:].
func (a *argument) isTail() bool { return !a.given.Tail().Whole() }

// A role is how an argument reaches the kernel.
type role uint8

const (
	asPointer role = iota
	asImage
	asStruct // an array's bytes, by value
	asNumbers
	asLocal
	asNull
	asSampler
)

// bind makes a call of each kernel step.
func (p *program) bind(acc *opencl.Accelerator, kernels map[string]*queues.Kernel, types map[string]ctype.Type, r *sourceScan) error {
	p.calls = make([]*call, len(p.plan.Nodes()))
	p.readOnly = graph.Access{}
	known := map[string]traits.Kernel{}
	for n := range kernelNodes(p.plan) {
		if _, seen := known[n.Kernel]; !seen {
			known[n.Kernel] = r.kernel(n)
			for _, param := range kernels[n.Kernel].Kernel.Params {
				p.readOnly[n.Kernel] = append(p.readOnly[n.Kernel], readsOnly(param))
			}
		}
		c := &call{node: n, kernel: kernels[n.Kernel], traits: known[n.Kernel]}
		if err := p.bindArguments(acc, c, types); err != nil {
			return err
		}
		hasLocal := c.traits.Local != nil || c.kernel.Kernel.LocalMemory > 0 || slices.ContainsFunc(c.args, func(a argument) bool { return a.role == asLocal })
		c.cooperates = c.traits.Collective || hasLocal
		if c.traits.FusionBlocker != nil {
			c.fusionBlocker = c.traits.FusionBlocker.String()
		}
		c.wrapper = c.describeWrapper()
		c.wrapperName = c.wrapper.Name()
		p.widest = max(p.widest, c.traits.Widest)
		p.prints = p.prints || c.traits.Prints
		p.calls[n.Index] = c
	}
	return nil
}

func (p *program) bindArguments(acc *opencl.Accelerator, c *call, types map[string]ctype.Type) (err error) {
	n, params := c.node, c.kernel.Kernel.Params
	if len(n.Args) != len(params) {
		names := make([]string, len(params))
		for i, param := range params {
			names[i] = param.Name
		}
		return n.Pos.Errorf("%s takes %d arguments, got %d: (%s)", n.Kernel, len(params), len(n.Args), strings.Join(names, ", "))
	}
	for i, param := range params {
		a := argument{given: n.Args[i], param: param, ctype: types[pointee(param)]}
		if a.role, err = a.match(p.plan.Arrays()); err != nil {
			return c.errorf(&a, "%v", err)
		}
		if a.role == asSampler {
			if a.sampler, err = acc.NewSampler(samplerDesc(a.given.Sampler)); err != nil {
				return beyondDevice(c.errorf(&a, "%v", err))
			}
			p.samplers = append(p.samplers, a.sampler)
		}
		if a.role == asPointer && !readsOnly(param) {
			p.widest = max(p.widest, a.ctype.Size)
		}
		c.hasTails = c.hasTails || a.isTail()
		c.args = append(c.args, a)
	}
	return nil
}

func readsOnly(p opencl.Param) bool {
	if p.Pointer() {
		return p.Const || p.Space == opencl.SpaceConstant
	}
	return p.Space == opencl.SpacePrivate || p.Access == opencl.ReadOnly
}

func samplerDesc(s graph.Sampler) opencl.SamplerDesc {
	const addressNone, filterLinear = 0x1130, 0x1141
	return opencl.SamplerDesc{Normalized: s.Normalized, Addressing: opencl.Addressing(s.Addressing - addressNone), Linear: s.Filter == filterLinear}
}

// errorf places an error at an argument, and names its parameter.
func (c *call) errorf(a *argument, format string, args ...any) error {
	declared := a.param.Type
	if a.ctype.Name != "" {
		declared = strings.Replace(declared, a.ctype.Name, a.ctype.String(), 1)
	}
	return a.given.Pos.Errorf("%s's parameter %s, of type %s: %s", c.node.Kernel, a.param.Name, declared, fmt.Sprintf(format, args...))
}

// match checks all that does not depend on a job's values.
func (a *argument) match(arrays []graph.ArrayInfo) (role, error) {
	want := func(ok bool, r role, what string) (role, error) {
		if !ok {
			return r, fmt.Errorf("it takes %s, not %s", what, a.given.Text)
		}
		return r, nil
	}
	isArray := a.given.Kind == graph.ArgArray
	switch p, t := a.param, a.ctype; {
	case p.Space == opencl.SpaceLocal:
		if a.given.Kind == graph.ArgLocal && !a.given.Bytes && !t.Holds(a.given.Type) {
			return asLocal, fmt.Errorf("%s holds %s", a.given.Text, a.given.Type)
		}
		return want(a.given.Kind == graph.ArgLocal, asLocal, "local memory, such as local(float[256])")
	case p.Pointer() && a.given.Kind == graph.ArgNull:
		return asNull, nil
	case p.Pointer():
		if isArray && !a.given.Bytes && !t.Holds(arrays[a.given.Array].Type) {
			return asPointer, fmt.Errorf("%s holds %s; declare it with the kernel's type, or write bytes(%[1]s) to pass it as it is", a.given.Text, arrays[a.given.Array].Type)
		}
		return want(isArray && arrays[a.given.Array].Image == 0, asPointer, "an array or null")
	case p.Space != opencl.SpacePrivate:
		dims := 0
		if isArray {
			dims = arrays[a.given.Array].Image
		}
		// A typedef hides which kind of image it is.
		named := strings.HasPrefix(p.Type, "image") && strings.HasSuffix(p.Type, "_t")
		return want(dims > 0 && (!named || p.Type == fmt.Sprintf("image%dd_t", dims)), asImage, "an image of that kind, declared like image2d(float[h, w])")
	case p.Type == "sampler_t" || a.given.Kind == graph.ArgSampler:
		return want(a.given.Kind == graph.ArgSampler && t.Opaque(), asSampler, "a value of that type")
	case t.Opaque() || isArray && a.given.Bytes:
		return want(isArray && arrays[a.given.Array].Image == 0 && !a.isTail(), asStruct, "an input that holds its bytes")
	case t.Width > 1:
		return want(a.given.Kind == graph.ArgVector && a.given.Width == t.Width && t.Holds(a.given.Type), asNumbers, fmt.Sprintf("a vector, written %s%d(...)", t.Element, t.Width))
	case isArray:
		return asNumbers, fmt.Errorf("it takes a number, and %s is an array; %[1]s[0] reads one element", a.given.Text)
	default:
		return want(a.given.Kind == graph.ArgScalar, asNumbers, "a number")
	}
}

// checkArrays checks what depends on the arrays' shapes and record sizes.
func (p *program) checkArrays(arrays []graph.Array) error {
	for _, c := range p.calls {
		for i := 0; c != nil && i < len(c.args); i++ {
			a := &c.args[i]
			if a.role != asPointer && a.role != asStruct {
				continue
			}
			if err := a.fits(arrays[a.given.Array]); err != nil {
				return c.errorf(a, "%v", err)
			}
		}
	}
	return nil
}

var errPacked = errors.New("NumPy packs a structured array unless it is made with np.dtype(..., align=True)")

func (a *argument) fits(array graph.Array) error {
	t, last := a.ctype, len(array.Shape)-1
	switch {
	case array.Type == graph.Record && !a.given.Bytes && t.Size > 0 && array.ItemSize != t.Size:
		return fmt.Errorf("a record of %s has %d bytes and the compiler's sizeof is %d; %w", a.given.Text, array.ItemSize, t.Size, errPacked)
	case a.role == asStruct && t.Size > 0 && array.Size() != int64(t.Size):
		return fmt.Errorf("%s has %d bytes and the compiler's sizeof is %d", a.given.Text, array.Size(), t.Size)
	case a.role == asPointer && !a.given.Bytes && t.Width == 3 && (array.Len()%4 != 0 || last > 0 && array.Shape[last]%4 != 0):
		return fmt.Errorf("%s has the shape %v, but a %s3 takes four elements; pad its last axis to 4", a.given.Text, array.Shape, t.Element)
	}
	return nil
}
