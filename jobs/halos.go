package jobs

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// A Device runs requests, as an executor.Executor and an executor.Process do.
type Device interface {
	Run(context.Context, executor.Request) (*executor.Result, error)
}

// leastWidening is how much wider a halo is tried, at least.
const leastWidening = 16

// CheckHalos runs a few tiles of a sweep's first, middle and last job on a device, and each again with a wider halo along each dimension.
// If that changes an output, a reduction or the length of a table, the halo is too short, and the error is an *InvalidError that names the dimension.
// Otherwise it returns a sentence on what was compared, or nothing for a graph without tiles. It needs no broker.
func (s Spec) CheckHalos(ctx context.Context, device Device) (string, error) {
	s.Only = nil
	l, err := s.layOut(graph.Compile)
	if err != nil || l.root.Tiles == nil {
		return "", err
	}
	c := &haloCheck{layout: l, device: device}
	if err := c.compile(); err != nil {
		return "", err
	}
	const unchecked = "the halos are not checked, since "
	if c.plan == nil {
		return unchecked + "only tables have the results, with a fixed number of rows for each tile", nil
	}
	last := l.root.Numbered()/l.root.Tiles.PerJob - 1
	jobs := slices.Compact([]int64{0, last / 2, last})
	for _, job := range jobs {
		failure, err := c.tryJob(ctx, job)
		switch {
		case err != nil:
			return "", err
		case failure == nil:
		case failure.Code == executor.Invalid || failure.Code == executor.OutOfMemory: // the run's own tiles have other sizes
			return fmt.Sprintf("%sa trial tile%s failed: %s: %s", unchecked, c.ofJob(job), failure.Code, failure.Message), nil
		default:
			return "", &InvalidError{fmt.Errorf("a trial tile%s failed: %s: %s", c.ofJob(job), failure.Code, failure.Message)}
		}
	}
	switch {
	case c.compared == 0 && c.unsteady:
		return unchecked + "the results differ each time that a tile runs", nil
	case c.compared == 0:
		return unchecked + "the steps use neither before() nor after(), and so would count a wider one", nil
	case c.telling == 0:
		return unchecked + "the inputs are blank in all trial tiles", nil
	}
	return fmt.Sprintf("wider halos change nothing in %s of %s", english.Plural(c.telling, "tile", ""), english.Plural(len(jobs), "job", "")), nil
}

type haloCheck struct {
	layout *layout
	device Device
	// plan returns all arrays that can be compared, and names has what the user calls each.
	plan  *graph.Plan
	names []string

	compared int
	telling  int  // tiles that were not blank
	unsteady bool // some result varies by itself
}

// compile makes the plan. Of a table it compares only the length, since its cells may be places that count from the tile's origin.
func (c *haloCheck) compile() (err error) {
	own := c.layout.plan
	g := *own.Graph()
	g.Outputs = nil
	add := func(name, extension, what string) {
		g.Outputs = append(g.Outputs, graph.Text{Text: fmt.Sprintf("_%d%s = %s", len(c.names), extension, what)})
		c.names = append(c.names, name)
	}
	for _, out := range own.Outputs() {
		if out.Cut != nil {
			add(out.Name, "", own.Arrays()[out.Array].Name)
		}
	}
	var reduced []int
	for _, r := range own.Reductions() {
		if !slices.Contains(reduced, r.Array) {
			add(r.Name, ".csv", own.Arrays()[r.Array].Name)
			reduced = append(reduced, r.Array)
		}
	}
	for _, out := range own.Outputs() {
		if out.Measured {
			add("the length of "+out.Range.Text, ".csv", out.Range.Text)
		}
	}
	if g.Outputs != nil {
		c.plan, err = graph.Compile(&g)
	}
	return err
}

// ofJob names a job of the sweep, unless it is the only one.
func (c *haloCheck) ofJob(job int64) string {
	if c.layout.root.Numbered() == c.layout.root.Tiles.PerJob {
		return ""
	}
	return fmt.Sprintf(" of job %d", job)
}

// tryJob tries three tiles of a job of the sweep, and others in place of those that are blank.
func (c *haloCheck) tryJob(ctx context.Context, job int64) (*Failure, error) {
	enough := c.telling + 3
	for _, eighths := range []int{2, 4, 6, 0, 8, 1, 3, 5, 7} {
		if failure, err := c.try(ctx, c.sample(job, eighths)); failure != nil || err != nil || c.telling == enough {
			return failure, err
		}
	}
	return nil, nil
}

// sample returns a tile without a halo, at some eighths of each dimension. It has at most a third of each, so that there is room for halos.
func (c *haloCheck) sample(job int64, eighths int) Tile {
	tiles := c.layout.root.Tiles
	tile := tiles.Tile(job * tiles.PerJob)
	for i, whole := range tile.Whole {
		tile.Count[i] = min(tile.Count[i], (whole+2)/3)
		tile.Start[i] = (whole - tile.Count[i]) * eighths / 8
	}
	return tile
}

// withHalos returns a tile with other halos.
func withHalos(tile Tile, halo []int) Tile {
	tile.Before, tile.After = make([]int, len(halo)), make([]int, len(halo))
	for i, width := range halo {
		tile.Before[i], tile.After[i] = min(width, tile.Start[i]), min(width, tile.Whole[i]-tile.Start[i]-tile.Count[i])
	}
	return tile
}

