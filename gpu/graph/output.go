package graph

import "slices"

// OutputInfo describes an array that each job returns.
type OutputInfo struct {
	Name      string
	Array     int // index in Plan.Arrays; after the last step, Env.Storage says where it is
	Type      Type
	Format    string   // "npy", "png", "tif", "bin", "zarr" or "h5"; empty if only a table wants it
	DependsOn []string // the params, dimensions and inputs that its shape depends on

	// Cut is nil, unless the output is put together from tiles. It then has the axis for each of Plan.Cuts.
	Cut []int

	// Range is nil for a whole array. Otherwise only a range of the first axis is
	// returned, which [Env.Kept] gives after the last step.
	Range *Node
	// Measured marks a range whose length depends on what the job has computed.
	Measured bool
}

// ReductionInfo describes an array that is made, element by element, of one array of many jobs.
type ReductionInfo struct {
	Name   string
	Op     Op
	Array  int    // index in Plan.Arrays
	Of     Type   // that array's
	Format string // as in OutputInfo
	Pos    Pos
	Grouping
}

// Op is a way to reduce.
type Op string

// The reductions. Var and Std are those of the population. Argmin and Argmax give
// the lowest number of a job that has the extreme value.
const (
	Sum    Op = "sum"
	Min    Op = "min"
	Max    Op = "max"
	Mean   Op = "mean"
	Var    Op = "var"
	Std    Op = "std"
	Argmin Op = "argmin"
	Argmax Op = "argmax"
)

// Type is the type of the result's elements.
func (r ReductionInfo) Type() Type {
	switch {
	case r.Op == Min || r.Op == Max:
		return r.Of
	case r.Op == Argmin || r.Op == Argmax:
		return Long
	case r.Op != Sum || r.Of.IsFloat():
		return Double
	case r.Of.IsSigned():
		return Long
	default:
		return ULong
	}
}

// TableInfo describes a table of the whole run. Its columns are all outputs, or
// all reductions with the same Grouping. The ranges among them are equally long in each job.
type TableInfo struct {
	Name     string
	Grouping // zero if the columns are outputs
	Columns  []TableColumn
}

// A TableColumn is one array of a table.
type TableColumn struct {
	Name  string
	Index int // in Plan.Outputs or, in a table of reductions, in Plan.Reductions
}

// Outputs lists the arrays that each job returns: as they were declared, and then
// those that only tables name.
func (p *Plan) Outputs() []OutputInfo { return p.outputs }

// Reductions lists the arrays that are made of many jobs, in the same order.
func (p *Plan) Reductions() []ReductionInfo { return p.reductions }

// Tables lists the tables as they were declared.
func (p *Plan) Tables() []TableInfo { return p.tables }

// A Reduced is an array that reductions are made of, with one Grouping.
type Reduced struct {
	Array int // index in Plan.Arrays
	Grouping
	Reductions []int // indexes in Plan.Reductions
}

// Reduced lists each of those once.
func (p *Plan) Reduced() []Reduced { return p.reduced }

func (p *Plan) listReduced() {
	type key struct {
		array    int
		grouping string
	}
	indexOf := map[key]int{}
	for i, r := range p.reductions {
		index, known := indexOf[key{r.Array, r.Key()}]
		if !known {
			index = len(p.reduced)
			indexOf[key{r.Array, r.Key()}] = index
			p.reduced = append(p.reduced, Reduced{Array: r.Array, Grouping: r.Grouping})
		}
		p.reduced[index].Reductions = append(p.reduced[index].Reductions, i)
	}
}

// results lists the arrays that are needed after the last step.
func (p *Plan) results() (arrays []int) {
	for _, out := range p.outputs {
		arrays = append(arrays, out.Array)
		if out.Range != nil {
			arrays = append(arrays, out.Range.scalarReads...)
		}
	}
	for _, r := range p.reductions {
		arrays = append(arrays, r.Array)
	}
	slices.Sort(arrays)
	return slices.Compact(arrays)
}

// Kept returns the items of the first axis that an output's range keeps.
func (e *Env) Kept(n *Node) (first, count int64, err error) {
	return e.rangeIn(n.Src, int64(e.arrays[n.Src.Array].Shape[0]))
}
