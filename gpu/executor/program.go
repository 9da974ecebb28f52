package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/buildlog"
	"github.com/clfleet/clfleet/gpu/executor/internal/ctype"
	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	keptPrograms = 64
	// keptVariants bounds the wrappers of one program. It takes a new set of swept
	// arguments to need another.
	keptVariants = 32
)

// A program is a plan compiled with one set of options.
type program struct {
	plan    *graph.Plan
	options string
	users   int // guarded by programCache.mu; the cache is one

	// The holder of compiling sets these once.
	compiling chan struct{}
	ready     bool
	err       error
	source    graph.Program
	traits    fuse.Traits
	calls     []*kernelCall // by node index
	readOnly  graph.Access
	schedule  func(noReuse bool) *graph.Schedule

	mu       sync.Mutex // guards the rest
	built    map[string]*opencl.Program
	samplers []*opencl.Sampler
	launched map[variant]struct{}
}

type programCache struct {
	mu     sync.Mutex
	recent []*program // oldest first
}

// join returns the program, perhaps not yet compiled, to be left afterwards.
func (c *programCache) join(plan *graph.Plan, options string) *program {
	c.mu.Lock()
	var p, evicted *program
	if i := slices.IndexFunc(c.recent, func(p *program) bool { return p.plan.Hash() == plan.Hash() && p.options == options }); i >= 0 {
		p = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
	} else if len(c.recent) == keptPrograms {
		evicted = c.recent[0]
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	if p != nil && p.overgrown() {
		p, evicted = nil, p
	}
	if p == nil {
		p = &program{
			plan: plan, options: options, users: 1, compiling: make(chan struct{}, 1),
			built: map[string]*opencl.Program{}, launched: map[variant]struct{}{},
		}
	}
	p.users++
	c.recent = append(c.recent, p)
	c.mu.Unlock()
	if evicted != nil {
		c.leave(evicted)
	}
	return p
}

func (p *program) overgrown() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.built) > keptVariants
}

func (c *programCache) leave(programs ...*program) {
	for _, p := range programs {
		c.mu.Lock()
		p.users--
		last := p.users == 0
		c.mu.Unlock()
		if !last {
			continue
		}
		for _, built := range p.built {
			built.Release()
		}
		for _, sampler := range p.samplers {
			sampler.Release()
		}
	}
}

func (c *programCache) clear() {
	c.mu.Lock()
	all := c.recent
	c.recent = nil
	c.mu.Unlock()
	c.leave(all...)
}

