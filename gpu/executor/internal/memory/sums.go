package memory

import (
	"cmp"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// jobsPerSum is the fewest jobs that are worth a work-group, whose sums the host has to add.
const jobsPerSum = 64

// Sum adds up a strip of whole Slotted arrays on the device, element by element.
// They hold integers of at most 32 bits. The result is added to sums once q has finished.
func (w *Workspace) Sum(q *queues.Queue, strip Strip, t graph.Type, sums []int64) error {
	if len(sums) == 0 {
		return nil
	}
	info := w.store.acc.Info()
	groups := min(max(strip.Count/jobsPerSum, 1), info.ComputeUnits)
	kernels, errKernels := w.helpers()
	offsets, errOffsets := w.offsetsOf(q, strip.Array)
	partial, errStage := w.stage(int64(8 * groups * len(sums)))
	if err := cmp.Or(errKernels, errOffsets, errStage); err != nil {
		return err
	}
	size, lanes := t.Size(), 1
	if t.IsSigned() {
		size = -size
	}
	if info.Type != opencl.TypeCPU {
		lanes = min(256, kernels.sum.Kernel.GroupLimit())
	}
	w.args = append(w.args[:0], offsets.Arg(), opencl.Scalar(uint32(strip.Job)), opencl.Scalar(uint32(strip.Count)),
		w.places[strip.Array][0].Buffer.Arg(), opencl.Scalar(int32(len(sums))), opencl.Scalar(int32(size)),
		partial.place.Buffer.Arg(), opencl.Scalar(partial.place.At))
	r := opencl.Range{Dims: 1, Global: [3]int{groups * lanes, 1, 1}, Local: [3]int{lanes, 1, 1}}
	if err := q.Launch(queues.Command{Direction: opencl.OnDevice, Bytes: strip.Size * int64(strip.Count)}, kernels.sum, r, w.args); err != nil {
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
