package executor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/threshold"
)

// lightPiece is the time below which waiting for a piece costs a good part of it.
// After such a piece the runner enqueues the next without a wait.
const lightPiece = 400 * time.Microsecond

// A runner takes one piece after another through a workspace. What their jobs have
// done counts only once the workspace has been checked for stray writes.
type runner struct {
	run    *run
	queues *queues.Set
	piece  *piece
	light  bool // the last piece was

	workspace *memory.Workspace // or nil
	unchecked lot               // the jobs that have had it since its last check
	failed    []failedJobs      // of those
	sums      pendingSums       // of those
}

func newRunner(r *run, lease streams.Lease) *runner {
	set := queues.New(r.ctx, r.queues, lease)
	return &runner{run: r, queues: set, sums: pendingSums{}, piece: newPiece(r, set)}
}

// work returns an error that ends the request, and leaves the device idle whatever happens.
func (r *runner) work() (err error) {
	defer func() {
		err = cmp.Or(r.queues.Finish(), err)
		r.leaveWorkspace()
		r.queues.Close()
		r.piece.release()
	}()
	for r.run.ctx.Err() == nil && err == nil {
		jobs, more := r.run.take()
		switch {
		case more:
			err = r.try(jobs)
		case r.unchecked.count > 0:
			err = r.check() // which may put jobs back
		default:
			return nil
		}
	}
	return err
}

// try runs a piece, and has it tried in another way if the device cannot take it so.
func (r *runner) try(jobs lot) error {
	jobs, err := r.enter(jobs)
	before := r.unchecked.count
	if err == nil {
		err = r.execute(jobs)
	}
	lacksMemory, lacksBays := errors.Is(err, opencl.ErrOutOfMemory), errors.Is(err, errNoBays)
	if !lacksMemory && !lacksBays && !errors.Is(err, memory.ErrImage) {
		return err
	}
	// The workspace is in no state to be checked, so the jobs before these run again.
	if err := r.queues.Finish(); err != nil {
		return err
	}
	// These may have joined them, and must not be summed twice.
	if unchecked := r.takeUnchecked(); before > 0 {
		r.run.putBack(unchecked.cut(before))
	}
	r.leaveWorkspace()
	store := r.run.executor.store
	switch {
	case lacksBays:
		jobs.demand.Serial = false
	case jobs.count == 1 && (jobs.exclusive || !lacksMemory):
		r.run.fail(failedJobs{span: jobs.spans[0], failure: r.beyondDevice(jobs, err)})
		return nil
	default:
		store.Trim()
		jobs.exclusive = jobs.count == 1
		jobs.demand.Tight = jobs.exclusive
		jobs.demand.Jobs = (jobs.count + 1) / 2
	}
	jobs.layout = store.Plan(r.run.medium, jobs.demand)
	r.run.putBack(jobs)
	return nil
}

func (r *runner) beyondDevice(job lot, err error) *Failure {
	if errors.Is(err, memory.ErrImage) {
		return failureOf(beyondDevice(err))
	}
	return outOfMemory(fmt.Sprintf("the job needs %s, and the device could not give that of its %s: %v",
		formatBytes(job.spans[0].group.checked.DeviceBytes), formatBytes(r.run.executor.limit), err))
}

