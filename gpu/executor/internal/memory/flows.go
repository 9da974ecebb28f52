package memory

import (
	"cmp"
	"iter"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A flow is a move for each job of a strip. Its cost on the host does not grow with their number.
type flow struct {
	strip Strip
	other Place // the first job's other side or, without a Buffer, a pattern
	step  int64 // from there to the next job's
	out   bool  // it goes from the strip to the other side
}

func filling(strip Strip, p Pattern) flow { return flow{strip: strip, other: Place{At: int64(p)}} }

// movesOf returns flows as the moves of their jobs.
func (w *Workspace) movesOf(flows []flow) []Move {
	w.moves = w.moves[:0]
	for i := range flows {
		f := &flows[i]
		places, size := w.places[f.strip.Array][f.strip.Job:][:f.strip.Count], f.strip.Size
		adjacent := w.bays != nil && size == w.layout.Arrays[f.strip.Array].Room
		if adjacent && (f.step == size || f.other.Buffer == nil) {
			places, size = places[:1], size*int64(len(places))
		}
		for j, place := range places {
			m := Move{place.Plus(f.strip.Offset), f.other.Plus(int64(j) * f.step), size}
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

// suitKernel reports whether flows are few, and of many jobs with little each.
func suitKernel(flows []flow) bool {
	jobs := 0
	for i := range flows {
		if flows[i].strip.Size > threshold.MoveRowBytes {
			return false
		}
		jobs += flows[i].strip.Count
	}
	return len(flows) <= threshold.OwnLaunchTransfers && jobs > threshold.OwnLaunchTransfers*len(flows)
}

// flow does flows, in whichever way the arena does moves.
func (w *Workspace) flow(q *queues.Queue, what queues.Command, flows []flow) error {
	// With bays, most flows are a single move.
	if w.bays != nil || !suitKernel(flows) || !w.arena.movesByKernel(q) {
		return w.arena.move(q, what, w.movesOf(flows))
	}
	kernels, err := w.helpers()
	for i := 0; i < len(flows) && err == nil; i++ {
		err = w.launchFlow(q, what, kernels.flow, &flows[i])
	}
	return err
}

func (w *Workspace) launchFlow(q *queues.Queue, what queues.Command, k *queues.Kernel, f *flow) error {
	offsets, err := w.offsetsOf(q, f.strip.Array)
	if err != nil {
		return err
	}
	var out int32
	if f.out {
		out = 1
	}
	what.Bytes = f.strip.Size * int64(f.strip.Count)
	return w.launchRows(q, what, k, Place{offsets, 8 * int64(f.strip.Job)}, f.strip.Count,
		w.places[f.strip.Array][0].Buffer.Arg(), opencl.Scalar(f.strip.Offset), opencl.Scalar(int32(f.strip.Size)),
		f.other.Buffer.Arg(), opencl.Scalar(f.other.At), opencl.Scalar(f.step), opencl.Scalar(out))
}

// offsetsOf returns the table of an array's places, which must be the same for every piece.
func (w *Workspace) offsetsOf(q *queues.Queue, array int) (*opencl.Buffer, error) {
	if w.offsets[array] != nil {
		return w.offsets[array], nil
	}
	offsets := make([]int64, len(w.places[array]))
	for job, place := range w.places[array] {
		offsets[job] = place.At
	}
	data := unsafe.Slice((*byte)(unsafe.Pointer(&offsets[0])), 8*len(offsets))
	buffer, err := w.store.acc.NewBuffer(int64(len(data)), opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	w.offsets[array] = buffer
	// Other queues will use it without knowing of this one.
	return buffer, cmp.Or(q.Write(queues.Command{}, buffer, 0, data), q.Finish())
}

// stageStrips returns scratch memory for strips' Data, back to back, and the flows between the two.
func (w *Workspace) stageStrips(strips []Strip, out bool) (all staged, flows []flow, err error) {
	var size int64
	for i := range strips {
		size += stagedSize(&strips[i])
	}
	if all, err = w.stage(size); err != nil {
		return all, nil, err
	}
	flows = make([]flow, len(strips))
	other := w.arena.placeOf(all)
	for i, strip := range strips {
		flows[i] = flow{strip, other, strip.step(), out}
		other.At += stagedSize(&strip)
	}
	return all, flows, nil
}

// stagedSize keeps each strip aligned for the widest moves, unless it is tiny.
func stagedSize(s *Strip) int64 { return roundUp(int64(len(s.Data)), min(alignment(s.Size), 16)) }

// each yields the part of staged memory that each of some strips has.
func (s staged) each(strips []Strip) iter.Seq2[*Strip, staged] {
	return func(yield func(*Strip, staged) bool) {
		var at int64
		for i := range strips {
			if !yield(&strips[i], s.part(at, int64(len(strips[i].Data)))) {
				return
			}
			at += stagedSize(&strips[i])
		}
	}
}

// gather copies strips' Data to their parts, and scatter back.
func (s staged) gather(strips []Strip) {
	for strip, part := range s.each(strips) {
		copy(part.data, strip.Data)
	}
}

func (s staged) scatter(strips []Strip) {
	for strip, part := range s.each(strips) {
		copy(strip.Data, part.data)
	}
}