// compile builds the user's source and checks each kernel step against its
// signature. A fault of the plan is kept, and never tried again.
func (r *run) compile(p *program) error {
	select {
	case p.compiling <- struct{}{}:
		defer func() { <-p.compiling }()
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
	if p.ready {
		return p.err
	}
	err := r.describe(p)
	var failure *Failure
	var fault *graph.Error
	if errors.As(err, &failure) || errors.As(err, &fault) {
		p.err = &staticError{error: err}
	} else if err != nil {
		return environmental(err)
	}
	p.ready = true
	return p.err
}

// environmental marks an error that no job is to blame for.
func environmental(err error) error {
	if errors.Is(err, opencl.ErrPoisoned) {
		return err
	}
	return &environmentError{err}
}

func (r *run) describe(p *program) (err error) {
	if p.source, err = p.plan.Program(p.options); err != nil {
		return err
	}
	texts := []string{p.source.Text}
	for _, h := range p.source.Headers {
		texts = append(texts, h.Text)
	}
	p.traits = fuse.Scan(texts...)
	built, err := r.build(p, "", func() (string, string) { return "", "" })
	if err != nil {
		return err
	}
	kernels := map[string]*opencl.Kernel{}
	for _, n := range p.plan.Nodes() {
		if n.Kind == graph.StepKernel {
			if kernels[n.Kernel], err = built.Kernel(n.Kernel); err != nil {
				return n.Pos.Errorf("%v", err)
			}
		}
	}
	types, err := r.resolveTypes(p, kernels)
	if err != nil {
		return err
	}
	if err := p.bind(r.acc, kernels, types); err != nil {
		return err
	}
	schedule := func(noReuse bool) func() *graph.Schedule {
		options := graph.ScheduleOptions{ReadOnly: p.readOnly, Queues: r.pool.Config().MaxQueues, NoReuse: noReuse}
		return sync.OnceValue(func() *graph.Schedule { return p.plan.Schedule(options) })
	}
	reusing, separate := schedule(false), schedule(true)
	p.schedule = func(noReuse bool) *graph.Schedule {
		if noReuse {
			return separate()
		}
		return reusing()
	}
	return nil
}

// build returns the user's source compiled between two texts of ours, and keeps
// it under a name. If it does not compile, the first call returns a *Failure and
// later ones nil.
func (r *run) build(p *program, name string, around func() (before, after string)) (*opencl.Program, error) {
	return r.keep(p, name, func() (opencl.Source, error) {
		before, after := around()
		source := opencl.Source{Code: before + p.source.Text, Options: p.source.Options}
		if after != "" {
			source.Code += "#line 1 \"clfleet\"\n" + after
		}
		if len(p.source.Headers) == 0 {
			return source, nil
		}
		option, err := writeHeaders(r.cfg.CacheDir, p.source)
		source.Options += " " + option
		return source, err
	})
}

func (r *run) keep(p *program, name string, describe func() (opencl.Source, error)) (*opencl.Program, error) {
	p.mu.Lock()
	built, known := p.built[name]
	p.mu.Unlock()
	if known {
		return built, nil
	}
	defer r.compiled(time.Now())
	source, err := describe()
	if err != nil {
		return nil, err
	}
	built, err = r.acc.Build(r.ctx, source)
	if rejected, ok := errors.AsType[*opencl.BuildError](err); ok {
		err = &Failure{Code: Build, Scope: ScopeDevice, Message: cmp.Or(buildlog.Rewrite(rejected.Log, source.Code, p.source.Headers), rejected.Err.Error())}
	} else if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if other := p.built[name]; other != nil {
		built.Release()
		return other, nil
	}
	p.built[name] = built
	return built, err
}

// resolveTypes returns the type of every name in the kernels' signatures, and
// for a pointer of what it points to.
func (r *run) resolveTypes(p *program, kernels map[string]*opencl.Kernel) (map[string]ctype.Type, error) {
	types, byValue := map[string]ctype.Type{}, map[string]bool{}
	var queries []ctype.Query
	for _, k := range kernels {
		for _, param := range k.Params {
			if !param.Pointer() && param.Space != opencl.SpacePrivate {
				continue // an image
			}
			name := pointee(param)
			byValue[name] = byValue[name] || !param.Pointer()
			if _, seen := types[name]; seen {
				continue
			}
			t, builtin := ctype.Builtin(name)
			if types[name] = t; !builtin {
				queries = append(queries, ctype.Query{Name: name, Sized: true})
			}
		}
	}
	if queries == nil {
		return types, nil
	}
	slices.SortFunc(queries, func(a, b ctype.Query) int { return strings.Compare(a.Name, b.Name) })
	answers, err := r.probe(p, "probe", queries)
	if answers == nil && (err == nil || errors.As(err, new(*Failure))) {
		// A pointer may be to an incomplete type.
		for i := range queries {
			queries[i].Sized = byValue[queries[i].Name]
		}
		answers, err = r.probe(p, "probe without sizes", queries)
	}
	if failure := new(*Failure); errors.As(err, failure) {
		return nil, &Failure{Code: Build, Scope: ScopeDevice, Message: "the compiler could not be asked about the kernels' parameter types: " + (*failure).Message}
	} else if answers == nil {
		return nil, errors.Join(errors.New("asking the compiler about types failed"), err)
	}
	for i, q := range queries {
		types[q.Name] = ctype.Answer(q.Name, answers[i*ctype.AnswerSize:])
	}
	return types, nil
}

func pointee(p opencl.Param) string { return strings.TrimSpace(strings.TrimSuffix(p.Type, "*")) }

func (r *run) probe(p *program, name string, queries []ctype.Query) ([]byte, error) {
	built, err := r.build(p, name, func() (string, string) { return "", ctype.Probe(queries) })
	if built == nil {
		return nil, err
	}
	defer r.compiled(time.Now())
	kernel, err := built.Kernel(ctype.ProbeKernel)
	if err != nil {
		return nil, err
	}
	lease, err := r.pool.Acquire(r.ctx, r.props)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	q := lease.Queue()
	out, err := opencl.Alloc[byte](r.ctx, q, len(queries)*ctype.AnswerSize, opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	defer out.Release()
	if err := q.Launch(kernel, opencl.Global(1), []opencl.Arg{out.Arg()}, opencl.Sync{}); err != nil {
		return nil, fmt.Errorf("asking the compiler about types: %w", err)
	}
	return out.Read(r.ctx, q)
}
