package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// bare is the backend for a driver that checks every access itself. One job at a
// time has a buffer for each array, of just that size, and nothing is watched.
type bare struct{}

// Bare returns the memory backend for Oclgrind.
func (*Store) Bare() Backend { return bare{} }

func (bare) ReadsInPlace([]byte, int64) bool { return false }
func (bare) Share(...[]byte)                 {}

func (bare) plan(d Demand, _ int64) Layout {
	return Layout{Arrays: d.Arrays, Jobs: 1, Streams: 1, Footprint: bytesOf(d.Arrays, Slotted, Image, SharedImage), fitted: true}
}

type bareArena struct{ *deviceArena }

func (bare) open(w *Workspace) (arena, error) {
	a := bareArena{&deviceArena{w: w, align: max(w.store.acc.Info().Alignment, widest)}}
	for array, info := range w.layout.Arrays {
		if info.Kind != Slotted {
			continue
		}
		buffer, err := w.store.acc.NewBuffer(max(info.Room, 1), opencl.MemOptions{})
		if err != nil {
			a.free()
			return nil, err
		}
		a.buffers = append(a.buffers, buffer)
		w.slots[array], w.places[array] = []slot{{end: info.Room}}, []Place{{Buffer: buffer}}
	}
	return a, nil
}

func (bareArena) prepare(*queues.Queue, int) error                   { return nil }
func (bareArena) check(q *queues.Queue, _ int) (*OutOfBounds, error) { return nil, q.Finish() }

func (bareArena) asConstant(_ *queues.Queue, _ int, places []Place) ([]Place, error) {
	return places, nil
}

// move uses commands, as a simulated kernel is slow.
func (bareArena) move(q *queues.Queue, what queues.Command, moves []Move) (err error) {
	for _, m := range moves {
		switch {
		case m.Size == 0:
		case m.fills():
			err = fillByCommand(q, what, m)
		default:
			err = copyByCommand(q, what, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fillByCommand sets whole elements, whose pattern therefore repeats within the alignment of their range.
func fillByCommand(q *queues.Queue, what queues.Command, m Move) error {
	what.Bytes = m.Size
	either := m.To.At | m.Size
	pattern := make([]byte, min(either&-either, 16))
	Pattern(m.From.At).paint(pattern, m.To.At)
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error { return q.Fill(m.To.Buffer, pattern, m.To.At, m.Size, s) })
}
