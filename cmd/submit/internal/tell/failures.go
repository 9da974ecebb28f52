package tell

import (
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/results"
)

// Failures gives each of the first few messages once, with its jobs.
func Failures(ctx context.Context, r *results.Report) (string, error) {
	type kind struct {
		first results.Failure
		more  int64
	}
	const most = 10
	var kinds []kind
	var unlisted int64
	for _, f := range r.Failures {
		if f.Code == results.Unfinished {
			continue
		}
		switch i := slices.IndexFunc(kinds, func(k kind) bool { return k.first.Code == f.Code && k.first.Message == f.Message }); {
		case i >= 0:
			kinds[i].more += f.Last - f.Job + 1
		case len(kinds) < most:
			kinds = append(kinds, kind{first: f})
		default:
			unlisted += f.Last - f.Job + 1
		}
	}
	var text strings.Builder
	for _, k := range kinds {
		f, err := r.Named(ctx, k.first)
		if err != nil {
			return "", err
		}
		which := JobRange(f.Job, f.Last)
		if k.more > 0 {
			which += " and " + humanize.Comma(k.more) + " more"
		}
		text.WriteString(Line("%s: %s: %s", which, f.Code, f.Message))
		text.WriteString(circumstances(f))
	}
	if unlisted > 0 {
		text.WriteString(Line("and %s with other messages", results.Count(unlisted, "job")))
	}
	return text.String(), nil
}

// circumstances is a line on what a failure's first job had and where it ran, if there is anything to say.
func circumstances(f results.Failure) string {
	var facts []string
	if f.Tile != "" {
		facts = append(facts, "is the tile "+f.Tile)
	}
	if len(f.Values) > 0 {
		facts = append(facts, "has "+f.Values.String())
	}
	if f.Worker != "" && f.Device != "" {
		facts = append(facts, "was on "+f.Device+" of the worker "+f.Worker)
	}
	if facts == nil {
		return ""
	}
	return Line("  job %d %s", f.Job, strings.Join(facts, ", and "))
}
