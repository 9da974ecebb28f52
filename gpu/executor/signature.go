package executor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/ctype"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A kernelCall is a kernel step whose arguments fit the kernel's signature.
type kernelCall struct {
	node       *graph.Node
	kernel     *opencl.Kernel
	args       []argument
	seesGroups bool
	cooperates bool // the work-items of a group may act together
}

type argument struct {
	graph.Arg
	param   opencl.Param
	ctype   ctype.Type
	role    role
	sampler *opencl.Sampler
}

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

func (p *program) bind(acc *opencl.Accelerator, kernels map[string]*opencl.Kernel, types map[string]ctype.Type) error {
	p.calls, p.readOnly = make([]*kernelCall, len(p.plan.Nodes())), graph.Access{}
	seesGroups := map[string]bool{}
	for name, k := range kernels {
		seesGroups[name] = p.traits.SeesGroups(name)
		for _, param := range k.Params {
			p.readOnly[name] = append(p.readOnly[name], readsOnly(param))
		}
	}
	for _, n := range p.plan.Nodes() {
		if n.Kind != graph.StepKernel {
			continue
		}
		c := &kernelCall{node: n, kernel: kernels[n.Kernel], seesGroups: seesGroups[n.Kernel]}
		if params := c.kernel.Params; len(n.Args) != len(params) {
			names := make([]string, len(params))
			for i, param := range params {
				names[i] = param.Name
			}
			return n.Pos.Errorf("%s takes %d arguments, got %d: (%s)", n.Kernel, len(params), len(n.Args), strings.Join(names, ", "))
		}
		for i, param := range c.kernel.Params {
			a := argument{Arg: n.Args[i], param: param, ctype: types[pointee(param)]}
			var err error
			if a.role, err = a.match(p.plan.Arrays()); err != nil {
				return c.errorf(&a, "%v", err)
			}
			if a.role == asSampler {
				if a.sampler, err = acc.NewSampler(samplerDesc(a.Sampler)); err != nil {
					return c.errorf(&a, "%v", err)
				}
				p.samplers = append(p.samplers, a.sampler)
			}
			c.args = append(c.args, a)
		}
		c.cooperates = p.traits.Collective || c.kernel.LocalMemory > 0 || slices.ContainsFunc(c.args, func(a argument) bool { return a.role == asLocal })
		p.calls[n.Index] = c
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
func (c *kernelCall) errorf(a *argument, format string, args ...any) error {
	declared := a.param.Type
	if a.ctype.Name != "" {
		declared = strings.Replace(declared, a.ctype.Name, a.ctype.String(), 1)
	}
	return a.Pos.Errorf("%s's parameter %s, of type %s: %s", c.node.Kernel, a.param.Name, declared, fmt.Sprintf(format, args...))
}

// match checks all that does not depend on a job's values.
func (a *argument) match(arrays []graph.ArrayInfo) (role, error) {
	want := func(ok bool, r role, what string) (role, error) {
		if !ok {
			return r, fmt.Errorf("it takes %s, not %s", what, a.Text)
		}
		return r, nil
	}
	isArray := a.Kind == graph.ArgArray
	switch p, t := a.param, a.ctype; {
	case p.Space == opencl.SpaceLocal:
		if a.Kind == graph.ArgLocal && !a.Bytes && !t.Holds(a.Type) {
			return asLocal, fmt.Errorf("%s holds %s", a.Text, a.Type)
		}
		return want(a.Kind == graph.ArgLocal, asLocal, "local memory, such as local(float[256])")
	case p.Pointer() && a.Kind == graph.ArgNull:
		return asNull, nil
	case p.Pointer():
		if isArray && !a.Bytes && !t.Holds(arrays[a.Array].Type) {
			return asPointer, fmt.Errorf("%s holds %s; declare it with the kernel's type, or write bytes(%[1]s) to pass it as it is", a.Text, arrays[a.Array].Type)
		}
		return want(isArray && arrays[a.Array].Image == 0, asPointer, "an array or null")
	case p.Space != opencl.SpacePrivate:
		dims := 0
		if isArray {
			dims = arrays[a.Array].Image
		}
		// A typedef hides which kind of image it is.
		named := strings.HasPrefix(p.Type, "image") && strings.HasSuffix(p.Type, "_t")
		return want(dims > 0 && (!named || p.Type == fmt.Sprintf("image%dd_t", dims)), asImage, "an image of that kind, declared like image2d(float[h, w])")
	case p.Type == "sampler_t" || a.Kind == graph.ArgSampler:
		return want(a.Kind == graph.ArgSampler && t.Opaque(), asSampler, "a value of that type")
	case t.Opaque() || isArray && a.Bytes:
		return want(isArray && arrays[a.Array].Image == 0, asStruct, "an input that holds its bytes")
	case t.Width > 1:
		return want(a.Kind == graph.ArgVector && a.Width == t.Width && t.Holds(a.Type), asNumbers, fmt.Sprintf("a vector, written %s%d(...)", t.Element, t.Width))
	case isArray:
		return asNumbers, fmt.Errorf("it takes a number, and %s is an array; %[1]s[0] reads one element", a.Text)
	default:
		return want(a.Kind == graph.ArgScalar, asNumbers, "a number")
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
			if err := a.fits(arrays[a.Array]); err != nil {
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
	case array.Type == graph.Record && !a.Bytes && t.Size > 0 && array.ItemSize != t.Size:
		return fmt.Errorf("a record of %s has %d bytes and the compiler's sizeof is %d; %w", a.Text, array.ItemSize, t.Size, errPacked)
	case a.role == asStruct && t.Size > 0 && array.Size() != int64(t.Size):
		return fmt.Errorf("%s has %d bytes and the compiler's sizeof is %d", a.Text, array.Size(), t.Size)
	case a.role == asPointer && !a.Bytes && t.Width == 3 && (array.Len()%4 != 0 || last > 0 && array.Shape[last]%4 != 0):
		return fmt.Errorf("%s has the shape %v, but a %s3 takes four elements; pad its last axis to 4", a.Text, array.Shape, t.Element)
	}
	return nil
}
