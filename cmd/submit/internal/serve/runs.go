package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// transient is a transient run that Python has submitted. Only this Run can read its results.
type transient struct {
	run  *jobs.Run
	read atomic.Bool
	// memories has its inputs, until it is deleted.
	memories []*memory
}

func (r *request) submit() (reply, error) {
	var run *jobs.Run
	err := r.inFolder(func() error {
		s, err := r.sweep()
		if err == nil {
			run, err = r.store(s)
		}
		return err
	})
	if err != nil {
		return reply{}, err
	}
	s := r.server
	if run.Options().Transient {
		t := &transient{run: run}
		s.mu.Lock()
		for _, m := range r.memories {
			t.memories = append(t.memories, m.retain())
		}
		s.transients[run.ID()] = t
		s.mu.Unlock()
	}
	if err := s.local.Serve(r.ctx, run); err != nil {
		r.say(tell.Note(fmt.Sprintf("the run waits for a worker, since none could start here: %v", err)))
	}
	n, _ := run.Jobs()
	return reply{Run: run.ID(), Jobs: n}, nil
}

func (s *server) transient(id string) *transient {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transients[id]
}

// onRun makes a handler of a function that needs the run which the order names.
func onRun(use func(*request, *jobs.Run) (reply, error)) func(*request) (reply, error) {
	return func(r *request) (reply, error) {
		if t := r.server.transient(r.order.Run); t != nil {
			return use(r, t.run)
		}
		run, err := r.server.client.Run(r.ctx, r.order.Run)
		if err != nil {
			return reply{}, err
		}
		return use(r, run)
	}
}

func status(r *request, run *jobs.Run) (reply, error) {
	s, err := run.Status(r.ctx)
	return reply{Status: &s}, err
}

func cancel(r *request, run *jobs.Run) (reply, error) { return reply{}, run.Cancel(r.ctx) }

