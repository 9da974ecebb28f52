package executor

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// check does for every job what its launches would check, without launching.
func (r *run) check() error {
	p := newChunk(r, nil)
	defer p.release()
	for _, l := range slices.Backward(r.todo) {
		r.recorder.result.ReadOnly = l.programGroup.program.readOnly
		for l.count > 0 {
			p.begin(l.cut(min(l.count, threshold.CheckChunkJobs)), nil)
			for _, last := range []bool{false, true} {
				p.dryRun(l.programGroup.schedule.Tasks, p.all, last)
			}
			r.fail(p.failures...)
		}
		if r.req.Explain && r.recorder.result.Sharing == nil {
			if err := r.explainSharing(l.programGroup); err != nil {
				return err
			}
		}
	}
	return nil
}

// dryRun evaluates the launches of the first or the last pass of every loop. It
// passes over what depends on the device's data. With no device, evaluating has no errors.
func (p *chunk) dryRun(tasks []graph.Task, all []int, last bool) {
	for _, t := range tasks {
		n := t.Node
		if n == nil {
			continue
		}
		switch jobs, _ := p.running(nil, n, p.alive(all)); {
		case len(jobs) == 0:
		case n.Kind == graph.StepLet:
			_ = p.let(nil, n, jobs)
		case n.Kind == graph.StepKernel:
			_ = p.launcher.prepare(nil, p.programGroup.program.calls[n.Index], jobs)
		case n.Kind == graph.StepFor && (!last || n.Until == nil):
			r, entering, _ := p.loopsOf(nil, n, jobs)
			entering = slices.DeleteFunc(slices.Clone(entering), func(job int) bool { return r.of(job).Passes == 0 })
			for _, job := range entering {
				pass := int64(0)
				if last {
					pass = r.of(job).Passes - 1
				}
				p.env.Focus(job)
				p.env.Pass(n, r.of(job), pass)
			}
			p.dryRun(t.Body, entering, last)
		}
	}
}

// explainSharing says of each kernel whether jobs share its launches.
func (r *run) explainSharing(f *programGroup) error {
	var calls []*call
	visit(f.schedule.Tasks, func(n *graph.Node) {
		if n.Kind == graph.StepKernel {
			calls = append(calls, f.program.calls[n.Index])
		}
	})
	result := &r.recorder.result
	for _, c := range calls {
		sharing := Sharing{Kernel: c.node.Kernel, Obstacle: f.fusionBlocker(c)}
		if sharing.Obstacle == "" {
			key := wrapperKey{fuse.Shape{Dims: c.node.Dims()}, c.unoptimised}
			set, built := f.program.builtWrappers(key)
			if !built {
				var err error
				if set, err = r.compiler.buildWrappers(f.program, key); err != nil {
					return err
				}
			}
			if set.refusal != "" {
				sharing.Obstacle = c.node.Pos.String() + ": " + set.refusal
			}
		}
		if !slices.Contains(result.Sharing, sharing) {
			result.Sharing = append(result.Sharing, sharing)
		}
	}
	return nil
}
