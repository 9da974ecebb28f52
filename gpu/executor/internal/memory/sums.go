package memory

import (
	"cmp"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Sum adds up a range of whole Slotted arrays where they lie, element by element.
// They hold integers of at most 32 bits. The result is added to sums once q has finished.
func (w *Workspace) Sum(q *queues.Queue, arrayRange Range, t graph.Type, sums []int64) error {
	if len(sums) == 0 {
		return nil
	}
	if host, ok := w.arena.(hostSummer); ok && !w.arena.movesByKernel(q) {
		return host.sum(q, arrayRange, t, sums)
	}
	info := w.store.acc.Info()
	groups := min(max(arrayRange.Count/threshold.SumGroupJobs, 1), info.ComputeUnits)
	kernels, errKernels := w.helpers()
	offsets, errOffsets := w.offsetsOf(q, arrayRange.Array)
	partial, errScratch := w.allocScratch(int64(8 * groups * len(sums)))
	if err := cmp.Or(errKernels, errOffsets, errScratch); err != nil {
		return err
	}
	size, lanes := t.Size(), 1
	if t.IsSigned() {
		size = -size
	}
	if info.Type != opencl.TypeCPU {
		lanes = min(256, kernels.sum.Kernel.GroupLimit())
	}
	w.args = append(w.args[:0], offsets.Arg(), opencl.Scalar(uint32(arrayRange.Job)), opencl.Scalar(uint32(arrayRange.Count)),
		w.places[arrayRange.Array][0].Buffer.Arg(), opencl.Scalar(int32(len(sums))), opencl.Scalar(int32(size)),
		partial.place.Buffer.Arg(), opencl.Scalar(partial.place.At))
	r := opencl.Range{Dims: 1, Global: [3]int{groups * lanes, 1, 1}, Local: [3]int{lanes, 1, 1}}
	if err := q.Launch(queues.Command{Direction: opencl.OnDevice, Bytes: arrayRange.Size * int64(arrayRange.Count)}, kernels.sum, r, w.args); err != nil {
		return err
	}
	q.Then(func() {
		values := unsafe.Slice((*int64)(unsafe.Pointer(&partial.data[0])), groups*len(sums))
		for group := range groups {
			for i, v := range values[group*len(sums):][:len(sums)] {
				sums[i] += v
			}
		}
	})
	return w.arena.collect(q, partial)
}

// A hostSummer is an arena whose arrays the host can add up itself, which spares it the helper kernels.
type hostSummer interface {
	sum(q *queues.Queue, arrayRange Range, t graph.Type, sums []int64) error
}

func (a *hostArena) sum(q *queues.Queue, arrayRange Range, t graph.Type, sums []int64) error {
	add := addArrays[int8]
	switch t.Stored() {
	case graph.UChar:
		add = addArrays[uint8]
	case graph.Short:
		add = addArrays[int16]
	case graph.UShort:
		add = addArrays[uint16]
	case graph.Int32:
		add = addArrays[int32]
	case graph.UInt32:
		add = addArrays[uint32]
	default:
	}
	what := queues.Command{Direction: opencl.OnDevice, Bytes: arrayRange.Size * int64(arrayRange.Count)}
	return a.onHost(q, what, func() { add(a, a.w.places[arrayRange.Array][arrayRange.Job:][:arrayRange.Count], sums) })
}

func addArrays[T int8 | uint8 | int16 | uint16 | int32 | uint32](a *hostArena, places []Place, sums []int64) {
	array := func(job int) []T {
		return unsafe.Slice((*T)(unsafe.Pointer(&a.bytes(places[job].At, 1)[0])), len(sums))
	}
	// Four at once take half the time, as most of that goes to storing the sums.
	for ; len(places) >= 4; places = places[4:] {
		first, second, third, fourth := array(0), array(1), array(2), array(3)
		for i := range sums {
			sums[i] += int64(first[i]) + int64(second[i]) + int64(third[i]) + int64(fourth[i])
		}
	}
	for job := range places {
		for i, v := range array(job) {
			sums[i] += int64(v)
		}
	}
}
