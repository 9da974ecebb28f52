package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// mostReduced bounds the elements of all of a run's reductions, which are in memory while they are shown.
const mostReduced = 1 << 25

var errTooManyReduced = fmt.Errorf("it is not shown, as the run's reductions have over %s elements", humanize.Comma(mostReduced))

// reductions gathers those of a run.
type reductions struct {
	shapes  []graph.Array // in the order of the plan's
	reducer *jobs.Reducer // nil if there are none, or there is an err
	err     error         // why they are not shown
}

// newReductions returns a run's, given the shapes of one of its jobs.
func newReductions(run *jobs.Run, space *jobs.Space, shapes graph.Group) (_ *reductions, err error) {
	r := &reductions{}
	var elements int64
	for _, info := range space.Plan.Reductions() {
		a := graph.Array{Type: info.Type(), Shape: shapes.Arrays[info.Array].Shape}
		if info.HasRows() {
			a.Shape = slices.Concat([]int{int(space.Axes()[info.Key()].Rows)}, a.Shape)
		}
		r.shapes = append(r.shapes, a)
		elements += a.Len()
	}
	if elements > mostReduced {
		r.err = errTooManyReduced
	} else if r.shapes != nil {
		r.reducer, err = run.NewReducer()
	}
	return r, err
}

// take keeps the error of a file that cannot be read, so that the other outputs are still shown.
func (r *reductions) take(ctx context.Context, o *jobs.Outcome) error {
	if r.reducer == nil {
		return nil
	}
	err := r.reducer.Add(ctx, o)
	if errors.Is(err, jobs.ErrChanged) || errors.Is(err, jobs.ErrOutOfReach) {
		r.reducer, r.err = nil, err
		return nil
	}
	return err
}

// soFar returns each of the plan's reductions. The error is about those that have jobs and no Data, or else about all.
func (r *reductions) soFar() ([]jobs.Reduction, error) {
	none := make([]jobs.Reduction, len(r.shapes))
	if r.reducer == nil {
		return none, r.err
	}
	all, err := r.reducer.Reductions()
	if all == nil {
		return none, err
	}
	return all, err
}

// show returns the tables of reductions, and then the reductions that are files of their own.
func (r *reductions) show(ctx context.Context, space *jobs.Space) (files []file) {
	all, fault := r.soFar()
	// begin returns a file that is made of some reductions, and whether they can all be shown.
	begin := func(name, shapes string, info graph.TableInfo) (file, bool) {
		f := file{Name: name, About: shapes}
		if held := all[info.Columns[0].Index].Jobs; held > 0 {
			f.About += " of " + results.Count(held, "job")
		}
		if info.Over != "" {
			f.About += ", over " + info.Over
		} else if info.By != nil {
			f.About += ", by " + strings.Join(info.By, ", ")
		}
		lacking := slices.ContainsFunc(info.Columns, func(c graph.TableColumn) bool { return all[c.Index].Data == nil })
		if lacking && fault != nil {
			f.Problem = fault.Error()
		}
		if !lacking && info.HasRows() {
			f.setTable(results.ReducedExcerpt(ctx, space, info, all))
		}
		return f, !lacking
	}

	for _, info := range space.Plan.Tables() {
		if !info.HasRows() {
			continue
		}
		var columns []string
		for _, c := range info.Columns {
			columns = append(columns, c.Name+" "+jobs.Describe(r.shapes[c.Index]))
		}
		f, _ := begin(info.Name+".csv", strings.Join(columns, ", "), info)
		files = append(files, f)
	}
	for i, info := range space.Plan.Reductions() {
		if info.Format == "" {
			continue
		}
		alone := graph.TableInfo{Grouping: info.Grouping, Columns: []graph.TableColumn{{Name: info.Name, Index: i}}}
		f, ready := begin(info.Name+"."+info.Format, jobs.Describe(r.shapes[i]), alone)
		if ready {
			f.addReduction(ctx, fmt.Sprintf("reduction-%d", i), all[i].Array, info)
		}
		files = append(files, f)
	}
	return files
}

// addReduction draws one that is large or a picture, and spells out another unless it has a table.
func (f *file) addReduction(ctx context.Context, key string, a graph.Array, info graph.ReductionInfo) {
	small, p := a.Len() <= results.ExcerptWidth, planeOf(a, info.Format)
	if small && f.Table == nil {
		var numbers []string
		for element := range slices.Chunk(a.Data, a.ElementSize()) {
			numbers = append(numbers, results.FormatElement(a.Type.Stored(), element))
		}
		f.Text = strings.Join(numbers, ", ")
	}
	if p.isEmpty() || small && !p.isPicture() {
		return
	}
	drawn, err := p.draw(ctx, jobs.OutputOf(info.Name, a))
	if err != nil {
		f.Problem = err.Error()
		return
	}
	drawn.Key = key
	f.Figures = []figure{drawn}
}
