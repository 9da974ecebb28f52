package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// Given is what one job was given for a param, a dimension or an input.
type Given struct {
	Name  string
	Swept bool        // jobs have it each for themselves
	Value graph.Value // not Valid for an input
	Array graph.Array // an input's type and shape, without Data
	Item  int64       // which of the name's values or arrays the job takes
	// Origin is the file that an input comes from, if there is one.
	Origin string
	// Text is the number or the file, as a command line has it.
	Text string
}

// Values are all that one job was given, in the order of the columns. In JSON they are an object.
type Values []Given

// Job returns what one of the jobs that run was given. Defaults are left out.
func (s *Space) Job(ctx context.Context, job int64) (values Values, _ error) {
	if err := s.checkRuns(job); err != nil {
		return nil, err
	}
	err := s.eachTable(ctx, records.Range{First: job, Last: job}, func(t table.Table, _ records.Range) error {
		for nth, c := range s.Columns {
			item, value, array, err := t.Job(ctx, nth, job)
			if err != nil {
				return err
			}
			v := Given{Name: c.Name, Swept: c.Swept, Value: value, Array: array, Item: item, Origin: c.Origin.Name(item)}
			switch {
			case value.Valid():
				v.Text = value.String()
			case v.Origin == "":
				v.Text = Describe(array)
			case c.Swept && !c.Origin.PerJob && c.Origin.Stars == nil:
				v.Text = fmt.Sprintf("%s[%d]", v.Origin, item)
			default:
				v.Text = v.Origin
			}
			values = append(values, v)
		}
		return nil
	})
	return values, err
}

// Given is Space.Job for each of count jobs from first on.
func (r *Run) Given(ctx context.Context, first int64, count int) ([][]Given, error) {
	s, err := r.Space(ctx)
	if err != nil {
		return nil, err
	}
	all := make([][]Given, count)
	for i := range all {
		all[i], err = s.Job(ctx, first+int64(i))
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Describe writes an array's type and shape, as in float[3, 4].
func Describe(a graph.Array) string {
	return a.Type.String() + strings.ReplaceAll(fmt.Sprint(a.Shape), " ", ", ")
}

// Swept leaves out what all jobs share.
func (values Values) Swept() Values {
	return slices.DeleteFunc(slices.Clone(values), func(v Given) bool { return !v.Swept })
}

func (values Values) String() string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = v.Name + "=" + v.Text
	}
	return strings.Join(parts, ", ")
}

// MarshalJSON writes files, and the numbers that JSON lacks, as strings.
func (values Values) MarshalJSON() ([]byte, error) {
	object := make(map[string]json.RawMessage, len(values))
	for _, v := range values {
		object[v.Name] = json.RawMessage(v.Text)
		if x := v.Value.Float(); !v.Value.Valid() || math.IsNaN(x) || math.IsInf(x, 0) {
			object[v.Name], _ = json.Marshal(v.Text) // a string always can be
		}
	}
	return json.Marshal(object)
}
