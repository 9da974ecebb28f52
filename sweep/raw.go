package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// shapeRawFiles gives each .bin the shape that the rest of the command implies.
func shapeRawFiles(plan *graph.Plan, columns []*column) error {
	inputs := slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return c.files == nil })
	// Once a file has a shape, it binds dimensions for those of a higher rank.
	slices.SortStableFunc(inputs, func(a, b *column) int { return cmp.Compare(a.Input.Rank, b.Input.Rank) })
	var faults []error
	for _, c := range inputs {
		files := c.files.files
		own := make([]error, len(files))
		for i, f := range files {
			if !f.Raw() {
				continue
			}
			shape, err := c.rawShape(plan, int64(f.Shape[0]), known(columns, c, int64(i)))
			if err != nil {
				own[i] = fmt.Errorf("%s: %w", f, err)
			} else {
				own[i] = c.setShape(plan, i, shape)
			}
		}
		faults = append(faults, c.leaveOut(own, sumUp(own, func(i int) string { return files[i].Path }, nil)))
	}
	return errors.Join(faults...)
}

func (c *column) rawShape(plan *graph.Plan, items int64, known map[string]graph.Value) ([]int, error) {
	if !c.files.stacked {
		return plan.RawShape(c.Name, items, known)
	}
	shape, err := plan.RawShape(c.Name, -1, known)
	if err != nil {
		return nil, fmt.Errorf("its length counts the jobs, so every dimension of %s must be given: %w", c.Name, err)
	}
	row := graph.Array{Shape: shape}.Len()
	if row < 1 || items%row != 0 {
		return nil, fmt.Errorf("its %d elements are not a whole number of arrays of the shape %s", items, chunks.FormatShape(shape))
	}
	return append([]int{int(items / row)}, shape...), nil
}

// known collects the values that hold for every job which takes the given row of
// a column or, without one, for the first job.
func known(columns []*column, of *column, row int64) map[string]graph.Value {
	values := map[string]graph.Value{}
	for _, c := range columns {
		at := int64(0)
		switch {
		case c == of:
			continue
		case of == nil || c.count == 1 || c.files != nil && c.files.stacked:
		case c.Mode == Each && of.Mode == Each && !of.files.stacked && row < c.count:
			at = row
		default:
			continue
		}
		if c.value != nil {
			values[c.Name] = c.value(at)
		} else if c.files != nil {
			for axis, size := range c.files.shapes[c.files.fileOf(at)] {
				// A value that was typed wins, so that the disagreement is blamed on the file.
				if name := c.Input.Dims[axis]; name != "" && !values[name].Valid() {
					values[name] = graph.Int(int64(size))
				}
			}
		}
	}
	return values
}
