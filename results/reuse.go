package results

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/jobs"
)

// reuse says which results an update keeps, of those that a manifest has. A nil one keeps none.
type reuse struct {
	*manifest
	from     []int64             // for each job, the earlier one whose results it keeps, or -1
	sweep    []int64             // the same for the jobs of the sweep, whose tiles are kept together
	files    map[string][]*file  // of earlier jobs, by output
	stacks   map[int]*draftArray // by output
	partials []earlierPartial
}

// earlierPartial is the exact reductions of some earlier jobs, of which whole rows are kept.
type earlierPartial struct {
	*file
	numbers []int64 // for each earlier job, its number now, or -1 if it is not among them
}

// findKept matches the layout's jobs with those of the folder, or with those that
// an update which was cut short has set aside, if they are more. Some jobs may run anyway.
func (w *writer) findKept(ctx context.Context, running *jobs.Subset) error {
	if err := w.loadKeys(ctx); err != nil {
		return err
	}
	aside, err := readManifest(w.Dir, filepath.Join(w.layout.hiddenFile("aside"), "manifest"))
	if err != nil {
		return err
	}
	for _, m := range []*manifest{w.present, aside} {
		if m.Keys.Program != w.keys.Program || m.Keys.Program == "" {
			continue
		}
		if r := w.match(m, running); r.count() > w.reuse.count() {
			w.reuse = r
		}
	}
	return nil
}

// match gives each job that is not running an earlier one with its key, whose results are all there. None is given twice.
func (w *writer) match(m *manifest, running *jobs.Subset) *reuse {
	r := &reuse{manifest: m, from: slices.Repeat([]int64{-1}, int(w.layout.Jobs))}
	if !r.findFiles(w.layout) {
		return nil
	}
	now := slices.Repeat([]int64{-1}, int(m.Keys.Jobs))
	r.pair(&m.Keys, w.keys, running, now)
	if before, after := m.Keys.byContents(), w.keys.byContents(); before != nil && after != nil {
		r.pair(before, after, running, now)
	}
	// A tile that has to run takes the other tiles of its job along, they their partial result, and that more tiles.
	for before := int64(-1); before != r.count(); {
		r.keepWholeJobs(w.layout.Tiles, now)
		before, r.partials = r.count(), nil
		if w.layout.Plan.Reductions() != nil {
			r.findPartial(w.layout, catalog.KeptPartial, now)
			r.findPartial(w.layout, catalog.OwnPartial, now)
		}
	}
	r.sweep = make([]int64, w.layout.sweep.Jobs)
	for job := range r.sweep {
		r.sweep[job] = r.from[int64(job)*tilesPerJob(w.layout.Tiles)]
		if r.sweep[job] >= 0 {
			r.sweep[job] /= tilesPerJob(r.Keys.Tiles)
		}
	}
	return r
}

// keepWholeJobs keeps all tiles of a job of the sweep or none, and only if they were one job's before too.
// It takes the jobs that are not kept out of now, which has the number of each earlier job that is matched.
func (r *reuse) keepWholeJobs(tiles *jobs.Tiling, now []int64) {
	for job := int64(0); tiles != nil && job < int64(len(r.from))/tiles.PerJob; job++ {
		first, count := tiles.Jobs(job)
		from := r.from[first : first+count]
		if least := slices.Min(from); least < 0 || least/tilesPerJob(r.Keys.Tiles) != slices.Max(from)/tilesPerJob(r.Keys.Tiles) {
			copy(from, slices.Repeat([]int64{-1}, len(from)))
		}
	}
	for old, job := range now {
		if job >= 0 && r.from[job] < 0 {
			now[old] = -1
		}
	}
}

// pair matches the jobs that are still unmatched by one kind of key. now has the number of each earlier job that is matched.
func (r *reuse) pair(before, after *keys, running *jobs.Subset, now []int64) {
	// The earlier jobs that have one key make a list, from the lowest on.
	first, next := make(map[digest]int64, r.Done.Len()), make([]int64, len(now))
	for old := int64(len(now)) - 1; old >= 0; old-- {
		if now[old] < 0 && r.has(old) {
			key := before.key(old)
			next[old], first[key] = first[key], old+1
		}
	}
	for job := int64(0); job < int64(len(r.from)) && len(first) > 0; job++ {
		if r.from[job] >= 0 || running.Has(job) || !after.Tiles.Has(job) {
			continue
		}
		key := after.key(job)
		if old := first[key] - 1; old >= 0 {
			r.from[job], now[old], first[key] = old, job, next[old]
		}
	}
}

// findFiles reports whether the folder has the files that are made of all jobs, as the layout has them.
func (r *reuse) findFiles(l *layout) bool {
	r.files, r.stacks = map[string][]*file{}, map[int]*draftArray{}
	for i, o := range l.outputs {
		if o.hasOwnFiles() {
			r.files[o.file] = make([]*file, r.Keys.Jobs)
		}
		if o.form != catalog.Stack {
			continue
		}
		earlier := r.find(catalog.StackFile, o.file)
		rows, known := r.Stacks[o.file]
		if earlier == nil || !known {
			return false
		}
		r.stacks[i] = &draftArray{file: earlier, arrayLayout: rows}
	}
	for _, f := range r.Files {
		if byJob := r.files[f.Output]; f.Kind == catalog.JobFile && byJob != nil {
			byJob[f.Job] = f
		}
	}
	return tabled(l.Plan) == nil || r.find(catalog.RowsFile, "") != nil
}

// has reports whether all of an earlier job's results are there.
func (r *reuse) has(old int64) bool {
	for _, byJob := range r.files {
		if byJob[old/tilesPerJob(r.Keys.Tiles)] == nil {
			return false
		}
	}
	return r.Done.Has(old)
}

// findPartial keeps the jobs of each row of a partial result together or not at all.
// now has the number of each earlier job that is matched.
func (r *reuse) findPartial(l *layout, kind catalog.Kind, now []int64) {
	p := earlierPartial{r.find(kind, ""), slices.Repeat([]int64{-1}, len(now))}
	had, axes := make([]bool, len(now)), l.Axes()
	for old := range int64(len(now)) {
		if r.Done.Has(old) && r.Kept.Has(old) == (kind == catalog.KeptPartial) {
			p.numbers[old], had[old] = now[old], true
		}
	}
	kept := p.file != nil && keepWholeRows(l.Plan, r.Axes, axes, had, p.numbers) && reduce.CanRenumber(l.Plan, r.Axes, axes, p.numbers)
	if kept {
		r.partials = append(r.partials, p)
	}
	for old, job := range now {
		if had[old] && job >= 0 && (!kept || p.numbers[old] < 0) {
			r.from[job] = -1
		}
	}
}

// count returns how many jobs are kept.
func (r *reuse) count() (kept int64) {
	if r == nil {
		return 0
	}
	for _, old := range r.from {
		if old >= 0 {
			kept++
		}
	}
	return kept
}

// fileOf returns the earlier file of a job of the sweep that is kept, or nil.
func (r *reuse) fileOf(o output, job int64) *file {
	if r == nil || r.sweep[job] < 0 {
		return nil
	}
	return r.files[o.file][r.sweep[job]]
}

// missing returns the jobs that have to run.
func (r *reuse) missing(tiles *jobs.Tiling) *jobs.Subset {
	if r == nil {
		return nil
	}
	missing := &jobs.Subset{}
	for job, old := range r.from {
		if old < 0 && tiles.Has(int64(job)) {
			missing.Add(int64(job), 1)
		}
	}
	return missing
}
