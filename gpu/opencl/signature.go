package opencl

import (
	"cmp"
	"strings"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Space is an OpenCL address space.
type Space uint8

// The address spaces, in the order of their OpenCL constants. Parameters passed
// by value are in SpacePrivate.
const (
	SpaceGlobal Space = iota
	SpaceLocal
	SpaceConstant
	SpacePrivate
)

// Param is one parameter of a kernel.
type Param struct {
	Name string
	// Type is the name in the source without qualifiers, such as "float4*",
	// "uint" or "image2d_t". A typedef keeps its own name.
	Type   string
	Space  Space
	Const  bool   // of what a pointer points to
	Access Access // of an image
}

// Pointer reports whether the parameter is a pointer.
func (p Param) Pointer() bool { return strings.HasSuffix(p.Type, "*") }

// KernelInfo is a kernel's signature and its needs on one device.
type KernelInfo struct {
	Name   string
	Params []Param
	// RequiredLocal is reqd_work_group_size, or zeros.
	RequiredLocal     [3]int
	MaxWorkGroupSize  int
	PreferredMultiple int
	// LocalMemory is the bytes of local memory that the kernel takes without its arguments.
	LocalMemory int64
}

func (a *Accelerator) describeKernel(name string, handle uintptr) (KernelInfo, error) {
	k := &cl.Getter{Func: cl.GetKernelInfo, Of: []uintptr{handle}}
	g := &cl.Getter{Func: cl.GetKernelWorkGroupInfo, Of: []uintptr{handle, a.device.id}}
	info := KernelInfo{
		Name:              name,
		Params:            make([]Param, k.Int(cl.KernelNumArgs)),
		RequiredLocal:     g.Sizes(cl.KernelRequiredSize),
		MaxWorkGroupSize:  int(g.Int(cl.KernelWorkGroupSize)),
		PreferredMultiple: int(g.Int(cl.KernelPreferredMultiple)),
		LocalMemory:       g.Int(cl.KernelLocalMemory),
	}
	if info.LocalMemory <= a.adapter.LocalOverhead {
		info.LocalMemory = 0
	}
	arg := &cl.Getter{Func: cl.GetKernelArgInfo, Err: cmp.Or(k.Err, g.Err)}
	for i := range info.Params {
		arg.Of = []uintptr{handle, uintptr(i)}
		p := Param{
			Name:  a.adapter.sourceName(arg.Text(cl.ArgName)),
			Type:  arg.Text(cl.ArgTypeName),
			Space: Space(arg.Int(cl.ArgAddress) - cl.ArgAddressGlobal),
		}
		p.Const = p.Space == SpaceConstant || arg.Int(cl.ArgTypeQualifier)&cl.ArgTypeConst != 0
		switch arg.Int(cl.ArgAccess) {
		case cl.ArgAccessReadOnly:
			p.Access = ReadOnly
		case cl.ArgAccessWriteOnly:
			p.Access = WriteOnly
		}
		info.Params[i] = p
	}
	return info, a.failed(arg.Err)
}
