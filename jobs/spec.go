package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

// listedErrors is how many bad jobs an error names.
const listedErrors = 10

// Spec describes a run. With neither Each nor Grid it has one job.
type Spec struct {
	Graph *graph.Graph
	Set   []Arg // one value each, for all jobs
	Each  []Arg // equally long; one job a row
	Grid  []Arg // each multiplies the jobs, and the last varies fastest
	// Only, if set, is the jobs to run. They keep their numbers, and the inputs of the others are not read.
	Only *Subset
	// Base is the real path of the folder where the files of each Origin were named.
	Base string
	Options

	// tiles keeps a call's tiles as they are, when its files give way to copies in memory.
	tiles *Tiling
}

// Jobs returns how many jobs Each and Grid make, before they are cut into tiles.
func (s Spec) Jobs() (int64, error) {
	_, jobs, err := s.repeats()
	return jobs, err
}

// axes has Each, which is outermost, and then each of Grid.
func (s Spec) axes() [][]Arg {
	return append([][]Arg{s.Each}, slices.Collect(slices.Chunk(s.Grid, 1))...)
}

// repeats returns for how many jobs in a row each axis keeps an item: for all those of the axes inside it.
func (s Spec) repeats() (repeats []int64, jobs int64, _ error) {
	axes := s.axes()
	repeats, jobs = make([]int64, len(axes)), 1
	for i, axis := range slices.Backward(axes) {
		repeats[i] = jobs
		if len(axis) == 0 || axis[0].n < 1 {
			continue
		}
		if axis[0].n > MaxJobs/jobs {
			return nil, 0, fmt.Errorf("the sweep has more jobs than the limit of %d", int64(MaxJobs))
		}
		jobs *= axis[0].n
	}
	return repeats, jobs, nil
}

// Summary is the size of a run.
type Summary struct {
	Jobs        int64
	InputBytes  int64
	OutputBytes int64 // with the partial results of reductions; past a million jobs, estimated from those
}

// Check does all the checks that need no broker and no compiler. Its errors are *InvalidError.
func (s Spec) Check() (Summary, error) {
	l, err := s.layOut(graph.Compile)
	if err != nil {
		return Summary{}, err
	}
	return l.check(context.Background())
}

// Sample returns the first job's params and the shapes of its inputs.
func (s Spec) Sample() (graph.Batch, error) {
	l, err := s.layOut(graph.Compile)
	if err != nil {
		return graph.Batch{}, err
	}
	batches, err := l.table.Describe(context.Background(), records.Range{})
	if err != nil {
		return graph.Batch{}, err
	}
	return batches[0], nil
}

// layout is a Spec as the columns and body of a root.
type layout struct {
	root    runstore.Root
	plan    *graph.Plan
	values  []byte   // the start of the body: the params that are lists
	sources []Source // by column; nil for a param
	parts   [][]Part // by column; nil unless its source has any
	// stacks has, by column, what gives the maps of a mappedSource.
	stacks  map[int]func() ([]*chunks.Stack, error)
	inPlace bool
	size    int64       // of the body
	table   table.Table // has shapes and params, and no inputs' data
	// ungrouped says why the root lacks Groups. That does not keep its jobs from being checked.
	ungrouped error
}

func (s Spec) layOut(compile func(*graph.Graph) (*graph.Plan, error)) (*layout, error) {
	o := s.withDefaults()
	if err := o.check(); err != nil {
		return nil, err
	}
	if s.Graph == nil {
		return nil, &InvalidError{errors.New("the run has no graph")}
	}
	l := &layout{stacks: map[int]func() ([]*chunks.Stack, error){}, root: runstore.Root{
		ID: o.ID, Graph: s.Graph, Base: s.Base,
		Queue: o.Queue, Priority: string(o.Priority), Timeout: o.Timeout, Profile: o.Profile, Alone: o.Alone, Meta: o.Meta,
		Transient: o.Transient, ForFiles: o.ForFiles,
	}}
	var err error
	l.plan, err = compile(s.Graph)
	if err != nil {
		return nil, &InvalidError{err}
	}
	if err := l.addAll(s); err != nil {
		return nil, &InvalidError{err}
	}
	l.ungrouped = l.group()
	return l, nil
}

func (l *layout) addAll(s Spec) (err error) {
	for _, a := range s.Set {
		if a.n > 1 {
			return fmt.Errorf("%s has %d values: sweep it with Each or Grid", a.name, a.n)
		}
		if err := l.add(a, 1, false); err != nil {
			return err
		}
	}
	var repeats []int64
	repeats, l.root.Jobs, err = s.repeats()
	if err != nil {
		return err
	}
	for i, axis := range s.axes() {
		for _, a := range axis {
			if err := l.add(a, repeats[i], true); err != nil {
				return err
			}
			if a.n != axis[0].n {
				return fmt.Errorf("%s has %d values and %s has %d: lists that go together must be equally long", axis[0].name, axis[0].n, a.name, a.n)
			}
		}
	}
	if err := l.cutIntoTiles(s); err != nil {
		return err
	}
	if err := l.choose(s.Only); err != nil {
		return err
	}
	l.setOffsets()
	l.table, err = table.Table{Only: l.root.Only, Tiles: l.root.Tiles}.With(l.root.Columns, records.Inline(l.values), l.size, 0)
	return err
}

