package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/telemetry"
)

// listedInJSON is how many errors or differences the JSON holds.
const listedInJSON = 100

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

type jobError struct {
	Job     int64         `json:"job"`
	Code    executor.Code `json:"code"`
	Message string        `json:"message"`
	Worker  string        `json:"worker,omitempty"`
	Device  string        `json:"device,omitempty"`
	Tile    string        `json:"tile,omitempty"`
	Values  jobs.Values   `json:"values,omitempty"`
}

// firstErrors lists the first jobs that have failed or were cancelled.
func firstErrors(ctx context.Context, r *results.Report) ([]jobError, error) {
	errs := []jobError{}
	for _, f := range r.Failures {
		for ; f.Job <= f.Last && f.Code != results.Unfinished && len(errs) < listedInJSON; f.Job++ {
			named, err := r.Named(ctx, f)
			if err != nil {
				return nil, err
			}
			errs = append(errs, jobError{f.Job, f.Code, f.Message, f.Worker, f.Device, named.Tile, named.Values})
		}
	}
	return errs, nil
}

func newSummary(r *results.Report) summary {
	s := summary{Jobs: r.Jobs, Done: r.Done, Failed: r.Failed, Cancelled: r.Cancelled, Unfinished: r.Unfinished, Kept: r.Kept, Errors: []jobError{}}
	if r.Run != nil { // an update may have needed none
		s.Run = r.Run.ID()
	}
	return s
}

// result is a run whose outputs are on disk.
type result struct {
	results.Report
	dir string
	// comparison is set for a replay with --compare.
	comparison *comparison
	// soFar is set where only what is done so far was asked for.
	soFar bool
}

// leavesGaps reports whether a file is partial for lack of the jobs that an update left out.
func (r *result) leavesGaps() bool {
	isPartial := func(name string) bool { return strings.Contains(name, ".partial.") }
	return r.Unfinished > 0 && !r.soFar && slices.ContainsFunc(r.Files, isPartial)
}

// wentWell reports whether the command's exit code is 0.
func (r *result) wentWell() bool {
	differs := r.comparison != nil && r.comparison.Different > 0
	return r.Failed+r.Cancelled == 0 && r.Unreduced == nil && !differs && !r.leavesGaps()
}

// report prints how a run ended. It returns errReported unless all went well.
func (w *waiter) report(ctx context.Context, r *result, asJSON bool) error {
	if r.Profile != nil && asJSON {
		w.say("%s", r.Profile.Text())
	} else if r.Profile != nil {
		if err := w.print("%s", r.Profile.Text()); err != nil {
			return err
		}
	}
	text, err := tell.Failures(ctx, &r.Report)
	if err != nil {
		return err
	}
	if text != "" {
		w.say("%s", text)
	}
	if r.Unreduced != nil {
		w.say("%v", r.Unreduced)
	}
	if r.leavesGaps() {
		w.say("the partial files lack the jobs that the update left out; `submit run --update` with this --out runs them")
	}
	if asJSON {
		err = w.printSummary(ctx, r)
	} else {
		err = w.print("%s", describeEnd(r, time.Since(w.began)))
	}
	if err != nil || r.wentWell() {
		return err
	}
	return errReported
}

func (a *app) printSummary(ctx context.Context, r *result) (err error) {
	s := newSummary(&r.Report)
	s.Out, s.comparison = r.dir, r.comparison
	s.Errors, err = firstErrors(ctx, &r.Report)
	if err != nil {
		return err
	}
	return a.printJSON(s)
}

// describeEnd gives a run's counts, time and files.
func describeEnd(r *result, took time.Duration) string {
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
	return fmt.Sprintf("%s in %s: %s", counts, telemetry.Brief(took), cmp.Or(strings.Join(paths, ", "), "no file has changed"))
}
