package executor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// download checks the guards and puts the outputs in the result's memory.
func (p *piece) download() error {
	if p.mirror != nil {
		if err := cmp.Or(p.main().read(p.mirror, slack, p.laid), p.finish()); err != nil {
			return err
		}
	}
	for i, out := range p.program.plan.Outputs() {
		if err := p.downloadOutput(&p.outputs[i], p.storage(out.Array)); err != nil {
			return err
		}
	}
	damage, err := p.checkGuards()
	if err = cmp.Or(err, p.finish()); err != nil {
		return err
	}
	for array := range p.stores {
		if d := damage(array); d != 0 {
			return p.outOfBounds(array, d)
		}
	}
	return nil
}

func (p *piece) downloadOutput(o *output, array int) error {
	s := &p.stores[array]
	if s.inResult == o || o.Size == 0 {
		return nil
	}
	// Jobs whose outputs lie back to back are fetched together.
	step := p.count
	if o.Guarded() {
		step = 1
	}
	for job := 0; job < p.count; job += step {
		dst, part := o.of(p.results, p.first+job, step), s.Layout
		part.Count, part.Lead = step, s.Offset(job)
		var err error
		switch start := p.now(); {
		case !p.uses[array].written && p.source(array) != nil:
			slab.Repeat(dst, copy(dst, p.cut(job, step).source(array)))
		case s.image != nil:
			err = p.main().readImage(s.image, dst)
		case s.host != nil:
			part.Pack(dst, s.host)
			p.copied(opencl.FromDevice, int64(len(dst)), start)
		default:
			err = p.fetchFromDevice(dst, s.buffer, part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkGuards returns a function that tells, once the queues are done, what
// became of each store's guards.
func (p *piece) checkGuards() (func(array int) slab.Damage, error) {
	if !p.inHost && p.mirror == nil {
		return p.checkOnDevice()
	}
	return func(array int) slab.Damage {
		if s := &p.stores[array]; s.guarded() {
			return s.Check(s.host, slab.PatternFor(array))
		}
		return 0
	}, nil
}

func (p *piece) outOfBounds(array int, d slab.Damage) error {
	// Any name that has stood for this storage may be the one.
	names := []int{array}
	for other, place := range p.schedule.Arrays {
		if place.Used && place.Owner == array && other != array {
			names = append(names, other)
		}
	}
	for known := 0; known < len(names); known++ {
		visit(p.schedule.Tasks, func(n *graph.Node) {
			pair := []int{n.Dst.Array, n.Src.Array}
			if i := slices.Index(pair, names[known]); n.Kind == graph.StepSwap && i >= 0 && !slices.Contains(names, pair[1-i]) {
				names = append(names, pair[1-i])
			}
		})
	}
	infos := p.program.plan.Arrays()
	spelt := make([]string, len(names))
	for i, name := range names {
		spelt[i] = infos[name].Name
	}
	who, where := "a kernel", "past the end of"
	if p.count > 1 {
		who, where = fmt.Sprintf("a kernel of one of these %d jobs", p.count), "outside"
	} else if d == slab.Before {
		where = "before the start of"
	}
	return &Failure{Code: OutOfBounds, Message: fmt.Sprintf("%s: %s wrote %s %s, which has %d elements",
		infos[array].Pos, who, where, strings.Join(spelt, " or "), p.Arrays[array].Len())}
}
