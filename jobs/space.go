package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

type (
	// A Column is one name's values, files or carried texts. Its Item says which of them a job takes.
	Column = table.Column
	// A Subset is some job numbers. A nil one has them all.
	Subset = table.Subset
)

// A Space is all the jobs of a command: what each is given, and the files and table rows that it came from.
// It is stored with a run, so that any machine names the jobs alike. A range of a billion values costs nothing for each.
type Space struct {
	Plan *graph.Plan
	Jobs int64
	// Only is the jobs that run, where an update has left some out.
	Only *Subset
	// Columns has the shared names, then those of Each, then those of Grid. Carried goes with Each.
	Columns, Carried []Column
	// Base is the real path of the folder where files were named.
	Base string
	// Tiles is set where the jobs are tiles. A number that it does not have is no job's.
	Tiles *Tiling

	table  table.Table
	groups []runstore.Groups
	open   *runstore.Run // is set where values lie in the segments of an open run
}

func newSpace(plan *graph.Plan, root *runstore.Root, t table.Table) *Space {
	return &Space{Plan: plan, Jobs: root.Numbered(), Only: root.Only, Columns: t.Columns(), Carried: root.Carried, Base: root.Base, Tiles: root.Tiles, table: t, groups: root.Groups}
}

// Space returns the jobs of a spec, without the checks of each one's values. Its errors are *InvalidError.
func (s Spec) Space() (*Space, error) {
	l, err := s.layOut(graph.Compile)
	if err != nil {
		return nil, err
	}
	return newSpace(l.plan, &l.root, l.table), l.checkAxes()
}

// Space returns the run's jobs or, for one that is still being added to, those so far.
func (r *Run) Space(ctx context.Context) (*Space, error) {
	s := newSpace(r.Plan(), &r.stored.Root, r.stored.Table)
	if !r.stored.Root.Open() {
		return s, nil
	}
	var err error
	s.Jobs, _, err = r.stored.Count(ctx)
	if err != nil || s.Jobs == 0 {
		return s, err
	}
	s.open = r.stored
	// Every job of an open run gives the same names.
	err = s.eachTable(ctx, records.Range{}, func(t table.Table, _ records.Range) error {
		s.Columns = t.Columns()
		return nil
	})
	return s, err
}

// Open reports whether the jobs were added one by one. The Columns then say only which names they give.
func (s *Space) Open() bool { return s.open != nil }

// eachTable visits the tables that have some jobs, each with its part of them.
func (s *Space) eachTable(ctx context.Context, jobs records.Range, visit func(table.Table, records.Range) error) error {
	if s.open == nil {
		return visit(s.table, jobs)
	}
	return s.open.EachSegment(ctx, jobs, func(segment *runstore.Segment) error {
		return visit(segment.Table, segment.Jobs.Overlap(jobs))
	})
}

// checkRuns returns an error unless a job is one of those that run.
func (s *Space) checkRuns(job int64) error {
	switch {
	case job < 0 || job >= s.Jobs:
		return &InvalidError{fmt.Errorf("the run has no job %d: its jobs are 0 to %d", job, s.Jobs-1)}
	case !s.Tiles.Has(job):
		return &InvalidError{fmt.Errorf("the run has no job %d: its smaller arrays have fewer tiles, and leave numbers out", job)}
	case !s.Only.Has(job):
		return &InvalidError{fmt.Errorf("the run is an update, which left out job %d", job)}
	}
	return nil
}

// Single reports whether there is one job, and not a sweep that has one.
func (s *Space) Single() bool {
	return s.Jobs == 1 && !slices.ContainsFunc(s.Columns, func(c Column) bool { return c.Swept })
}

// Values returns what a param was given for count jobs from first on.
func (s *Space) Values(ctx context.Context, param string, first, count int64) (all []graph.Value, _ error) {
	if first < 0 || count < 1 || count > s.Jobs-first {
		return nil, &InvalidError{fmt.Errorf("%d jobs from %d on are not all among the run's %d", count, first, s.Jobs)}
	}
	err := s.eachTable(ctx, span(first, count), func(t table.Table, some records.Range) error {
		values, err := t.Values(ctx, param, some)
		all = append(all, values...)
		return err
	})
	return all, err
}

// Items returns the values in a param's column, each once.
func (s *Space) Items(ctx context.Context, c Column) ([]graph.Value, error) {
	once := s.table.Changed(func(own *Column) bool {
		own.Repeat = 1
		return true
	})
	return once.Values(ctx, c.Name, records.Range{Last: c.Len - 1})
}

// ShapesDiffer reports whether the array of the nth output has several shapes, among the jobs that are known to run and pass their checks.
func (s *Space) ShapesDiffer(ctx context.Context, nth int) (bool, error) {
	if s.Open() || !s.table.Varies(s.Plan.Outputs()[nth].DependsOn) {
		return false, nil
	}
	values, running := s.table, s.Jobs
	if s.Only != nil {
		values.Only, running = s.Only, s.Only.Len()
	}
	var first *graph.Array
	for g, err := range values.Groups(ctx, s.Plan, records.Range{Last: running - 1}) {
		switch {
		case err != nil:
			return false, err
		case g.Err != nil:
		case first == nil:
			first = &g.Outputs[nth]
		case !slices.Equal(first.Shape, g.Outputs[nth].Shape):
			return true, nil
		}
	}
	return false, nil
}

// Stacked returns the inputs whose arrays are cut from one stack.
func (s *Space) Stacked() []Column {
	return slices.DeleteFunc(slices.Clone(s.Columns), func(c Column) bool {
		return !c.IsInput() || !c.Swept || c.Origin.PerJob || s.Open()
	})
}

// Fields returns NumPy's description of the items of an input of records, or nothing.
func (s *Space) Fields(input string) string {
	for _, c := range s.Columns {
		if c.Name == input {
			return c.Origin.Fields
		}
	}
	return ""
}

// Axes returns the rows of the plan's groups, and of each name that a reduction can run over.
func (s *Space) Axes() reduce.Axes {
	if s.Open() {
		return runstore.AxesOf(nil, s.groups, s.Jobs)
	}
	return runstore.AxesOf(s.Columns, s.groups, s.Jobs)
}

// Without returns the jobs of the same command without one of its Axes. They are the rows of a reduction over it.
func (s *Space) Without(name string) *Space {
	axis := s.Columns[slices.IndexFunc(s.Columns, func(c Column) bool { return c.Name == name })]
	narrow := func(c *Column) bool {
		if c.Repeat >= axis.Repeat*axis.Len {
			c.Repeat /= axis.Len
		}
		return c.Name != name
	}
	// Texts that go with the name's own values describe none of the rows.
	carried := slices.DeleteFunc(slices.Clone(s.Carried), func(c Column) bool {
		return axis.Len > 1 && c.Len == axis.Len && c.Repeat == axis.Repeat
	})
	rest := newSpace(s.Plan, &runstore.Root{Jobs: s.Jobs / axis.Len, Carried: carried, Base: s.Base, Tiles: s.Tiles}, s.table.Changed(narrow))
	for i := range rest.Carried {
		narrow(&rest.Carried[i])
	}
	return rest
}
