package outdir

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// handOffBytes is the largest array that is read ahead, so that the files of
// one outcome can be encoded side by side.
const handOffBytes = 4 << 20

// errRagged means that jobs of a stacked output differ in shape. The layout
// now gives that output a file per job, and the fetch must start again.
var errRagged = errors.New("an output's shape varies from job to job")

// Values reads a swept param for count jobs from first.
type Values func(ctx context.Context, param string, first int64, count int) ([]graph.Value, error)

// Block is one output of consecutive jobs.
type Block struct {
	graph.Array // one job's type and shape
	// Open streams the jobs' arrays, back to back.
	Open func(context.Context) io.ReadCloser
}

// Writer builds a run's files. It is for one goroutine.
type Writer struct {
	layout *Layout
	stage  *stage
	values Values

	ctx    context.Context // of the tasks; ends with the first error
	cancel context.CancelFunc
	tasks  *errgroup.Group

	stacks  []stack // by output; nil until a job has succeeded
	indexed bool
	report  Report
}

// stack is a file with a row for each job.
type stack struct {
	row    graph.Array
	offset int64
}

// NewWriter checks the target and starts writing. The caller must Close it.
func NewWriter(ctx context.Context, t Target, l *Layout, values Values) (*Writer, error) {
	if err := t.Check(l); err != nil {
		return nil, err
	}
	s, err := newStage(t)
	if err != nil {
		return nil, err
	}
	w := &Writer{layout: l, stage: s, values: values, report: Report{Jobs: l.jobs}}
	ctx, w.cancel = context.WithCancel(ctx)
	w.tasks, w.ctx = errgroup.WithContext(ctx)
	w.tasks.SetLimit(1 + min(runtime.GOMAXPROCS(0), 8))
	return w, nil
}

// Put writes the outputs, in the plan's order, of count jobs from first.
func (w *Writer) Put(first, count int64, blocks []Block) error {
	if len(blocks) != len(w.layout.outputs) || first < 0 || count < 1 || count > w.layout.jobs-first {
		return fmt.Errorf("the stored result of job %d does not fit the run", first)
	}
	if w.stacks == nil {
		if err := w.begin(blocks); err != nil {
			return err
		}
	}
	ragged := false
	for i, b := range blocks {
		o, row := &w.layout.outputs[i], w.stacks[i].row
		if o.arrangement == stacked && (!slices.Equal(row.Shape, b.Shape) || row.Size() != b.Size()) {
			o.arrangement, ragged = perJob, true
		}
	}
	if ragged {
		return errRagged
	}
	for i, b := range blocks {
		if err := w.putBlock(w.layout.outputs[i], w.stacks[i], first, count, b); err != nil {
			return cmp.Or(context.Cause(w.ctx), err)
		}
	}
	w.report.Done += count
	w.startIndex()
	return context.Cause(w.ctx)
}

// begin waits for the first success, so that a billion jobs that all failed
// leave one short file.
func (w *Writer) begin(blocks []Block) error {
	w.stacks = make([]stack, len(blocks))
	for i, o := range w.layout.outputs {
		if o.arrangement != stacked {
			continue
		}
		whole := blocks[i].Array
		whole.Shape = append([]int{int(w.layout.jobs)}, whole.Shape...)
		header := arrayfile.Header(whole, w.layout.meta.Fields[o.Name])
		w.stacks[i] = stack{blocks[i].Array, int64(len(header))}
		if err := w.stage.create(o.file(), func(f *os.File) error {
			if _, err := f.Write(header); err != nil {
				return err
			}
			return f.Truncate(int64(len(header)) + whole.Size()) // a row stays zero until it is written
		}); err != nil {
			return err
		}
	}
	for _, folder := range w.layout.folders() {
		if err := os.Mkdir(w.stage.path(folder), 0o777); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) putBlock(o output, s stack, first, count int64, b Block) error {
	size := b.Size()
	if o.arrangement == perJob && count > 1 && size <= handOffBytes {
		r := b.Open(w.ctx)
		defer r.Close()
		for job := first; job < first+count && w.ctx.Err() == nil; job++ {
			data := make([]byte, size)
			if _, err := io.ReadFull(r, data); err != nil {
				return err
			}
			w.tasks.Go(func() error { return w.writeJob(o, job, b.Array, bytes.NewReader(data)) })
		}
		return nil
	}
	w.tasks.Go(func() error {
		r := b.Open(w.ctx)
		defer r.Close()
		if o.arrangement == stacked {
			return w.stage.update(o.file(), func(f *os.File) error {
				defer startWriteBack(f, s.offset+first*size, count*size)
				return buffered(io.NewOffsetWriter(f, s.offset+first*size), func(out io.Writer) error {
					_, err := io.CopyN(out, r, count*size)
					return err
				})
			})
		}
		for job := first; job < first+count; job++ {
			if err := w.writeJob(o, job, b.Array, r); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}

func (w *Writer) writeJob(o output, job int64, a graph.Array, data io.Reader) error {
	name := o.file()
	if o.arrangement == perJob {
		name = w.layout.jobFile(o, job)
	}
	err := w.stage.create(name, func(f *os.File) error {
		return buffered(f, func(out io.Writer) error {
			return arrayfile.Write(out, o.Format, a, w.layout.meta.Fields[o.Name], data)
		})
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// buffered turns a small file into one write.
func buffered(w io.Writer, write func(io.Writer) error) error {
	b := buffers.Get().(*bufio.Writer)
	defer buffers.Put(b)
	b.Reset(struct{ io.Writer }{w}) // a file's own ReadFrom would bypass the buffer
	if err := write(b); err != nil {
		return err
	}
	return b.Flush()
}

// Fail records that count jobs from first have no outputs.
func (w *Writer) Fail(first, count int64, f jobs.Failure) {
	w.report.Add(first, count, f)
	w.startIndex()
}

// Commit moves the files into place. When it returns they are on disk.
func (w *Writer) Commit() (Report, error) {
	if err := w.tasks.Wait(); err != nil {
		return Report{}, err
	}
	r := &w.report
	if covered := r.Done + r.Failed + r.Cancelled; covered != r.Jobs {
		return Report{}, fmt.Errorf("the stored outcomes cover %d of %d jobs", covered, r.Jobs)
	}
	r.Merge()
	if len(r.Failures) > 0 {
		if err := w.stage.create(failedFile, func(f *os.File) error { return buffered(f, r.writeFailures) }); err != nil {
			return Report{}, err
		}
		for _, o := range w.layout.outputs {
			if o.arrangement != stacked || r.Done == 0 {
				continue
			}
			if err := os.Rename(w.stage.path(o.file()), w.stage.path(o.partial())); err != nil {
				return Report{}, err
			}
		}
	}
	r.NoIndex = r.Done > 0 && !w.indexed
	r.Files = w.layout.summary(r.Done > 0, len(r.Failures) > 0)
	return *r, w.stage.commit(w.layout)
}

// Close drops whatever was not committed.
func (w *Writer) Close() error {
	w.cancel()
	_ = w.tasks.Wait() // Put or Commit has reported it
	return w.stage.close()
}