// enter gets a workspace for a piece, and returns as many of its jobs as that holds.
func (r *runner) enter(jobs lot) (_ lot, err error) {
	if r.workspace != nil && (r.unchecked.family != jobs.family || !r.workspace.Serves(jobs.layout) || jobs.exclusive) {
		if err := r.check(); err != nil {
			return jobs, err
		}
		r.leaveWorkspace()
	}
	if r.workspace == nil {
		if r.workspace, err = r.run.executor.store.Acquire(r.run.medium, jobs.layout, r.queues, jobs.exclusive); err != nil {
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

func (r *runner) leaveWorkspace() {
	if r.workspace != nil {
		r.workspace.Release()
		r.workspace = nil
	}
}

func (r *runner) execute(jobs lot) error {
	if r.run.executor.reports != nil {
		return r.executeWatched(jobs)
	}
	begun := time.Now()
	read, last, err := r.enqueue(jobs)
	if err != nil {
		return err
	}
	err = r.await(last)
	r.light = r.run.recorder.span("read back", read, jobs.count).Sub(begun) < lightPiece
	return err
}

// enqueue takes a piece up to the reads of its outputs. It returns when those
// began, and whether a check has to follow.
func (r *runner) enqueue(jobs lot) (read time.Time, last bool, err error) {
	p, recorder := r.piece, r.run.recorder
	if runaway := r.run.executor.runaway; runaway != nil {
		r.workspace.OnRunaway(func(stray memory.Stray) { runaway(outOfBounds(jobs, stray)) })
	}
	want := jobs.family.schedule.Queues
	if jobs.each {
		want = max(want, min(jobs.count, r.run.executor.width()))
	}
	r.queues.Grow(want, jobs.family.schedule.Events)

	begun := time.Now()
	p.begin(jobs, r.workspace)
	if err := p.load(r.run.sharedResults()); err != nil {
		return read, false, err
	}
	// Finishing is quicker than making queues wait for each other.
	if err := r.finishIfSeveral(); err != nil {
		return read, false, err
	}
	start := recorder.span("upload", begun, jobs.count)
	if err := cmp.Or(p.walk(jobs.family.schedule.Tasks, p.all), r.finishIfSeveral()); err != nil {
		return read, false, err
	}
	r.queues.Shrink()
	if !r.light {
		if err := r.workspace.Settle(r.queues.Main()); err != nil {
			return read, false, err
		}
	}
	read = recorder.span("run", start, jobs.count)
	// One job is checked at once, so that a failure is its own.
	last = r.workspace.Jobs() == 1 || r.run.drained()
	if last {
		if err := r.workspace.BeginCheck(); err != nil {
			return read, false, err
		}
	}
	if err := p.unload(r.run.results, r.sums); err != nil {
		return read, false, err
	}
	r.unchecked.spans = append(r.unchecked.spans, jobs.spans...)
	r.unchecked.count += jobs.count
	r.failed = append(r.failed, p.failures...)
	recorder.ran(p.launches, p.fusedJobs())
	return read, last, nil
}

func (r *runner) finishIfSeveral() error {
	if r.queues.Len() == 1 {
		return nil
	}
	return r.queues.Finish()
}

// await ends a piece.
func (r *runner) await(check bool) error {
	switch {
	case check:
		return r.check()
	case r.light:
		return nil
	default:
		return r.queues.Finish()
	}
}

func (r *runner) takeUnchecked() lot {
	jobs := r.unchecked
	r.unchecked, r.failed = jobs.with(nil), nil
	clear(r.sums)
	return jobs
}

// check settles the fate of the jobs that have run.
func (r *runner) check() error {
	if r.unchecked.count == 0 {
		return nil
	}
	stray, err := r.workspace.Check()
	if err != nil {
		return err
	}
	if stray == nil {
		r.run.settle(r.failed, r.sums)
		r.takeUnchecked()
		return nil
	}
	jobs := r.takeUnchecked()
	// In a workspace that was idle, the write may be older than these jobs.
	doubtful := r.workspace.Reused() || !r.workspace.Exact() && jobs.count <= threshold.SuspectJobs
	r.leaveWorkspace()
	if doubtful {
		if jobs.count <= threshold.SuspectJobs {
			jobs.demand.Jobs, jobs.demand.Exact = 1, true
			jobs.layout = r.run.executor.store.Plan(r.run.medium, jobs.demand)
		}
		jobs.layout.Fresh = true
		r.run.putBack(jobs)
		return nil
	}
	failure := outOfBounds(jobs, *stray)
	for _, s := range jobs.spans {
		r.run.fail(failedJobs{span: s, failure: failure})
	}
	return nil
}
