package executor

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// PoCL optimises a launch whose first two sizes fit in 16 bits as if its third size and its offsets did too.

func hasFarOffset(offset [3]int) bool { return slices.Max(offset[:]) >= threshold.WideLaunchItems }

// isFar reports whether a launch breaks that assumption, unless it is wide.
func isFar(sizes *graph.Launch) bool {
	return hasFarOffset(sizes.Offset) || sizes.Global[2] >= threshold.WideLaunchItems
}

// suitLaunch returns the call, or its unoptimised twin if the driver would get a launch
// wrong. It is nil if there is no cure, and the jobs have then failed.
func (l *launcher) suitLaunch(c *call, s fusedLaunch) (*call, error) {
	p := l.chunk
	wide := max(s.cover.Global[0], s.cover.Global[1]) >= threshold.WideLaunchItems
	if !isFar(&s.cover) || wide || p.compiler.executor.cfg.NoWorkarounds {
		return c, nil
	}
	suited, err := l.farCall(farKey{c, hasFarOffset(s.cover.Offset)})
	if err != nil || suited == c {
		return suited, err
	}
	problem := fmt.Sprintf("%s: this driver may miscompile %s, as a narrow launch has an offset or a third size past 16 bits", c.node.Pos, c.node.Kernel)
	if suited == nil {
		p.fail(c.node, noCure(problem), s.jobs...)
		return nil, nil
	}
	p.recorder.note(problem + builtUnoptimised)
	return suited, nil
}

// A farKey is a call, and whether it is the offset or the third size of its launch that is far.
type farKey struct {
	call   *call
	offset bool
}

// farCall asks the driver once for each key.
func (l *launcher) farCall(key farKey) (*call, error) {
	p := l.chunk.programGroup.program
	p.mu.Lock()
	suited, known := p.farCalls[key]
	p.mu.Unlock()
	if known {
		return suited, nil
	}
	err := l.chunk.queues.Compile(func() (err error) {
		suited, err = l.chunk.compiler.buildFarCall(p, key)
		return err
	})
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.farCalls[key] = suited
	return suited, nil
}

func (c compiler) buildFarCall(p *program, key farKey) (*call, error) {
	test := drivertest.DeepLaunch
	if key.offset {
		test = drivertest.FarOffset
	}
	if sound, err := c.executor.driver.Passes(c.ctx, test); err != nil || sound {
		return key.call, err
	}
	if c.drops(key.call, noOptimising) {
		return nil, nil
	}
	if cured, err := c.executor.driver.Passes(c.ctx, test.With(noOptimising)); err != nil || !cured {
		return nil, err
	}
	return c.unoptimised(p, key.call)
}
