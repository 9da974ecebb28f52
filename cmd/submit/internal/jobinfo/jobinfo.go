// Package jobinfo names a stored job's values and files as its command line did.
package jobinfo

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// Value is one thing that a job was given.
type Value struct {
	jobs.Given
	Text string // the number, or the file
}

// Values are in the order of the run's columns. In JSON they are an object.
type Values []Value

// Swept leaves out what all jobs share.
func (values Values) Swept() Values {
	return slices.DeleteFunc(slices.Clone(values), func(v Value) bool { return !v.Swept })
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

// Reader reads the values of a run's jobs, most quickly in their order. It is for one goroutine.
type Reader struct {
	run   *jobs.Run
	meta  *runmeta.Meta // nil until it is needed
	first int64
	given [][]jobs.Given
}

// NewReader reads nothing yet.
func NewReader(run *jobs.Run) *Reader { return &Reader{run: run} }

// Of returns what a job was given.
func (r *Reader) Of(ctx context.Context, job int64) (Values, error) {
	if err := r.moveTo(ctx, job); err != nil {
		return nil, err
	}
	var values Values
	for _, given := range r.given[job-r.first] {
		values = append(values, Value{given, r.text(given, job)})
	}
	return values, nil
}

func (r *Reader) moveTo(ctx context.Context, job int64) error {
	if job >= r.first && job-r.first < int64(len(r.given)) {
		return nil
	}
	n, _ := r.run.Jobs()
	if r.meta == nil {
		meta, err := runmeta.Decode(r.run.Options().Meta, n)
		if err != nil {
			return err
		}
		r.meta = &meta
	}
	var err error
	r.first = job
	r.given, err = r.run.Given(ctx, job, int(max(1, min(threshold.DescribedJobs, n-max(job, 0)))))
	return err
}

func (r *Reader) text(given jobs.Given, job int64) string {
	if given.Value.Valid() {
		return given.Value.String()
	}
	for _, p := range r.meta.Patterns {
		if p.Input == given.Name {
			return p.Files[p.Index(job)]
		}
	}
	switch {
	case given.Origin == "":
		return Describe(given.Array)
	case given.Swept:
		return fmt.Sprintf("%s[%d]", given.Origin, given.Item)
	}
	return given.Origin
}

// Describe writes an array's type and shape, as in float[3, 4].
func Describe(a graph.Array) string { return a.Type.String() + arrayfile.FormatShape(a.Shape) }
