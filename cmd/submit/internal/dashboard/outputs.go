package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// An output gathers what is shown of an array that each job returns, or of a table of those.
type output struct {
	name, about string
	rows        *results.FirstRows // or nil
	drawing     drawing            // or nil
	err         error              // after one, it reads no more: other jobs would fare no better
}

// newOutputs returns a run's, given the shapes of one of its jobs.
func newOutputs(ctx context.Context, space *jobs.Space, job int64, shapes graph.Group) (outputs []*output) {
	plan := space.Plan
	var galleries []*gallery
	for i, info := range plan.Outputs() {
		if info.Format == "" {
			continue
		}
		o := &output{name: info.Name + "." + info.Format, about: describeOutput(space, job, shapes, i) + " " + whose(space, job, i)}
		outputs = append(outputs, o)
		if info.Type == graph.Record {
			continue
		}
		if info.Cut != nil {
			o.drawing, o.err = newMosaic(ctx, space, job, i, shapes.Outputs[i])
			continue
		}
		row := shapes.Outputs[i]
		if info.Range != nil { // each of its items is a row
			row.Shape = row.Shape[1:]
		}
		wide, picture := row.Len() > results.ExcerptWidth, planeOf(shapes.Outputs[i], info.Format).isPicture()
		if !wide || !picture {
			o.rows = results.NewFirstRows(plan, graph.TableInfo{Columns: []graph.TableColumn{{Name: info.Name, Index: i}}})
		}
		if wide || picture && info.Range == nil {
			g := &gallery{output: i, drawn: map[int64]figure{}}
			o.drawing, galleries = g, append(galleries, g)
		}
	}
	for _, g := range galleries {
		g.room = min(max(shownFigures/len(galleries), 1), shownJobs)
	}

	for _, info := range plan.Tables() {
		if info.HasRows() {
			continue
		}
		var columns []string
		for _, c := range info.Columns {
			columns = append(columns, c.Name+" "+describeOutput(space, job, shapes, c.Index))
		}
		varying := slices.IndexFunc(info.Columns, func(c graph.TableColumn) bool { return space.ShapesMayDiffer(c.Index) })
		about := strings.Join(columns, ", ") + " " + whose(space, job, info.Columns[max(varying, 0)].Index)
		outputs = append(outputs, &output{name: info.Name + ".csv", about: about, rows: results.NewFirstRows(plan, info)})
	}
	return outputs
}

// describeOutput writes the type and shape of a job's nth output, with its tiles put together.
func describeOutput(space *jobs.Space, job int64, shapes graph.Group, nth int) string {
	info, a := space.Plan.Outputs()[nth], shapes.Outputs[nth]
	if info.Cut != nil {
		a.Shape = space.Tiles.Tile(job).Place(info.Cut, a.Shape).Whole
	}
	if info.Measured {
		return strings.Replace(jobs.Describe(a), "[", "[up to ", 1)
	}
	return jobs.Describe(a)
}

// whose says which jobs are known to have the shape that one job has in the nth output.
func whose(space *jobs.Space, job int64, nth int) string {
	switch {
	case space.Plan.Outputs()[nth].Cut != nil && space.Sweep().ShapesMayDiffer(nth):
		return "from the tiles of the first array"
	case space.Plan.Outputs()[nth].Cut != nil:
		return "from tiles"
	case space.ShapesMayDiffer(nth):
		return fmt.Sprintf("in job %d", job)
	case space.Tiles != nil:
		return "for each tile"
	}
	return "for each job"
}

// wantsBelow returns the number from which on no job can change what is shown.
func (o *output) wantsBelow() (job int64) {
	if o.err != nil {
		return 0
	}
	if o.rows != nil {
		job = o.rows.WantsBelow()
	}
	if o.drawing != nil {
		job = max(job, o.drawing.wantsBelow())
	}
	return job
}

func (o *output) take(ctx context.Context, space *jobs.Space, outcome *jobs.Outcome) {
	if outcome.Failure != nil || outcome.First >= o.wantsBelow() {
		return
	}
	if o.rows != nil {
		o.err = o.rows.Put(ctx, outcome)
	}
	if o.drawing != nil && o.err == nil {
		o.err = o.drawing.take(ctx, space, outcome)
	}
}

func (o *output) show(ctx context.Context, space *jobs.Space) file {
	f := file{Name: o.name, About: o.about}
	if o.err != nil {
		f.Problem = o.err.Error()
	}
	if o.drawing != nil {
		f.Figures = o.drawing.figures()
	}
	if o.rows != nil {
		f.setTable(o.rows.Excerpt(ctx, space))
	}
	return f
}

func (f *file) setTable(table results.Excerpt, err error) {
	if err != nil {
		f.Problem = err.Error()
		return
	}
	f.Table = &table
}
