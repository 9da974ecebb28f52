package fuse

import (
	"fmt"
	"strings"
)

// Passing says how a wrapper receives one of the user's parameters.
type Passing uint8

const (
	// Direct is the same for every job: the wrapper takes the argument as it is.
	Direct Passing = iota
	// Placed is a pointer: the wrapper takes a buffer, and the Column of each job's offset in it, as a long.
	Placed
	// Tabled is a value: the wrapper takes its Column.
	Tabled
)

// A Column says where in the table the jobs of a launch find a value: the first
// at At, and each further one Step bytes on. With a Step of 0 they share one.
type Column struct{ At, Step uint32 }

// Word returns the column as the ulong that a wrapper takes.
func (c Column) Word() uint64 { return uint64(c.Step)<<32 | uint64(c.At) }

// Param is one parameter of the user's kernel.
type Param struct {
	Passing Passing
	// Type declares it, such as "real" or "image2d_t". For a Placed one it is the address space.
	Type string
}

// A Wrapper is a kernel that calls one of the user's for each job. Its first
// arguments are the number of jobs as a uint, a buffer, the long offset of the
// table in that, and the Column of the jobs' global sizes, as a long for each dimension.
//
// A Serial one has more after those of the Params: the jobs of a work-item as a uint, and the
// buffer that has all Placed arrays. Then, for each of those, it has the Column of its
// scratch slot's offset by work-item, and its bytes as an int, which is negative if it needs no slot.
type Wrapper struct {
	Kernel     string
	Attributes []string
	Params     []Param
}

// Name is the wrapper's own.
func (w Wrapper) Name() string {
	name := []byte("clfleet_" + w.Kernel + "_")
	for _, p := range w.Params {
		name = append(name, '0'+byte(p.Passing))
	}
	return string(name)
}

// entry returns a pointer to a row's value in a column.
func entry(valueType, column, row string) string {
	return fmt.Sprintf("((__global const %s *)(clfleet_table + clfleet_at + (uint)%s + %s * (%[2]s >> 32)))", valueType, column, row)
}

// Source returns the wrapper's text, to go after the user's source and out of reach of its macros.
func (w Wrapper) Source(s Shape) string {
	declared := []string{"uint clfleet_jobs", "__global const uchar *restrict clfleet_table", "long clfleet_at", "ulong clfleet_sizes"}
	var body strings.Builder
	passed := make([]string, len(w.Params))
	for i, p := range w.Params {
		arg, column := fmt.Sprint("clfleet_a", i), fmt.Sprint("clfleet_c", i)
		passed[i] = arg
		switch p.Passing {
		case Placed:
			offset := "*" + entry("long", column, "clfleet_j")
			if s.Order == Serial {
				offset = fmt.Sprint("clfleet_slot", i)
			}
			// A void pointer converts to any other without naming its type.
			declared = append(declared, fmt.Sprintf("%s uchar *%s_base, ulong %s", p.Type, arg, column))
			fmt.Fprintf(&body, "\t%s void *%s = %[2]s_base + %s;\n", p.Type, arg, offset)
		case Tabled:
			declared = append(declared, "ulong "+column)
			fmt.Fprintf(&body, "\t%s %s = *%s;\n", p.Type, arg, entry(p.Type, column, "clfleet_j"))
		case Direct:
			declared = append(declared, p.Type+" "+arg)
		}
	}
	body.WriteString(s.masked(fmt.Sprintf("%s(%s);", w.Kernel, strings.Join(passed, ", "))))
	statements := "\tconst size_t clfleet_j = clfleet_job();\n"
	switch s.Order {
	case Serial:
		declared, statements = w.inScratchSlots(declared, body.String())
	case Packed:
		statements += "\tif (clfleet_j >= clfleet_jobs) return;\n" + body.String()
	default:
		statements += body.String()
	}
	var attributes strings.Builder
	for _, attribute := range w.Attributes {
		fmt.Fprintf(&attributes, "__attribute__((%s)) ", attribute)
	}
	return fmt.Sprintf("__kernel %svoid %s(%s) {\n%s}\n", &attributes, w.Name(), strings.Join(declared, ", "), statements)
}

// inScratchSlots returns the parameters and statements that do one job after another, each in the work-item's scratch slots.
func (w Wrapper) inScratchSlots(declared []string, job string) ([]string, string) {
	declared = append(declared, "uint clfleet_turns", "__global uchar *clfleet_arrays")
	var before, after strings.Builder
	for i, p := range w.Params {
		if p.Passing != Placed {
			continue
		}
		column, slots := fmt.Sprint("clfleet_c", i), fmt.Sprint("clfleet_s", i)
		declared = append(declared, fmt.Sprintf("ulong %s, int clfleet_n%d", slots, i))
		fmt.Fprintf(&before, "\tconst long clfleet_home%d = *%s;\n", i, entry("long", column, "clfleet_j"))
		fmt.Fprintf(&before, "\tconst long clfleet_slot%d = clfleet_n%[1]d < 0 ? clfleet_home%[1]d : *%s;\n", i, entry("long", slots, "clfleet_scratch"))
		fmt.Fprintf(&before, "\tclfleet_copy(clfleet_arrays + clfleet_slot%d, clfleet_arrays + clfleet_home%[1]d, clfleet_n%[1]d);\n", i)
		fmt.Fprintf(&after, "\tclfleet_copy(clfleet_arrays + clfleet_home%d, clfleet_arrays + clfleet_slot%[1]d, clfleet_n%[1]d);\n", i)
	}
	const loop = "\tconst size_t clfleet_scratch = clfleet_job(), clfleet_end = (clfleet_scratch + 1) * clfleet_turns;\n" +
		"\tfor (size_t clfleet_j = clfleet_end - clfleet_turns; clfleet_j < clfleet_end && clfleet_j < clfleet_jobs; clfleet_j++) {\n"
	return declared, loop + before.String() + job + after.String() + "\t}\n"
}

// masked returns the statements that make a call in the work-items that a job has.
func (s Shape) masked(call string) string {
	if s.Mask == Exact {
		return "\t" + call + "\n"
	}
	var text strings.Builder
	var item, group []string
	for dim := range s.Dims {
		fmt.Fprintf(&text, "\tconst size_t clfleet_n%d = %s[%[1]d];\n", dim, entry("long", "clfleet_sizes", "clfleet_j"))
		item = append(item, at("clfleet_global_id(D) - clfleet_global_offset(D) < clfleet_nD", dim))
		group = append(group, at("(clfleet_group_id(D) + 1) * clfleet_local_size(D) <= clfleet_nD", dim))
	}
	text.WriteString("\t")
	if s.Mask == ByGroup {
		fmt.Fprintf(&text, "if (%s) %s\n\telse ", strings.Join(group, " && "), call)
	}
	fmt.Fprintf(&text, "if (%s) %s\n", strings.Join(item, " && "), call)
	return text.String()
}
