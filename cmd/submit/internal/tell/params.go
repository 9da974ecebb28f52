package tell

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
	space, err := run.Space(ctx)
	if err != nil || space.Jobs == 0 {
		return nil, err
	}
	n, _ := run.Jobs()
	n = min(n, space.Jobs) // an open run may have grown
	first, firstErr := space.Job(ctx, space.Only.Nth(0))
	last, lastErr := space.Job(ctx, space.Only.Nth(n-1))
	if err := errors.Join(firstErr, lastErr); err != nil {
		return nil, err
	}
	for i, v := range first {
		text := v.Name + "=" + v.Text
		if v.Swept && n > 1 {
			text += " … " + last[i].Text
		}
		params = append(params, text)
	}
	for _, p := range run.Plan().Graph().Params {
		if !slices.ContainsFunc(first, func(v jobs.Given) bool { return v.Name == p.Name.Text }) {
			params = append(params, p.Name.Text+"="+p.Value.Text)
		}
	}
	return params, nil
}
