package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/buildlog"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/csource"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const keptPrograms = 64

type programKey struct{ plan, options string }

// A program is a plan compiled with one set of options.
type program struct {
	plan *graph.Plan
	// failure is why no job of it can run. The fields below may then be unset.
	failure *Failure

	source   graph.Program
	unit     csource.Unit
	calls    []*call // by node
	readOnly graph.Access
	prints   bool
	widest   int      // bytes of the widest type that a kernel writes
	notes    []string // for each request that uses it
	// reusing lets buffers share storage, and separate does not.
	reusing, separate func() *graph.Schedule

	mu       sync.Mutex // guards the rest
	builds   []*opencl.Program
	samplers []*opencl.Sampler
	wrappers map[wrapperKey]wrapperSet
	farCalls map[farKey]*call
}

func (p *program) free() {
	for _, built := range p.builds {
		built.Release()
	}
	for _, sampler := range p.samplers {
		sampler.Release()
	}
}

// A compiler builds programs for one request.
type compiler struct {
	ctx      context.Context
	executor *Executor
	recorder *recorder
}

// compile builds the user's source and checks each kernel step against its
// signature. A fault of the plan is the program's failure, and is never tried again.
func (c compiler) compile(plan *graph.Plan, options string) (*program, error) {
	defer c.recorder.compiled(time.Now())
	p := &program{plan: plan, wrappers: map[wrapperKey]wrapperSet{}, farCalls: map[farKey]*call{}}
	err := c.describe(p, options)
	if _, faulty := errors.AsType[*graph.Error](err); faulty {
		err = &Failure{Code: Invalid, Scope: ScopeProgram, Message: err.Error()}
	}
	if err != nil && !errors.As(err, &p.failure) {
		p.free()
		return nil, err
	}
	return p, nil
}

func (c compiler) describe(p *program, options string) (err error) {
	schedule := func(noReuse bool) func() *graph.Schedule {
		return sync.OnceValue(func() *graph.Schedule {
			return p.plan.Schedule(graph.ScheduleOptions{ReadOnly: p.readOnly, Queues: c.executor.pool.Config().MaxQueues, NoReuse: noReuse})
		})
	}
	p.reusing, p.separate = schedule(false), schedule(true)
	if len(p.plan.Graph().Sources) == 0 {
		return nil
	}
	if p.source, err = p.plan.Program(options); err != nil {
		return err
	}
	p.unit = unitOf(p.source)
	scan := scanSource(p.unit, p.source.Options)
	// This comes before the build too, as some drivers crash on such a program.
	if err := scan.refuseState(p.plan); err != nil {
		return err
	}
	built, err := c.build(p, variant{})
	if err != nil {
		return err
	}
	kernels := map[string]*queues.Kernel{}
	for n := range kernelNodes(p.plan) {
		if kernels[n.Kernel], err = queues.KernelOf(c.executor.acc, built, n.Kernel); err != nil {
			return n.Pos.Errorf("%v", err)
		}
	}
	types, err := c.ask(p, kernels, scan)
	if err != nil {
		return err
	}
	if err := scan.refuseState(p.plan); err != nil {
		return err
	}
	if err := p.bind(c.executor.acc, kernels, types, scan); err != nil {
		return err
	}
	return c.suitDriver(p)
}

func kernelNodes(plan *graph.Plan) iter.Seq[*graph.Node] {
	return func(yield func(*graph.Node) bool) {
		for _, n := range plan.Nodes() {
			if n.Kind == graph.StepKernel && !yield(n) {
				return
			}
		}
	}
}

// unitOf names each header as an #include does.
func unitOf(source graph.Program) csource.Unit {
	unit := csource.Unit{Text: source.Text, Headers: map[string]string{}}
	for _, h := range source.Headers {
		name, _ := filepath.Rel(source.Dir, h.Path) // both are relative
		unit.Headers[filepath.ToSlash(name)] = h.Text
	}
	return unit
}

// A variant is a way to build the user's source.
type variant struct {
	before, after string // code of ours
	marked        bool   // with a macro in each branch
	unoptimised   bool
}

const noOptimising = "-cl-opt-disable"

// build returns a variant, which the program keeps. If it does not compile, the error is a *Failure.
func (c compiler) build(p *program, v variant) (*opencl.Program, error) {
	user := p.source
	if v.marked {
		marked, _ := p.unit.Marked()
		user = graph.Program{Text: marked.Text, Options: user.Options, Dir: user.Dir, Hash: user.Hash + "-marked"}
		for name, text := range marked.Headers {
			user.Headers = append(user.Headers, graph.Header{Path: path.Join(user.Dir, name), Text: text})
		}
	}
	source := opencl.Source{Code: v.before + user.Text, Options: user.Options}
	if v.after != "" {
		source.Code += cleanSlate(p.unit) + v.after
	}
	if v.unoptimised {
		source.Options += " " + noOptimising
	}
	if len(user.Headers) > 0 {
		option, err := writeHeaders(c.executor.cfg.CacheDir, user)
		if err != nil {
			return nil, err
		}
		source.Options += " " + option
	}
	built, err := c.executor.acc.Build(c.ctx, source)
	if rejected, ok := errors.AsType[*opencl.BuildError](err); ok {
		log := buildlog.Rewrite(rejected.Log, source.Code, user.Headers)
		return nil, &Failure{Code: Build, Scope: ScopeDevice, Message: cmp.Or(log, rejected.Err.Error())}
	}
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.builds = append(p.builds, built)
	return built, nil
}

// cleanSlate puts the code after the user's out of reach of its macros, and of -Werror.
func cleanSlate(unit csource.Unit) string {
	var text strings.Builder
	text.WriteString("#line 1 \"clfleet\"\n#pragma clang diagnostic ignored \"-Weverything\"\n")
	for _, name := range slices.Sorted(maps.Keys(unit.Defined())) {
		// A branch that the compiler skips may define what it would not let us undefine.
		if csource.IsName(name) && name != "defined" {
			fmt.Fprintf(&text, "#undef %s\n", name)
		}
	}
	return text.String()
}
