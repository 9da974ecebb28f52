package executor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/ctype"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/traits"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/csource"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A sourceScan is what a program's text shows.
type sourceScan struct {
	options string
	outline traits.Kernel   // of all kernels at once
	closer  bool            // the outline may have missed something that matters
	parsed  *traits.Program // nil if the text could not be followed
	// undecided is set if that takes knowing which branches the compiler takes.
	undecided bool
}

func scanSource(unit csource.Unit, options string) *sourceScan {
	r := &sourceScan{options: options}
	r.outline, r.closer = traits.Outline(unit)
	r.follow(unit, nil)
	return r
}

// lastingVariables matches the versions of the language in which any declaration may be of a variable that lasts.
var lastingVariables = regexp.MustCompile(`-cl-std=CL[^1]`)

func (r *sourceScan) follow(unit csource.Unit, taken map[csource.Branch]bool) {
	source, err := unit.Preprocess(taken)
	r.undecided = errors.Is(err, csource.ErrUndecided)
	if err != nil {
		return
	}
	// C++ runs code that nothing names, such as constructors and operators.
	if strings.Contains(r.options, "-cl-std=CLC++") && len(source.Code) > 0 {
		source.Doubt = &source.Code[0].Pos
	}
	r.parsed = traits.Parse(source)
}

// kernel describes the kernel of a step. Where the text was not understood,
// it has every trait that the outline does not rule out.
func (r *sourceScan) kernel(n *graph.Node) traits.Kernel {
	var seen traits.Kernel
	doubt := &traits.Finding{Pos: csource.Pos{File: n.Pos.File, Line: n.Pos.Line}, What: "its source is past what clfleet can follow"}
	if r.parsed != nil {
		var sure bool
		if seen, sure = r.parsed.Kernel(n.Kernel); sure {
			return seen
		}
		doubt.Pos = *cmp.Or(r.parsed.Doubt, &doubt.Pos)
	} else if !r.undecided && lastingVariables.MatchString(r.options) {
		seen.State = &traits.Finding{Pos: doubt.Pos, What: "the macros expand too far to rule out a program-scope variable"}
	}
	k := r.outline
	k.State, k.Local, k.CalledLocal = seen.State, seen.Local, seen.CalledLocal
	k.HiddenID = cmp.Or(seen.HiddenID, k.HiddenID)
	if r.closer {
		k.SeesGroups, k.SeesSize, k.FusionBlocker = true, true, doubt
	}
	if k.Collective {
		k.PlainLocal, k.BranchBarrier = doubt, doubt
	}
	return k
}

// refuseState fails for a program whose jobs would start from what others left.
// OpenCL has no way to set such a variable back.
func (r *sourceScan) refuseState(plan *graph.Plan) error {
	for n := range kernelNodes(plan) {
		if state := r.kernel(n).State; state != nil {
			message := fmt.Sprintf("%s, which would carry values from one job to the next; make it a buffer and pass that, or make it constant", state)
			return &Failure{Code: Invalid, Scope: ScopeProgram, Message: message}
		}
	}
	return nil
}

// ask has the compiler tell what no driver does: the type of every name in the
// kernels' signatures and, where it matters, the branches that it takes.
func (c compiler) ask(p *program, kernels map[string]*queues.Kernel, r *sourceScan) (map[string]ctype.Type, error) {
	types, byValue := namedTypes(kernels)
	var queries []ctype.Query
	for _, name := range slices.Sorted(maps.Keys(byValue)) {
		queries = append(queries, ctype.Query{Name: name, Sized: true})
	}
	var branches []csource.Branch
	if r.undecided && (r.closer || lastingVariables.MatchString(r.options)) {
		_, branches = p.unit.Marked()
	}
	if len(queries)+len(branches) == 0 {
		return types, nil
	}
	answers, err := c.probe(p, queries, len(branches))
	if _, refused := errors.AsType[*Failure](err); refused {
		// A pointer may be to an incomplete type.
		for i := range queries {
			queries[i].Sized = byValue[queries[i].Name]
		}
		answers, err = c.probe(p, queries, len(branches))
	}
	if failure, refused := errors.AsType[*Failure](err); refused {
		failure.Message = "the compiler could not be asked about the kernels' types and conditions: " + failure.Message
	}
	if err != nil {
		return nil, err
	}
	for i, q := range queries {
		types[q.Name] = ctype.Answer(q.Name, answers[i*ctype.AnswerWords:])
	}
	if branches != nil {
		taken := map[csource.Branch]bool{}
		for i, branch := range branches {
			taken[branch] = answers[len(queries)*ctype.AnswerWords+i] != 0
		}
		r.follow(p.unit, taken)
	}
	return types, nil
}

// namedTypes returns the built-in types that signatures name, and for each other
// name whether a kernel takes it by value.
func namedTypes(kernels map[string]*queues.Kernel) (builtin map[string]ctype.Type, byValue map[string]bool) {
	builtin, byValue = map[string]ctype.Type{}, map[string]bool{}
	for _, k := range kernels {
		for _, param := range k.Kernel.Params {
			if !param.Pointer() && param.Space != opencl.SpacePrivate {
				continue // an image
			}
			name := pointee(param)
			if t, known := ctype.Builtin(name); known {
				builtin[name] = t
			} else {
				byValue[name] = byValue[name] || !param.Pointer()
			}
		}
	}
	return builtin, byValue
}

func pointee(p opencl.Param) string { return strings.TrimSpace(strings.TrimSuffix(p.Type, "*")) }

// probe returns the answers to queries, and then a word for each branch.
func (c compiler) probe(p *program, queries []ctype.Query, branches int) ([]uint64, error) {
	const name = "clfleet_probe"
	first := len(queries) * ctype.AnswerWords
	var code strings.Builder
	fmt.Fprintf(&code, "%s__kernel void %s(__global ulong *clfleet_out) {\n%s", ctype.Pragmas, name, ctype.Probe(queries))
	for branch := range branches {
		fmt.Fprintf(&code, "#ifdef %s\nclfleet_out[%d] = 1;\n#endif\n", csource.Marker(branch), first+branch)
	}
	built, err := c.build(p, variant{after: code.String() + "}\n", marked: branches > 0})
	if err != nil {
		return nil, err
	}
	kernel, err := built.Kernel(name)
	if err != nil {
		return nil, err
	}
	lease, err := c.executor.pool.Acquire(c.ctx, c.executor.pool.Properties())
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	q := lease.Queue()
	out, err := opencl.Alloc[uint64](c.ctx, q, first+branches, opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	defer out.Release()
	if err := q.Launch(kernel, opencl.Global(1), []opencl.Arg{out.Arg()}, opencl.Sync{}); err != nil {
		return nil, fmt.Errorf("asking the compiler about types: %w", err)
	}
	return out.Read(c.ctx, q)
}
