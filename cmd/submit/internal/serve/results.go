package serve

import (
	"context"
	"strings"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// sender is the results.Sink that turns a request's outcomes into frames.
type sender struct {
	results.Tables
	request *request
	space   *jobs.Space // of the sweep, since Python gets whole arrays
	joiner  *jobs.Joiner
	jobs    int64 // that run, or their tiles
	// looping means that Python takes one job after another, with the outputs that only tables have too.
	looping bool
}

func (s *sender) Begin(ctx context.Context, space *jobs.Space) error {
	s.setSpace(space)
	return s.Tables.Begin(ctx, space)
}

func (s *sender) setSpace(space *jobs.Space) {
	s.space, s.joiner, s.jobs = space.Sweep(), space.NewJoiner(), space.Count()
	s.request.total.Store(space.Only.Below(space.Jobs))
}

func (s *sender) Put(ctx context.Context, o *jobs.Outcome) error {
	if err := s.Tables.Put(ctx, o); err != nil {
		return err
	}
	return s.send(ctx, o)
}

func (s *sender) send(ctx context.Context, o *jobs.Outcome) error {
	whole, err := s.joiner.Add(ctx, o)
	for i := 0; err == nil && i < len(whole); i++ {
		err = s.sendWhole(ctx, whole[i])
	}
	return err
}

func (s *sender) sendWhole(ctx context.Context, o *jobs.Outcome) error {
	r := s.request
	send := r.send
	if r.settled.Load() == s.jobs && !s.looping {
		send = r.hold // for the request's last reply
	}
	if o.Failure != nil {
		send(failed(results.Failure{Job: o.First, Last: o.First + o.Count - 1, Code: o.Failure.Code, Message: o.Failure.Message, Worker: o.Worker, Device: o.Device}))
		return nil //nolint:nilerr // a job's failure is a value
	}
	head := reply{Op: "outputs", First: o.First, Count: o.Count, Jobs: s.space.Jobs, Single: s.space.Single() && !s.looping && r.order.Op != "map"}
	var inBody []jobs.Output
	for i, info := range s.space.Plan.Outputs() {
		if info.Format == "" && (!s.looping || s.space.Plan.Cuts() != nil) {
			continue
		}
		own := s.describe(info.Name, o.Outputs[i].Array)
		own.Listed = info.Measured
		if path, offset, ok := o.Outputs[i].File(); ok {
			own.Memory = &mapped{path, offset}
		} else {
			inBody = append(inBody, o.Outputs[i])
		}
		head.Arrays = append(head.Arrays, own)
	}
	if len(inBody) == len(head.Arrays) {
		return useAll(ctx, inBody, nil, func(data [][]byte) { send(head, data...) })
	}
	r.server.pullPool.touch()
	if err := useAll(ctx, inBody, nil, func(data [][]byte) { r.send(head, data...) }); err != nil {
		return err
	}
	select {
	case <-r.copied:
	case <-r.ctx.Done():
	}
	return nil
}

func failed(f results.Failure) reply {
	return reply{Op: "failed", First: f.Job, Count: f.Last - f.Job + 1, Code: string(f.Code), Text: f.Message, Worker: f.Worker, Device: f.Device}
}

func (s *sender) describe(name string, a graph.Array) output {
	return output{Name: name, Descr: arrayfile.Descr(a, s.space.Fields(name)), Shape: append([]int{}, a.Shape...)}
}

// useAll is Output.Use for several outputs, whose data it appends.
func useAll(ctx context.Context, outputs []jobs.Output, data [][]byte, use func([][]byte)) error {
	if len(outputs) == 0 {
		use(data)
		return nil
	}
	return outputs[0].Use(ctx, func(own []byte) error { return useAll(ctx, outputs[1:], append(data, own), use) })
}

// Commit sends the reductions and the tables, and the jobs that an update left out.
func (s *sender) Commit(ctx context.Context, report *results.Report) error {
	r := s.request
	if err := s.Tables.Commit(ctx, report); err != nil {
		return err
	}
	for _, f := range report.Failures {
		if f.Code != results.Unfinished {
			continue
		}
		if err := s.send(ctx, &jobs.Outcome{First: f.Job, Count: f.Last - f.Job + 1, Failure: &jobs.Failure{Code: f.Code, Message: f.Message}}); err != nil {
			return err
		}
	}
	for i, info := range s.space.Plan.Reductions() {
		if own := s.Reductions[i]; info.Format != "" && own.Data != nil {
			r.hold(reply{Op: "whole", Single: true, Arrays: []output{s.describe(info.Name, own.Array)}}, own.Data)
		}
	}
	for _, info := range s.space.Plan.Tables() {
		columns, err := s.Table(ctx, info.Name)
		if err != nil {
			return err
		}
		for _, c := range columns {
			a := c.Numbers
			if c.Texts != nil {
				a = graph.ArrayOf([]byte(strings.Join(append(c.Texts, ""), "\x00")))
			}
			own := s.describe(c.Name, a)
			own.Texts = c.Texts != nil
			r.hold(reply{Op: "whole", Single: true, Table: info.Name, Arrays: []output{own}}, a.Data)
		}
	}
	return nil
}

// summarize returns a request's last reply, whose text is about the failed jobs.
func (r *request) summarize(report results.Report, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	done := reply{Jobs: report.Jobs, Count: report.Kept}
	if report.Profile != nil {
		done.Profile = tell.Printable(report.Profile.Text())
	}
	if len(report.Failures) == 0 {
		return done, report.Unreduced
	}
	text, err := tell.Failures(r.ctx, &report)
	done.Text = tell.Line("%s", tell.Counts(report.Jobs, report.Done, report.Failed, report.Cancelled)) + text
	if report.Unreduced != nil {
		done.Text += report.Unreduced.Error()
	}
	return done, err
}
