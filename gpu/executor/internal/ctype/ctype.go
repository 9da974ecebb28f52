// Package ctype finds out what the type names in a kernel's signature stand for.
//
// Drivers report a typedef under its own name, and say nothing of a struct's
// size. For such names this package writes a probe: a kernel, compiled after
// the user's source, that reports what the compiler knows.
package ctype

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
)

// Type is a scalar, a vector or something opaque: a struct, a union or void.
type Type struct {
	Name    string     // as the driver reports it
	Element graph.Type // zero if opaque
	Width   int        // 1 for a scalar
	Size    int        // zero for void and for incomplete types
}

// Opaque reports whether t is neither a scalar nor a vector.
func (t Type) Opaque() bool { return t.Element == 0 }

// String gives the name and, for a typedef, what it stands for.
func (t Type) String() string {
	if t.Opaque() || spell(t.Element, t.Width) == t.Name {
		return t.Name
	}
	return fmt.Sprintf("%s (%s)", t.Name, spell(t.Element, t.Width))
}

func spell(element graph.Type, width int) string {
	if width == 1 {
		return element.String()
	}
	return element.String() + strconv.Itoa(width)
}

// builtins lists the scalars and vectors. A probe names one by its index plus 1.
var builtins = func() (all []Type) {
	for element := graph.Char; element <= graph.Double; element++ {
		for _, width := range []int{1, 2, 3, 4, 8, 16} {
			size := width * element.Size()
			if width == 3 {
				size += element.Size() // it is stored as four
			}
			all = append(all, Type{Name: spell(element, width), Element: element, Width: width, Size: size})
		}
	}
	return append(all, Type{Name: "signed char", Element: graph.Char, Width: 1, Size: 1})
}()

// Builtin resolves a name that needs no probe.
func Builtin(name string) (Type, bool) {
	for _, t := range builtins {
		if t.Name == name {
			return t, true
		}
	}
	image := strings.HasPrefix(name, "image") && strings.HasSuffix(name, "_t")
	unnamed := strings.ContainsAny(name, "():/") // a struct that cannot be asked about
	return Type{Name: name}, name == "void" || name == "sampler_t" || image || unnamed
}

// Query asks about one name. Its size can be asked for only if it is complete.
type Query struct {
	Name  string
	Sized bool
}

// Source returns how a name that a driver reports is written. Compilers shorten
// "unsigned X" to "uX" also where OpenCL C has no such word.
func Source(name string) string {
	if rest, ok := strings.CutPrefix(name, "ulong long"); ok {
		return "unsigned long long" + rest
	}
	if rest, ok := strings.CutPrefix(name, "u__int128"); ok {
		return "unsigned __int128" + rest
	}
	return name
}

// AnswerWords is how many ulongs answer one query.
const AnswerWords = 2

// Pragmas go before the kernel that has a Probe.
const Pragmas = `#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
`

// Probe returns statements that write the answers to the ulong array clfleet_out.
func Probe(queries []Query) string {
	var b strings.Builder
	for i, q := range queries {
		size := "0"
		if q.Sized {
			size = "sizeof(" + Source(q.Name) + ")"
		}
		fmt.Fprintf(&b, "clfleet_out[%d] = %s;\nclfleet_out[%d] = 0\n", 2*i+1, size, 2*i)
		for code, t := range builtins {
			term := fmt.Sprintf("+ %d * __builtin_types_compatible_p(%s, %s)\n", code+1, Source(q.Name), t.Name)
			switch {
			case t.Element == graph.Double:
				term = "#ifdef cl_khr_fp64\n" + term + "#endif\n"
			case t.Element == graph.Half && t.Width > 1:
				term = "#ifdef cl_khr_fp16\n" + term + "#endif\n"
			}
			b.WriteString(term)
		}
		b.WriteString(";\n")
	}
	return b.String()
}

// Answer reads what the probe wrote for the query with this name.
func Answer(name string, answer []uint64) Type {
	t := Type{Size: int(answer[1])}
	if code := answer[0]; code-1 < uint64(len(builtins)) {
		t = builtins[code-1]
	}
	t.Name = name
	return t
}

// Holds reports whether a pointer to t may point at elements of type e.
func (t Type) Holds(e graph.Type) bool {
	e = e.Stored()
	integer := func(t graph.Type) bool { return t != graph.Record && !t.IsFloat() }
	return t.Opaque() || t.Element == e || integer(t.Element) && integer(e) && t.Element.Size() == e.Size()
}
