package results

import (
	"cmp"
	"encoding/csv"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

var updateSeeds = flag.Int("update-seeds", 12, "how many projects TestAnUpdateLeavesWhatAWholeRunWould changes")

// A project is a lab's folder, and what a test knows of it.
type project struct {
	*testing.T
	*rand.Rand
	client *jobs.Client
	dir    string

	reduces bool
	sweeps  string // pattern, rows or stack
	source  string
	gain    int
	seeds   []int
	notes   map[string]string // the carried cell of each file
	edits   map[string]int    // which edit each input file has
	edited  int

	results map[string]bool      // the keys of the jobs that the folder has, as keyOf gives them
	owners  map[string][2]string // the key and the name of the job that each of its files belongs to
	aside   bool                 // a cancelled update may have set more results aside
}

const projectJob = `
source: k.cl
params: {gain: 1, seed: 0}
inputs: {x: "int[2]"}
buffers: {y: "int[2]", s: "int[1]"}
steps:
  - {kernel: "k(x, y, gain, seed)", global: 2}
  - fill: s[0] = y[1] %% 3 + 0 / (x[0] + 1) # which fails for -1
outputs: [y, y.bin, y.zarr, y.h5, "part.zarr = y[0:s[0] %% 2 + 1]", "t.csv = s, y[0:s[0] %% 2 + 1]", %s]
`

var sources = []string{"x[i] * gain + seed", "x[i] * gain + seed * i", "x[i] * gian"}

func newProject(t *testing.T, client *jobs.Client, seed int) *project {
	p := &project{
		T: t, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), client: client, dir: filepath.Join(t.TempDir(), "lab"),
		reduces: seed%2 == 1, sweeps: []string{"pattern", "rows", "stack"}[seed/2%3], gain: 1, seeds: []int{1}, notes: map[string]string{}, edits: map[string]int{},
	}
	more := "s"
	if p.reduces {
		more = `"total = sum(y)", "best = argmax(s)", "by_file.csv = mean(y) over seed, argmin(s) over seed"`
	}
	put(p.path("job.yaml"), fmt.Sprintf(projectJob, more))
	p.setSource(sources[0])
	for range 3 {
		p.write(p.newName(), 1)
	}
	return p
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) setSource(source string) {
	p.source = source
	put(p.path("k.cl"), "kernel void k(global const int *x, global int *y, int gain, int seed) { int i = get_global_id(0); y[i] = "+source+"; }")
}

// newName often has the stem of another file, which changes that one's label.
func (p *project) newName() string {
	return fmt.Sprintf("in/%s/f%d.npy", []string{"a", "a", "b"}[p.IntN(3)], 1+p.IntN(12))
}

func (p *project) inputs() []string { return slices.Sorted(maps.Keys(p.edits)) }

func (p *project) anInput() string { return p.inputs()[p.IntN(len(p.edits))] }

// write gives a file new content of the same size and time, which is often that of a link's new target.
func (p *project) write(name string, first int32) {
	p.edited++
	p.edits[name] = p.edited
	content := npy([]int32{first, int32(p.IntN(5))})
	if info, err := os.Lstat(p.path(name)); err == nil && info.Mode().IsRegular() && p.IntN(2) == 0 {
		put(p.path(name), content)
		return
	}
	target := fmt.Sprintf("raw/%d.npy", p.edited)
	put(p.path(target), content)
	must.Do(os.MkdirAll(filepath.Dir(p.path(name)), 0o700))
	must.Do(os.RemoveAll(p.path(name)))
	if p.IntN(2) == 0 {
		must.Do(os.Symlink("../../"+target, p.path(name)))
	} else {
		must.Do(os.Rename(p.path(target), p.path(name)))
	}
}