// setOffsets puts the inputs one after another in the body.
func (l *layout) setOffsets() {
	l.size = int64(len(l.values))
	for i := range l.root.Columns {
		if c := &l.root.Columns[i]; c.IsInput() {
			c.Offset = l.size
			l.size += c.Size()
		}
	}
}

func (l *layout) add(a Arg, repeat int64, swept bool) error {
	if a.cells != nil {
		l.root.Carried = append(l.root.Carried, Column{Name: a.name, Len: a.n, Repeat: repeat, Swept: swept, Cells: a.cells})
		return nil
	}
	name, err := l.plan.Lookup(a.name)
	if err != nil {
		return err
	}
	if err := a.check(name); err != nil {
		return err
	}
	if slices.ContainsFunc(l.root.Columns, func(c table.Column) bool { return c.Name == a.name }) {
		return fmt.Errorf("%s is given twice", a.name)
	}
	c := table.Column{Name: a.name, Len: a.n, Repeat: repeat, Swept: swept, From: a.from, To: a.to, Origin: a.origin}
	src := a.input()
	switch {
	case src != nil:
		_, common := src.Describe(0)
		for i := range a.n {
			like, origin := src.Describe(i)
			like.Type = name.Input.Type
			c.Push(like)
			if origin != common {
				common = ""
			}
		}
		if common != "" && c.Origin.Names == nil {
			c.Origin.Names = table.Texts{common}
		}
	case len(a.values) == 1:
		c.From, c.To = new(a.values[0]), new(a.values[0])
	case a.values != nil:
		c.Offset = int64(len(l.values))
		float := slices.ContainsFunc(a.values, graph.Value.IsFloat)
		for _, v := range a.values {
			l.values = table.AppendValue(l.values, v, float)
		}
	}
	l.root.Columns, l.sources = append(l.root.Columns, c), append(l.sources, src)
	var parts []Part
	if parted, ok := src.(PartedSource); ok {
		parts = parted.Parts()
	}
	if mapped, ok := src.(mappedSource); ok {
		l.stacks[len(l.parts)] = sync.OnceValues(mapped.Stacks)
	}
	l.parts = append(l.parts, parts)
	return nil
}

// check runs the plan's checks over the jobs, and lists the first few distinct faults.
func (l *layout) check(ctx context.Context) (Summary, error) {
	checked := records.Range{Last: min(l.root.Jobs, threshold.CheckedJobs) - 1}
	var output float64
	var faults []error
	var unlisted int64
	var first *graph.Group // that is sound
	seen := map[string]bool{}
	for g, err := range l.table.Groups(ctx, l.plan, checked) {
		if err != nil {
			return Summary{}, err
		}
		if g.Err == nil {
			first = cmp.Or(first, &g.Group)
			g.Err = l.checkReduced(first, &g.Group)
		}
		if g.Err == nil {
			output += (float64(l.sureBytes(&g.Group)) + l.root.PartialBytes(l.plan, &g)) * float64(g.Count)
			continue
		}
		if len(faults) == listedErrors {
			unlisted += int64(g.Count)
			continue
		}
		files := l.origins(g.Job)
		if same := cmp.Or(files, g.Err.Error()); !seen[same] {
			seen[same] = true
			faults = append(faults, l.blame(g.Job, files, g.Err))
		}
	}
	if unlisted > 0 {
		faults = append(faults, fmt.Errorf("and %d more of the first %d jobs are invalid", unlisted, checked.Count()))
	}
	if faults != nil {
		return Summary{}, &InvalidError{errors.Join(faults...)}
	}
	output *= float64(l.root.Jobs) / float64(checked.Count())
	return Summary{Jobs: l.root.Jobs, InputBytes: l.size, OutputBytes: int64(min(output, 1<<61))}, nil
}

// sureBytes is the size of a job's outputs, without the ranges, which may keep nothing.
func (l *layout) sureBytes(g *graph.Group) (size int64) {
	for i, out := range l.plan.Outputs() {
		if a := g.Outputs[i]; out.Range == nil {
			_, a.Shape = l.plan.Inner(g, i)
			size += a.Size()
		}
	}
	return size
}

// origins names the files that a job's inputs come from.
func (l *layout) origins(job int64) string {
	var names []string
	for i, src := range l.sources {
		if src == nil {
			continue
		}
		if _, origin := src.Describe(l.root.Columns[i].Item(job)); origin != "" {
			names = append(names, l.root.Columns[i].Name+"="+origin)
		}
	}
	return strings.Join(names, ", ")
}

func (l *layout) blame(job int64, files string, err error) error {
	if tiles := l.root.Tiles; tiles != nil {
		files = strings.TrimPrefix(files+", tile "+tiles.Name(job), ", ")
	}
	switch {
	case l.root.Numbered() > 1 && files != "":
		return fmt.Errorf("%w (job %d: %s)", err, job, files)
	case l.root.Numbered() > 1:
		return fmt.Errorf("%w (job %d)", err, job)
	case files != "":
		return fmt.Errorf("%w (%s)", err, files)
	}
	return err
}
