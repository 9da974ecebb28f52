package jobs

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"reflect"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Difference is one output of one job that is not the same, bit for bit, in two runs.
type Difference struct {
	Job      int64     `json:"job"`
	Last     int64     `json:"last"` // above Job only for a reduction, or for jobs that failed in one of the runs
	Output   string    `json:"output,omitempty"`
	Elements int64     `json:"elements,omitempty"` // how many differ
	MaxAbs   float64   `json:"max_abs,omitempty"`  // over the elements that are finite in both runs
	MaxRel   float64   `json:"max_rel,omitempty"`
	Devices  [2]string `json:"devices"`
	Detail   string    `json:"detail,omitempty"` // what numbers cannot say
}

// Compare waits for two runs of the same graph, and yields their differences in job order.
func Compare(ctx context.Context, a, b *Run) iter.Seq2[Difference, error] {
	return func(yield func(Difference, error) bool) {
		err := compare(ctx, a, b, func(d Difference) bool { return yield(d, nil) })
		if err != nil {
			yield(Difference{}, err)
		}
	}
}

func compare(ctx context.Context, a, b *Run, yield func(Difference) bool) error {
	left, right := &seeker{run: a}, &seeker{run: b}
	if err := left.index(ctx); err != nil {
		return err
	}
	if err := right.index(ctx); err != nil {
		return err
	}
	jobs, _ := a.Jobs()
	if other, _ := b.Jobs(); jobs != other || a.Plan().Hash() != b.Plan().Hash() {
		return &InvalidError{fmt.Errorf("runs %s and %s do not have the same graph and number of jobs", a.ID(), b.ID())}
	}
	only := a.stored.Root.Only
	if !reflect.DeepEqual(only, b.stored.Root.Only) {
		return &InvalidError{fmt.Errorf("runs %s and %s are updates of different jobs", a.ID(), b.ID())}
	}
	for done := int64(0); done < jobs; {
		job := only.Nth(done)
		x, err := left.at(ctx, job)
		if err != nil {
			return err
		}
		y, err := right.at(ctx, job)
		if err != nil {
			return err
		}
		both := records.Range{First: job, Last: min(x.First+x.Count, y.First+y.Count) - 1}
		found, err := compareOutcomes(ctx, x, y, both)
		if err != nil {
			return err
		}
		for _, d := range found {
			if !yield(d) {
				return nil
			}
		}
		done += both.Count()
	}
	return compareReductions(ctx, a, b, yield)
}

func compareReductions(ctx context.Context, a, b *Run, yield func(Difference) bool) error {
	if len(a.Plan().Reductions()) == 0 {
		return nil
	}
	left, err := a.Reductions(ctx)
	if err != nil {
		return err
	}
	right, err := b.Reductions(ctx)
	if err != nil {
		return err
	}
	jobs, _ := a.Jobs()
	only := a.stored.Root.Only
	for i, x := range left {
		d, y := Difference{Job: only.Nth(0), Last: only.Nth(jobs - 1), Output: x.Name}, right[i]
		if len(x.Data) != len(y.Data) {
			d.Detail = fmt.Sprintf("shape %v, then %v", x.Shape, y.Shape)
		}
		for at, size := 0, x.ElementSize(); len(x.Data) == len(y.Data) && at < len(x.Data); at += size {
			if !bytes.Equal(x.Data[at:][:size], y.Data[at:][:size]) {
				d.add(x.Type, x.Data[at:], y.Data[at:])
			}
		}
		if (d.Elements > 0 || d.Detail != "") && !yield(d) {
			break
		}
	}
	return nil
}

// seeker reads a run's outcomes in job order, holding one batch at a time.
type seeker struct {
	run     *Run
	batches []runstore.Settlement
	current []*Outcome
}

func (s *seeker) index(ctx context.Context) error {
	err := s.run.stored.Follow(ctx, true, func(batch runstore.Settlement) bool {
		s.batches = append(s.batches, batch)
		return true
	})
	slices.SortFunc(s.batches, func(a, b runstore.Settlement) int { return cmp.Compare(a.Jobs.First, b.Jobs.First) })
	return err
}

