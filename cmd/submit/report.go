package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/telemetry"
)

// listed is how many errors or differences the JSON holds.
const listed = 100

// summary is what --json prints for a run.
type summary struct {
	Run        string     `json:"run"`
	Jobs       int64      `json:"jobs"`
	Done       int64      `json:"done"`
	Failed     int64      `json:"failed"`
	Cancelled  int64      `json:"cancelled"`
	Unfinished int64      `json:"unfinished,omitempty"`
	Kept       int64      `json:"kept,omitempty"`
	Errors     []jobError `json:"errors"`
	Out        string     `json:"out,omitempty"`
	*comparison
}

func newSummary(run string, r outdir.Report) summary {
	return summary{Run: run, Jobs: r.Jobs, Done: r.Done, Failed: r.Failed, Cancelled: r.Cancelled, Unfinished: r.Unfinished, Kept: r.Kept, Errors: []jobError{}}
}

// report prints how a run ended. It returns errReported unless all went well.
func (a *app) report(ctx context.Context, r *result, asJSON bool) error {
	if r.profile != nil && asJSON {
		a.say("%s", r.profile.Text())
	} else if r.profile != nil {
		if err := a.print("%s", r.profile.Text()); err != nil {
			return err
		}
	}
	if len(r.Failures) > 0 {
		text, err := tell.Failures(ctx, jobinfo.NewReader(r.run).Of, r.Failures)
		if err != nil {
			return err
		}
		a.say("%s", text)
	}
	if r.Unreduced != nil {
		a.say("%v", r.Unreduced)
	}
	if r.NoIndex {
		a.note(fmt.Sprintf("the jobs' params are not written, since more than %s jobs did not run", humanize.Comma(outdir.MaxUnrun)))
	}
	var err error
	if asJSON {
		err = a.printSummary(ctx, r)
	} else {
		err = a.print("%s", describeEnd(r))
	}
	if err == nil && (r.Failed+r.Cancelled > 0 || r.Unreduced != nil || r.comparison != nil && r.comparison.Different > 0) {
		return errReported
	}
	return err
}

func (a *app) printSummary(ctx context.Context, r *result) (err error) {
	s := newSummary("", r.Report)
	if r.run != nil { // an update may have needed none
		s.Run = r.run.ID()
	}
	s.Out, s.comparison = r.dir, r.comparison
	s.Errors, err = firstErrors(ctx, r.run, r.Failures)
	if err != nil {
		return err
	}
	return a.printJSON(s)
}

// describeEnd gives a run's counts, time and files.
func describeEnd(r *result) string {
	paths := make([]string, len(r.Files))
	for i, name := range r.Files {
		paths[i] = filepath.Join(r.dir, name)
	}
	counts := tell.Counts(r.Jobs, r.Done, r.Failed, r.Cancelled)
	if r.Unfinished > 0 {
		counts += ", " + humanize.Comma(r.Unfinished) + " unfinished"
	}
	if r.Kept > 0 {
		counts += ", " + humanize.Comma(r.Kept) + " of them kept,"
	}
	return fmt.Sprintf("%s in %s: %s", counts, telemetry.Brief(r.took), strings.Join(paths, ", "))
}
