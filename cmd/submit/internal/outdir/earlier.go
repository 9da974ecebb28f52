package outdir

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
)

// memo is what a fetch leaves in the state folder for a later update. Each file that it
// speaks of is trusted only while it has the modification time that is noted here.
type memo struct {
	Sweep  []byte // its record
	Jobs   int64
	Swept  []string
	Meta   []byte
	Failed [][2]int64 // the first and last of each range, upwards
	Stamp  int64
	Kept   map[int64]int64 // the stamp of each job whose files are from an earlier fetch
	Tables spillIndex
}

// stateFile names a hidden file of the layout's. Job files with other outputs can share a folder.
func (l *Layout) stateFile(kind string) string {
	first, _, _ := strings.Cut(l.plan.Graph().Outputs[0].Text, "=")
	return kind + "-" + safeLabel(strings.TrimSpace(first))
}

func (w *Writer) writeMemo() error {
	l := w.layout
	m := memo{Sweep: w.stage.target.Sweep, Jobs: l.jobs, Swept: l.swept, Meta: l.encodedMeta, Stamp: w.stage.stamp.UnixNano(), Kept: w.kept}
	for _, f := range w.report.Failures {
		m.Failed = append(m.Failed, [2]int64{f.Job, f.Last})
	}
	if w.spill != nil {
		m.Tables = w.spill.spillIndex
	}
	return w.stage.createHidden(l.stateFile("memo"), func(f *os.File) error { return gob.NewEncoder(f).Encode(m) })
}

// earlier is the results that a folder has.
type earlier struct {
	memo
	dir    string
	layout *Layout
	stacks []stack  // by output
	spill  *os.File // open while jobs are being kept
}

// readEarlier returns no jobs unless the folder has results that are laid out as l's would be.
func readEarlier(dir string, l *Layout) *earlier {
	e := &earlier{dir: dir}
	f, err := os.Open(filepath.Join(dir, stateFolder, l.stateFile("memo")))
	if err != nil {
		return e
	}
	defer f.Close()
	if err := gob.NewDecoder(f).Decode(&e.memo); err != nil {
		return &earlier{}
	}
	e.layout, err = NewLayout(l.plan, e.Jobs, e.Swept, e.Meta)
	if err != nil {
		return &earlier{}
	}
	if l.tabled != nil && checkStamp(e.spillPath(), e.Stamp) != nil {
		return &earlier{}
	}
	e.stacks = make([]stack, len(l.outputs))
	for i, o := range e.layout.outputs {
		if o.arrangement != l.outputs[i].arrangement || o.arrangement == stacked && !e.readStack(i) {
			return &earlier{}
		}
	}
	return e
}

func (e *earlier) spillPath() string {
	return filepath.Join(e.dir, stateFolder, e.layout.stateFile("tables"))
}

func (e *earlier) stackFile(o output) string {
	if len(e.Failed) > 0 {
		return o.partial()
	}
	return o.file()
}

func (e *earlier) readStack(i int) bool {
	o := e.layout.outputs[i]
	f, err := arrayfile.Open(filepath.Join(e.dir, e.stackFile(o)), "", arrayfile.Input{Type: o.Type})
	if err != nil || len(f.Shape) == 0 {
		return false
	}
	row := f.Array()
	row.Shape = row.Shape[1:]
	offset, plain := f.Range()
	e.stacks[i] = stack{row, offset}
	_, modified := f.Stamp()
	return plain && modified == e.Stamp
}

func (e *earlier) stampOf(job int64) int64 { return cmp.Or(e.Kept[job], e.Stamp) }

func checkStamp(path string, stamp int64) error {
	info, err := os.Lstat(path)
	if err == nil && info.ModTime().UnixNano() != stamp {
		err = &fs.PathError{Op: "keep", Path: path, Err: errors.New("it changed during the update")}
	}
	return err
}

// has reports whether all of a job's results are there.
func (e *earlier) has(job int64) bool {
	next, _ := slices.BinarySearchFunc(e.Failed, job, func(jobs [2]int64, job int64) int { return cmp.Compare(jobs[1], job) })
	if job >= e.Jobs || next < len(e.Failed) && e.Failed[next][0] <= job {
		return false
	}
	return !slices.ContainsFunc(e.layout.outputs, func(o output) bool {
		return o.hasOwnFiles() && checkStamp(filepath.Join(e.dir, e.layout.fileOf(o, job)), e.stampOf(job)) != nil
	})
}

// copy writes a range of one of the files, which must have this stamp throughout.
func (e *earlier) copy(dst io.Writer, name string, stamp, offset, size int64) error {
	f, err := os.Open(filepath.Join(e.dir, name))
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(dst, io.NewSectionReader(f, offset, size))
	return cmp.Or(err, checkStamp(f.Name(), stamp))
}

// keep gives count jobs from first the results of as many earlier ones.
func (w *Writer) keep(e *earlier, from, first, count int64) error {
	if w.stacks == nil {
		rows := make([]graph.Array, len(e.stacks))
		for i, s := range e.stacks {
			rows[i] = s.row
		}
		if err := w.begin(rows); err != nil {
			return err
		}
	}
	for i, o := range w.layout.outputs {
		if o.arrangement == stacked {
			size := e.stacks[i].row.Size()
			w.tasks.Go(func() error {
				return w.stage.update(o.file(), func(f *os.File) error {
					return e.copy(io.NewOffsetWriter(f, w.stacks[i].offset+first*size), e.stackFile(o), e.Stamp, e.stacks[i].offset+from*size, count*size)
				})
			})
		}
		for nth := int64(0); nth < count && o.hasOwnFiles(); nth++ {
			w.keepFile(e, o, from+nth, first+nth)
		}
	}
	if w.spill != nil {
		if err := w.spill.addEarlier(e.Tables, e.spill, from, first, count); err != nil {
			return err
		}
	}
	w.report.Done += count
	w.report.Kept += count
	w.startIndex()
	return context.Cause(w.ctx)
}

// keepFile leaves a job's file where it is, or copies it if the job now has another label.
func (w *Writer) keepFile(e *earlier, o output, from, job int64) {
	old, name, stamp := e.layout.fileOf(o, from), w.layout.fileOf(o, job), e.stampOf(from)
	if old == name {
		w.kept[job], w.stage.kept[name] = stamp, stamp
		return
	}
	w.tasks.Go(func() error {
		return w.stage.create(name, func(f *os.File) error { return e.copy(f, old, stamp, 0, math.MaxInt64) })
	})
}
