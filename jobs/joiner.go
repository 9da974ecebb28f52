package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Joiner puts the outputs of tiles together in memory. It turns the outcomes of a Space into those of its Sweep.
type Joiner struct {
	space   *Space
	joining map[int64]*joining // by the job of the sweep
}

// joining is a job of the sweep that has some of its tiles.
type joining struct {
	Outcome
	data [][]byte // by output
	left int64
	// failed is the lowest number of a tile that has, if there is a Failure.
	failed int64
}

// NewJoiner returns one that has no outcome yet.
func (s *Space) NewJoiner() *Joiner { return &Joiner{space: s, joining: map[int64]*joining{}} }

// Add takes each outcome once, in any order, and returns those of the jobs whose last tile it has.
// A job fails as its first tile that fails. An output that only tables have is left empty.
// Where jobs are not tiles, Add returns just the outcome.
func (j *Joiner) Add(ctx context.Context, o *Outcome) (whole []*Outcome, _ error) {
	tiles := j.space.Tiles
	if tiles == nil {
		return []*Outcome{o}, nil
	}
	for rest := span(o.First, o.Count); rest.Count() > 0; {
		job := rest.First / tiles.PerJob
		first, count := tiles.Jobs(job)
		own := j.joining[job]
		if own == nil {
			own = &joining{Outcome: Outcome{First: job, Count: 1}, left: count}
			j.joining[job] = own
		}
		some := rest.Overlap(span(first, count))
		if err := j.take(ctx, own, o, some); err != nil {
			return nil, err
		}
		if own.left -= some.Count(); own.left == 0 {
			delete(j.joining, job)
			whole = append(whole, own.finish())
		}
		rest.First = first + tiles.PerJob
	}
	return whole, nil
}

// take adds some of an outcome's tiles to their job.
func (j *Joiner) take(ctx context.Context, own *joining, o *Outcome, some records.Range) error {
	if own.Failure != nil && (o.Failure == nil || own.failed < some.First) {
		return nil
	}
	own.Worker, own.Device = o.Worker, o.Device
	if o.Failure != nil {
		failure := *o.Failure
		failure.Message = fmt.Sprintf("the tile %s: %s", j.space.Tiles.Name(some.First), failure.Message)
		own.Failure, own.failed, own.Outputs, own.data = &failure, some.First, nil, nil
		return nil //nolint:nilerr // a job's failure is a value
	}
	for job := some.First; job <= some.Last; job++ {
		for i, part := range o.Outputs {
			if err := j.paste(ctx, own, i, part.Jobs(job-o.First, 1), j.space.Tiles.Tile(job)); err != nil {
				return err
			}
		}
	}
	return nil
}

// paste copies a tile's part of the nth output into the whole.
func (j *Joiner) paste(ctx context.Context, own *joining, nth int, part Output, tile Tile) error {
	axes := j.space.Plan.Outputs()[nth].Cut
	if nth == len(own.Outputs) {
		whole := part.Array
		whole.Shape = []int{0}
		if axes != nil {
			whole.Shape = tile.Place(axes, part.Shape).Whole
		}
		own.Outputs, own.data = append(own.Outputs, Output{Name: part.Name, Array: whole}), append(own.data, make([]byte, whole.Size()))
	}
	if axes == nil {
		return nil
	}
	place := tile.Place(axes, part.Shape)
	if !slices.Equal(place.Whole, own.Outputs[nth].Shape) {
		return fmt.Errorf("the stored tiles of %s do not fit together", part.Name)
	}
	return part.Use(ctx, func(data []byte) error {
		chunks.Paste(own.data[nth], place.Whole, place.Start, data, part.Shape, part.ElementSize())
		return nil
	})
}

func (own *joining) finish() *Outcome {
	for i, out := range own.Outputs {
		out.Data = own.data[i]
		own.Outputs[i] = OutputOf(out.Name, out.Array)
	}
	return &own.Outcome
}
