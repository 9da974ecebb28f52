package totals

import (
	"maps"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	// mostSlots bounds what each window's reply says of a total.
	mostSlots = 4096
	// leastShare is the fewest jobs for which a row gets a further slot.
	leastShare = 64
)

// A Total is what a device keeps of one array of a request's jobs. It has slots, each with some
// of the jobs of one row. Short rows have several, so that there is work for the whole device.
type Total struct {
	store *Store
	like  graph.Array
	kinds []reduce.Kind
	axis  reduce.Axis

	capacity, perRow int64 // slots
	slots            map[[2]int64]int64
	rows             []int64 // by slot
	jobs             int64
	digits           map[digit]*opencl.Buffer // each has a long for every element of every slot

	// Staged has the array of each job of the window that is running, back to back. It is nil if the host is to reduce them.
	Staged *opencl.Buffer
}

type digit struct {
	kind   reduce.Kind
	number int
}

// A Run is consecutive jobs of a window.
type Run struct {
	Staged, Count int64
	Job           int64 // the run's number for the first
}

// Stage returns the total with room for a window's arrays of one of Plan.Reduced, or nil if the host is to reduce them.
func (s *Store) Stage(call *Call, plan *graph.Plan, reduced int, like graph.Array, jobs int64) *Total {
	t := s.Find(call.Request, reduced)
	axis := call.Axes[plan.Reduced()[reduced].Key()]
	if t == nil {
		rows := min(axis.RowsOf(call.Jobs)+1, max(axis.Rows, 1)) // the jobs may start within a row
		// A slot costs more to fetch than a job's array.
		if jobs*like.Size() < threshold.DeviceReduceBytes || rows > min(call.Jobs/2, mostSlots, reduce.MaxElements/like.Len()) {
			return nil
		}
		t = &Total{store: s, like: like, kinds: reduce.KindsOf(plan, reduced), slots: map[[2]int64]int64{}, digits: map[digit]*opencl.Buffer{}}
		t.perRow = max(min(threshold.ReduceLaunchItems/like.Len(), call.Jobs/leastShare, mostSlots)/rows, 1)
		t.capacity = rows * t.perRow
		s.mu.Lock()
		s.totals[key{call.Request, reduced}] = t
		s.mu.Unlock()
	}
	t.axis = axis
	if !slices.Equal(like.Shape, t.like.Shape) || t.jobs+jobs > threshold.ReduceCarryJobs {
		return nil
	}
	if t.Staged = s.alloc(jobs * like.Size()); t.Staged == nil {
		return nil
	}
	return t
}

// Unstage ends a window. The device must be done with it.
func (t *Total) Unstage() {
	t.store.release(t.Staged)
	t.Staged = nil
}

func (t *Total) free() { t.store.release(slices.Collect(maps.Values(t.digits))...) }

// Held describes the total, which may be nil.
func (t *Total) Held() Held {
	if t == nil {
		return Held{}
	}
	h := Held{Jobs: t.jobs, Rows: t.rows}
	for _, kind := range t.kinds {
		if s := t.spanOf(kind); s.Digits > 0 {
			h.Spans = append(h.Spans, s)
		}
	}
	return h
}

func (t *Total) spanOf(kind reduce.Kind) Span {
	s := Span{Kind: kind, Lowest: math.MaxInt32}
	for d := range t.digits {
		if d.kind == kind {
			s.Lowest, s.Digits = min(s.Lowest, d.number), s.Digits+1
		}
	}
	return s
}

// Fetch enqueues the reads of some digits.
func (t *Total) Fetch(q *queues.Queue, f *Fetch, to []byte) error {
	for i := range f.Span.Digits {
		if err := q.Read(t.digits[digit{f.Span.Kind, f.Span.Lowest + i}], 8*f.First, to[8*f.Count*int64(i):][:8*f.Count]); err != nil {
			return err
		}
	}
	return nil
}

// Add adds staged jobs, and waits for that. Its error may be ErrDeclined.
func (t *Total) Add(set *queues.Set, runs []Run) (err error) {
	q, kernels := set.Main(), t.store.kernels(set)
	table, shares, jobs := t.tableOf(runs)
	if kernels == nil || table == nil {
		return ErrDeclined
	}
	onDevice, bits := t.store.alloc(8*int64(len(table))), t.store.alloc(16)
	defer func() {
		err = q.FinishAfter(err)
		t.store.release(onDevice, bits)
	}()
	if onDevice == nil || bits == nil {
		return ErrDeclined
	}
	if err := q.Write(queues.Command{}, onDevice, 0, opencl.AsBytes(table)); err != nil {
		return err
	}
	launch := func(k *queues.Kernel, more ...opencl.Arg) error {
		local := min(256, k.Kernel.GroupLimit())
		r := opencl.Range{Dims: 1, Global: [3]int{(shares*int(t.like.Len()) + local - 1) / local * local, 1, 1}, Local: [3]int{local, 1, 1}}
		args := []opencl.Arg{onDevice.Arg(), opencl.Scalar(uint32(shares)), t.Staged.Arg(), opencl.Scalar(uint32(t.like.Len())), opencl.Scalar(formatOf(t.like.Type))}
		return q.Launch(queues.Command{Direction: opencl.OnDevice}, k, r, append(args, more...))
	}
	found := []int32{0, int32(8*t.like.Type.Size() - 1), 0} // as the kernel measure has them
	if slices.Contains(t.kinds, reduce.NonFinites) {
		found = []int32{math.MaxInt32, math.MinInt32, 0}
		if err := q.Write(queues.Command{}, bits, 0, opencl.AsBytes(slices.Clone(found))); err != nil {
			return err
		}
		if err := launch(kernels["measure"], bits.Arg()); err != nil {
			return err
		}
		if err := q.FinishAfter(q.Read(bits, 0, opencl.AsBytes(found))); err != nil {
			return err
		}
	}
	spans := t.spansFor(int(found[0]), int(found[1]), found[2] != 0)
	if err := t.cover(q, spans); err != nil {
		return err
	}
	for _, s := range spans {
		if err := t.addTo(s, kernels, launch); err != nil {
			return err
		}
	}
	t.jobs += jobs
	return nil
}

