package memory

import (
	"slices"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// This file takes bytes across the bus, between the host and a device's own
// memory. Many small arrays cross it together, through scratch memory.

// ownCommand is the size from which bytes are worth a command of their own.
const ownCommand = 256 << 10

func (a *deviceArena) publish(q *queues.Queue, t Transfer) error {
	return q.Write(queues.Command{}, t.Place.Buffer, t.Place.At, t.Data)
}

func (a *deviceArena) collect(q *queues.Queue, t Transfer) error {
	return q.Read(t.Place.Buffer, t.Place.At, t.Data)
}

// readsBehind is false without pinned memory, as a read then blocks in the driver, which may spin.
func (a *deviceArena) readsBehind() bool { return a.w.store.acc.Adapter().PinsHost }

// appendJoined adds t to a list, as part of the last if it goes on from that on both sides.
func appendJoined(list []Transfer, t Transfer) []Transfer {
	if len(list) > 0 {
		last := &list[len(list)-1]
		size := len(last.Data)
		if last.Place.Plus(int64(size)) == t.Place && shm.Address(last.Data)+uintptr(size) == shm.Address(t.Data) {
			last.Data = unsafe.Slice(unsafe.SliceData(last.Data), size+len(t.Data))
			return list
		}
	}
	return append(list, t)
}

// crossLarge has cross do the transfers that are worth a command each, and returns the others.
func crossLarge(transfers []Transfer, cross func(Transfer) error) (small []Transfer, err error) {
	joined := transfers[:0]
	for _, t := range transfers {
		if len(t.Data) > 0 {
			joined = appendJoined(joined, t)
		}
	}
	small = joined[:0]
	for _, t := range joined {
		if len(joined) > fewMoves && len(t.Data) < ownCommand {
			small = append(small, t)
		} else if err := cross(t); err != nil {
			return nil, err
		}
	}
	return small, nil
}

// pack stages room for transfers, back to back. It sets runs to their parts in
// that, joined where the host has them back to back too, and moves to the ways
// from there to their places.
func (a *deviceArena) pack(transfers []Transfer) (staged Transfer, err error) {
	if staged, err = a.w.stage(totalBytes(transfers)); err != nil {
		return staged, err
	}
	a.moves, a.runs = a.moves[:0], a.runs[:0]
	packed := staged.Place
	for _, t := range transfers {
		a.moves = append(a.moves, Move{t.Place, packed, int64(len(t.Data))})
		a.runs = appendJoined(a.runs, Transfer{packed, t.Data})
		packed.At += int64(len(t.Data))
	}
	return staged, nil
}

// runsAreLong reports whether the runs of staged bytes are better sent as they
// lie than copied by the host.
func (a *deviceArena) runsAreLong(staged Transfer) bool {
	return len(staged.Data)/len(a.runs) >= ownCommand/8
}

func (a *deviceArena) write(q *queues.Queue, transfers []Transfer) error {
	small, err := crossLarge(transfers, func(t Transfer) error { return a.publish(q, t) })
	if err != nil || len(small) == 0 {
		return err
	}
	staged, err := a.pack(small)
	if err != nil {
		return err
	}
	defer clear(a.runs)
	crossing := a.runs
	if !a.runsAreLong(staged) {
		for _, run := range a.runs {
			copy(staged.Data[run.Place.At-staged.Place.At:], run.Data)
		}
		crossing = []Transfer{staged}
	}
	for _, t := range crossing {
		if err := a.publish(q, t); err != nil {
			return err
		}
	}
	return a.move(q, queues.Command{Direction: opencl.OnDevice}, a.moves)
}

func (a *deviceArena) read(q *queues.Queue, transfers []Transfer) error {
	small, err := crossLarge(transfers, func(t Transfer) error { return a.collect(q, t) })
	if err != nil || len(small) == 0 {
		return err
	}
	staged, err := a.pack(small)
	if err != nil {
		return err
	}
	for i := range a.moves {
		m := &a.moves[i]
		m.To, m.From = m.From, m.To
	}
	if err := a.move(q, queues.Command{Direction: opencl.OnDevice}, a.moves); err != nil {
		return err
	}
	defer clear(a.runs)
	if !a.runsAreLong(staged) {
		return a.w.collectThenScatter(q, staged, slices.Clone(a.runs))
	}
	for _, run := range a.runs {
		if err := a.collect(q, run); err != nil {
			return err
		}
	}
	return nil
}

// collectThenScatter brings staged bytes to the host, and copies each of their parts to where it belongs.
func (w *Workspace) collectThenScatter(q *queues.Queue, staged Transfer, parts []Transfer) error {
	if err := w.arena.collect(q, staged); err != nil {
		return err
	}
	q.Then(func() {
		for _, part := range parts {
			copy(part.Data, staged.Data[part.Place.At-staged.Place.At:])
		}
	})
	return nil
}
