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

const failedFile = "failed.jsonl"

// arrangement is how an output's jobs are spread over files.
type arrangement uint8

const (
	single   arrangement = iota // y.npy holds the one job
	stacked                     // y.npy has a first axis of jobs
	perJob                      // y/<label>.npy
	inTables                    // it has no file of its own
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
	tabled  []int            // the outputs that tables have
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
		case info.Format == "":
			o.arrangement = inTables
		case l.Single():
			o.arrangement = single
		case len(m.Patterns) > 0 || info.Format != "npy" || info.Measured || slices.ContainsFunc(l.params, reshapes):
			o.arrangement = perJob
		}
		l.outputs = append(l.outputs, o)
	}
	for _, t := range plan.Tables() {
		for _, c := range t.Columns {
			if t.Over == "" && !slices.Contains(l.tabled, c.Index) {
				l.tabled = append(l.tabled, c.Index)
			}
		}
	}
	return l, nil
}

func (l *Layout) has(a arrangement) bool {
	return slices.ContainsFunc(l.outputs, func(o output) bool { return o.arrangement == a })
}

// listsJobs reports whether the run has a jobs.csv.
func (l *Layout) listsJobs() bool { return l.has(perJob) || l.has(stacked) && len(l.meta.Carried) > 0 }

// outputFiles lists every file that the graph's outputs may be, in the folder itself.
func (l *Layout) outputFiles() (names []string) {
	for _, o := range l.outputs {
		switch o.arrangement {
		case single:
			names = append(names, o.file())
		case stacked:
			names = append(names, o.file(), o.partial())
		}
	}
	for _, r := range l.plan.Reductions() {
		if r.Format != "" {
			names = append(names, r.Name+"."+r.Format, r.Name+".partial."+r.Format)
		}
	}
	for _, t := range l.plan.Tables() {
		names = append(names, t.Name+".csv", t.Name+".partial.csv")
	}
	return names
}

// indexFile names jobs.csv or a swept param's file, which gives way to an output of the same name.
func (l *Layout) indexFile(name, format string) string {
	taken := l.outputFiles()
	for slices.Contains(taken, name+"."+format) {
		name += "_"
	}
	return name + "." + format
}

// topFiles lists every file that the run may put in the folder itself.
func (l *Layout) topFiles() []string {
	names := append([]string{failedFile}, l.outputFiles()...)
	if l.has(stacked) {
		for _, p := range l.params {
			names = append(names, l.indexFile(p.Name, "npy"))
		}
	}
	if l.listsJobs() {
		names = append(names, l.indexFile("jobs", "csv"))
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

// summary lists the jobs' own outputs for a person.
func (l *Layout) summary(someDone, someFailed bool) []string {
	var names []string
	for _, o := range l.outputs {
		switch {
		case !someDone || o.arrangement == inTables:
		case o.arrangement == perJob:
			names = append(names, filepath.Join(o.Name, "*."+o.Format))
		case someFailed:
			names = append(names, o.partial())
		default:
			names = append(names, o.file())
		}
	}
	return names
}

func padded(job int64, width int) string {
	const zeros = "0000000000000000000"
	digits := strconv.FormatInt(job, 10)
	return zeros[:max(0, width-len(digits))] + digits
}
