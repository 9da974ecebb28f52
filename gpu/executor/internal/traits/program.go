package traits

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// A Program is the functions and variables of a preprocessed source.
type Program struct {
	// Doubt is nil, or the first place that was not understood. A kernel may then do more than it seems to.
	Doubt *csource.Pos

	functions     map[string]*function // overloads count as one
	variables     map[string]variable  // those that could outlive a launch
	typeRanks     map[string]int       // of each typedef
	typedefs      Kernel               // what they show
	initialisers  tokens               // of the variables and constants outside functions
	fusionBlocker *Finding             // to wrapping any kernel
	lasting       *Finding             // the first of variables
	barriers      map[*function]bool   // whether each meets a barrier, as far as that is known
}

type function struct {
	attributes []tokens
	heads      tokens
	bodies     tokens
	callees    map[string]*function
}

// Parse cuts a source into its declarations.
func Parse(source csource.Preprocessed) *Program {
	p := &Program{
		Doubt: source.Doubt, functions: map[string]*function{}, variables: map[string]variable{},
		typeRanks: map[string]int{}, barriers: map[*function]bool{},
	}
	for _, macro := range source.Macros {
		if isWorkItemFunction(macro.Text) {
			note(&p.fusionBlocker, macro, "the program treats "+macro.Text+" as a macro")
		}
	}
	code := tokens(source.Code)
	for at := 1; at < len(code); at++ {
		if code[at].Text == "^" && code[at-1:].startsWith("(", "=", ",") { // a block, which is called through a variable
			p.doubt(code[at])
		}
	}
	for rest := code; len(rest) > 0; {
		rest = p.declaration(rest)
	}
	for rest := code; len(rest) > 0; rest = rest[len(rest.group()):] {
		if rest.startsWith("{") { // also where it was not understood as a function's body
			p.declareStatics(rest.group())
		}
	}
	for _, f := range p.functions {
		p.findCallees(f)
	}
	return p
}

func (p *Program) doubt(at csource.Token) { p.Doubt = cmp.Or(p.Doubt, &at.Pos) }

// declaration reads one declaration, and returns what follows it.
func (p *Program) declaration(code tokens) tokens {
	head := code.until(";", "=", "{")
	for rest := code[len(head):]; rest.startsWith("{"); rest = code[len(head):] {
		var d declarator
		p.readDeclarator(&d, head, 0)
		body := rest.group()
		switch {
		case d.function:
			f := p.function(d, head)
			f.bodies = append(f.bodies, body...)
			return rest[len(body):]
		case head.has("namespace", `"C"`): // the declarations in it count as any others
			return rest[1:]
		case !d.compound:
			p.doubt(rest[0])
			return rest[len(body):]
		}
		head = code[:len(head)+len(body)+len(rest[len(body):].until(";", "=", "{"))] // it may be a function's type
	}
	declaration := code.until(";")
	for _, d := range p.declarators(declaration) {
		if d.function {
			p.function(d, declaration)
		}
	}
	p.declare(declaration, "program-scope variable")
	return code[min(len(declaration)+1, len(code)):]
}

// function adds a declaration to a function.
func (p *Program) function(d declarator, head tokens) *function {
	if d.odd {
		p.doubt(d.name)
	}
	for _, attribute := range d.attributes {
		if isOneOf([]string{"alias", "weakref", "ifunc"}, attribute[0].Text) { // its body is another's
			p.doubt(attribute[0])
		}
	}
	f := p.functions[d.name.Text]
	if f == nil {
		f = &function{}
		p.functions[d.name.Text] = f
	}
	f.heads = append(f.heads, head...)
	f.attributes = append(f.attributes, d.attributes...)
	return f
}

// findCallees takes every mention of a function for a call, as there are many
// ways to write one, unless the name is plainly that of a variable or a member.
func (p *Program) findCallees(f *function) {
	code := slices.Concat(f.heads, f.bodies)
	called, variable := map[string]bool{}, map[string]bool{}
	f.callees = map[string]*function{}
	for at, t := range code {
		callee := p.functions[t.Text]
		if callee == nil || at == 0 {
			continue
		}
		inBody, after := at >= len(f.heads), code[at+1:]
		for after.startsWith(")") {
			after = after[1:]
		}
		switch {
		case after.startsWith("(") && inBody:
			called[t.Text] = true
		case after.startsWith("("):
		case code.declares(at), code[at-1:].startsWith("*", ".", "->"), after.startsWith("=", "["):
			variable[t.Text] = true
		}
		if inBody {
			f.callees[t.Text] = callee
		}
	}
	maps.DeleteFunc(f.callees, func(name string, _ *function) bool { return variable[name] && !called[name] })
}

// withCallees lists a function and all that it calls.
func withCallees(first *function) []*function {
	reached, seen := []*function{first}, map[*function]bool{first: true}
	for i := 0; i < len(reached); i++ {
		for _, t := range reached[i].bodies {
			if f := reached[i].callees[t.Text]; f != nil && !seen[f] {
				seen[f] = true
				reached = append(reached, f)
			}
		}
	}
	return reached
}

// Kernel describes a kernel, and reports whether its definition was found and all was understood.
// If not, it has what could be seen, and any lasting variable counts as written.
func (p *Program) Kernel(name string) (k Kernel, sure bool) {
	entry := p.functions[name]
	if entry == nil || len(entry.bodies) == 0 {
		return Kernel{State: p.lasting}, false
	}
	for _, f := range withCallees(entry) {
		k.read(f.heads)
		k.read(f.bodies)
		p.readLocals(&k, f.bodies, f != entry)
		k.BranchBarrier = cmp.Or(k.BranchBarrier, p.branchBarrier(f))
		k.State = cmp.Or(k.State, p.stateWrite(f.bodies))
	}
	k.readAttributes(entry.attributes)
	k.FusionBlocker = cmp.Or(k.FusionBlocker, p.fusionBlocker, k.subGroups)
	k.State = cmp.Or(k.State, p.stateWrite(p.initialisers)) // a constant may hold a variable's address
	k.Widest = max(k.Widest, p.typedefs.Widest)
	if p.Doubt != nil {
		k.State = cmp.Or(k.State, p.lasting)
	}
	return k, p.Doubt == nil
}

// readLocals finds the variables in local memory, as opposed to pointers to it.
func (p *Program) readLocals(k *Kernel, body tokens, called bool) {
	const what = "it declares a local variable"
	for at, t := range body {
		if !isLocal(t.Text) {
			continue
		}
		declaration := body.statementAround(at)
		if !p.declaresValue(declaration) && !body[max(at-1, 0):].startsWith("*") { // int *local p is itself local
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
			note(&k.FusionBlocker, a[0], "it has the attribute "+name+", which a wrapper might lose")
		}
		if name == "intel_reqd_sub_group_size" {
			k.subGroups = nil
		}
	}
}
