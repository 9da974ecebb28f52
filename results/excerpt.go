package results

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

const (
	// ExcerptRows is the most rows that an Excerpt has.
	ExcerptRows = 10
	// ExcerptWidth is the most columns that it has of one array.
	ExcerptWidth = 8
)

// An Excerpt is the first rows of a table, for a person to read. Its numbers are written as the table's file has them.
type Excerpt struct {
	Columns []string   `json:"columns"`
	Rows    [][]string `json:"rows"`
	// Given counts the first columns, which say what the jobs were given. The rest are results.
	Given       int  `json:"given"`
	MoreRows    bool `json:"more_rows"`
	MoreColumns bool `json:"more_columns"`
}

// FirstRows keeps what an Excerpt needs of a table of outputs. It reads and holds little, however large the run or its arrays.
type FirstRows struct {
	plan *graph.Plan
	info graph.TableInfo
	kept []keptJob // the lowest that have rows, in order
}

type keptJob struct {
	job    int64
	rows   int
	arrays []graph.Array // by the table's column
}

// NewFirstRows returns one that has no rows yet. The table need not be one of the plan's.
func NewFirstRows(plan *graph.Plan, info graph.TableInfo) *FirstRows {
	return &FirstRows{plan: plan, info: info}
}

// WantsBelow returns the number from which on no job can change the Excerpt.
func (f *FirstRows) WantsBelow() int64 {
	rows := 0
	for _, k := range f.kept {
		rows += k.rows
		if rows > ExcerptRows { // the spare row shows that there are more
			return k.job + 1
		}
	}
	return jobs.MaxJobs
}

// Put takes each outcome once, in any order.
func (f *FirstRows) Put(ctx context.Context, o *jobs.Outcome) error {
	if o.Failure != nil {
		return nil //nolint:nilerr // a job's failure is a value, and gives no row
	}
	for nth := int64(0); nth < o.Count && o.First+nth < f.WantsBelow(); nth++ {
		k, err := f.read(ctx, o, nth)
		if err != nil || k.rows == 0 { // an outcome's jobs all have as many rows
			return err
		}
		f.kept = append(f.kept, k)
		slices.SortFunc(f.kept, func(a, b keptJob) int { return cmp.Compare(a.job, b.job) })
		end := f.WantsBelow()
		f.kept = slices.DeleteFunc(f.kept, func(k keptJob) bool { return k.job >= end })
	}
	return nil
}

// read returns the first rows and columns of an outcome's nth job.
func (f *FirstRows) read(ctx context.Context, o *jobs.Outcome, nth int64) (keptJob, error) {
	k := keptJob{job: o.First + nth, rows: 1}
	for _, c := range f.info.Columns {
		output, ranged := o.Outputs[c.Index].Jobs(nth, 1), f.plan.Outputs()[c.Index].Range != nil
		rows, width := 1, widthOf(output.Array, ranged)
		if ranged {
			rows = min(output.Shape[0], ExcerptRows+1)
			k.rows = rows
		}
		a, err := readCorner(ctx, output, rows, width)
		if err != nil {
			return k, err
		}
		k.arrays = append(k.arrays, a)
	}
	return k, nil
}

// readCorner returns the first columns of the first rows of an array, whose rows have width elements.
func readCorner(ctx context.Context, from jobs.Output, rows, width int) (graph.Array, error) {
	const most = ExcerptWidth + 1 // the spare column shows that there are more
	corner := graph.Array{Type: from.Type.Stored(), Shape: []int{rows, min(width, most)}}
	corner.Data = make([]byte, corner.Size())
	if width <= most {
		return corner, from.ReadInto(ctx, corner.Data)
	}
	whole, kept := int64(width*corner.ElementSize()), int64(most*corner.ElementSize())
	for row := range int64(rows) {
		if err := from.Section(row*whole, kept).ReadInto(ctx, corner.Data[row*kept:][:kept]); err != nil {
			return corner, err
		}
	}
	return corner, nil
}

// Excerpt returns the first rows so far. The space must have all jobs that were put.
func (f *FirstRows) Excerpt(ctx context.Context, space *jobs.Space) (Excerpt, error) {
	var outputs []int
	for _, c := range f.info.Columns {
		outputs = append(outputs, c.Index)
	}
	t := &Tables{space: space, rows: newRows(&memoryFile{}, outputs)}
	for _, k := range f.kept {
		err := t.rows.add(k.job, 1, k.arrays, func(dst []byte, i int, _ int64) error {
			copy(dst, k.arrays[i].Data)
			return nil
		})
		if err != nil {
			return Excerpt{}, err
		}
	}
	if err := t.rows.finish(); err != nil {
		return Excerpt{}, err
	}
	return t.excerpt(ctx, f.info)
}

// ReducedExcerpt returns the first rows of a table of reductions, which need not be one of the plan's.
// It is given all of the plan's reductions, and is empty if one that it needs has no Data.
func ReducedExcerpt(ctx context.Context, space *jobs.Space, info graph.TableInfo, all []jobs.Reduction) (Excerpt, error) {
	t := &Tables{space: space, Reductions: slices.Clone(all)}
	for _, c := range info.Columns {
		r := all[c.Index]
		if r.Data == nil {
			return Excerpt{}, nil
		}
		rowJobs, width := firstWithJobs(r.RowJobs), widthOf(r.Array, true)
		corner, err := readCorner(ctx, jobs.OutputOf(r.Name, r.Array), len(rowJobs), width)
		if err != nil {
			return Excerpt{}, err
		}
		t.Reductions[c.Index] = jobs.Reduction{Array: corner, RowJobs: rowJobs}
	}
	return t.excerpt(ctx, info)
}

// firstWithJobs cuts off the counts of rows' jobs, after one row more than an Excerpt has. Rows without a job are not shown.
func firstWithJobs(rowJobs []int64) []int64 {
	shown := 0
	for row, count := range rowJobs {
		if count > 0 {
			shown++
		}
		if shown > ExcerptRows {
			return rowJobs[:row+1]
		}
	}
	return rowJobs
}

var errEnoughRows = errors.New("the excerpt is full")

func (t *Tables) excerpt(ctx context.Context, info graph.TableInfo) (Excerpt, error) {
	table, err := t.table(info)
	if table == nil || err != nil {
		return Excerpt{}, err
	}
	all := len(table.results)
	table.results = slices.DeleteFunc(table.results, func(c resultColumn) bool { return c.element >= ExcerptWidth })
	e := Excerpt{Columns: table.names(), Given: len(table.given), MoreColumns: len(table.results) < all}
	err = table.eachRow(ctx, table.rows.Blocks, func(r *row) error {
		if len(e.Rows) == ExcerptRows {
			return errEnoughRows
		}
		e.Rows = append(e.Rows, table.texts(r))
		return nil
	})
	if errors.Is(err, errEnoughRows) {
		e.MoreRows = true
		return e, nil
	}
	return e, err
}

// texts returns a row's cells, without what a file adds for the sake of spreadsheets.
func (t *tableBuilder) texts(r *row) (texts []string) {
	for i, c := range r.given {
		if t.given[i].kind == number {
			c.text = c.value.String()
		}
		texts = append(texts, c.text)
	}
	for i, element := range r.results {
		text := ""
		if element != nil {
			text = FormatElement(t.results[i].kind, element)
		}
		texts = append(texts, text)
	}
	return texts
}

// FormatElement writes the element that some bytes start with, as a table's file has it.
func FormatElement(t graph.Type, data []byte) string { return string(appendNumber(nil, t, data)) }