func deleteRun(r *request, run *jobs.Run) (reply, error) {
	s := r.server
	err := run.Delete(r.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.transients[run.ID()]; t != nil {
		for _, m := range t.memories {
			m.release()
		}
		delete(s.transients, run.ID())
	}
	return reply{}, err
}

func result(r *request, run *jobs.Run) (reply, error) {
	n, _ := run.Jobs()
	defer r.showProgress(n)()
	return r.fetch(run, func() (reply, error) { return r.follow(run, true) })
}

func iterate(r *request, run *jobs.Run) (reply, error) {
	return r.fetch(run, func() (reply, error) { return r.follow(run, false) })
}

// save does what submit get does.
func save(r *request, run *jobs.Run) (reply, error) {
	target := outdir.Target{Dir: cmp.Or(string(r.order.Path), run.Options().Folder), Overwrite: r.order.Overwrite}
	if target.Dir == "" {
		return reply{}, invalid(errors.New("save needs a folder"))
	}
	if run.Options().Transient {
		return reply{}, invalid(errors.New("only a stored run can be saved"))
	}
	n, _ := run.Jobs()
	defer r.showProgress(n)()
	return r.fetch(run, func() (_ reply, err error) {
		target.Owners, err = outdir.Owners(r.ctx, run.Client(), run)
		if err != nil {
			return reply{}, err
		}
		ctx, stop, err := r.attend(run)
		if err != nil {
			return reply{}, err
		}
		defer stop()
		var notes tell.Notes
		var remarks tell.Remarks
		report, err := outdir.Fetch(ctx, run, target, func(o *jobs.Outcome) {
			r.say(remarks.Add(run, o, &notes))
			r.settled.Add(o.Count)
		})
		if err != nil {
			return reply{}, err
		}
		for _, f := range report.Failures {
			r.hold(reply{Op: "failed", First: f.Job, Count: f.Last - f.Job + 1, Code: f.Code, Text: f.Message, Worker: f.Worker, Device: f.Device})
		}
		return summarize(ctx, report, report.Jobs, &remarks, jobinfo.NewReader(run).Of)
	})
}

// fetch reads all of a run's results, which starts a stored one's retention.
func (r *request) fetch(run *jobs.Run, read func() (reply, error)) (reply, error) {
	if run.Options().Transient {
		if t := r.server.transient(run.ID()); t == nil || t.read.Swap(true) {
			return reply{}, invalid(jobs.ErrTransient)
		}
		return read()
	}
	done, err := read()
	if err != nil {
		return done, err
	}
	r.say(tell.Fetched(r.ctx, run))
	return done, nil
}

// aheadBytes is how far the results that are sent may be ahead of a loop over them.
const aheadBytes = 8 << 20

// follow sends a run's outcomes. With whole it also sends what is made of all jobs, and without, it keeps to Python's pace.
func (r *request) follow(run *jobs.Run, whole bool) (_ reply, err error) {
	defer panics.Recover(&err) // so that a call still deletes its run
	ctx, stop, err := r.attend(run)
	if err != nil {
		return reply{}, err
	}
	defer stop()
	notes := &tell.Notes{}
	if r.program != nil {
		notes = &r.program.notes
	}
	n, _ := run.Jobs()
	res := r.newResults(run.Plan(), run.Options().Meta, n, notes)
	if whole {
		err = r.sendAll(ctx, run, res)
	} else {
		err = r.sendPaced(ctx, run, res)
	}
	if err != nil {
		return reply{}, cmp.Or(context.Cause(ctx), err)
	}
	res.jobs, _ = run.Jobs()
	return res.finish(jobinfo.NewReader(run).Of)
}

func (r *request) sendPaced(ctx context.Context, run *jobs.Run, res *results) error {
	res.everything = true
	var ahead int64
	for o, err := range run.Outcomes(ctx) {
		if err == nil {
			err = res.take(ctx, run, o)
		}
		if err != nil {
			return err
		}
		for _, out := range o.Outputs {
			ahead += o.Count * out.Size()
		}
		if ahead < aheadBytes {
			continue
		}
		ahead = 0
		if _, err := r.ask(reply{Op: "pause"}); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) sendAll(ctx context.Context, run *jobs.Run, res *results) error {
	// Python needs the number of jobs first, and a Go program may still be adding some.
	if _, sealed := run.Jobs(); !sealed {
		for _, err := range run.Outcomes(ctx) {
			if err != nil {
				return err
			}
		}
		res.jobs, _ = run.Jobs()
	}
	layout, err := outdir.LayoutOf(ctx, run)
	if err != nil {
		return err
	}
	reducer, err := run.NewReducer()
	if err != nil {
		return err
	}
	tables := outdir.NewTables(layout, run.Values)
	res.single = layout.Single()
	for o, err := range run.Outcomes(ctx) {
		if err == nil && o.Failure == nil {
			err = tables.Add(ctx, o)
		}
		if err != nil {
			return err
		}
		if err := errors.Join(reducer.Add(ctx, o), res.take(ctx, run, o)); err != nil {
			return err
		}
	}
	return res.sendWholes(reducer, tables)
}

// attend lends this machine's devices to a run that the request waits for, and watches it until stop is called.
func (r *request) attend(run *jobs.Run) (_ context.Context, stop func(), err error) {
	s := r.server
	needed := true
	if r.order.Run != "" {
		status, err := run.Status(r.ctx)
		if err != nil {
			return nil, nil, err
		}
		needed = !status.State.Final()
	}
	stopHelp := func() {}
	if needed && run.Options().Queue == local.SanitizeQueue {
		stopHelp, err = local.Assist(r.ctx, run, s.local.Config)
	} else if needed {
		err = s.local.Serve(r.ctx, run)
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, fail := context.WithCancelCause(r.ctx)
	stopWatch := s.watch(ctx, run, &r.settled, fail)
	return ctx, func() { stopWatch(); stopHelp(); fail(nil) }, nil
}

const watchEvery = 2 * time.Second

// watch looks at a run whenever nothing has come of it for a while. It starts
// the local worker if the run's own have gone, or else says why the run waits.
func (s *server) watch(ctx context.Context, run *jobs.Run, settled *atomic.Int64, fail func(error)) (stop func()) {
	var before int64
	var reason string
	look := func(ctx context.Context) (err error) {
		defer panics.Recover(&err)
		if now := settled.Load(); now != before {
			before, reason = now, ""
			return nil
		}
		status, unknown := run.Status(ctx)
		if unknown == nil && status.Waiting != "" && status.Waiting != reason {
			reason = status.Waiting
			return s.explainWait(ctx, run)
		}
		return nil
	}
	return repeat(ctx, watchEvery, watchEvery, func(ctx context.Context) {
		if err := look(ctx); err != nil && ctx.Err() == nil {
			fail(err)
		}
	})
}

// explainWait starts the local worker if that ends a run's wait, and otherwise says why it waits.
func (s *server) explainWait(ctx context.Context, run *jobs.Run) error {
	if err := s.local.Serve(ctx, run); err != nil {
		return err
	}
	if status, err := run.Status(ctx); err == nil && status.Waiting != "" {
		s.link.say(0, tell.Line("waiting: %s", status.Waiting))
	}
	return nil
}
