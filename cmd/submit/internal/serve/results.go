package serve

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/jobs"
)

// results sends a request's outcomes to Python.
type results struct {
	request *request
	ctx     context.Context // after which nothing is sent
	plan    *graph.Plan
	fields  map[string]string // of records, by name
	notes   *tell.Notes
	jobs    int64
	single  bool
	// everything includes the outputs that only tables have.
	everything bool
	// doom is a failure that all jobs still to come would have too.
	doom atomic.Pointer[jobs.Failure]

	mu      sync.Mutex
	report  outdir.Report
	remarks tell.Remarks
	// giveUp, if set, is called in place of sending a first outcome that is a job's own failure.
	giveUp func()
}

func (r *request) newResults(plan *graph.Plan, encodedMeta []byte, jobs int64, notes *tell.Notes) *results {
	res := &results{request: r, ctx: r.ctx, plan: plan, jobs: jobs, notes: notes}
	if slices.ContainsFunc(plan.Outputs(), func(o graph.OutputInfo) bool { return o.Type == graph.Record }) {
		meta, _ := runmeta.Decode(encodedMeta, jobs) // without it, records are opaque
		res.fields = meta.Fields
	}
	return res
}

// take sends an outcome of a run.
func (res *results) take(ctx context.Context, run *jobs.Run, o *jobs.Outcome) (err error) {
	defer panics.Recover(&err)
	r := res.request
	res.mu.Lock()
	defer res.mu.Unlock()
	if res.ctx.Err() != nil {
		return nil
	}
	if res.giveUp != nil && o.Failure != nil && o.Failure.Code != executor.Cancelled && o.Failure.Code != executor.Build {
		res.giveUp()
		return nil
	}
	res.giveUp = nil
	r.say(res.remarks.Add(run, o, res.notes))
	send := r.send
	if r.settled.Add(o.Count) == res.jobs && !res.everything {
		send = r.hold // for the request's last reply
	}
	head := reply{Op: "outputs", First: o.First, Count: o.Count, Jobs: res.jobs, Single: res.single}
	if o.Failure != nil {
		res.report.Add(o)
		if code := o.Failure.Code; code == executor.Cancelled || code == executor.Build && len(res.plan.OptionsDependOn()) == 0 {
			res.doom.Store(o.Failure)
		}
		head.Op, head.Code, head.Text, head.Worker, head.Device = "failed", string(o.Failure.Code), o.Failure.Message, o.Worker, o.Device
		send(head)
		return nil
	}
	var inBody []jobs.Output
	for i, info := range res.plan.Outputs() {
		if info.Format == "" && !res.everything {
			continue
		}
		own := res.describe(info.Name, o.Outputs[i].Array)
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
	r.server.staging.touch()
	if err := useAll(ctx, inBody, nil, func(data [][]byte) { r.send(head, data...) }); err != nil {
		return err
	}
	select {
	case <-r.copied:
	case <-r.ctx.Done():
	}
	return nil
}

func (res *results) describe(name string, a graph.Array) output {
	return output{Name: name, Descr: arrayfile.Descr(a, res.fields[name]), Shape: append([]int{}, a.Shape...)}
}

// useAll is Output.Use for several outputs, whose data it appends.
func useAll(ctx context.Context, outputs []jobs.Output, data [][]byte, use func([][]byte)) error {
	if len(outputs) == 0 {
		use(data)
		return nil
	}
	return outputs[0].Use(ctx, func(own []byte) error { return useAll(ctx, outputs[1:], append(data, own), use) })
}

// sendWholes sends the reductions and the tables.
func (res *results) sendWholes(reducer *jobs.Reducer, tables *outdir.Tables) error {
	r := res.request
	var reductions []jobs.Reduction
	reductions, res.report.Unreduced = reducer.Reductions()
	for i, info := range res.plan.Reductions() {
		if own := reductions[i]; info.Format != "" && own.Data != nil {
			r.hold(reply{Op: "whole", Single: true, Arrays: []output{res.describe(info.Name, own.Array)}}, own.Data)
		}
	}
	for _, info := range res.plan.Tables() {
		columns, err := tables.Columns(r.ctx, info, reductions)
		if err != nil {
			return err
		}
		for _, c := range columns {
			a := c.Numbers
			if c.Texts != nil {
				a = graph.ArrayOf([]byte(strings.Join(append(c.Texts, ""), "\x00")))
			}
			own := res.describe(c.Name, a)
			own.Texts = c.Texts != nil
			r.hold(reply{Op: "whole", Single: true, Table: info.Name, Arrays: []output{own}}, a.Data)
		}
	}
	return nil
}

// finish returns the request's last reply, whose text is about the failed jobs.
func (res *results) finish(given outdir.Given) (reply, error) {
	res.mu.Lock()
	defer res.mu.Unlock()
	res.report.Merge()
	return summarize(res.request.ctx, res.report, res.jobs, &res.remarks, given)
}

func summarize(ctx context.Context, report outdir.Report, jobs int64, remarks *tell.Remarks, given outdir.Given) (done reply, err error) {
	done.Jobs = jobs
	if remarks.Profile != nil {
		done.Profile = tell.Printable(remarks.Profile.Text())
	}
	if len(report.Failures) == 0 {
		return done, report.Unreduced
	}
	text, err := tell.Failures(ctx, given, report.Failures)
	done.Text = tell.Line("%s", tell.Counts(jobs, jobs-report.Failed-report.Cancelled, report.Failed, report.Cancelled)) + text
	if report.Unreduced != nil {
		done.Text += report.Unreduced.Error()
	}
	return done, err
}
