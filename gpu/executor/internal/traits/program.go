package traits

import (
	"cmp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// A Program is the functions and variables of a preprocessed source.
type Program struct {
	functions map[string]*function // overloads count as one
	variables map[string]variable  // those that could outlive a launch
	obstacle  *Finding             // to wrapping any kernel
	barriers  map[*function]bool   // whether each meets a barrier, as far as that is known
}

type function struct {
	attributes []tokens
	heads      tokens
	bodies     tokens
}

// Parse cuts a source that the compiler has accepted into its declarations.
func Parse(source csource.Preprocessed) *Program {
	p := &Program{functions: map[string]*function{}, variables: map[string]variable{}, barriers: map[*function]bool{}}
	for _, macro := range source.Macros {
		if isWorkItemFunction(macro.Text) {
			note(&p.obstacle, macro, "the program treats "+macro.Text+" as a macro")
		}
	}
	for rest := tokens(source.Code); len(rest) > 0; {
		rest = p.declaration(rest)
	}
	return p
}

// declaration reads one declaration, and returns what follows it.
func (p *Program) declaration(rest tokens) tokens {
	var head tokens
	var attributes []tokens
	name := "" // of the function, if it is one
	initialised := false
	for len(rest) > 0 && !rest.startsWith(";") {
		group := rest.group()
		switch first := group[0].Text; {
		case isAttribute(first) || first == "_Pragma":
			group = rest[:1+len(rest[1:].group())]
			attributes = append(attributes, group[1:].inner().inner().list()...)
		case first == "[" && group.inner().startsWith("["):
			attributes = append(attributes, group.inner().inner().list()...)
		case first == "{" && name != "":
			f := p.function(name, head, attributes)
			f.bodies = append(f.bodies, group...)
			p.declareStatics(group)
			return rest[len(group):]
		case first == "(" && !initialised && len(head) > 0 && !hasPrefix(head[len(head)-1].Text, "asm", "__asm"):
			name = head[len(head)-1].Text
			head = append(head, group...)
		default:
			initialised = initialised || first == "="
			head = append(head, group...)
		}
		rest = rest[len(group):]
	}
	if name != "" {
		p.function(name, head, attributes)
	} else {
		p.declare(head, "program-scope variable")
	}
	return rest[min(1, len(rest)):]
}

func (p *Program) function(name string, head tokens, attributes []tokens) *function {
	f := p.functions[name]
	if f == nil {
		f = &function{}
		p.functions[name] = f
	}
	f.heads = append(f.heads, head...)
	f.attributes = append(f.attributes, attributes...)
	return f
}

// callee returns the program's function that code calls at a token, or nil.
func (p *Program) callee(code tokens, at int) *function {
	if !code[at+1:].startsWith("(") {
		return nil
	}
	return p.functions[code[at].Text]
}

// withCallees lists a function and all that it calls.
func (p *Program) withCallees(first *function) []*function {
	reached, seen := []*function{first}, map[*function]bool{first: true}
	for i := 0; i < len(reached); i++ {
		for at := range reached[i].bodies {
			if f := p.callee(reached[i].bodies, at); f != nil && !seen[f] {
				seen[f] = true
				reached = append(reached, f)
			}
		}
	}
	return reached
}

// Kernel describes a kernel, and reports whether its definition was found.
func (p *Program) Kernel(name string) (k Kernel, found bool) {
	entry := p.functions[name]
	if entry == nil || len(entry.bodies) == 0 {
		return k, false
	}
	for _, f := range p.withCallees(entry) {
		k.read(f.heads)
		k.read(f.bodies)
		k.readLocals(f.bodies, f != entry)
		k.BranchBarrier = cmp.Or(k.BranchBarrier, p.branchBarrier(f))
		k.State = cmp.Or(k.State, p.stateWrite(f.bodies))
	}
	k.readAttributes(entry.attributes)
	k.Obstacle = cmp.Or(k.Obstacle, p.obstacle, k.subGroups)
	return k, true
}

// readLocals finds the variables in local memory, as opposed to pointers to it.
func (k *Kernel) readLocals(body tokens, called bool) {
	const what = "it declares a local variable"
	for at, t := range body {
		if !isLocal(t.Text) {
			continue
		}
		declaration := body.statementAround(at)
		if !declaration.declaresValue() {
			continue
		}
		note(&k.Local, t, what)
		if !declaration.has("volatile") {
			note(&k.PlainLocal, t, what)
		}
		if called {
			note(&k.CalledLocal, t, "a kernel that it calls declares a local variable")
		}
	}
}

var (
	// carried attributes shape a launch, or the code of the kernel that is launched.
	carried = []string{
		"reqd_work_group_size", "work_group_size_hint", "vec_type_hint", "intel_reqd_sub_group_size",
		"amdgpu_flat_work_group_size", "amdgpu_waves_per_eu", "amdgpu_num_vgpr", "amdgpu_num_sgpr",
	}
	// harmless ones mean the same for a kernel that is called.
	harmless = []string{"always_inline", "noinline", "flatten", "unused", "used", "visibility", "nothrow", "convergent", "annotate"}
)

func (k *Kernel) readAttributes(attributes []tokens) {
	for _, a := range attributes {
		name := strings.Trim(a[0].Text, "_")
		switch {
		case slices.Contains(carried, name):
			k.Attributes = append(k.Attributes, a.String())
		case !slices.Contains(harmless, name):
			note(&k.Obstacle, a[0], "it has the attribute "+name+", which a wrapper might lose")
		}
		if name == "intel_reqd_sub_group_size" {
			k.subGroups = nil
		}
	}
}
