package arrayfile

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// maxValues bounds a list of param values, which is held in memory.
const maxValues = 100_000_000

// ReadValues reads a one-dimensional array as the values of the named param.
func ReadValues(folder, path, key, param string) ([]graph.Value, error) {
	f, err := inspect(path, key, Input{Name: param, Type: graph.Double, Rank: 1, Folder: folder})
	if err != nil {
		return nil, err
	}
	return f.values()
}

// ReadValue reads an array of one element as the value of the named param.
func ReadValue(folder, path, key, param string) (graph.Value, error) {
	f, err := inspect(path, key, Input{Name: param, Type: graph.Double, Rank: -1, Folder: folder})
	if err != nil {
		return graph.Value{}, err
	}
	if f.Array().Len() != 1 {
		return graph.Value{}, f.fail(fmt.Errorf("it has the shape %s, but the param %s takes one element; for a job per value, use --each with one such array", chunks.FormatShape(f.Shape), param))
	}
	values, err := f.Numbers()
	if err != nil {
		return graph.Value{}, err
	}
	return values[0], nil
}

func (f *File) values() ([]graph.Value, error) {
	param := f.input.Name
	switch {
	case len(f.Shape) != max(f.Stars, 1):
		return nil, f.fail(fmt.Errorf("it has the shape %s, but the values of the param %s must have one dimension", chunks.FormatShape(f.Shape), param))
	case f.Array().Len() > maxValues:
		return nil, f.fail(fmt.Errorf("its %d values are past the limit of %d; use a range, or several runs", f.Array().Len(), maxValues))
	}
	return f.Numbers()
}

// Numbers returns all elements, as the values of a param.
func (f *File) Numbers() ([]graph.Value, error) {
	if f.Raw() || !f.from.IsNumber() {
		return nil, f.fail(fmt.Errorf("the values of the param %s must be integers or floats, in a file that says which", f.input.Name))
	}
	list := valueList{values: make([]graph.Value, 0, f.Array().Len())}
	switch f.from.Kind {
	case 'f', 'E':
		list.value = func(bits uint64) graph.Value { return graph.Float(math.Float64frombits(bits)) }
	case 'u':
		f.input.Type, list.value = graph.ULong, graph.Uint
	default:
		f.input.Type, list.value = graph.Long, func(bits uint64) graph.Value { return graph.Int(int64(bits)) }
	}
	_, err := f.WriteTo(&list)
	return list.values, err
}

// NoDouble reports whether a value is an integer that no double equals.
func NoDouble(v graph.Value) bool {
	size := v.Bits
	if v.Kind == graph.KindInt && int64(size) < 0 {
		size = -size
	}
	return !v.IsFloat() && bits.Len64(size)-bits.TrailingZeros64(size) > 53
}

// valueList collects the eight-byte numbers that are written to it.
type valueList struct {
	value   func(bits uint64) graph.Value
	values  []graph.Value
	pending []byte
}

func (l *valueList) Write(p []byte) (int, error) {
	l.pending = append(l.pending, p...)
	rest := l.pending
	for ; len(rest) >= 8; rest = rest[8:] {
		l.values = append(l.values, l.value(binary.LittleEndian.Uint64(rest)))
	}
	l.pending = append(l.pending[:0], rest...)
	return len(p), nil
}
