package executor

import (
	"cmp"
	"fmt"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/traits"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// suitDriver adapts each kernel to what the driver gets wrong. A test runs only
// for a kernel that it bears on.
func (c compiler) suitDriver(p *program) error {
	for _, one := range p.calls {
		if one == nil {
			continue
		}
		for _, suit := range []func(*program, *call) error{c.refuseDropped, c.suitLocals, c.warnOfShortLoops, c.workAround} {
			if err := suit(p, one); err != nil {
				return err
			}
		}
	}
	return nil
}

// drops reports whether the driver would run nothing of a kernel that is built with some options, and give no error.
func (c compiler) drops(call *call, options string) bool {
	return call.traits.HiddenID != nil && c.executor.info.NeedsInlining(options)
}

// refuseDropped fails for a kernel that the user's own options would have the driver drop.
func (c compiler) refuseDropped(p *program, call *call) error {
	if !c.drops(call, p.source.Options) {
		return nil
	}
	cause := call.traits.HiddenID
	message := fmt.Sprintf("%s: with %s this driver would run nothing of %s, as %s; leave that option out", cause.Pos, noOptimising, call.node.Kernel, cause.What)
	return &Failure{Code: Build, Scope: ScopeDevice, Message: message}
}

// suitLocals keeps a kernel's local variables to one work-group, on a driver that
// does so only for those of the kernel that is launched.
func (c compiler) suitLocals(_ *program, call *call) error {
	if call.traits.Local == nil && call.kernel.Kernel.LocalMemory == 0 {
		return nil
	}
	separate, err := c.executor.driver.Passes(c.ctx, drivertest.CalledLocal)
	if err != nil || separate {
		return err
	}
	const what = "it has local variables, which this driver would share between jobs; pass local(...) arguments in their place"
	place := call.node.Pos.String()
	if call.traits.Local != nil {
		place = call.traits.Local.Pos.String()
	}
	call.fusionBlocker = cmp.Or(call.fusionBlocker, place+": "+what)
	call.takesTurns = call.traits.CalledLocal != nil
	return nil
}

// warnOfShortLoops tells of a fault for which there is no cure, and which most loops never meet.
func (c compiler) warnOfShortLoops(p *program, call *call) error {
	if !call.traits.Loops || c.executor.info.Type != opencl.TypeCPU {
		return nil
	}
	passes, err := c.executor.driver.Passes(c.ctx, drivertest.LongLoop)
	if err != nil || passes {
		return err
	}
	p.notes = addNote(p.notes, fmt.Sprintf("%s: this driver ends a kernel's loops early, so %s gives wrong results if they are long; use PoCL on a processor", call.node.Pos, call.node.Kernel))
	return nil
}

// findRisk returns what the driver may miscompile in a kernel, or nil, and the test that shows that.
func (c compiler) findRisk(p *program, call *call) (*traits.Finding, drivertest.Test, error) {
	if c.executor.cfg.NoWorkarounds {
		return nil, drivertest.Test{}, nil
	}
	if risk := call.traits.BranchBarrier; risk != nil {
		passes, err := c.executor.driver.Passes(c.ctx, drivertest.BranchBarrier)
		if err != nil || !passes {
			return risk, drivertest.BranchBarrier, err
		}
	}
	test, risk := drivertest.LocalScalar, call.traits.PlainLocal
	if risk == nil {
		return nil, test, nil
	}
	passes, err := c.executor.driver.Passes(c.ctx, test)
	if err != nil || passes {
		return nil, test, err
	}
	// The fault takes a variable out of local memory, and so shows in the kernel's size. PoCL
	// gives no size for the variables of a kernel that is called, and in versions 5 and 6 for none.
	plain, err := c.unoptimised(p, call)
	if err != nil {
		return nil, test, err
	}
	sized := call.traits.CalledLocal == nil && plain.kernel.Kernel.LocalMemory > 0
	if sized && plain.kernel.Kernel.LocalMemory <= call.kernel.Kernel.LocalMemory {
		return nil, test, nil
	}
	return risk, test, nil
}

// workAround builds a call's kernel without optimising, if the driver may otherwise miscompile it.
func (c compiler) workAround(p *program, call *call) error {
	risk, test, err := c.findRisk(p, call)
	if err != nil || risk == nil {
		return err
	}
	cured, err := c.executor.driver.Passes(c.ctx, test.With(noOptimising))
	if err != nil {
		return err
	}
	problem := fmt.Sprintf("%s: this driver may miscompile %s, as %s", risk.Pos, call.node.Kernel, risk.What)
	if !cured || c.drops(call, noOptimising) {
		return noCure(problem)
	}
	plain, err := c.unoptimised(p, call)
	if err != nil {
		return err
	}
	*call = *plain
	p.notes = addNote(p.notes, problem+builtUnoptimised)
	return nil
}

// unoptimised returns a call's twin whose kernel is built so. After the first, the accelerator has the build at hand.
func (c compiler) unoptimised(p *program, call *call) (*call, error) {
	built, err := c.build(p, variant{unoptimised: true})
	if err != nil {
		return nil, err
	}
	twin := *call
	twin.unoptimised = true
	twin.kernel, err = queues.KernelOf(c.executor.acc, built, call.node.Kernel)
	return &twin, err
}

const builtUnoptimised = "; it is built with " + noOptimising + ", which is slower"

func noCure(problem string) error {
	return &Failure{Code: Build, Scope: ScopeDevice, Message: problem + "; use another driver, or --no-workarounds to run it all the same"}
}
