package differ

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

var sweepModes = map[mode]sweep.Mode{setMode: sweep.Set, eachMode: sweep.Each, gridMode: sweep.Grid, rowsMode: sweep.Rows}

func specOf(c *testCase, dir string) (jobs.Spec, error) {
	values := mapped(c.writeFiles(workspace{dir, dir + "/"}), func(a assignment) sweep.Assignment {
		return sweep.Assignment{Mode: sweepModes[a.mode], Text: a.text}
	})
	g, err := jobfile.Load(filepath.Join(dir, jobFileName))
	if err != nil {
		return jobs.Spec{}, err
	}
	parsed, err := sweep.Parse(must.Get(graph.Compile(g)), values)
	if err != nil {
		return jobs.Spec{}, err
	}
	spec := parsed.Spec
	spec.Alone, spec.Transient = c.alone, c.route.placement == transient
	if c.route.placement == inPlace {
		spec.Placement, spec.Folder = jobs.InPlace, filepath.Join(dir, "out")
	}
	return spec, nil
}

func (f *fleet) runGo(ctx context.Context, c *testCase, dir string) results {
	spec, err := specOf(c, dir)
	if err != nil {
		return results{ending: refused, message: err.Error()}
	}
	run, err := f.client.Submit(ctx, spec)
	if _, invalid := errors.AsType[*jobs.InvalidError](err); invalid {
		return results{ending: refused, message: err.Error()}
	}
	must.Do(err)
	defer func() { must.Do(run.Delete(f.t.Context())) }()

	got := results{ending: succeeded, failures: map[int]string{}, items: map[string]item{}}
	read := got.readStored
	if spec.Transient {
		read = got.readTransient
	}
	reductions, err := read(ctx, run, c)
	if err != nil {
		got.ending, got.message = failed, got.message+err.Error()
	}
	for _, r := range reductions {
		if c.returns(r.Name) && r.Jobs > 0 && r.Data != nil {
			got.items[r.Name] = fromGraph(r.Array)
		}
	}
	return got
}

// returns reports whether a name is an output's, and not a table's or a column's.
func (c *testCase) returns(name string) bool {
	return slices.ContainsFunc(c.outputs, func(o *output) bool { return o.name == name && !o.isTable() })
}

func (r *results) readStored(ctx context.Context, run *jobs.Run, c *testCase) ([]jobs.Reduction, error) {
	for result, err := range run.Results(ctx) {
		if must.Get(result, err).Failure != nil {
			r.fail(result.Job, result.Failure)
			continue
		}
		for _, o := range c.outputs {
			if !o.isTable() && o.contents[0].reduction == "" {
				r.add(o.name, result.Job, result.Output(o.name))
			}
		}
	}
	return run.Reductions(ctx)
}

// readTransient reads each outcome once, for both its arrays and the reductions.
func (r *results) readTransient(ctx context.Context, run *jobs.Run, c *testCase) ([]jobs.Reduction, error) {
	reducer := must.Get(run.NewReducer())
	for outcome, err := range run.Outcomes(ctx) {
		must.Do(reducer.Add(ctx, must.Get(outcome, err)))
		if outcome.Failure != nil {
			for nth := range outcome.Count {
				r.fail(outcome.First+nth, outcome.Failure)
			}
		}
		for _, o := range filtered(outcome.Outputs, func(o jobs.Output) bool { return c.returns(o.Name) }) {
			data := make([]byte, outcome.Count*o.Size())
			must.Do(o.ReadInto(ctx, data))
			for nth := range outcome.Count {
				a := o.Array
				a.Data = data[nth*o.Size():][:o.Size()]
				r.add(o.Name, outcome.First+nth, a)
			}
		}
	}
	return reducer.Reductions()
}

func (r *results) fail(job int64, failure *jobs.Failure) {
	r.ending, r.message = failed, failure.Message
	r.failures[int(job)] += string(failure.Code)
}

func (r *results) add(name string, job int64, a graph.Array) {
	key := itemOfJob(name, int(job))
	if _, twice := r.items[key]; twice {
		key += " again"
	}
	a.Data = slices.Clone(a.Data)
	r.items[key] = fromGraph(a)
}

func itemOfJob(name string, job int) string { return fmt.Sprintf("%s/%d", name, job) }

func fromGraph(a graph.Array) item {
	t := filtered(allTypes, func(t *element) bool { return t.name == a.Type.String() })[0]
	return item{array: array{t, a.Shape, a.Data}}
}

// expectGo has each job's arrays and the reductions. Go makes no tables.
func expectGo(a *answer) results {
	want := results{ending: a.ending(), failures: a.failures(), items: map[string]item{}}
	for _, o := range a.outputs {
		switch c := o.contents[0]; {
		case o.isTable():
		case c.reduction == "":
			want.addEachJob(o.name, a.arraysOf(c))
		case a.reduced[c].typ != nil:
			want.items[o.name] = item{array: a.reduced[c].array}
		}
	}
	return want
}

func (r *results) addEachJob(name string, arrays []array) {
	for job, a := range arrays {
		if a.typ != nil {
			r.items[itemOfJob(name, job)] = item{array: a}
		}
	}
}
