package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

// AddBatch is Add for consecutive jobs whose values lie side by side, and returns the
// number of the first. Their names count as given in alphabetical order.
func (w *Writer) AddBatch(ctx context.Context, b graph.Batch) (int64, error) {
	args, err := firstJob(b)
	if err != nil {
		return 0, &InvalidError{err}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	size, err := w.check(args)
	if err != nil {
		return 0, &InvalidError{err}
	}
	columns, err := w.columnsOf(b)
	if err != nil {
		return 0, &InvalidError{err}
	}
	return w.add(ctx, args, columns, int64(b.Count), size*int64(b.Count), min(w.limit, threshold.OwnSegmentBytes))
}

// firstJob returns the values of a batch's first job, if its columns are as long as they should be and have only numbers.
func firstJob(b graph.Batch) (args []Arg, err error) {
	if b.Count < 1 {
		return nil, fmt.Errorf("a batch has %d jobs", b.Count)
	}
	if len(b.Repeats) > 0 {
		return nil, errors.New("an open run takes a batch without Repeats")
	}
	for name, values := range b.Params {
		if len(values) != 1 && len(values) != b.Count {
			return nil, fmt.Errorf("%s has %d values for %d jobs", name, len(values), b.Count)
		}
		if err := checkValues(name, values); err != nil {
			return nil, err
		}
		args = append(args, Param(name, values[0]))
	}
	for name, a := range b.Inputs {
		size, have := a.Size(), int64(len(a.Data))
		if size < 0 || have != size && (have%int64(b.Count) != 0 || have/int64(b.Count) != size) {
			return nil, fmt.Errorf("%s has %d bytes for %d jobs of %v%v", name, have, b.Count, a.Type, a.Shape)
		}
		a.Data = a.Data[:size]
		args = append(args, Input(name, a))
	}
	slices.SortStableFunc(args, func(a, b Arg) int { return strings.Compare(a.name, b.name) })
	return args, nil
}

// columnsOf returns the bytes of each field, with a value for every job.
func (w *Writer) columnsOf(b graph.Batch) ([][]byte, error) {
	columns := make([][]byte, len(w.fields))
	for i, f := range w.fields {
		size := int64(table.ValueSize)
		if a, isInput := b.Inputs[f.Name]; isInput {
			columns[i], size = a.Data, a.Size()
		}
		for _, v := range b.Params[f.Name] {
			if err := f.takes(v); err != nil {
				return nil, err
			}
			columns[i] = table.AppendValue(columns[i], v, f.float)
		}
		if int64(len(columns[i])) < size*int64(b.Count) {
			columns[i] = bytes.Repeat(columns[i], b.Count)
		}
	}
	return columns, nil
}
