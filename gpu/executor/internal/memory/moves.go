package memory

import (
	"cmp"
	_ "embed"
	"math/bits"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Move copies bytes between two places that do not overlap, or is a Fill.
type Move struct {
	To, From Place
	Size     int64
}

// Fill returns the move that sets bytes to a pattern.
func Fill(to Place, size int64, p Pattern) Move { return Move{to, Place{At: int64(p)}, size} }

func (m *Move) fills() bool { return m.From.Buffer == nil }

// A row is a move as the helper kernels read it.
type row struct {
	to, from int64
	size     int32
	fills    int32
}

// helperSource has the kernels that do many small moves in one launch, and check guards.
//
//go:embed helpers.cl
var helperSource string

// appendRows adds the rows of a move.
func appendRows(rows []row, m *Move) []row {
	for at := int64(0); at < m.Size; at += threshold.MoveRowBytes {
		r := row{to: m.To.At + at, from: m.From.At + at, size: int32(min(m.Size-at, threshold.MoveRowBytes))}
		if m.fills() {
			r.from, r.fills = m.From.At, 1
		}
		rows = append(rows, r)
	}
	return rows
}

// tableOf returns rows as the kernels read them, without a copy.
func tableOf[T row | block](rows []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(rows))), len(rows)*int(unsafe.Sizeof(rows[0])))
}

// moveByKernel does moves with a launch for each pair of buffers among them.
func (w *Workspace) moveByKernel(q *queues.Queue, what queues.Command, moves []Move) error {
	kernels, err := w.store.helpers.Kernels(w.queues)
	if err != nil {
		return err
	}
	for len(moves) > 0 {
		to, from := moves[0].To.Buffer, moves[0].From.Buffer
		w.rows, what.Bytes = w.rows[:0], 0
		for len(moves) > 0 && moves[0].To.Buffer == to && (from == nil || moves[0].fills() || moves[0].From.Buffer == from) {
			from = cmp.Or(from, moves[0].From.Buffer)
			what.Bytes += moves[0].Size
			w.rows = appendRows(w.rows, &moves[0])
			moves = moves[1:]
		}
		if len(w.rows) == 0 {
			continue
		}
		table, err := w.Table(q, tableOf(w.rows))
		if err != nil {
			return err
		}
		if err := w.launchRows(q, what, kernels["move"], table, len(w.rows), to.Arg(), from.Arg()); err != nil {
			return err
		}
	}
	return nil
}

// launchRows launches a helper over a table of rows that have what.Bytes together.
func (w *Workspace) launchRows(q *queues.Queue, what queues.Command, k *queues.Kernel, table Place, rows int, more ...opencl.Arg) error {
	// A GPU's work-items share a row, at some 64 bytes each. A CPU's has it alone.
	shift, local := 0, 32
	if w.store.acc.Info().Type != opencl.TypeCPU {
		shift, local = min(bits.Len64(uint64(what.Bytes/int64(rows)/64)), 11), 256
	}
	local = min(local, k.Kernel.GroupLimit())
	r := opencl.Range{Dims: 1, Global: [3]int{int(roundUp(int64(rows)<<shift, int64(local))), 1, 1}, Local: [3]int{local, 1, 1}}
	w.args = append(w.args[:0], table.Buffer.Arg(), opencl.Scalar(table.At), opencl.Scalar(uint32(rows)), opencl.Scalar(uint32(shift)))
	w.args = append(w.args, more...)
	return q.Launch(what, k, r, w.args)
}

// copyByCommand does a copy within the bounds of its buffers.
func copyByCommand(q *queues.Queue, what queues.Command, m Move) error {
	what.Bytes = m.Size
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error {
		return q.Copy(m.To.Buffer, m.To.At, m.From.Buffer, m.From.At, m.Size, s)
	})
}
