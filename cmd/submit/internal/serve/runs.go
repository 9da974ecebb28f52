package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// transient is a transient run that Python has submitted. Only this Run can read its results.
type transient struct {
	run  *jobs.Run
	read atomic.Bool
	// memories has its inputs, until it is deleted.
	memories []*memory
}

func (r *request) submit() (reply, error) {
	p, own, err := r.jobs()
	if err != nil {
		return reply{}, err
	}
	run, err := p.Submit(r.ctx, own.Spec)
	if err != nil {
		return reply{}, err
	}
	if s := r.server; run.Options().Transient {
		t := &transient{run: run}
		s.mu.Lock()
		for _, m := range r.memories {
			t.memories = append(t.memories, m.retain())
		}
		s.transients[run.ID()] = t
		s.mu.Unlock()
	}
	return r.stored(run, p.Options().Placement), nil
}

func replay(r *request, original *jobs.Run) (reply, error) {
	o := r.order.Options
	run, err := original.Replay(r.ctx, jobs.ReplayOptions{ID: o.ID, Failed: r.order.Failed, Alone: o.Alone, Queue: o.Queue})
	if err != nil {
		return reply{}, err
	}
	return r.stored(run, jobs.Copy), nil
}

// stored answers for a new run that nobody waits for yet.
func (r *request) stored(run *jobs.Run, asked jobs.Placement) reply {
	r.wait().Announce(run, asked)
	if err := r.server.local.Serve(r.ctx, run); err != nil {
		r.say(tell.Note(fmt.Sprintf("the run waits for a worker, since none could start here: %v", err)))
	}
	n, _ := run.Jobs()
	return reply{Run: run.ID(), Jobs: n}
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

// onResults is onRun for a function that reads the results, as only one may those of a transient run.
func onResults(read func(*request, *jobs.Run) (results.Report, error)) func(*request) (reply, error) {
	return onRun(func(r *request, run *jobs.Run) (reply, error) {
		if t := r.server.transient(run.ID()); run.Options().Transient && (t == nil || t.read.Swap(true)) {
			return reply{}, invalid(jobs.ErrTransient)
		}
		return r.summarize(read(r, run))
	})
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

func result(r *request, run *jobs.Run) (results.Report, error) {
	n, _ := run.Jobs()
	defer r.showProgress(n)()
	return results.Collect(r.ctx, run, &sender{request: r}, r.wait())
}

// aheadBytes is how far the results that are sent may be ahead of a loop over them.
const aheadBytes = 8 << 20

// iterate keeps to Python's pace.
func iterate(r *request, run *jobs.Run) (results.Report, error) {
	space, err := run.Space(r.ctx)
	if err != nil {
		return results.Report{}, err
	}
	to := &sender{request: r, looping: true}
	to.setSpace(space)
	var ahead int64
	return results.Follow(r.ctx, run, func(o *jobs.Outcome) error {
		for _, out := range o.Outputs {
			ahead += o.Count * out.Size()
		}
		if err := to.send(r.ctx, o); err != nil || ahead < aheadBytes {
			return err
		}
		ahead = 0
		_, err := r.ask(reply{Op: "pause"})
		return err
	}, r.wait())
}

// save does what submit get does.
func save(r *request, run *jobs.Run) (reply, error) {
	folder := results.Folder{Dir: cmp.Or(string(r.order.Path), run.Options().Folder), Overwrite: r.order.Overwrite}
	if folder.Dir == "" {
		return reply{}, invalid(errors.New("save needs a folder"))
	}
	n, _ := run.Jobs()
	defer r.showProgress(n)()
	return r.written(folder.Save(r.ctx, run, r.wait()))
}

// update does what submit run --update does. As there, Ctrl-C cancels the run, whose results are then written.
func (r *request) update() (reply, error) {
	p, own, err := r.jobs()
	if err != nil {
		return reply{}, err
	}
	var started atomic.Pointer[jobs.Run]
	wait, stopProgress := r.wait(), func() {}
	writing, abort := context.WithCancelCause(r.server.ctx)
	defer abort(nil)
	defer context.AfterFunc(r.ctx, func() {
		if run := started.Load(); run == nil || run.Cancel(writing) != nil {
			abort(context.Cause(r.ctx))
		}
	})()
	wait.Started = func(run *jobs.Run) {
		started.Store(run)
		n, _ := run.Jobs()
		stopProgress = r.showProgress(n)
	}
	folder := results.Folder{Dir: string(r.order.Path), Update: true, Overwrite: r.order.Overwrite, Inputs: own.Lists}
	report, err := folder.Run(writing, r.server.client, p.With(own.Spec), wait)
	stopProgress()
	if err != nil && writing.Err() != nil && !r.server.abandoned() && started.Load() != nil {
		_ = started.Load().Cancel(context.WithoutCancel(writing)) // Python no longer listens
	}
	done, err := r.written(report, err)
	done.Status = &jobs.Status{State: jobs.Succeeded, Name: own.Spec.Graph.Name}
	if err == nil && report.Run != nil {
		*done.Status, err = report.Run.Status(r.ctx)
	}
	return done, err
}

// written is summarize for results that have gone to a folder.
func (r *request) written(report results.Report, err error) (reply, error) {
	for _, f := range report.Failures {
		r.hold(failed(f))
	}
	return r.summarize(report, err)
}
