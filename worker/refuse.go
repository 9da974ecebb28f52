package worker

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// compilerVariables start the names of the variables that can change what a driver's compiler accepts.
var compilerVariables = []string{"POCL_", "AMD_OCL_", "IGC_", "RUSTICL_", "OverrideDefaultFP64Settings"}

// classOf is the same for devices that would refuse the same jobs.
func classOf(info opencl.Info, cfg executor.Config, environment []string) string {
	prefixes := slices.Concat(compilerVariables, cfg.DriverEnv)
	settings := slices.DeleteFunc(slices.Sorted(slices.Values(environment)), func(variable string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	info.ID, info.PCI, info.ClockMHz, info.ComputeUnits = "", "", 0, 0
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, info, cfg.MemoryLimit, cfg.NoWorkarounds, settings, records.Format)))
}

func isRefusal(p executor.Part) bool {
	return p.Failure != nil && p.Failure.Scope == executor.ScopeDevice
}

func allRefused(result *executor.Result) bool {
	return !slices.ContainsFunc(result.Parts, func(p executor.Part) bool { return !isRefusal(p) })
}

// passOnSight passes on a batch that begins with more of the jobs that this
// device has refused. It then neither fetches inputs for nothing, nor cuts a
// run whose cost it cannot measure. It reports whether it has ended the claim.
func (b *batch) passOnSight() (ended bool, err error) {
	if !b.estimate.refused.Load() {
		return false, nil
	}
	elsewhere, err := b.claim.Elsewhere(b.ctx)
	if err != nil {
		return true, b.act(b.ruleOn(err))
	}
	if !elsewhere {
		return false, nil
	}
	req := b.request(nil)
	req.CheckOnly = true
	req.Batches, err = b.claim.Describe(b.ctx, threshold.SampledJobs)
	if err != nil {
		return true, b.act(b.ruleOn(err))
	}
	r := b.execute(req)
	defer r.release()
	switch {
	case r.verdict == refuse && allRefused(r.result):
		return true, b.pass(r.result)
	case r.verdict == handBack, r.verdict == heal:
		return true, b.act(r)
	}
	return false, nil
}

// refuse ends a batch with jobs that this class of device cannot run. They fail only if no class can.
func (b *batch) refuse(r ruling) error {
	elsewhere, err := b.claim.Elsewhere(b.ctx)
	if err != nil {
		return b.act(b.ruleOn(err))
	}
	first := !b.estimate.refused.Swap(true)
	if first && elsewhere {
		b.log().Info("leaving jobs to other kinds of device", "code", r.failure.Code, "error", r.failure.Message)
	}
	switch {
	case int64(r.result.Jobs()) < b.jobs.Count(): // its stream ended early
		return b.split(divide(b.jobs, 2))
	case elsewhere && allRefused(r.result):
		return b.pass(r.result)
	case elsewhere:
		return b.split(apart(b.jobs, r.result.Parts))
	case b.claim.RefusedThrough() < b.jobs.Last: // an earlier class looked only at the first jobs
		return b.split(divide(b.jobs, threshold.SplitBatches))
	}
	return b.complete(r)
}

func (b *batch) pass(result *executor.Result) error {
	b.trace.passed = true
	return b.claim.Refuse(b.storing, result)
}

// apart cuts jobs wherever a refused part meets another, or evenly if that is too often.
func apart(jobs records.Range, parts []executor.Part) []records.Range {
	var pieces []records.Range
	next := jobs.First
	for i, p := range parts {
		if i == 0 || isRefusal(p) != isRefusal(parts[i-1]) {
			pieces = append(pieces, records.Range{First: next})
		}
		next += int64(p.Count)
		pieces[len(pieces)-1].Last = next - 1
	}
	if len(pieces) > threshold.SplitBatches {
		return divide(jobs, threshold.SplitBatches)
	}
	return pieces
}
