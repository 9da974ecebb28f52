// Package outdir writes a run's outcomes to a folder.
//
// A Layout says which files a run has. A Writer builds them out of sight, from
// outcomes in any order, and moves them into place once they are on disk. The
// folder remembers which run wrote which file, so that fetching a run again
// replaces its own files and no others.
package outdir

import (
	"iter"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runmeta"
)

const (
	failedFile = "failed.jsonl"
	jobsFile   = "jobs.csv"
)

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

// hasOwnFiles reports whether each job's array is a file.
func (o output) hasOwnFiles() bool { return o.arrangement == single || o.arrangement == perJob }

// Layout is the files of one run.
type Layout struct {
	// These three make it again.
	plan        *graph.Plan
	swept       []string
	encodedMeta []byte

	jobs    int64
	outputs []output
	params  []graph.NameInfo // swept
	meta    runmeta.Meta
	labels  labels
}

// NewLayout lays out a run from its swept names and its encoded Meta, if any.
func NewLayout(plan *graph.Plan, jobs int64, swept []string, meta []byte) (*Layout, error) {
	m, err := runmeta.Decode(meta, jobs)
	if err != nil {
		return nil, err
	}
	l := &Layout{plan: plan, swept: swept, encodedMeta: meta, jobs: jobs, meta: m, labels: newLabels(m.Patterns, jobs)}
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

// listsJobs reports whether the run has a jobs.csv.
func (l *Layout) listsJobs() bool { return l.has(perJob) || len(l.meta.Carried) > 0 }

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
	if l.listsJobs() {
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
				if !yield(l.fileOf(o, job)) {
					return
				}
			}
		}
	}
}

func (l *Layout) fileOf(o output, job int64) string {
	if o.arrangement != perJob {
		return o.file()
	}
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
