package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// resolveShares returns each shared folder by its absolute path, and by its real one where that differs.
func resolveShares(folders []string) (shares []string, err error) {
	for _, folder := range folders {
		absolute, err := filepath.Abs(folder)
		if err != nil {
			return nil, err
		}
		resolved, err := filepath.EvalSymlinks(absolute)
		if err != nil || folder == "" || !isFolder(resolved) {
			return nil, fmt.Errorf("cannot share %q, which is not a folder", folder)
		}
		shares = append(shares, slices.Compact([]string{absolute, resolved})...)
	}
	return shares, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ruleOnFile returns the ruling on a batch that could not read a file. Only the jobs that need a changed file fail.
func (b *batch) ruleOnFile(fault *records.FileError) ruling {
	if errors.Is(fault, files.ErrOutOfReach) {
		b.estimate.missingFile.Store(fault)
		return ruling{verdict: awaitFile}
	}
	failure := &jobs.Failure{Code: executor.InputChanged, Message: fault.Error()}
	if fault.Spooled {
		failure = &jobs.Failure{Code: executor.Invalid, Message: "the run's copy of its input is damaged: " + fault.Error()}
	}
	batch, run := b.claim.AllNeed(fault)
	// In the spool, the fault may be in one block of the file.
	if (!batch || fault.Spooled) && b.jobs.Count() > 1 {
		return ruling{verdict: split, failure: failure}
	}
	part := executor.Part{Count: int(b.jobs.Count()), Failure: failure, Static: run && !fault.Spooled}
	return ruling{verdict: store, failure: failure, result: &executor.Result{Parts: []executor.Part{part}}}
}

// ruleOnChunk returns the ruling on a batch that has a damaged chunk, or a value that does not fit. Only the jobs that need it fail.
func (b *batch) ruleOnChunk(fault *chunks.Error) ruling {
	failure := &jobs.Failure{Code: executor.Invalid, Message: fault.Error()}
	if !fault.OfAll && b.jobs.Count() > 1 {
		return ruling{verdict: split, failure: failure}
	}
	return b.rule(trial{jobs: b.jobs.Count(), failure: failure}, nil)
}

const (
	// lookEvery is how often a waiting batch looks for its file.
	lookEvery = time.Second
	// maxAwaiting bounds the batches that a device holds while they wait.
	maxAwaiting = 256
)

// awaitFile holds a batch until its run's missing file can be reached, and then
// hands it back. Meanwhile the device runs other jobs, and nothing is written.
func (b *batch) awaitFile() error {
	fault := b.estimate.missingFile.Load()
	return b.hold(func(ctx context.Context) {
		if fault != nil {
			b.lookFor(ctx, fault)
		}
	})
}

// passOn hands back a batch whose results have no room, after a pause. A worker that can write in the run's folders may take it.
func (b *batch) passOn() error {
	return b.hold(func(ctx context.Context) { sleep(ctx, lookEvery) })
}

// hold keeps a batch off the device until wait returns, and then hands it back.
func (b *batch) hold(wait func(context.Context)) error {
	d := b.device
	defer d.awaiting.Add(-1)
	if d.awaiting.Add(1) <= maxAwaiting {
		b.slot.leave()
	}
	d.inHand.Add(-1) // a worker that only waits is idle
	defer d.inHand.Add(1)
	b.trace.passed = true
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	defer context.AfterFunc(d.worker.taking, cancel)()
	wait(ctx)
	if b.ctx.Err() != nil {
		return b.claim.Stopped(b.storing, context.Cause(b.ctx))
	}
	b.claim.Release(b.storing)
	return nil
}

// lookFor returns when a file can be reached. One batch of a run looks, and the rest wait for it.
func (b *batch) lookFor(ctx context.Context, fault *records.FileError) {
	if b.estimate.looking.Acquire(ctx, 1) != nil {
		return
	}
	defer b.estimate.looking.Release(1)
	if b.estimate.missingFile.Load() != fault {
		return
	}
	b.log().Warn("the run waits for a file that nobody can reach", "error", fault)
	b.claim.SayAwaiting(fault)
	defer b.claim.SayAwaiting(nil)
	for broker.Sleep(ctx, lookEvery) == nil {
		if b.device.worker.store.Records.Reachable(ctx, b.run.Access, fault) {
			b.estimate.missingFile.Store(nil)
			return
		}
	}
}