// tableOf gives jobs their slots, and returns the table that the kernels take. That is nil if there are too few.
func (t *Total) tableOf(runs []Run) (table []int64, shares int, jobs int64) {
	for _, r := range runs {
		jobs += r.Count
	}
	bySlot, most := make([][]int64, t.capacity), (jobs-1)/t.capacity+1
	taken := map[int64]int64{} // jobs, by row
	for _, r := range runs {
		for job, count := range t.axis.Runs(r.Job, r.Count) {
			for row, end := t.axis.Row(job), job+count; job < end; {
				n, name := min(end-job, most-taken[row]%most), [2]int64{row, taken[row] / most % t.perRow}
				slot, known := t.slots[name]
				if !known {
					if slot = int64(len(t.rows)); slot == t.capacity {
						return nil, 0, 0
					}
					t.slots[name], t.rows = slot, append(t.rows, row)
				}
				if bySlot[slot] == nil {
					shares++
				}
				bySlot[slot] = append(bySlot[slot], r.Staged+job-r.Job, n, job)
				taken[row] += n
				job += n
			}
		}
	}
	next := int64(shares)
	for slot, own := range bySlot {
		if own != nil {
			table = append(table, int64(slot), next, next+int64(len(own)/3))
			next += int64(len(own) / 3)
		}
	}
	return append(table, slices.Concat(bySlot...)...), shares, jobs
}

// spansFor returns the digits that values reach whose bits lie between two.
func (t *Total) spansFor(lowest, highest int, nonFinite bool) (spans []Span) {
	between := func(kind reduce.Kind, lowest, highest int) Span {
		return Span{kind, lowest >> 5, highest>>5 - lowest>>5 + 1}
	}
	for _, kind := range t.kinds {
		switch {
		case kind.SeeksJob():
			spans = append(spans, Span{kind, 0, 2})
		case kind.IsExtreme():
			spans = append(spans, Span{kind, 0, 1})
		case kind == reduce.NonFinites && nonFinite:
			spans = append(spans, Span{kind, 0, 3})
		case kind == reduce.Sums && lowest <= highest:
			spans = append(spans, between(kind, lowest, highest))
		case kind == reduce.Squares && lowest <= highest:
			spans = append(spans, between(kind, 2*lowest, 2*highest+1))
		}
	}
	return spans
}

// cover gives the total all digits of some spans, and those between them and its own; or else none.
func (t *Total) cover(q *queues.Queue, spans []Span) error {
	fresh, size := map[digit]*opencl.Buffer{}, 8*t.capacity*t.like.Len()
	for _, s := range spans {
		from, to := s.Lowest, s.Lowest+s.Digits
		if own := t.spanOf(s.Kind); own.Digits > 0 {
			from, to = min(from, own.Lowest), max(to, own.Lowest+own.Digits)
		}
		for d := (digit{s.Kind, from}); d.number < to; d.number++ {
			if t.digits[d] != nil {
				continue
			}
			if fresh[d] = t.store.alloc(size); fresh[d] == nil {
				t.store.release(slices.Collect(maps.Values(fresh))...)
				return ErrDeclined
			}
		}
	}
	maps.Copy(t.digits, fresh)
	for _, buffer := range fresh {
		if err := q.Do(queues.Command{Direction: opencl.Filling, Bytes: size}, func(q *opencl.Queue, s opencl.Sync) error {
			return q.Fill(buffer, make([]byte, 8), 0, size, s)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (t *Total) addTo(s Span, kernels map[string]*queues.Kernel, launch func(*queues.Kernel, ...opencl.Arg) error) error {
	arg := func(number int) opencl.Arg { return t.digits[digit{s.Kind, number}].Arg() }
	if s.Kind.IsExtreme() {
		return launch(kernels["keep"], arg(0), arg(s.Digits-1), opencl.Scalar(int32(s.Digits-1)), opencl.Scalar(s.Kind.Flip()))
	}
	for number := s.Lowest; number < s.Lowest+s.Digits; number++ {
		if err := launch(kernels["add"], arg(number), opencl.Scalar(int32(number)), opencl.Scalar(int32(s.Kind.Power()))); err != nil {
			return err
		}
	}
	return nil
}

// formatOf is as in kernels.cl.
func formatOf(t graph.Type) int32 {
	const signed, float = 16, 32
	switch t = t.Stored(); {
	case t.IsFloat():
		return int32(t.Size()) + float
	case t.IsSigned():
		return int32(t.Size()) + signed
	default:
		return int32(t.Size())
	}
}
