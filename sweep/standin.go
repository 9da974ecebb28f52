package sweep

import (
	"errors"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// standIns are tried in turn for every missing size and param, until the job
// passes the plan's checks. The first is a multiple of most local sizes.
var standIns = []int64{256, 1024, 16, 4, 3, 2, 1, 0}

// Trial is Parse for a command line that may leave out inputs and required
// params, so that a job file can be compiled before there is any data. It makes
// up shapes and values, and lists the names that it did so for. Its Spec has
// been checked, and cannot be submitted.
//
// Where no made-up job passes the checks, the Sweep has only its Notes.
func Trial(plan *graph.Plan, assignments []Assignment) (s *Sweep, missing []graph.NameInfo, err error) {
	columns, err := parseColumns("", plan, assignments)
	if err != nil {
		return nil, nil, err
	}
	s, err = assemble(plan, columns)
	if err != nil {
		return nil, nil, err
	}
	required := slices.DeleteFunc(slices.Clone(plan.Params()), func(p graph.NameInfo) bool { return !p.Required || p.Kind != graph.NameParam })
	for _, in := range plan.Inputs() {
		required = append(required, graph.NameInfo{Name: in.Name, Kind: graph.NameInput, Input: in})
	}
	missing = slices.DeleteFunc(required, func(name graph.NameInfo) bool {
		return slices.ContainsFunc(columns, func(c *column) bool { return c.Name == name.Name })
	})
	if len(missing) == 0 {
		_, err := s.Spec.Check()
		return s, nil, err
	}
	given := s.Spec.Set
	for _, size := range standIns {
		args, err := makeUp(plan, missing, known(columns, nil, 0), graph.Int(size))
		if err != nil {
			continue
		}
		s.Spec.Set = slices.Concat(given, args)
		if _, err := s.Spec.Check(); err == nil {
			return s, missing, nil
		}
	}
	return &Sweep{Notes: s.Notes}, missing, nil
}

func makeUp(plan *graph.Plan, missing []graph.NameInfo, values map[string]graph.Value, standIn graph.Value) ([]jobs.Arg, error) {
	var args []jobs.Arg
	for _, name := range missing {
		if name.Kind != graph.NameInput {
			values[name.Name], args = standIn, append(args, jobs.Param(name.Name, standIn))
			continue
		}
		for _, dim := range name.Input.Dims {
			if info, err := plan.Lookup(dim); err == nil && info.Kind == graph.NameDimension && !values[dim].Valid() {
				values[dim] = standIn
			}
		}
		shape, err := plan.RawShape(name.Name, -1, values)
		if err != nil {
			return nil, err
		}
		a := graph.Array{Type: name.Input.Type, Shape: shape}
		if a.Type == graph.Record {
			a.ItemSize = 1
		}
		args = append(args, jobs.Stream(name.Name, shapeOnly{a}))
	}
	return args, nil
}

// shapeOnly is a jobs.Source of one array that has no data.
type shapeOnly struct{ array graph.Array }

func (shapeOnly) Len() int64                             { return 1 }
func (s shapeOnly) Describe(int64) (graph.Array, string) { return s.array, "" }
func (shapeOnly) WriteTo(io.Writer) (int64, error) {
	return 0, errors.New("a made-up input has no data")
}
