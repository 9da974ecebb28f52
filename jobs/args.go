package jobs

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// MaxJobs is the most jobs in one run.
const MaxJobs = records.MaxJobs

// An Arg is the value, or the values, of one param, dimension or input.
type Arg struct {
	name     string
	n        int64
	values   []graph.Value
	from, to *graph.Value
	arrays   arrays
	source   Source
	origin   Origin
	cells    []string
	err      error
}

// Param gives a param or dimension its values.
func Param(name string, values ...graph.Value) Arg {
	return Arg{name: name, n: int64(len(values)), values: values}
}

// Range gives a param the integers from first to last, both included. It takes
// no more room for a billion values than for two.
func Range(name string, first, last graph.Value) Arg {
	a := Arg{name: name, n: int64(last.Bits-first.Bits) + 1, from: &first, to: &last}
	switch {
	case first.IsFloat() || last.IsFloat() || !first.Valid() || !last.Valid():
		a.err = errors.New("a range needs integers")
	case a.n < 1 || a.n > MaxJobs || table.CountFrom(first, a.n-1) != last:
		a.err = fmt.Errorf("the range %v..%v must go up, and have at most %d values", first, last, int64(MaxJobs))
	}
	return a
}

// Linspace gives a param n evenly spaced values from first to last, both included.
func Linspace(name string, first, last float64, n int64) Arg {
	a := Arg{name: name, n: n, from: new(graph.Float(first)), to: new(graph.Float(last))}
	if width := last - first; math.IsNaN(width) || math.IsInf(width, 0) {
		a.err = fmt.Errorf("cannot space values evenly from %v to %v", first, last)
	}
	return a
}

// Input gives an input its arrays, which must have the declared element type.
func Input(name string, each ...graph.Array) Arg {
	return Arg{name: name, n: int64(len(each)), arrays: each}
}

// Stream is Input for arrays that need not fit in memory.
func Stream(name string, src Source) Arg { return Arg{name: name, n: src.Len(), source: src} }

// A Source is a list of arrays whose shapes are known before their data is read.
type Source interface {
	Len() int64
	// Describe returns an array's type and shape, and what errors should call it.
	Describe(i int64) (a graph.Array, origin string)
	// WriteTo writes the data of all arrays, in order.
	io.WriterTo
}

type arrays []graph.Array

func (s arrays) Len() int64 { return int64(len(s)) }

func (s arrays) Describe(i int64) (graph.Array, string) { return s[i], "" }

func (s arrays) WriteTo(w io.Writer) (int64, error) { return WriteParts(w, s.Parts()) }

func (s arrays) Parts() []Part {
	parts := make([]Part, len(s))
	for i := range s {
		parts[i] = Part{Size: int64(len(s[i].Data)), Bytes: s[i].Data}
	}
	return parts
}

// Bounds returns the first and last value of a Range or a Linspace.
func (a Arg) Bounds() (first, last *graph.Value) { return a.from, a.to }

// input returns the arrays of an input, and nil for a param.
func (a *Arg) input() Source {
	if a.arrays != nil {
		return a.arrays
	}
	return a.source
}

// check holds an Arg against what its name stands for.
func (a *Arg) check(name graph.NameInfo) error {
	isInput := a.arrays != nil || a.source != nil
	switch {
	case a.err != nil:
		return fmt.Errorf("%s: %w", a.name, a.err)
	case a.n < 1:
		return fmt.Errorf("%s has no values", a.name)
	case isInput && name.Kind != graph.NameInput:
		return fmt.Errorf("%s takes a number, not an array", a.name)
	case !isInput && name.Kind == graph.NameInput:
		return fmt.Errorf("%s takes an array (%s), not a number", a.name, name.Input.Decl)
	}
	if err := checkValues(a.name, a.values); err != nil {
		return err
	}
	for i := int64(0); a.source != nil && i < a.n; i++ {
		like, _ := a.source.Describe(i)
		if err := checkType(like, name); err != nil {
			return err
		}
	}
	for _, array := range a.arrays {
		if err := checkType(array, name); err != nil {
			return err
		}
		if int64(len(array.Data)) != array.Size() {
			return fmt.Errorf("%s has %d bytes, and %v%v needs %d", a.name, len(array.Data), array.Type, array.Shape, array.Size())
		}
	}
	return nil
}

func checkValues(name string, values []graph.Value) error {
	for _, v := range values {
		if !v.Valid() {
			return fmt.Errorf("%s: make values with graph.Int, graph.Uint or graph.Float", name)
		}
	}
	return nil
}

func checkType(a graph.Array, input graph.NameInfo) error {
	if a.Type.Stored() != input.Input.Type.Stored() || len(a.Shape) != input.Input.Rank {
		return fmt.Errorf("%s is %v%v, and must be %s", input.Name, a.Type, a.Shape, input.Input.Decl)
	}
	return nil
}
