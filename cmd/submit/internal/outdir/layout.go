// Package outdir writes a run's outcomes to a folder.
//
// A Layout says which files a run has. A Writer builds them out of sight, from
// outcomes in any order, and moves them into place once they are on disk. The
// folder remembers which run wrote which file, so that fetching a run again
// replaces its own files and no others.
package outdir

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
)

const (
	failedFile = "failed.jsonl"
	jobsFile   = "jobs.csv"
)

// Meta is what the command line knew of a run beyond its values. It is stored
// with the run, so that any machine can write the same folder.
type Meta struct {
	Patterns []Pattern         // in the order typed; the first gives the labels
	Fields   map[string]string // NumPy's description of each record input
}

// Pattern is an input that takes one of several files.
type Pattern struct {
	Input  string
	Files  []string
	Stride int64 // how many jobs in a row take the same file
}

func (p Pattern) index(job int64) int64 { return job / p.Stride % int64(len(p.Files)) }

const metaVersion = 1

type storedMeta struct {
	Version  int               `json:"submit"`
	Patterns []storedPattern   `json:"patterns,omitempty"`
	Fields   map[string]string `json:"fields,omitempty"`
}

type storedPattern struct {
	Input  string `json:"input"`
	Files  []byte `json:"files"` // each ends with NUL; a file's name need not be UTF-8
	Stride int64  `json:"stride"`
}

// Encode returns the same bytes for the same Meta.
func (m Meta) Encode() ([]byte, error) {
	stored := storedMeta{Version: metaVersion, Fields: m.Fields}
	for _, p := range m.Patterns {
		var files []byte
		for _, file := range p.Files {
			files = append(append(files, filepath.ToSlash(file)...), 0)
		}
		stored.Patterns = append(stored.Patterns, storedPattern{p.Input, files, p.Stride})
	}
	return json.Marshal(stored)
}

// decodeMeta returns an empty Meta for data that is not ours or that does not
// fit the run: a Go program may store what it likes there.
func decodeMeta(data []byte, jobs int64) (Meta, error) {
	var stored storedMeta
	if json.Unmarshal(data, &stored) != nil || stored.Version < 1 {
		return Meta{}, nil //nolint:nilerr // see above
	}
	if stored.Version > metaVersion {
		return Meta{}, fmt.Errorf("a newer submit stored this run, in layout format %d; upgrade this one", stored.Version)
	}
	m := Meta{Fields: stored.Fields}
	for _, p := range stored.Patterns {
		n := int64(bytes.Count(p.Files, []byte{0}))
		if n == 0 || p.Stride < 1 || p.Stride > jobs/n || !bytes.HasSuffix(p.Files, []byte{0}) {
			return Meta{}, nil
		}
		files := make([]string, 0, n)
		for file := range bytes.SplitSeq(p.Files[:len(p.Files)-1], []byte{0}) {
			files = append(files, string(file))
		}
		m.Patterns = append(m.Patterns, Pattern{p.Input, files, p.Stride})
	}
	return m, nil
}

// arrangement is how an output's jobs are spread over files.
type arrangement uint8

const (
	single  arrangement = iota // y.npy holds the one job
	stacked                    // y.npy has a first axis of jobs
	perJob                     // y/<label>.npy
)

type output struct {
	graph.OutputInfo
	arrangement arrangement
}

func (o output) file() string    { return o.Name + "." + o.Format }
func (o output) partial() string { return o.Name + ".partial." + o.Format }

// Layout is the files of one run.
type Layout struct {
	jobs    int64
	outputs []output
	params  []graph.NameInfo // swept
	meta    Meta
	labels  labels
}

// NewLayout lays out a run from its swept names and its encoded Meta, if any.
func NewLayout(plan *graph.Plan, jobs int64, swept []string, meta []byte) (*Layout, error) {
	m, err := decodeMeta(meta, jobs)
	if err != nil {
		return nil, err
	}
	l := &Layout{jobs: jobs, meta: m, labels: newLabels(m.Patterns, jobs)}
	for _, name := range swept {
		// Only a name of the plan, a C identifier, may become a file's name.
		info, err := plan.Lookup(name)
		if err != nil {
			return nil, err
		}
		if info.Kind != graph.NameInput {
			l.params = append(l.params, info)
		}
	}
	for _, info := range plan.Outputs() {
		o := output{info, stacked}
		// A swept input without a pattern is a stack of arrays of one shape, or
		// comes from a Go program. Writer.Put notices if its shape varies.
		reshapes := func(p graph.NameInfo) bool { return slices.Contains(info.DependsOn, p.Name) }
		switch {
		case len(swept) == 0 && jobs == 1:
			o.arrangement = single
		case len(m.Patterns) > 0 || info.Format != "npy" || slices.ContainsFunc(l.params, reshapes):
			o.arrangement = perJob
		}
		l.outputs = append(l.outputs, o)
	}
	return l, nil
}

func (l *Layout) has(a arrangement) bool {
	return slices.ContainsFunc(l.outputs, func(o output) bool { return o.arrangement == a })
}

// topFiles lists every file that the run may put in the folder itself.
func (l *Layout) topFiles() []string {
	names := []string{failedFile}
	for _, o := range l.outputs {
		if o.arrangement != perJob {
			names = append(names, o.file())
		}
		if o.arrangement == stacked {
			names = append(names, o.partial())
		}
	}
	if l.has(stacked) {
		for _, p := range l.params {
			names = append(names, p.Name+".npy")
		}
	}
	if l.has(perJob) {
		names = append(names, jobsFile)
	}
	return names
}

// folders lists the subfolders. Two formats of one array share theirs.
func (l *Layout) folders() []string {
	var names []string
	for _, o := range l.outputs {
		if o.arrangement == perJob && !slices.Contains(names, o.Name) {
			names = append(names, o.Name)
		}
	}
	return names
}

// filesIn yields every file that the run may put in a subfolder.
func (l *Layout) filesIn(folder string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, o := range l.outputs {
			for job := int64(0); o.arrangement == perJob && o.Name == folder && job < l.jobs; job++ {
				if !yield(l.jobFile(o, job)) {
					return
				}
			}
		}
	}
}

func (l *Layout) jobFile(o output, job int64) string {
	return filepath.Join(o.Name, l.labels.of(job)+"."+o.Format)
}

// summary lists the outputs for a person.
func (l *Layout) summary(someDone, someFailed bool) []string {
	var names []string
	for _, o := range l.outputs {
		switch {
		case !someDone:
		case o.arrangement == perJob:
			names = append(names, filepath.Join(o.Name, "*."+o.Format))
		case someFailed:
			names = append(names, o.partial())
		default:
			names = append(names, o.file())
		}
	}
	if someFailed {
		names = append(names, failedFile)
	}
	return names
}

func padded(job int64, width int) string {
	const zeros = "0000000000000000000"
	digits := strconv.FormatInt(job, 10)
	return zeros[:max(0, width-len(digits))] + digits
}
