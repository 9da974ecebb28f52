package results

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// format3Memo is what a fetch left in place of a manifest, up to format 3. It trusts a file that has its fetch's stamp.
type format3Memo struct {
	Sweep  []byte // a format3Sweep
	Swept  []string
	Meta   []byte
	Failed [][2]int64 // the first and last of each range
	Stamp  int64
	Kept   map[int64]int64 // the stamp of each job whose files are from an earlier fetch
	Tables catalog.RowIndex
}

type format3Sweep struct {
	Program string
	Jobs    int64
	Columns []struct { // by name
		Name           string
		Count, Stride  int64
		Range          string // as it was typed
		Numbers, Files []byte
	}
}

// upgrade gives a folder that has only a memo of the same program its manifest.
func (w *writer) upgrade(ctx context.Context) error {
	memoName := filepath.Join(disk.StateFolder, "memo-"+w.layout.firstOutput())
	data, err := os.ReadFile(filepath.Join(w.Dir, memoName))
	var memo format3Memo
	var old format3Sweep
	sound := err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&memo) == nil && gob.NewDecoder(bytes.NewReader(memo.Sweep)).Decode(&old) == nil
	m := &manifest{Keys: keys{Program: old.Program, Jobs: old.Jobs}, Rows: memo.Tables}
	add := func(f file, stamp int64) {
		if f.Version, f.Stamp = versionAt(filepath.Join(w.Dir, f.Name)), stamp; f.Version.Modified == stamp {
			m.Files = append(m.Files, &f)
		}
	}
	add(file{Name: memoName}, memo.Stamp)
	if !sound || m.Files == nil || old.Program != w.keys.Program || w.present.Keys.Program != "" {
		return nil
	}
	root := runstore.Root{Meta: memo.Meta}
	for _, c := range old.Columns {
		root.Columns = append(root.Columns, jobs.Column{Name: c.Name, Len: c.Count, Repeat: c.Stride, Swept: slices.Contains(memo.Swept, c.Name)})
	}
	root.Upgrade()
	changed := map[int][]int64{} // by column and file
	for i, c := range old.Columns {
		info, _ := w.layout.Plan.Lookup(c.Name)
		own := keyColumn{Column: root.Columns[i], Float: info.AlwaysFloat}
		switch {
		case c.Files != nil:
			root.Columns[i].Stacks = []table.Stack{{}}
			changed[i], err = w.upgradeFiles(&own, info, c.Files)
		case c.Range != "":
			err = own.setRange(w.layout.Plan, c.Range)
		default:
			for value := range slices.Chunk(c.Numbers, table.ValueSize) {
				own.setValues([]graph.Value{table.ValueOf(value)})
			}
		}
		if err != nil {
			return err
		}
		own.Column.Origin = jobs.Origin{}
		m.Keys.Columns = append(m.Keys.Columns, own)
	}

	l := newLayout(&jobs.Space{Plan: w.layout.Plan, Jobs: old.Jobs, Columns: root.Columns})
	var failed jobs.Subset
	for _, some := range memo.Failed {
		failed.Add(some[0], some[1]-some[0]+1)
	}
	for job := range old.Jobs {
		if failed.Has(job) {
			continue
		}
		m.Done.Add(job, 1)
		stamp := cmp.Or(memo.Kept[job], memo.Stamp)
		// The memo knows an input by its name, size and time alone. One that has since been moved or linked there is another.
		for i, times := range changed {
			if nth := root.Columns[i].Item(job) % int64(len(times)); times[nth] >= stamp {
				clear(m.Keys.Columns[i].Files[nth*table.DigestSize:][:table.DigestSize])
			}
		}
		for o := range l.jobFiles() {
			add(l.fileOf(o, job), stamp)
		}
	}
	for _, o := range l.outputs {
		if o.form == catalog.Stack {
			add(file{Name: o.file, Kind: catalog.StackFile, Output: o.file}, memo.Stamp)
			add(file{Name: partial(o.file), Kind: catalog.StackFile, Output: o.file}, memo.Stamp)
		}
	}
	add(file{Name: filepath.Join(disk.StateFolder, "tables-"+l.firstOutput()), Kind: catalog.RowsFile}, memo.Stamp)
	if err := inParallel(len(m.Files), func(i int) (err error) {
		m.Files[i].Sum, err = catalog.SumOf(filepath.Join(w.Dir, m.Files[i].Name))
		return errors.Join(err, ctx.Err())
	}); err != nil {
		return err
	}
	m.Stacks = map[string]arrayLayout{}
	for _, o := range l.outputs {
		earlier := m.find(catalog.StackFile, o.file)
		if earlier == nil {
			continue
		}
		if f, err := arrayfile.Open(filepath.Join(w.Dir, earlier.Name), "", arrayfile.Input{Type: o.Type}); err == nil {
			at, _ := f.Range()
			m.Stacks[o.file] = arrayLayout{Array: f.Array(), Offset: at.Offset, Tile: f.Shape}
		}
	}
	w.present = m
	defer lock(w.Dir)()
	return catalog.WriteManifest(filepath.Join(w.Dir, w.layout.hiddenFile("manifest")), m)
}

func (c *keyColumn) setRange(plan *graph.Plan, text string) error {
	s, err := sweep.Parse(plan, []sweep.Assignment{{Mode: sweep.Each, Text: c.Column.Name + "=" + text}})
	if err != nil {
		return err
	}
	c.Column.From, c.Column.To = s.Spec.Each[0].Bounds()
	return nil
}

