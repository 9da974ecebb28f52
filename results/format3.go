package results

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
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
	Tables rowIndex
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
	if !sound || old.Program != w.keys.Program || w.present.Keys.Program != "" {
		return nil
	}
	m := &manifest{Keys: keys{Program: old.Program, Jobs: old.Jobs}, Rows: memo.Tables}
	root := runstore.Root{Meta: memo.Meta}
	for _, c := range old.Columns {
		root.Columns = append(root.Columns, jobs.Column{Name: c.Name, Len: c.Count, Repeat: c.Stride, Swept: slices.Contains(memo.Swept, c.Name)})
	}
	root.Upgrade()
	changed := map[int][]int64{} // by column and file
	for i, c := range old.Columns {
		info, _ := w.layout.Plan.Lookup(c.Name)
		own := keyColumn{Column: root.Columns[i], Float: info.AlwaysFloat}
		own.Column.Origin = jobs.Origin{}
		switch {
		case c.Files != nil:
			root.Columns[i].Stacks = []table.Stack{{}}
			own.Paths, own.Files, changed[i] = w.upgradeFiles(info, c.Files)
		case c.Range != "":
			s, err := sweep.Parse(w.layout.Plan, []sweep.Assignment{{Mode: sweep.Each, Text: c.Name + "=" + c.Range}})
			if err != nil {
				return err
			}
			own.Column.From, own.Column.To = s.Spec.Each[0].Bounds()
		default:
			for value := range slices.Chunk(c.Numbers, table.ValueSize) {
				own.setValues([]graph.Value{table.ValueOf(value)})
			}
		}
		m.Keys.Columns = append(m.Keys.Columns, own)
	}

	add := func(f file, stamp int64) {
		if info, err := os.Lstat(filepath.Join(w.Dir, f.Name)); err == nil && info.ModTime().UnixNano() == stamp {
			f.Version, f.Stamp = disk.VersionOf(info), stamp
			m.Files = append(m.Files, &f)
		}
	}
	l := newLayout(&jobs.Space{Plan: w.layout.Plan, Jobs: old.Jobs, Columns: root.Columns})
	failed := memo.Failed
	for job := range old.Jobs {
		for len(failed) > 0 && failed[0][1] < job {
			failed = failed[1:]
		}
		stamp := memo.Stamp
		if kept, ok := memo.Kept[job]; ok {
			stamp = kept
		}
		// The memo knows an input by its name, size and time alone. One that has since been moved or linked there is another.
		trusted := len(failed) == 0 || job < failed[0][0]
		for i, times := range changed {
			trusted = trusted && times[root.Columns[i].Item(job)%int64(len(times))] < stamp
		}
		if trusted {
			m.Done.Add(job, 1)
		}
		for o := range l.jobFiles() {
			add(l.fileOf(o, job), stamp)
		}
	}
	for _, o := range l.outputs {
		if o.arrangement == stacked {
			add(file{Name: o.file, Kind: stackFile, Output: o.file}, memo.Stamp)
			add(file{Name: partial(o.file), Kind: stackFile, Output: o.file}, memo.Stamp)
		}
	}
	add(file{Name: filepath.Join(disk.StateFolder, "tables-"+l.firstOutput()), Kind: rowsFile}, memo.Stamp)
	add(file{Name: memoName}, memo.Stamp)
	if err := inParallel(len(m.Files), func(i int) (err error) {
		m.Files[i].Sum, err = sumOf(filepath.Join(w.Dir, m.Files[i].Name))
		return cmp.Or(err, ctx.Err())
	}); err != nil {
		return err
	}
	w.present = m
	return m.write(w.Dir, w.layout.hiddenFile("manifest"))
}

// upgradeFiles gives a memo's files the digests of those files of today's input that the memo would take for them, and their times of change.
func (w *writer) upgradeFiles(input graph.NameInfo, memo []byte) (paths, files []byte, changed []int64) {
	l := w.layout
	type known struct {
		nth     int
		changed int64
	}
	byMemo := map[digest]known{}
	here, _ := os.Getwd() // the memo has it with any links in it
	in := arrayfile.Input{Name: input.Name, Type: input.Input.Type, Rank: input.Input.Rank, Folder: l.Base}
	in.Last, _ = l.Plan.FixedDim(in.Name, max(in.Rank-1, 0))
	var now keyColumn
	for _, c := range l.Columns {
		if c.Name != in.Name {
			continue
		}
		now = w.keys.Columns[slices.IndexFunc(w.keys.Columns, func(own keyColumn) bool { return own.Column.Name == c.Name })]
		nth := 0
		for _, alike := range c.Stacks {
			for end := min(nth+int(alike.Count), len(c.Origin.Targets)); nth < end; nth++ {
				path, key := arrayfile.SplitKey(l.Base, c.Origin.Name(int64(nth)))
				f, err := arrayfile.Open(path, key, in)
				link, linkErr := os.Lstat(disk.From(l.Base, path))
				for _, base := range []string{here, l.Base} {
					if err != nil || linkErr != nil {
						break
					}
					name, v := f.String(), f.Version()
					if !filepath.IsAbs(name) {
						name = filepath.Join(base, name)
					}
					text := fmt.Appendf(nil, "%q %d %d %v %t", name, v.Size, v.Modified, alike.Like.Shape, c.Swept && !c.Origin.PerJob)
					byMemo[digestOf(text)] = known{nth, max(v.Changed, disk.VersionOf(link).Changed)}
				}
			}
		}
	}
	for old := range slices.Chunk(memo, table.DigestSize) {
		path, file := old, old // which nothing has now
		k, found := byMemo[digest(old)]
		if found {
			path, file = now.Paths[k.nth*len(old):][:len(old)], now.Files[k.nth*len(old):][:len(old)]
		}
		paths, files, changed = append(paths, path...), append(files, file...), append(changed, k.changed)
	}
	return paths, files, changed
}
