package jobs

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Device runs requests, as an executor.Executor and an executor.Process do.
type Device interface {
	Run(context.Context, executor.Request) (*executor.Result, error)
}

// leastWidening is how much wider a halo is tried, at least.
const leastWidening = 16

// CheckHalos runs a few tiles of the first job on a device, and each again with a wider halo along each dimension.
// If that changes an output or a reduction, the halo is too short, and the error is an *InvalidError that names the dimension.
// Otherwise it returns a sentence on what was compared, or nothing for a graph without tiles. It needs no broker.
func (s Spec) CheckHalos(ctx context.Context, device Device) (string, error) {
	s.Only = nil
	l, err := s.layOut(graph.Compile)
	if err != nil || l.root.Tiles == nil {
		return "", err
	}
	c := &haloCheck{layout: l, device: device, halo: l.root.Tiles.Extents[0].Halo}
	if err := c.compile(); err != nil {
		return "", err
	}
	if c.plan == nil {
		return "the halos are not checked, since only tables have the results", nil
	}
	for quarter := 1; quarter <= 3; quarter++ { // the middle may be blank
		failure, err := c.try(ctx, c.sample(quarter))
		switch {
		case err != nil:
			return "", err
		case failure == nil:
		case failure.Code == executor.Invalid || failure.Code == executor.OutOfMemory: // the run's own tiles have other sizes
			return fmt.Sprintf("the halos are not checked, since a trial tile failed: %s: %s", failure.Code, failure.Message), nil
		default:
			return "", &InvalidError{fmt.Errorf("a trial tile failed: %s: %s", failure.Code, failure.Message)}
		}
	}
	if c.compared == 0 {
		return "the halos are not checked, since the results differ each time that a tile runs", nil
	}
	return "wider halos change nothing in three tiles", nil
}

type haloCheck struct {
	layout *layout
	device Device
	halo   []int
	// plan returns all arrays that can be compared, and names has what the user calls each.
	plan     *graph.Plan
	names    []string
	compared int
}

// compile makes the plan. It leaves out tables, which may have places that count from the tile's origin.
func (c *haloCheck) compile() (err error) {
	own := c.layout.plan
	g := *own.Graph()
	g.Outputs = nil
	for _, out := range own.Outputs() {
		if out.Cut != nil {
			g.Outputs = append(g.Outputs, graph.Text{Text: fmt.Sprintf("_%d = %s", len(c.names), own.Arrays()[out.Array].Name)})
			c.names = append(c.names, out.Name)
		}
	}
	var reduced []int
	for _, r := range own.Reductions() {
		if !slices.Contains(reduced, r.Array) {
			g.Outputs = append(g.Outputs, graph.Text{Text: fmt.Sprintf("_%d.csv = %s", len(c.names), own.Arrays()[r.Array].Name)})
			c.names, reduced = append(c.names, r.Name), append(reduced, r.Array)
		}
	}
	if g.Outputs != nil {
		c.plan, err = graph.Compile(&g)
	}
	return err
}

// sample returns a tile without a halo, at some quarters of each dimension. An array that is one tile still gets cuts.
func (c *haloCheck) sample(quarters int) Tile {
	tile := c.layout.root.Tiles.Tile(0)
	for i, whole := range tile.Whole {
		if tile.Count[i] == whole {
			tile.Count[i] = (whole + 2) / 3
		}
		tile.Start[i] = (whole - tile.Count[i]) * quarters / 4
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
	usual, failure, err := c.run(ctx, withHalos(tile, c.halo))
	if failure != nil || err != nil {
		return failure, err
	}
	again, failure, err := c.run(ctx, withHalos(tile, c.halo))
	if failure != nil || err != nil {
		return failure, err
	}
	var short []string
	for nth, cut := range c.plan.Cuts() {
		halo := slices.Clone(c.halo)
		halo[nth] += max(halo[nth], leastWidening)
		wider, failure, err := c.run(ctx, withHalos(tile, halo))
		if failure != nil || err != nil {
			return failure, err
		}
		for i, out := range c.plan.Outputs() {
			if !bytes.Equal(usual[i], again[i]) || out.Cut == nil && !cut.HaloKnown {
				continue
			}
			c.compared++
			if !bytes.Equal(usual[i], wider[i]) {
				short = append(short, fmt.Sprintf("%s: the halo of %s is too short: %s changes when it is %d and not %d", cut.Pos, cut.Dim, c.names[i], halo[nth], c.halo[nth]))
				break
			}
		}
	}
	if short != nil {
		return nil, &InvalidError{fmt.Errorf("%s\nA halo must cover all that the steps read, one after another, and no result may depend on a tile's size", strings.Join(short, "\n"))}
	}
	return nil, nil
}

// run returns the bytes of each output of a tile.
func (c *haloCheck) run(ctx context.Context, tile Tile) (outputs [][]byte, _ *Failure, _ error) {
	l := c.layout
	batches, err := l.table.Describe(ctx, records.Range{})
	if err != nil {
		return nil, nil, err
	}
	b := batches[0]
	for nth, dim := range l.root.Tiles.Dims {
		b.SetTile(dim, tile.Padded(nth), tile.Origin(nth), tile.Whole[nth], tile.Before[nth], tile.After[nth])
	}
	for _, name := range slices.Sorted(maps.Keys(b.Inputs)) {
		nth := slices.IndexFunc(l.root.Columns, func(c Column) bool { return c.Name == name })
		if b.Inputs[name], err = l.readTile(ctx, nth, tile); err != nil {
			return nil, nil, &InvalidError{err}
		}
	}
	result, err := c.device.Run(ctx, executor.Request{Plan: c.plan, Batches: batches})
	if err != nil {
		return nil, nil, err
	}
	defer result.Release()
	for _, a := range result.Parts[0].Outputs {
		outputs = append(outputs, bytes.Clone(a.Data))
	}
	return outputs, result.Parts[0].Failure, nil
}

// readTile returns a tile of the first array of the nth column, from its source.
func (l *layout) readTile(ctx context.Context, nth int, tile Tile) (graph.Array, error) {
	column := &l.root.Columns[nth]
	a := column.Stacks[0].Like
	whole, box := a.Shape, column.Box(tile, a.Shape)
	a.Shape = chunks.ShapeOf(box)
	a.Data = make([]byte, a.Size())
	stack, err := l.firstStack(nth)
	switch {
	case err != nil || len(a.Data) == 0:
		return a, err
	case stack != nil:
		reading := chunks.Reading{Store: chunks.Files{}}
		reading.AddTile(a.Data, stack, 0, box)
		return a, reading.Run(ctx)
	}
	parts := l.parts[nth]
	if parts == nil {
		parts = []Part{{Size: column.Size(), Data: l.sources[nth]}}
	}
	wanted := &Subset{}
	for first, count := range chunks.Rows(box, whole) {
		wanted.Add(first*int64(a.ElementSize()), count*int64(a.ElementSize()))
	}
	_, err = WriteParts(bytes.NewBuffer(a.Data[:0]), cutParts(parts, wanted))
	return a, err
}
