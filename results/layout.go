package results

import (
	"context"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/jobs"
)

const failedFile = "failed.jsonl"

type output struct {
	graph.OutputInfo
	form catalog.Form
	file string // y.npy, which also tells it from the other outputs
}

// hasOwnFiles reports whether each job's array is a file.
func (o output) hasOwnFiles() bool { return o.form == catalog.OneArray || o.form == catalog.FilePerJob }

// prefersStack reports whether the output is a stack wherever the jobs' shapes agree.
func (o output) prefersStack() bool { return o.Format == "zarr" || o.Format == "h5" }

// partial returns the name that a file of all jobs has without some of them.
func partial(name string) string {
	extension := filepath.Ext(name)
	return strings.TrimSuffix(name, extension) + ".partial" + extension
}

// layout is the files of one run.
type layout struct {
	*jobs.Space
	// sweep has the jobs that files and rows of stacks are for. It is the Space, unless that is of tiles.
	sweep   *jobs.Space
	outputs []output
	params  []graph.NameInfo // swept
	labels  *labels
}

// sweptParams returns the params and dimensions that jobs have each for themselves.
func sweptParams(space *jobs.Space) (params []graph.NameInfo) {
	for _, c := range space.Columns {
		// Only a name of the plan, a C identifier, may become a file's name.
		if info, err := space.Plan.Lookup(c.Name); err == nil && c.Swept && !c.IsInput() {
			params = append(params, info)
		}
	}
	return params
}

func newLayout(space *jobs.Space) *layout {
	sweep := space.Sweep()
	l := &layout{Space: space, sweep: sweep, params: sweptParams(sweep), labels: newLabels(sweep)}
	for _, info := range space.Plan.Outputs() {
		o := output{info, catalog.Stack, info.Name + "." + info.Format}
		// A swept input without a file for each job is a stack of arrays of one shape,
		// or comes from a program. The writer notices if its shape varies.
		reshapes := func(p graph.NameInfo) bool { return slices.Contains(info.DependsOn, p.Name) }
		switch {
		case info.Format == "":
			o.form = catalog.TableColumn
		case sweep.Single():
			o.form = catalog.OneArray
		case o.prefersStack() && info.Range == nil:
		case l.labels.stems != nil || info.Format != "npy" || info.Measured || slices.ContainsFunc(l.params, reshapes):
			o.form = catalog.FilePerJob
		}
		l.outputs = append(l.outputs, o)
	}
	return l
}

// unstackRagged gives each job a file of the outputs that prefer a stack, and whose shapes differ.
func (l *layout) unstackRagged(ctx context.Context) error {
	for i, o := range l.outputs {
		if o.form != catalog.Stack || !o.prefersStack() {
			continue
		}
		ragged, err := l.sweep.ShapesDiffer(ctx, i)
		if err != nil {
			return err
		}
		if ragged {
			l.outputs[i].form = catalog.FilePerJob
		}
	}
	return nil
}

func (l *layout) formatOf(o output) arrayfile.Output {
	return arrayfile.Output{Format: o.Format, Name: o.Name, Fields: l.Fields(o.Name)}
}

func (l *layout) has(form catalog.Form) bool {
	return slices.ContainsFunc(l.outputs, func(o output) bool { return o.form == form })
}

// listsJobs reports whether the run has a jobs.csv.
func (l *layout) listsJobs() bool {
	return l.has(catalog.FilePerJob) || l.has(catalog.Stack) && (len(l.Carried) > 0 || l.labels.stems != nil)
}

// combined lists the outputs that are one file for all jobs: stacks, reductions and tables.
func (l *layout) combined() (names []string) {
	for _, o := range l.outputs {
		if o.form == catalog.Stack {
			names = append(names, o.file)
		}
	}
	for _, r := range l.Plan.Reductions() {
		if r.Format != "" {
			names = append(names, r.Name+"."+r.Format)
		}
	}
	for _, t := range l.Plan.Tables() {
		names = append(names, t.Name+".csv")
	}
	return names
}