// at returns the outcome that has a job, which is never before that of the last call.
func (s *seeker) at(ctx context.Context, job int64) (*Outcome, error) {
	for len(s.current) > 0 && s.current[0].First+s.current[0].Count <= job {
		s.current = s.current[1:]
	}
	if len(s.current) == 0 {
		outcomes, err := s.run.read(ctx, s.batches[0])
		if err != nil {
			return nil, err
		}
		s.current, s.batches = outcomes, s.batches[1:]
	}
	return s.current[0], nil
}

func compareOutcomes(ctx context.Context, x, y *Outcome, jobs records.Range) ([]Difference, error) {
	whole := Difference{Job: jobs.First, Last: jobs.Last, Devices: [2]string{x.Device, y.Device}}
	if before, after := verdict(x), verdict(y); before != after {
		whole.Detail = before + ", then " + after
		return []Difference{whole}, nil
	}
	var found []Difference
	for i, p := range x.Outputs {
		q := y.Outputs[i]
		whole.Output = p.Name
		if !slices.Equal(p.Shape, q.Shape) || p.Size() != q.Size() {
			d := whole
			d.Detail = fmt.Sprintf("shape %v, then %v", p.Shape, q.Shape)
			found = append(found, d)
			continue
		}
		differences, err := compareArrays(ctx, p.Jobs(jobs.First-x.First, jobs.Count()), q.Jobs(jobs.First-y.First, jobs.Count()), whole)
		if err != nil {
			return nil, err
		}
		found = append(found, differences...)
	}
	slices.SortStableFunc(found, func(a, b Difference) int { return int(a.Job - b.Job) })
	return found, nil
}

func verdict(o *Outcome) string {
	if o.Failure != nil {
		return string(o.Failure.Code)
	}
	return "succeeded"
}

// compareArrays compares the arrays of the jobs of whole, a block at a time.
func compareArrays(ctx context.Context, x, y Output, whole Difference) (found []Difference, _ error) {
	width, size := int64(x.ElementSize()), x.Size()
	if x.size == 0 {
		return nil, nil
	}
	block := min(x.size, max(threshold.CompareBlockBytes/width, 1)*width)
	p, q := make([]byte, block), make([]byte, block)
	for at := int64(0); at < x.size; at += block {
		n := min(block, x.size-at)
		if err := x.body.ReadAt(ctx, p[:n], x.offset+at); err != nil {
			return nil, err
		}
		if err := y.body.ReadAt(ctx, q[:n], y.offset+at); err != nil {
			return nil, err
		}
		if bytes.Equal(p[:n], q[:n]) {
			continue
		}
		for i := int64(0); i < n; i += width {
			if bytes.Equal(p[i:i+width], q[i:i+width]) {
				continue
			}
			if job := whole.Job + (at+i)/size; len(found) == 0 || found[len(found)-1].Job != job {
				d := whole
				d.Job, d.Last = job, job
				found = append(found, d)
			}
			found[len(found)-1].add(x.Type, p[i:], q[i:])
		}
	}
	return found, nil
}

func (d *Difference) add(t graph.Type, p, q []byte) {
	d.Elements++
	if t == graph.Record {
		return
	}
	a, b := t.Stored().Get(p), t.Stored().Get(q)
	x, y := a.Float(), b.Float()
	distance := math.Abs(x - y)
	if !a.IsFloat() && distance < 1<<53 { // large integers may round to the same double
		distance = math.Abs(float64(int64(a.Bits - b.Bits)))
	}
	if math.IsNaN(distance) || math.IsInf(distance, 0) {
		d.Detail = "a value that differs is not finite"
	} else if distance > 0 {
		d.MaxAbs, d.MaxRel = max(d.MaxAbs, distance), max(d.MaxRel, distance/max(math.Abs(x), math.Abs(y)))
	}
}
