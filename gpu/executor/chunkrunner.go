package executor

import (
	"errors"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/threshold"
)

// lightChunk is the time below which waiting for a chunk costs a good part of it.
// After such a chunk the runner enqueues the next without a wait.
const lightChunk = 400 * time.Microsecond

// A chunkRunner takes one chunk after another through a workspace. What their jobs have
// done counts only once the workspace has been checked for out-of-bounds writes.
type chunkRunner struct {
	run    *run
	queues *queues.Set
	chunk  *chunk
	light  bool // the last chunk was

	workspace *memory.Workspace // or nil
	unchecked sizeGroup         // the jobs that have had it since its last check
	failed    []failedJobs      // of those
}

func newChunkRunner(r *run, lease streams.Lease) *chunkRunner {
	set := queues.New(r.ctx, r.queues, lease)
	return &chunkRunner{run: r, queues: set, chunk: newChunk(r, set)}
}

// work returns an error that ends the request, and leaves the device idle whatever happens.
func (r *chunkRunner) work() (err error) {
	defer func() {
		err = r.queues.FinishAfter(err)
		r.leaveWorkspace()
		r.queues.Close()
		r.chunk.release()
	}()
	for r.run.ctx.Err() == nil {
		jobs, more := r.run.take()
		switch {
		case more:
			err = r.try(jobs)
		case r.unchecked.count > 0:
			err = r.check() // which may put jobs back
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// try runs a chunk, and has it tried in another way if the device cannot take it so.
func (r *chunkRunner) try(jobs sizeGroup) error {
	jobs, err := r.enter(jobs)
	before := r.unchecked.count
	if err != nil {
		return r.retry(jobs, before, err)
	}
	if err := r.execute(jobs); err != nil {
		return r.retry(jobs, before, err)
	}
	return nil
}

// retry plans a chunk anew, or returns err if that is no cure for it. Before the chunk, so many jobs were unchecked.
func (r *chunkRunner) retry(jobs sizeGroup, before int, err error) error {
	lacksMemory, lacksScratchSlots := errors.Is(err, opencl.ErrOutOfMemory), errors.Is(err, errNoScratchSlots)
	if !lacksMemory && !lacksScratchSlots && !errors.Is(err, memory.ErrImage) && !errors.Is(err, memory.ErrPacked) {
		return err
	}
	// The workspace is in no state to be checked, so the jobs before these run again.
	if err := r.queues.Finish(); err != nil {
		return err
	}
	// These may have joined them, and must not run twice.
	if unchecked := r.takeUnchecked(); before > 0 {
		r.run.putBack(unchecked.cut(before))
	}
	r.leaveWorkspace()
	store := r.run.executor.store
	switch {
	case lacksScratchSlots:
		jobs.demand.Serial = false
	case jobs.exclusive && lacksMemory && r.run.executor.totals.GiveWay():
		return fmt.Errorf("%w: reductions have the memory that a job needs", streams.ErrTimeout)
	case jobs.count == 1 && (jobs.exclusive || !lacksMemory):
		r.run.fail(failedJobs{jobRange: jobs.jobRanges[0], failure: r.beyondDevice(jobs, err)})
		return nil
	default:
		store.Trim()
		jobs.exclusive = jobs.count == 1
		jobs.demand.Tight = jobs.exclusive
		jobs.demand.Jobs = (jobs.count + 1) / 2
	}
	jobs.layout = store.Plan(r.run.memoryBackend, jobs.demand)
	r.run.putBack(jobs)
	return nil
}

func (r *chunkRunner) beyondDevice(job sizeGroup, err error) *Failure {
	if !errors.Is(err, opencl.ErrOutOfMemory) {
		return failureOf(beyondDevice(err))
	}
	return outOfMemory(fmt.Sprintf("the job needs %s, and the device could not give that of its %s: %v",
		formatBytes(job.jobRanges[0].group.checked.DeviceBytes), formatBytes(r.run.executor.limit), err))
}

// enter gets a workspace for a chunk, and returns as many of its jobs as that holds.
func (r *chunkRunner) enter(jobs sizeGroup) (_ sizeGroup, err error) {
	if r.workspace != nil && (r.unchecked.programGroup != jobs.programGroup || !r.workspace.Serves(jobs.layout) || jobs.exclusive) {
		if err := r.check(); err != nil {
			return jobs, err
		}
		r.leaveWorkspace()
	}
	if r.workspace == nil {
		if r.workspace, err = r.run.executor.store.Acquire(r.run.memoryBackend, jobs.layout, r.queues, jobs.exclusive); err != nil {
			return jobs, err
		}
		r.unchecked = jobs.with(nil)
	}
	if jobs.count <= r.workspace.Jobs() {
		return jobs, nil
	}
	fitting := jobs.cut(r.workspace.Jobs())
	r.run.putBack(jobs)
	return fitting, nil
}

func (r *chunkRunner) leaveWorkspace() {
	if r.workspace != nil {
		r.workspace.Release()
		r.workspace = nil
	}
}

func (r *chunkRunner) execute(jobs sizeGroup) error {
	if r.run.executor.reports != nil {
		return r.executeWatched(jobs)
	}
	begun := time.Now()
	read, err := r.enqueue(jobs)
	if err != nil {
		return err
	}
	err = r.await()
	r.light = r.run.recorder.addSpan("read back", read, jobs.count).Sub(begun) < lightChunk
	return err
}

// enqueue takes a chunk up to the reads of its outputs, and returns when those began.
func (r *chunkRunner) enqueue(jobs sizeGroup) (read time.Time, err error) {
	p, recorder := r.chunk, r.run.recorder
	if runaway := r.run.executor.runaway; runaway != nil {
		r.workspace.OnRunaway(func(write memory.OutOfBounds) { runaway(outOfBoundsFailure(jobs, write)) })
	}
	want := jobs.programGroup.schedule.Queues
	if jobs.each {
		want = max(want, min(jobs.count, r.run.executor.width()))
	}
	r.queues.Grow(want, jobs.programGroup.schedule.Events)

	begun := time.Now()
	p.begin(jobs, r.workspace)
	if err := p.load(); err != nil {
		return read, err
	}
	// Finishing is quicker than making queues wait for each other.
	if err := r.finishIfSeveral(); err != nil {
		return read, err
	}
	start := recorder.addSpan("upload", begun, jobs.count)
	if err := p.walk(jobs.programGroup.schedule.Tasks, p.all); err != nil {
		return read, err
	}
	if err := r.finishIfSeveral(); err != nil {
		return read, err
	}
	r.queues.Shrink()
	if !r.light {
		if err := r.workspace.Settle(r.queues.Main()); err != nil {
			return read, err
		}
	}
	read = recorder.addSpan("run", start, jobs.count)
	if err := p.unload(r.run.results, r.run.staged); err != nil {
		return read, err
	}
	r.unchecked.jobRanges = append(r.unchecked.jobRanges, jobs.jobRanges...)
	r.unchecked.count += jobs.count
	r.failed = append(r.failed, p.failures...)
	recorder.ran(p.launches, p.fusedJobs())
	return read, nil
}

func (r *chunkRunner) finishIfSeveral() error {
	if r.queues.Len() == 1 {
		return nil
	}
	return r.queues.Finish()
}

// await ends a chunk.
func (r *chunkRunner) await() error {
	switch {
	case r.workspace.Jobs() == 1 || r.run.drained(): // one job is checked at once, so that a failure is its own
		return r.check()
	case r.light:
		return nil
	default:
		return r.queues.Finish()
	}
}

func (r *chunkRunner) takeUnchecked() sizeGroup {
	jobs := r.unchecked
	r.unchecked, r.failed = jobs.with(nil), nil
	return jobs
}

// check settles the fate of the jobs that have run.
func (r *chunkRunner) check() error {
	if r.unchecked.count == 0 {
		return nil
	}
	write, err := r.workspace.Check()
	if err != nil {
		return err
	}
	if write == nil {
		r.run.fail(r.failed...)
		r.takeUnchecked()
		return nil
	}
	jobs := r.takeUnchecked()
	// In a workspace that was idle, the write may be older than these jobs.
	doubtful := r.workspace.Reused() || !r.workspace.Exact() && jobs.count <= threshold.SuspectJobs
	r.leaveWorkspace()
	if doubtful {
		if jobs.count <= threshold.SuspectJobs {
			jobs.demand.Jobs = 1
			jobs.layout = r.run.executor.store.Plan(r.run.memoryBackend, jobs.demand)
		}
		jobs.layout.Fresh = true
		r.run.putBack(jobs)
		return nil
	}
	failure := outOfBoundsFailure(jobs, *write)
	for _, s := range jobs.jobRanges {
		r.run.fail(failedJobs{jobRange: s, failure: failure})
	}
	return nil
}