// indexFile names jobs.csv or a swept param's file, which gives way to an output of the same name.
func (l *layout) indexFile(name, format string) string {
	taken := l.combined()
	for slices.Contains(taken, name+"."+format) {
		name += "_"
	}
	return name + "." + format
}

// hiddenFile names a file of the state folder. Job files whose first outputs differ can share an output folder.
func (l *layout) hiddenFile(kind string) string {
	return filepath.Join(disk.StateFolder, l.firstOutput()+"."+kind)
}

func (l *layout) firstOutput() string {
	first, _, _ := strings.Cut(l.Plan.Graph().Outputs[0].Text, "=")
	return safeLabel(strings.TrimSpace(first))
}

// commonFiles lists every file that the run may have which is not one job's.
func (l *layout) commonFiles() []string {
	names := []string{failedFile}
	for _, name := range l.combined() {
		names = append(names, name, partial(name))
	}
	for _, o := range l.outputs {
		if o.form == catalog.FilePerJob && o.prefersStack() { // an earlier stack would pass for the result
			names = append(names, o.file, partial(o.file))
		}
	}
	if l.has(catalog.Stack) {
		for _, p := range l.params {
			names = append(names, l.indexFile(p.Name, "npy"))
		}
	}
	if l.listsJobs() {
		names = append(names, l.indexFile("jobs", "csv"))
	}
	return names
}

// otherIndexFiles lists those that the run lacks, and would have if its jobs' shapes agreed where they differ, or the reverse.
func (l *layout) otherIndexFiles() (names []string) {
	if !slices.ContainsFunc(l.outputs, output.prefersStack) {
		return nil
	}
	if !l.has(catalog.Stack) {
		for _, p := range l.params {
			names = append(names, l.indexFile(p.Name, "npy"))
		}
	}
	if !l.listsJobs() {
		names = append(names, l.indexFile("jobs", "csv"))
	}
	return names
}

// folders lists the subfolders. Two formats of one array share theirs.
func (l *layout) folders() []string {
	var names []string
	for _, o := range l.outputs {
		if o.form == catalog.FilePerJob && !slices.Contains(names, o.Name) {
			names = append(names, o.Name)
		}
	}
	return names
}

// jobFiles yields the outputs that each job has a file of.
func (l *layout) jobFiles() iter.Seq[output] {
	return slices.Values(slices.DeleteFunc(slices.Clone(l.outputs), func(o output) bool { return !o.hasOwnFiles() }))
}

// fileOf describes a job's file of an output that hasOwnFiles.
func (l *layout) fileOf(o output, job int64) file {
	f := file{Name: o.file, Kind: catalog.JobFile, Output: o.file, Job: job}
	if o.form == catalog.FilePerJob {
		f.Name = o.Name + string(filepath.Separator) + l.labels.of(job) + "." + o.Format
	}
	return f
}

// summary lists the outputs, of those that a folder has, for a person.
func (l *layout) summary(files []*file) (names []string) {
	has := map[string]bool{}
	for _, f := range files {
		if f.Kind == catalog.JobFile && filepath.Dir(f.Name) != "." {
			has[f.Output] = true
		} else if f.Kind != catalog.LeftoverFile {
			has[f.Name] = true
		}
	}
	for o := range l.jobFiles() {
		switch {
		case has[o.file] && o.form == catalog.FilePerJob:
			names = append(names, filepath.Join(o.Name, "*."+o.Format))
		case has[o.file]:
			names = append(names, o.file)
		case has[partial(o.file)]:
			names = append(names, partial(o.file))
		}
	}
	for _, name := range l.combined() {
		names = append(names, slices.DeleteFunc([]string{name, partial(name)}, func(own string) bool { return !has[own] })...)
	}
	if has[failedFile] {
		names = append(names, failedFile)
	}
	return names
}
