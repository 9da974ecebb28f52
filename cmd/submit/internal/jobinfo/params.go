package jobinfo

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// Params describes what a whole run was given, each as NAME=VALUE: what is swept
// by its first and last job's values, what all jobs share, and the defaults of the rest.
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
	n, _ := run.Jobs()
	if n == 0 {
		return nil, nil
	}
	reader := NewReader(run)
	first, err := reader.Of(ctx, 0)
	if err != nil {
		return nil, err
	}
	last, err := reader.Of(ctx, n-1)
	if err != nil {
		return nil, err
	}
	for _, v := range first {
		text := v.Name + "=" + v.Text
		if end, ok := last.find(v.Name); ok && v.Swept && n > 1 {
			text += " … " + end.Text
		}
		params = append(params, text)
	}
	for _, p := range run.Plan().Graph().Params {
		if _, given := first.find(p.Name.Text); !given {
			params = append(params, p.Name.Text+"="+p.Value.Text)
		}
	}
	return params, nil
}

func (values Values) find(name string) (Value, bool) {
	i := slices.IndexFunc(values, func(v Value) bool { return v.Name == name })
	if i < 0 {
		return Value{}, false
	}
	return values[i], true
}