// try compares a tile's results with those for each wider halo. Those that vary by themselves, as atomic sums of floats do, are left out.
func (c *haloCheck) try(ctx context.Context, tile Tile) (*Failure, error) {
	halo := c.layout.root.Tiles.Extents.Of(tile.Job).Halo
	usual, err := c.run(ctx, withHalos(tile, halo))
	if usual.failure != nil || err != nil {
		return usual.failure, err
	}
	again, err := c.run(ctx, withHalos(tile, halo))
	if again.failure != nil || err != nil {
		return again.failure, err
	}
	if !usual.blank {
		c.telling++
	}
	var short []string
	for nth, cut := range c.layout.plan.Cuts() {
		widened := slices.Clone(halo)
		widened[nth] += max(halo[nth], leastWidening)
		wider, err := c.run(ctx, withHalos(tile, widened))
		if wider.failure != nil || err != nil {
			return wider.failure, err
		}
		for i, out := range c.plan.Outputs() {
			if out.Cut == nil && !cut.HaloKnown {
				continue
			}
			if !bytes.Equal(usual.outputs[i], again.outputs[i]) {
				c.unsteady = true
				continue
			}
			c.compared++
			if !bytes.Equal(usual.outputs[i], wider.outputs[i]) {
				short = append(short, fmt.Sprintf("%s: the halo of %s is too short: %s%s changes when it is %d and not %d",
					cut.Pos, cut.Dim, c.names[i], c.ofJob(tile.Job), widened[nth], halo[nth]))
				break
			}
		}
	}
	if short != nil {
		return nil, &InvalidError{fmt.Errorf("%s\nA halo must cover all that the steps read, one after another, and no result may depend on a tile's size", strings.Join(short, "\n"))}
	}
	return nil, nil
}

// A trial is one run of a tile.
type trial struct {
	outputs [][]byte // a range has just its length
	failure *Failure
	blank   bool // each input that is cut has one value throughout
}

func (c *haloCheck) run(ctx context.Context, tile Tile) (trial, error) {
	l := c.layout
	batches, err := l.table.Describe(ctx, span(tile.Job*l.root.Tiles.PerJob, 1))
	if err != nil {
		return trial{}, err
	}
	b, t := batches[0], trial{blank: true}
	for nth, dim := range l.root.Tiles.Dims {
		b.SetTile(dim, tile.Padded(nth), tile.Origin(nth), tile.Whole[nth], tile.Before[nth], tile.After[nth])
	}
	for _, name := range slices.Sorted(maps.Keys(b.Inputs)) {
		nth := slices.IndexFunc(l.root.Columns, func(c Column) bool { return c.Name == name })
		if b.Inputs[name], err = l.readTile(ctx, nth, tile); err != nil {
			return trial{}, &InvalidError{err}
		}
		t.blank = t.blank && (l.root.Columns[nth].Cut == nil || isUniform(b.Inputs[name]))
	}
	result, err := c.device.Run(ctx, executor.Request{Plan: c.plan, Batches: batches})
	if err != nil {
		return trial{}, err
	}
	defer result.Release()
	for i, a := range result.Parts[0].Outputs {
		if c.plan.Outputs()[i].Range != nil {
			a.Data = fmt.Append(nil, a.Shape[0])
		}
		t.outputs = append(t.outputs, bytes.Clone(a.Data))
	}
	t.failure = result.Parts[0].Failure
	return t, nil
}

func isUniform(a graph.Array) bool {
	return bytes.HasPrefix(a.Data, a.Data[min(a.ElementSize(), len(a.Data)):])
}

// readTile returns a tile of the nth column, from its source.
func (l *layout) readTile(ctx context.Context, nth int, tile Tile) (graph.Array, error) {
	column := &l.root.Columns[nth]
	item := column.Item(tile.Job * l.root.Tiles.PerJob)
	a, start := arrayAt(column, item)
	whole, box := a.Shape, column.Box(tile, a.Shape)
	a.Shape = chunks.ShapeOf(box)
	a.Data = make([]byte, a.Size())
	stack, inStack, err := l.stackOf(nth, item)
	switch {
	case err != nil || len(a.Data) == 0:
		return a, err
	case stack != nil:
		reading := chunks.Reading{Store: chunks.Files{}}
		reading.AddTile(a.Data, stack, inStack, box)
		return a, reading.Run(ctx)
	}
	parts := l.parts[nth]
	if parts == nil {
		parts = []Part{{Size: column.Size(), Data: l.sources[nth]}}
	}
	wanted := &Subset{}
	for first, count := range chunks.Rows(box, whole) {
		wanted.Add(start+first*int64(a.ElementSize()), count*int64(a.ElementSize()))
	}
	_, err = WriteParts(bytes.NewBuffer(a.Data[:0]), cutParts(parts, wanted))
	return a, err
}

// arrayAt returns the type and shape of an input's item, and where it starts among the bytes of all.
func arrayAt(c *Column, item int64) (like graph.Array, start int64) {
	for _, s := range c.Stacks {
		if like = s.Like; item < s.Count {
			break
		}
		item, start = item-s.Count, start+s.Count*like.Size()
	}
	return like, start + item*like.Size()
}
