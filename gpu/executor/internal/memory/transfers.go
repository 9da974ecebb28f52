package memory

import (
	"iter"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A transfer is a move for each job of a range. Its cost on the host does not grow with their number.
type transfer struct {
	arrayRange Range
	other      Place // the first job's other side or, without a Buffer, a pattern
	step       int64 // from there to the next job's
	out        bool  // it goes from the range to the other side
}

func filling(arrayRange Range, p Pattern) transfer {
	return transfer{arrayRange: arrayRange, other: Place{At: int64(p)}}
}

// movesOf returns transfers as the moves of their jobs.
func (w *Workspace) movesOf(transfers []transfer) []Move {
	w.moves = w.moves[:0]
	for i := range transfers {
		f := &transfers[i]
		places, size := w.places[f.arrayRange.Array][f.arrayRange.Job:][:f.arrayRange.Count], f.arrayRange.Size
		adjacent := w.scratchSlots != nil && size == w.layout.Arrays[f.arrayRange.Array].Room
		if adjacent && (f.step == size || f.other.Buffer == nil) {
			places, size = places[:1], size*int64(len(places))
		}
		for j, place := range places {
			m := Move{place.Plus(f.arrayRange.Offset), f.other.Plus(int64(j) * f.step), size}
			if f.out {
				m.To, m.From = m.From, m.To
			}
			if m.Size > 0 {
				w.moves = append(w.moves, m)
			}
		}
	}
	return w.moves
}

// suitKernel reports whether transfers are few, and of many jobs with little each.
func suitKernel(transfers []transfer) bool {
	jobs := 0
	for i := range transfers {
		if transfers[i].arrayRange.Size > threshold.MoveRowBytes {
			return false
		}
		jobs += transfers[i].arrayRange.Count
	}
	return len(transfers) <= threshold.OwnLaunchTransfers && jobs > threshold.OwnLaunchTransfers*len(transfers)
}

// transfer does transfers, in whichever way the arena does moves.
func (w *Workspace) transfer(q *queues.Queue, what queues.Command, transfers []transfer) error {
	// With scratch slots, most transfers are a single move.
	if w.scratchSlots != nil || !suitKernel(transfers) || !w.arena.movesByKernel(q) {
		return w.arena.move(q, what, w.movesOf(transfers))
	}
	kernels, err := w.store.helpers.Kernels(w.queues)
	if err != nil {
		return err
	}
	for i := range transfers {
		if err := w.launchTransfer(q, what, kernels["transfer"], &transfers[i]); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) launchTransfer(q *queues.Queue, what queues.Command, k *queues.Kernel, f *transfer) error {
	offsets, err := w.offsetsOf(q, f.arrayRange.Array)
	if err != nil {
		return err
	}
	what.Bytes = f.arrayRange.Size * int64(f.arrayRange.Count)
	return w.launchRows(q, what, k, Place{offsets, 8 * int64(f.arrayRange.Job)}, f.arrayRange.Count,
		w.places[f.arrayRange.Array][0].Buffer.Arg(), opencl.Scalar(f.arrayRange.Offset), opencl.Scalar(int32(f.arrayRange.Size)),
		f.other.Buffer.Arg(), opencl.Scalar(f.other.At), opencl.Scalar(f.step), flag(f.out))
}

// offsetsOf returns the table of an array's places, which must be the same for every chunk.
func (w *Workspace) offsetsOf(q *queues.Queue, array int) (*opencl.Buffer, error) {
	if w.offsets[array] != nil {
		return w.offsets[array], nil
	}
	offsets := make([]int64, len(w.places[array]))
	for job, place := range w.places[array] {
		offsets[job] = place.At
	}
	data := opencl.AsBytes(offsets)
	buffer, err := w.store.acc.NewBuffer(int64(len(data)), opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	w.offsets[array] = buffer
	// Other queues will use it without knowing of this one.
	return buffer, q.FinishAfter(q.Write(queues.Command{}, buffer, 0, data))
}

// scratchForRanges returns scratch memory for ranges' Data, back to back, and the transfers between the two.
func (w *Workspace) scratchForRanges(ranges []Range, out bool) (all scratchBytes, transfers []transfer, err error) {
	var size int64
	for i := range ranges {
		size += scratchSize(&ranges[i])
	}
	if all, err = w.allocScratch(size); err != nil {
		return all, nil, err
	}
	transfers = make([]transfer, len(ranges))
	other := w.arena.placeOf(all)
	for i, arrayRange := range ranges {
		transfers[i] = transfer{arrayRange, other, arrayRange.step(), out}
		other.At += scratchSize(&arrayRange)
	}
	return all, transfers, nil
}

// scratchSize keeps each range aligned for the widest moves, unless it is tiny.
func scratchSize(s *Range) int64 { return roundUp(int64(len(s.Data)), min(alignment(s.Size), 16)) }

// each yields the part of scratch memory that each of some ranges has.
func (s scratchBytes) each(ranges []Range) iter.Seq2[*Range, scratchBytes] {
	return func(yield func(*Range, scratchBytes) bool) {
		var at int64
		for i := range ranges {
			if !yield(&ranges[i], s.part(at, int64(len(ranges[i].Data)))) {
				return
			}
			at += scratchSize(&ranges[i])
		}
	}
}

// gather copies ranges' Data to their parts, and scatter back.
func (s scratchBytes) gather(ranges []Range) {
	for arrayRange, part := range s.each(ranges) {
		copy(part.data, arrayRange.Data)
	}
}

func (s scratchBytes) scatter(ranges []Range) {
	for arrayRange, part := range s.each(ranges) {
		copy(arrayRange.Data, part.data)
	}
}