func (p *project) change() {
	name := p.anInput()
	kind := p.IntN(14)
	p.Log("change", kind, name)
	switch kind {
	case 0, 1, 2:
		p.write(p.newName(), int32(p.IntN(9)))
	case 3:
		p.write(name, int32(p.IntN(9)))
	case 4:
		p.write(name, -1)
	case 5: // it is dropped, or takes another's place
		if other := p.anInput(); other != name {
			p.edited++
			p.edits[other] = p.edited
			if _, err := os.Readlink(p.path(name)); err == nil { // a link is known by its target
				p.edits[other] = p.edits[name]
			}
			must.Do(os.Rename(p.path(name), p.path(other)))
			delete(p.edits, name)
		}
	case 6:
		p.gain = 1 + p.IntN(2)
	case 7, 8:
		p.seeds = p.Perm(4)[:1+p.IntN(3)]
	case 9:
		p.setSource(sources[p.IntN(len(sources))])
	case 10:
		p.notes[name] += "x"
	case 11:
		if files := slices.Sorted(maps.Keys(contents(p.path("out")))); len(files) > 0 {
			must.Do(os.RemoveAll(p.path("out/" + wholeFile(files[p.IntN(len(files))]))))
			p.aside = true // the test no longer knows just which jobs must run
			clear(p.results)
		}
	case 12:
		copyFolder(p.path("out"), p.path("copy"))
		must.Do(os.RemoveAll(p.path("out")))
		_ = os.Rename(p.path("copy"), p.path("out")) // there may be none yet
	case 13:
		must.Do(os.Rename(p.dir, p.dir+"2"))
		p.dir += "2"
	}
}

// command writes the table or the stack that the project's files make, if it has changed.
func (p *project) command() string {
	rewrite := func(name, content string) {
		if old, _ := os.ReadFile(p.path(name)); string(old) != content {
			put(p.path(name), content)
		}
	}
	line := fmt.Sprintf("gain=%d --grid seed=%s ", p.gain, strings.ReplaceAll(strings.Trim(fmt.Sprint(p.seeds), "[]"), " ", ","))
	table, stack := "x,note\n", ""
	for _, name := range p.inputs() {
		data := must.Get(os.ReadFile(p.path(name)))
		table += name + "," + p.notes[name] + "\n"
		stack += string(data[len(data)-8:])
	}
	switch p.sweeps {
	case "rows":
		put(p.path("rows.csv"), table)
		return line + "--rows rows.csv"
	case "stack":
		rewrite("stack.bin", stack)
		return line + "--each x=stack.bin"
	}
	return line + "--each x=in/*/*.npy"
}

// keyOf is what a job's results depend on, and the job as a person knows it.
func (p *project) keyOf(space *jobs.Space, job int64) (key, name string) {
	values := must.Get(space.Job(p.Context(), job)).Swept()
	file := values[0].Origin
	edit := p.edits[file]
	if p.sweeps == "stack" {
		edit = int(versions(p.dir)[file].Changed + values[0].Item)
	}
	return fmt.Sprint(p.source, p.gain, values[1].Text, edit), values.String()
}

// wholeFile returns the Zarr array that a file is in, or else the file.
func wholeFile(name string) string {
	if catalog.IsZarr(filepath.Dir(name)) {
		return filepath.Dir(name)
	}
	return name
}

func (p *project) update() {
	line, out := p.command(), p.path("out")
	before, touched := contents(out), versions(out)
	spec, wait := specIn(p.dir, line), Wait{}
	spec.Placement = []jobs.Placement{jobs.Copy, jobs.InPlace}[p.IntN(2)]
	var run *jobs.Run
	switch p.IntN(8) {
	case 0:
		wait.Started = func(run *jobs.Run) { _ = run.Cancel(p.Context()) }
	case 1:
		wait.Started = func(started *jobs.Run) { run = started }
		wait.Seen = func(*jobs.Outcome) { _ = run.Cancel(p.Context()) }
	}
	r, err := Folder{Dir: out, Update: true}.Run(p.Context(), p.client, spec, wait)
	if err != nil {
		p.Fatal(err)
	}
	p.Logf("%s: %d jobs, %d kept, %d failed, %d cancelled", line, r.Jobs, r.Kept, r.Failed, r.Cancelled)
	after := contents(out)
	now, names := versions(out), map[uint64]string{}
	maps.DeleteFunc(now, func(name string, _ disk.Version) bool { return strings.HasPrefix(name, disk.StateFolder) })
	for name, version := range now {
		if other, shared := names[version.Inode]; shared {
			p.Errorf("%s and %s are one file", name, other)
		}
		names[version.Inode] = name
	}
	changed := map[string]bool{}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after)) {
		changed[wholeFile(name)] = changed[wholeFile(name)] || after[name] != before[name]
	}
	for name, version := range now {
		renamed := cmp.Or(names[touched[name].Inode], name) != name
		if !changed[wholeFile(name)] && version != touched[name] && !renamed && !strings.HasPrefix(name, "outdated") {
			p.Errorf("%s has the same bytes, and was touched", name)
		}
	}
	if r.Files == nil {
		p.aside = p.aside || r.Done > r.Kept
		if r.Done > 0 && r.Cancelled == 0 || !maps.Equal(before, after) {
			p.Fatalf("the folder did not keep its files")
		}
		return
	}
	if delete(before, failedFile); (r.Done == 0 || r.Cancelled > 0) && len(before) > 0 && len(p.results) > 0 {
		p.Fatalf("a run that is not complete has changed the folder")
	}
	p.checkJobs(must.Get(spec.Space()), &r, before, after)
	if r.Cancelled == 0 {
		p.checkAgainstWhole(line, &r, after)
	}
}

