package fuse

import (
	"fmt"
	"strings"
)

// axis holds the answers of the work-item functions for one dimension, as
// OpenCL C in terms of the real functions.
type axis struct{ globalID, globalSize, offset, groupID, groups, localID, localSize string }

func native(dim int) axis {
	call := func(name string) string { return fmt.Sprintf("get_%s(%d)", name, dim) }
	return axis{call("global_id"), call("global_size"), call("global_offset"), call("group_id"), call("num_groups"), call("local_id"), call("local_size")}
}

// single is a dimension with one work-item.
func single(offset string) axis { return axis{offset, "1", offset, "0", "1", "0", "1"} }

// moved is a real dimension with other work-groups and another offset.
func moved(dim int, groupID, groups, offset string) axis {
	a := native(dim)
	a.groupID, a.groups, a.offset = groupID, groups, offset
	a.globalID = fmt.Sprintf("%s + %s * %s + %s", offset, groupID, a.localSize, a.localID)
	a.globalSize = groups + " * " + a.localSize
	return a
}

// axes returns a job's view of the launch that Shape.Launch makes, and its number.
func (s Shape) axes() (axes [3]axis, job string) {
	switch {
	case s.Order.SharesGroups():
		return [3]axis{single(native(0).offset), single(native(1).offset), single(native(2).offset)},
			"get_group_id(0) * get_local_size(0) + get_local_id(0)"
	case s.Order == Interleaved:
		return [3]axis{moved(0, "get_group_id(2)", "get_num_groups(2)", native(0).offset), native(1), single("0")}, "get_group_id(0)"
	case s.Order == Lone && s.Dims == 3:
		return [3]axis{native(0), native(1), native(2)}, "0"
	case s.Dims == 3:
		groups := "((uint)get_global_offset(2) / (uint)get_local_size(2))"
		depth := moved(2, "((uint)get_group_id(2) % "+groups+")", groups, fmt.Sprintf("(size_t)%dUL", s.Offset2))
		return [3]axis{native(0), native(1), depth}, "(uint)get_group_id(2) / " + groups
	default:
		return [3]axis{native(0), native(1), single("0")}, "get_group_id(2)"
	}
}

// copySource copies one of several arrays of a size that lie side by side, and so are aligned to its factors.
const copySource = `typedef uchar16 __attribute__((may_alias)) clfleet_16;
typedef uint __attribute__((may_alias)) clfleet_4;
#define clfleet_copy_as(T) for (int clfleet_i = 0; clfleet_i < clfleet_n; clfleet_i += sizeof(T)) *(__global T *)(clfleet_to + clfleet_i) = *(__global T *)(clfleet_from + clfleet_i)
__attribute__((always_inline)) void clfleet_copy(__global uchar *clfleet_to, __global uchar *clfleet_from, int clfleet_n) {
	if (clfleet_n % 16 == 0) clfleet_copy_as(clfleet_16);
	else if (clfleet_n % 4 == 0) clfleet_copy_as(clfleet_4);
	else clfleet_copy_as(uchar);
}
`

// Prelude goes before the user's source.
func (s Shape) Prelude() string {
	axes, job := s.axes()
	if s.Mask != Exact && s.Dims < 3 {
		for dim := range s.Dims {
			axes[dim].globalSize += fmt.Sprintf(" - (get_global_offset(2) >> %d & %d)", dim*padBits, 1<<padBits-1)
		}
	}
	var functions, macros strings.Builder
	define := func(result, name, parameters, body string) {
		fmt.Fprintf(&functions, "__attribute__((always_inline)) %s clfleet_%s(%s) { return %s; }\n", result, name, parameters, body)
	}
	redirect := func(name, to string) { fmt.Fprintf(&macros, "#undef get_%s\n#define get_%[1]s clfleet_%s\n", name, to) }

	if s.Order == Serial {
		functions.WriteString(copySource)
	}
	define("size_t", "job", "void", job)
	define("uint", "work_dim", "void", fmt.Sprint(s.Dims))
	redirect("work_dim", "work_dim")
	beyond := single("0") // as OpenCL has it; some drivers fail if they are asked
	for i, name := range [...]string{"global_id", "global_size", "global_offset", "group_id", "num_groups", "local_id", "local_size"} {
		answer := func(a axis) string {
			return [...]string{a.globalID, a.globalSize, a.offset, a.groupID, a.groups, a.localID, a.localSize}[i]
		}
		// Where a kernel computes its dimension, PoCL can fail to link branches, and a table can fault on NVIDIA's GPUs.
		const sum = "(clfleet_d == 0) * (size_t)(%s) + (clfleet_d == 1) * (size_t)(%s) + (clfleet_d == 2) * (size_t)(%s) + (clfleet_d > 2) * (size_t)(%s)"
		define("size_t", name, "uint clfleet_d", fmt.Sprintf(sum, answer(axes[0]), answer(axes[1]), answer(axes[2]), answer(beyond)))
		redirect(name, name)
	}

	// Before OpenCL C 2.0 these names are the user's to define.
	const from20 = "#if __OPENCL_C_VERSION__ >= 200\n"
	functions.WriteString(from20)
	macros.WriteString(from20)
	linear := func(id, size string) string {
		return fmt.Sprintf("(%s * %s + %s) * %s + %s", at(id, 2), at(size, 1), at(id, 1), at(size, 0), at(id, 0))
	}
	define("size_t", "global_linear_id", "void", linear("(clfleet_global_id(D) - clfleet_global_offset(D))", "clfleet_global_size(D)"))
	define("size_t", "local_linear_id", "void", linear("clfleet_local_id(D)", "clfleet_local_size(D)"))
	redirect("global_linear_id", "global_linear_id")
	redirect("local_linear_id", "local_linear_id")
	redirect("enqueued_local_size", "local_size")
	return functions.String() + "#endif\n" + macros.String() + "#endif\n"
}

func at(template string, dim int) string { return strings.ReplaceAll(template, "D", fmt.Sprint(dim)) }