// upgradeFiles gives each of a memo's files the digests of the file of today's input that the memo would take for it,
// and returns their times of change. Any other keeps its name, so that a new result replaces its job's, and matches no file.
func (w *writer) upgradeFiles(old *keyColumn, input graph.NameInfo, memo []byte) (changed []int64, _ error) {
	l := w.layout
	dir, err := disk.RealPath(w.Dir)
	if err != nil {
		return nil, err
	}
	var c jobs.Column
	if i := slices.IndexFunc(l.Columns, func(c jobs.Column) bool { return c.Name == input.Name }); i >= 0 {
		c = l.Columns[i]
	}
	if !old.Column.Origin.PerJob && !c.Origin.PerJob { // the memo has no name for it
		old.Column.Origin.Names = c.Origin.Names
	}
	old.Paths, _ = digestFiles(old.Column, l.Base, dir)
	old.Files, changed = make([]byte, len(memo)), make([]int64, len(memo)/table.DigestSize)
	places := map[digest][]int{}
	for i := range changed {
		known := digest(memo[i*table.DigestSize:])
		places[known] = append(places[known], i)
	}

	here, _ := os.Getwd() // the memo has it with any links in it
	in := arrayfile.Input{Name: input.Name, Type: input.Input.Type, Rank: input.Input.Rank, Folder: l.Base}
	in.Last, _ = l.Plan.FixedDim(in.Name, max(in.Rank-1, 0))
	paths, files := digestFiles(c, l.Base, dir)
	nth := 0
	for _, alike := range c.Stacks {
		for end := min(nth+int(alike.Count), len(c.Origin.Targets)); nth < end; nth++ {
			path, key := arrayfile.SplitKey(l.Base, c.Origin.Name(int64(nth)))
			f, err := arrayfile.Open(path, key, in)
			if err != nil {
				continue
			}
			for _, base := range []string{here, l.Base} {
				name, v := f.String(), f.Version()
				if !filepath.IsAbs(name) {
					name = filepath.Join(base, name)
				}
				text := fmt.Appendf(nil, "%q %d %d %v %t", name, v.Size, v.Modified, alike.Like.Shape, c.Swept && !c.Origin.PerJob)
				for _, i := range places[digestOf(text)] {
					copy(old.Paths[i*table.DigestSize:], paths[nth*table.DigestSize:][:table.DigestSize])
					copy(old.Files[i*table.DigestSize:], files[nth*table.DigestSize:][:table.DigestSize])
					changed[i] = max(v.Changed, lastLinked(l.Base, path))
				}
			}
		}
	}
	return changed, nil
}

// lastLinked returns when the newest link on a path was made.
func lastLinked(base, path string) (changed int64) {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Lstat(disk.From(base, path)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			changed = max(changed, disk.VersionOf(info).Changed)
		}
	}
	return changed
}

// versionAt returns the zero version for a file that is not there.
func versionAt(path string) disk.Version {
	info, err := os.Lstat(path)
	if err != nil {
		return disk.Version{}
	}
	return disk.VersionOf(info)
}

// adoptListed is for jobs' files that no manifest or memo speaks of. Only the folder's jobs.csv says whose they
// are. Each becomes a leftover that the same job of the draft's jobs.csv replaces, whatever its label is now.
func (w *writer) adoptListed() {
	l, list := w.layout, w.layout.indexFile("jobs", "csv")
	if w.keys.Program == "" || l.Tiles != nil || slices.ContainsFunc(w.present.Files, func(f *file) bool { return f.Kind == catalog.JobFile || f.Name == list }) {
		return
	}
	labels, given := l.readJobs(filepath.Join(w.Dir, list))
	if labels == nil {
		return
	}
	names := map[string][]digest{} // the rows of a stack look alike, and keep their order
	_, now := l.readJobs(w.draft.path(list))
	for job, values := range now {
		names[values] = append(names[values], w.keys.name(int64(job)))
	}
	authors := readLedger(w.Dir, nil)
	for i, label := range labels {
		var awaits []digest
		if alike := names[given[i]]; len(alike) > 0 {
			awaits, names[given[i]] = alike[:1], alike[1:]
		}
		for o := range l.jobFiles() {
			name := filepath.Join(o.Name, label+"."+o.Format)
			if v := versionAt(filepath.Join(w.Dir, name)); authors[v.Modified] != unknownAuthor && filepath.Dir(name) == o.Name {
				w.present.Files = append(w.present.Files, &file{Name: name, Kind: catalog.LeftoverFile, Output: o.file, Awaits: slices.Clone(awaits), Version: v, Stamp: v.Modified})
			}
		}
	}
}

// readJobs returns each job's label in a jobs.csv, and its values and files as one text. It finds none in any other file.
func (l *layout) readJobs(path string) (labels, given []string) {
	data, _ := os.ReadFile(path)
	rows, _ := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if len(rows) == 0 || slices.Index(rows[0], "label") != 1 {
		return nil, nil
	}
	for _, row := range rows[1:] {
		var cells []string
		for i, name := range rows[0][2:] {
			if _, err := l.Plan.Lookup(name); err == nil {
				cells = append(cells, name+"="+row[2+i])
			}
		}
		slices.Sort(cells)
		labels, given = append(labels, row[1]), append(given, strings.Join(cells, "\x00"))
	}
	return labels, given
}