// checkJobs checks which jobs ran, and that no earlier file is lost or left beside its job's new one.
func (p *project) checkJobs(space *jobs.Space, r *Report, before, after map[string]string) {
	done, results, asked := r.succeeded(), map[string]bool{}, map[string]int64{}
	var known int64
	for job := range space.Jobs {
		key, name := p.keyOf(space, job)
		asked[name] = job
		if p.results[key] {
			known++
		}
		if done.Has(job) {
			results[key] = true
		}
	}
	// Reductions are made again unless all of their jobs are kept, in an order that breaks ties alike.
	if r.Kept != known && !p.reduces && !p.aside || r.Kept > known && !p.aside {
		p.Errorf("%d jobs were kept, want %d", r.Kept, known)
	}
	p.results, p.aside = results, false

	owners := map[string][2]string{}
	if rows, _ := csv.NewReader(strings.NewReader(after["jobs.csv"])).ReadAll(); rows != nil {
		for job, row := range rows[1:] {
			if key, name := p.keyOf(space, int64(job)); done.Has(int64(job)) {
				owners["y/"+row[1]+".bin"] = [2]string{key, name}
			}
		}
	}
	for file, owner := range p.owners {
		key, name := owner[0], owner[1]
		job, isAsked := asked[name]
		content, had := before[file]
		_, stays := after[file]
		switch _, taken := owners[file]; {
		case !had:
		case isAsked && !done.Has(job):
			if !slices.ContainsFunc(slices.Collect(maps.Keys(after)), func(other string) bool {
				return strings.HasPrefix(other, "outdated/") && strings.HasSuffix(other, file) && after[other] == content
			}) {
				p.Errorf("%s of the failed job %s is lost", file, name)
			}
		case taken:
		case isAsked && stays:
			p.Errorf("%s is still there, though %s has another label", file, name)
		case !isAsked && stays:
			owners[file] = owner
		case !isAsked && r.Failures == nil && !results[key]:
			p.Errorf("%s of %s, which is not asked for, is gone", file, name)
		}
	}
	p.owners = owners
}

func (p *project) checkAgainstWhole(line string, r *Report, after map[string]string) {
	whole := p.path("whole")
	must.Get(Folder{Dir: whole}.Run(p.Context(), p.client, specIn(p.dir, line), Wait{}))
	defer os.RemoveAll(whole)
	want := contents(whole)
	for name, content := range after {
		_, due := want[name]
		left := strings.Contains(wholeFile(name), "/") && !strings.HasPrefix(name, "outdated/")
		if !due && (left || strings.HasPrefix(name, "outdated/")) {
			want[name] = content // checkJobs has looked at these
		}
	}
	wantFiles(p, p.path("out"), want)
	if r.Failures != nil {
		return
	}
	touched := versions(p.path("out"))
	again := must.Get(Folder{Dir: p.path("out"), Update: true}.Run(p.Context(), p.client, specIn(p.dir, line), Wait{}))
	if again.Run != nil || again.Kept != r.Jobs || !slices.Equal(again.Files, r.Files) || !maps.Equal(touched, versions(p.path("out"))) {
		p.Errorf("with nothing changed, an update did something: %+v", again)
	}
}

func TestAnUpdateLeavesWhatAWholeRunWould(t *testing.T) {
	client := newFleet(t)
	for seed := range *updateSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			p := newProject(t, client, seed)
			for step := 0; step < 12 && !t.Failed(); step++ {
				p.update()
				if p.source == sources[2] {
					p.setSource(sources[p.IntN(2)])
				}
				for range 1 + p.IntN(2) {
					p.change()
				}
			}
		})
	}
}
