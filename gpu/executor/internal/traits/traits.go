// Package traits finds what a kernel does that no driver will tell: what it asks
// about its launch, what keeps it from being wrapped, and what some compilers get wrong.
package traits

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// A Finding is something at a line of the user's source.
type Finding struct {
	Pos  csource.Pos
	What string
}

func (f *Finding) String() string { return fmt.Sprintf("%s: %s", f.Pos, f.What) }

// Kernel is what a kernel does, with all that it calls.
type Kernel struct {
	Prints     bool // it calls printf
	SeesGroups bool // it asks about its work-group
	SeesSize   bool // it asks how large its launch is
	Collective bool // the work-items of a group act together, as at a barrier
	Loops      bool // it has a loop
	// Widest is the bytes of the widest type that it may write through a pointer,
	// or at least 16 if that is not a built-in one.
	Widest int
	// Attributes are those that a kernel which calls it must have too.
	Attributes []string

	// Each of these is nil, or the first of its kind.
	FusionBlocker *Finding // something that no wrapper can preserve
	Local         *Finding // a local variable
	PlainLocal    *Finding // one that is not volatile
	CalledLocal   *Finding // one in a kernel that it calls
	BranchBarrier *Finding // a barrier that not all paths through it meet
	HiddenID      *Finding // a call of a built-in function that asks for the work-item's id or a size by itself
	State         *Finding // a write to a variable that outlives the launch

	subGroups *Finding
}

// Outline reads the tokens as they are written, and answers for all kernels at
// once. It errs on the safe side but has no findings: those need a closer look,
// and it reports whether the text has anything that could lead to one.
func Outline(unit csource.Unit) (k Kernel, lookCloser bool) {
	tokens := slices.Collect(unit.Written())
	k.read(tokens)
	lookCloser = k.FusionBlocker != nil || k.Collective
	for i, t := range tokens {
		if csource.MayPaste(t.Text) { // and so make any name
			k.Prints, k.Collective, k.Loops, lookCloser = true, true, true, true
		}
		// A directive can redefine a work-item function.
		redefined := isWorkItemFunction(t.Text) && i > 0 && slices.Contains(aboutMacros, tokens[i-1].Text)
		asked := isWorkItemFunction(t.Text) && i > 1 && tokens[i-2].Text == "defined"
		lookCloser = lookCloser || redefined || asked || isLocal(t.Text) || isAttribute(t.Text)
	}
	k.FusionBlocker = nil
	return k, lookCloser
}

var aboutMacros = []string{"define", "undef", "ifdef", "ifndef", "defined"}

// read notes what the names among some tokens stand for.
func (k *Kernel) read(tokens []csource.Token) {
	for i, t := range tokens {
		switch name := t.Text; {
		case name == "*":
			k.Widest = max(k.Widest, pointeeSize(tokens[:i]))
		case strings.HasPrefix(name, "vstore"):
			k.Widest = max(k.Widest, 8*vectorWidth(name))
		case name == "for", name == "while", name == "goto":
			k.Loops = true
		case name == "printf", name == "__builtin_printf":
			k.Prints = true
		case name == "get_global_size", name == "get_global_linear_id":
			k.SeesSize = true
		case seesGroups(name):
			k.SeesGroups = true
			k.SeesSize = k.SeesSize || name == "get_num_groups"
		case name == "asm", hasPrefix(name, "__asm"):
			note(&k.FusionBlocker, t, "it has inline assembly")
		case name == "enqueue_kernel", hasPrefix(name, "__nvvm", "__builtin_amdgcn", "__builtin_ptx", "__builtin_IB", "__ockl", "__spirv", "_Z"):
			note(&k.FusionBlocker, t, "it calls "+name)
		case isCollective(name):
			k.Collective = true
			if strings.Contains(name, "sub_group") {
				note(&k.subGroups, t, "it uses sub-groups, whose size the compiler chooses anew for a wrapper; require one with an attribute")
			}
			if hidesID(name) {
				note(&k.HiddenID, t, "it calls "+name)
			}
		}
	}
}

// note keeps the first finding of a kind.
func note(first **Finding, at csource.Token, what string) {
	if *first == nil {
		*first = &Finding{at.Pos, what}
	}
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

func isLocal(name string) bool     { return name == "local" || name == "__local" }
func isAttribute(name string) bool { return name == "__attribute__" || name == "__attribute" }

func isWorkItemFunction(name string) bool {
	return seesGroups(name) || name == "get_work_dim" || strings.HasPrefix(name, "get_global_")
}

func seesGroups(name string) bool {
	return name == "get_group_id" || name == "get_num_groups" || name == "get_enqueued_local_size" || strings.HasPrefix(name, "get_local_")
}

func isCollective(name string) bool {
	return name == "barrier" || name == "wait_group_events" ||
		hasPrefix(name, "work_group_", "async_work_group_", "sub_group_", "intel_sub_group_", "get_sub_group_", "get_num_sub_", "get_max_sub_", "get_enqueued_num_sub_")
}

func hidesID(collective string) bool {
	return strings.HasPrefix(collective, "async_") || strings.Contains(collective, "sub_group") && collective != "sub_group_barrier"
}

var (
	builtinType = regexp.MustCompile(`^(?:atomic_)?u?(char|short|int|long|half|float|double|void)\d*$`)
	scalarSizes = map[string]int{"void": 1, "char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
)

// pointeeSize returns the size of what a * after these tokens lets a kernel
// write, or 0 if it makes no such pointer.
func pointeeSize(before []csource.Token) (size int) {
	const unknown = 16
	global := false
	for _, t := range slices.Backward(before) {
		if !csource.IsName(t.Text) {
			break
		}
		if isConst(t.Text) || isLocal(t.Text) {
			return 0
		}
		if match := builtinType.FindStringSubmatch(t.Text); match != nil {
			size = max(size, scalarSizes[match[1]]*vectorWidth(t.Text))
		}
		global = global || t.Text == "global" || t.Text == "__global"
	}
	if size == 0 && global {
		return unknown
	}
	return size
}

var digits = regexp.MustCompile(`\d+`)

// vectorWidth returns how many elements the type or function of this name takes at once.
func vectorWidth(name string) int {
	width, _ := strconv.Atoi(digits.FindString(name))
	if width == 3 {
		return 4
	}
	return min(max(width, 1), 16)
}
