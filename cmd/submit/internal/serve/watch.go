package serve

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/sweep"
)

// watch does what submit run --watch does, and waits for Python to take note of each update.
func (r *request) watch() (reply, error) {
	options, assignments, _, err := r.given()
	if err != nil {
		return reply{}, err
	}
	if options.ID != "" || options.Transient {
		return reply{}, invalid(errors.New("a watch stores a run for each update, so leave out id and transient"))
	}
	var running *jobs.Run
	wait := r.wait()
	wait.Started = func(run *jobs.Run) { running = run }
	folder := results.Folder{Dir: string(r.order.Path), Overwrite: r.order.Overwrite}
	report, err := folder.Watch(r.ctx, r.server.client, results.Watch{
		Jobs:         sweep.NewWatcher(string(r.order.Folder), r.program.plan, assignments),
		ExitWhenIdle: r.order.Idle.duration(),
		Spec: func(spec jobs.Spec) jobs.Spec {
			spec.Options = options
			return spec
		},
		Updated: func(report results.Report) error {
			running = nil
			_, err := r.ask(reply{Op: "updated", Status: r.statusOf(report), Count: report.Kept})
			return err
		},
	}, wait)
	if running != nil && r.ctx.Err() != nil {
		_ = running.Cancel(context.WithoutCancel(r.ctx)) // Python no longer listens
	}
	done, err := r.written(report, err)
	done.Status = r.statusOf(report)
	return done, err
}

// statusOf counts all the jobs of an update, whether they ran or were kept.
func (r *request) statusOf(report results.Report) *jobs.Status {
	s := jobs.Status{State: jobs.Succeeded, Name: r.program.plan.Graph().Name}
	if report.Run != nil {
		if stored, err := report.Run.Status(r.ctx); err == nil { // somebody may have deleted it
			s = stored
		}
	}
	s.Jobs, s.Done = report.Jobs, report.Done
	return &s
}
