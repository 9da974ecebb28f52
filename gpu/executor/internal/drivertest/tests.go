package drivertest

import (
	"slices"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// In each source, the kernel to launch is the first by name.

const groupSize = 32

// groups returns a launch of some work-groups.
func groups(n int) opencl.Range {
	return opencl.Range{Dims: 1, Global: [3]int{n * groupSize}, Local: [3]int{groupSize}}
}

// withInts gives a kernel numbers that its compiler cannot know.
func withInts(values ...int32) func(opencl.Arg) []opencl.Arg {
	return func(out opencl.Arg) []opencl.Arg {
		args := []opencl.Arg{out}
		for _, v := range values {
			args = append(args, opencl.Scalar(v))
		}
		return args
	}
}

// HostMemory passes if a kernel's pointer into a buffer over the host's memory is
// the host's own address, which OpenCL does not promise.
var HostMemory = Test{
	name:   "host memory",
	source: opencl.Source{Code: `kernel void address(global ulong *out) { *out = (ulong)out; }`},
	correct: func(t trial) (bool, error) {
		// Arrays are aligned to 128 bytes, and to no more.
		words := make([]uint64, 64)
		word := &words[(128-uintptr(unsafe.Pointer(&words[0])))%256/8]
		buffer, err := t.acc.WrapHost(unsafe.Slice((*byte)(unsafe.Pointer(word)), 12), opencl.ReadWrite)
		if err != nil {
			return false, nil // a driver may refuse such memory
		}
		defer buffer.Release()
		if err := t.queue.Launch(t.kernel, opencl.Global(1), []opencl.Arg{buffer.Arg()}, opencl.Sync{}); err != nil {
			return false, err
		}
		err = t.queue.Finish(t.ctx)
		return *word == uint64(uintptr(unsafe.Pointer(word))), err
	},
}

// LocalScalar fails if the optimiser gives each work-item its own copy of a local
// variable that all of them set before they use it.
var LocalScalar = Test{
	name: "local scalar",
	source: opencl.Source{Code: `
		kernel void broadcast(global int *out, int chosen) {
			local int news;
			news = 1;
			barrier(CLK_LOCAL_MEM_FENCE);
			if (get_local_id(0) == chosen) news += 8;
			barrier(CLK_LOCAL_MEM_FENCE);
			out[get_local_id(0)] = news;
		}`},
	correct: func(t trial) (bool, error) {
		return t.gives(slices.Repeat([]int32{9}, groupSize), groups(1), withInts(5))
	},
}

// BranchBarrier fails if the compiler loses the work after a barrier that a branch
// can go around, where the other way ends in like code.
var BranchBarrier = Test{
	name: "barrier in a branch",
	source: opencl.Source{Code: `
		kernel void sum(global int *out, int all, int some) {
			local int part[32];
			int me = get_local_id(0);
			part[me] = 1;
			barrier(CLK_LOCAL_MEM_FENCE);
			if (all) {
				for (int step = 1; step < 32; step *= 2) {
					if ((me + 1) % (2 * step) == 0) part[me] += part[me - step];
					barrier(CLK_LOCAL_MEM_FENCE);
				}
				if (me == 31) out[0] = part[me];
			} else {
				for (int step = 1; step < some; step *= 2) {
					if ((me + 1) % (2 * step) == 0 && me < some) part[me] += part[me - step];
					barrier(CLK_LOCAL_MEM_FENCE);
				}
				if (me == some - 1) out[0] = part[me];
			}
		}`},
	correct: func(t trial) (bool, error) {
		first, err := t.gives([]int32{groupSize}, groups(1), withInts(1, 8))
		if err != nil || !first {
			return false, err
		}
		return t.gives([]int32{8}, groups(1), withInts(0, 8))
	},
}

// FarOffset and DeepLaunch fail if the compiler takes the offset, or the third size,
// of a launch that is otherwise narrow to have 16 bits.
var (
	FarOffset  = past16Bits("a far offset", opencl.Range{Dims: 3, Global: [3]int{1, 1, 1}, Local: [3]int{1, 1, 1}, Offset: [3]int{far, 0, 0}}, far/3, 0)
	DeepLaunch = past16Bits("a deep launch", opencl.Range{Dims: 3, Global: [3]int{1, 1, far}, Local: [3]int{1, 1, 1}}, 0, far/3)
)

const far = 200_000

func past16Bits(name string, r opencl.Range, want ...int32) Test {
	return Test{
		name: name,
		source: opencl.Source{Code: `
			kernel void thirds(global uint *out) {
				if (get_group_id(2) > 0) return;
				out[0] = (uint)get_global_offset(0) / 3;
				out[1] = (uint)get_num_groups(2) / 3;
			}`},
		correct: func(t trial) (bool, error) { return t.gives(want, r, withInts()) },
	}
}

// LongLoop fails if the driver ends a loop early, as Mesa's for processors does to keep a display alive.
var LongLoop = Test{
	name:     "a long loop",
	passedBy: "pocl",
	source: opencl.Source{Code: `
		kernel void hash(global uint *out, int rounds) {
			uint v = 0;
			for (int i = 0; i < rounds; i++) v = v * v + i;
			out[0] = v;
		}`},
	correct: func(t trial) (bool, error) {
		const rounds = 100_000
		var want int32
		for i := range int32(rounds) {
			want = want*want + i
		}
		return t.gives([]int32{want}, opencl.Global(1), withInts(rounds))
	},
}

// CalledLocal passes if each work-group has its own local variables of a kernel
// that another calls, which OpenCL leaves open. A race may go unseen, so the
// driver must also count them as the caller's.
var CalledLocal = Test{
	name: "local variables of a called kernel",
	source: opencl.Source{Code: `
		kernel void inner(global int *out, int rounds) {
			local int ring[32];
			int me = get_local_id(0), mine = get_group_id(0), right = 0;
			for (int round = 0; round < rounds; round++) {
				ring[me] = mine;
				barrier(CLK_LOCAL_MEM_FENCE);
				right += ring[(me + round) % 32] == mine;
				barrier(CLK_LOCAL_MEM_FENCE);
			}
			out[get_global_id(0)] = right;
		}
		kernel void caller(global int *out, int rounds) { inner(out, rounds); }`},
	correct: func(t trial) (bool, error) {
		const count, rounds = 256, 100
		if t.kernel.LocalMemory < 4*groupSize {
			return false, nil
		}
		return t.gives(slices.Repeat([]int32{rounds}, count*groupSize), groups(count), withInts(rounds))
	},
}

var (
	wrappedRange = fuse.Range{Dims: 3, Global: [3]int{2, 1, 2}, Local: [3]int{2, 1, 1}, Offset: [3]int{10, 0, 100}}
	wrappedShape = fuse.ShapeFor(fuse.Stacked, fuse.Exact, wrappedRange)
	wrapper      = fuse.Wrapper{Kernel: "witness", Params: []fuse.Param{{Passing: fuse.Placed, Type: "__global"}}}
)

// Wrapping passes if jobs that share a launch each find their own array and their own place.
var Wrapping = Test{
	name: "a wrapper",
	source: opencl.Source{Code: wrappedShape.Prelude() + `
		kernel void witness(global int *out) {
			out[get_group_id(2) * 2 + get_local_id(0)] = get_global_id(0) + get_global_id(2) + 1000 * get_global_size(2);
		}
		` + wrapper.Source(wrappedShape)},
	correct: func(t trial) (bool, error) {
		offsets := []int64{20, 0}
		table, err := opencl.AllocFrom(t.ctx, t.queue, offsets, opencl.MemOptions{})
		if err != nil {
			return false, err
		}
		defer table.Release()
		want := []int32{2110, 2111, 2111, 2112, 0, 2110, 2111, 2111, 2112}
		return t.gives(want, opencl.Range(wrappedShape.Launch(wrappedRange, len(offsets), 1)), func(out opencl.Arg) []opencl.Arg {
			return []opencl.Arg{
				opencl.Scalar(uint32(len(offsets))), table.Arg(), opencl.Scalar(int64(0)), opencl.Scalar(uint64(0)),
				out, opencl.Scalar(fuse.Column{Step: 8}.Word()),
			}
		})
	},
}
