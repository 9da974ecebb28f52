package tell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

const (
	mostListed = 8       // values of one param
	mostRead   = 1 << 20 // values of one param, to find the least and greatest
)

// Params describes what a whole run was given, each as NAME=VALUE: what is swept,
// what all jobs share, and the defaults of the rest. An update has the values of the jobs that it runs.
// If they cannot be read soon, as when their file is out of reach, it says that instead.
func Params(ctx context.Context, run *jobs.Run) []string {
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Second, errors.New("they did not come in time"))
	defer cancel()
	params, err := readParams(ctx, run)
	if err != nil {
		return []string{"not known: " + err.Error()}
	}
	return params
}

func readParams(ctx context.Context, run *jobs.Run) (params []string, err error) {
	space, err := run.Space(ctx)
	if err != nil || space.Jobs == 0 {
		return nil, err
	}
	space = space.Sweep()
	running := space.Only.Below(space.Jobs)
	first, err := space.Job(ctx, space.Only.Nth(0))
	if err != nil {
		return nil, err
	}
	last, err := space.Job(ctx, space.Only.Nth(running-1))
	if err != nil {
		return nil, err
	}
	for i, c := range space.Columns {
		text := first[i].Text
		switch {
		case c.Swept && c.IsInput():
			text = describeArrays(text, last[i].Text, countArrays(space, c))
		case c.Swept:
			text, err = describeParam(ctx, space, c)
			if err != nil {
				return nil, err
			}
		}
		params = append(params, c.Name+"="+text)
	}
	for _, p := range run.Plan().Graph().Params {
		if !slices.ContainsFunc(first, func(v jobs.Given) bool { return v.Name == p.Name.Text }) {
			params = append(params, p.Name.Text+"="+p.Value.Text)
		}
	}
	return params, nil
}

func countArrays(space *jobs.Space, c jobs.Column) int64 {
	if space.Open() {
		return space.Jobs
	}
	return c.Stored.Below(c.Len)
}

func describeArrays(first, last string, count int64) string {
	if count == 1 {
		return first
	}
	if last != first {
		first += " … " + last
	}
	return fmt.Sprintf("%s (%s)", first, results.Count(count, "array"))
}

// describeParam lists a few values as they were typed. Of more, it gives the least, the greatest and how many differ.
func describeParam(ctx context.Context, space *jobs.Space, c jobs.Column) (string, error) {
	if c.From != nil && c.Len > mostListed && space.Only == nil && !space.Open() {
		return describeSpread([]graph.Value{*c.From, *c.To}, c.Len), nil
	}
	values, complete, err := readValues(ctx, space, c)
	if err != nil {
		return "", err
	}
	values = distinct(values)
	if complete && len(values) > mostListed {
		return describeSpread(values, int64(len(values))), nil
	}
	var texts []string
	for _, v := range values[:min(len(values), mostListed)] {
		texts = append(texts, v.String())
	}
	if !complete {
		texts = append(texts, "…")
	}
	return strings.Join(texts, ","), nil
}

// readValues returns the first values of a param, and whether the jobs that run have no others.
func readValues(ctx context.Context, space *jobs.Space, c jobs.Column) (values []graph.Value, complete bool, err error) {
	if space.Only == nil && !space.Open() {
		complete = c.Len <= mostRead
		c.Len = min(c.Len, mostRead)
		values, err = space.Items(ctx, c)
		return values, complete, err
	}
	running := space.Only.Below(space.Jobs)
	end := space.Only.Nth(min(running, mostRead)-1) + 1
	for some := range space.Only.Within(0, end) {
		more, err := space.Values(ctx, c.Name, some.First, some.Count())
		if err != nil {
			return nil, false, err
		}
		values = append(values, more...)
	}
	return values, running <= mostRead, nil
}

// distinct keeps the first of each value.
func distinct(values []graph.Value) []graph.Value {
	seen := map[graph.Value]bool{}
	return slices.DeleteFunc(values, func(v graph.Value) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}

func describeSpread(values []graph.Value, count int64) string {
	numbers := slices.DeleteFunc(slices.Clone(values), func(v graph.Value) bool { return math.IsNaN(v.Float()) })
	if len(numbers) == 0 {
		return "nan"
	}
	text := fmt.Sprintf("%s to %s", slices.MinFunc(numbers, compareValues), slices.MaxFunc(numbers, compareValues))
	if len(numbers) < len(values) {
		text += " and nan"
	}
	return fmt.Sprintf("%s (%s)", text, results.Count(count, "value"))
}

// compareValues also orders the large integers that round to one double.
func compareValues(a, b graph.Value) int {
	return cmp.Or(cmp.Compare(a.Float(), b.Float()), cmp.Compare(a.Kind, b.Kind), cmp.Compare(int64(a.Bits), int64(b.Bits)))
}
