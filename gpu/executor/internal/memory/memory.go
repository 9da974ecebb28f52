// Package memory decides where jobs' arrays lie, and moves their bytes.
//
// While a kernel runs, every array that its job may write has a slot of its own,
// far from all others, and the space around it is watched.
//
// The slots are in an arena, of which there are three kinds: in the host's memory,
// where a CPU device works; the same in scratch slots, for many tiny jobs; and in a
// device's own. Only under a simulator, which watches for itself, are arrays bare.
package memory

import (
	"math/bits"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// Kind says how an array is kept.
type Kind uint8

// The kinds of array.
const (
	Unused      Kind = iota
	Slotted          // each job has it in a slot
	ReadOnly         // an input that is only read, and may differ by job
	Shared           // one that is the same for all jobs
	Image            // each job has its own
	SharedImage      // one that is only read, and the same for all jobs
)

// An Array is what a Layout needs to know of one of a graph's arrays.
type Array struct {
	Kind     Kind
	Room     int64 // the most bytes that a job has of it
	Constant bool  // a kernel takes it as a constant pointer
	// Packed is the type in the chunks of an input that the device decodes.
	Packed graph.Type
}

// Demand describes jobs that could go to the device together.
type Demand struct {
	Arrays []Array
	Total  int // jobs
	Jobs   int // in one chunk, at most
	Items  int // work-items in a job's largest launch
	Widest int // bytes of the widest type that a kernel writes
	// Tight asks for the least guards, as the device has refused more.
	Tight bool
	// Serial says that each launch of a job is one work-item, and that its arrays fill their Room.
	Serial bool
}

// A Layout is how many jobs go to the device together, and what they take there.
type Layout struct {
	Arrays []Array
	Jobs   int
	// ScratchSlots, unless it is 0, is how many sets of slots the jobs take turns in. See [Workspace.ScratchSlots].
	ScratchSlots int
	// Streams is how many such chunks at once keep the device busy.
	Streams int
	// Footprint is the bytes of the device's memory that one takes.
	Footprint int64
	// Fresh asks for a workspace that no job has used.
	Fresh bool

	// reach is how far an out-of-bounds write can go and still be caught. On a device it
	// is the most: a small array's is less.
	reach int64
	// fitted is set if the arrays must have no more Room than their sizes.
	fitted bool
}

// exact reports whether the layout is for one job. Each array then has its whole reach to itself.
func (l *Layout) exact() bool { return l.Jobs == 1 }

// holds reports whether a workspace of this layout serves for another.
func (l *Layout) holds(other *Layout) bool {
	alike := l.reach == other.reach && l.exact() == other.exact() && (l.ScratchSlots == 0) == (other.ScratchSlots == 0)
	return alike && l.Jobs >= other.Jobs && slices.Equal(l.Arrays, other.Arrays)
}

// bytesOf sums the room of the arrays of some kinds.
func bytesOf(arrays []Array, kinds ...Kind) (total int64) {
	for _, a := range arrays {
		if slices.Contains(kinds, a.Kind) {
			total += a.Room
		}
	}
	return total
}

// A Place is a byte of memory, as kernels reach it.
type Place struct {
	Buffer *opencl.Buffer
	At     int64
}

// Plus returns the place so many bytes further on.
func (p Place) Plus(bytes int64) Place { return Place{p.Buffer, p.At + bytes} }

// A Range is the same bytes of one array in consecutive jobs, and the host's side of it.
type Range struct {
	Array, Job, Count int
	Offset, Size      int64
	// Data has the jobs' bytes back to back or, on the way to the device, once for all.
	Data []byte
}

// step is the distance in Data from one job's bytes to the next's.
func (s *Range) step() int64 {
	if int64(len(s.Data)) == s.Size {
		return 0
	}
	return s.Size
}

// An OutOfBounds is a write outside an array.
type OutOfBounds struct {
	Array  int
	Offset int64 // in bytes, from the array's start
}

// A Backend is a kind of memory that arrays lie in.
type Backend interface {
	// ReadsInPlace reports whether kernels can read inputs of size bytes each, which lie
	// back to back in data, without a slot.
	ReadsInPlace(data []byte, size int64) bool
	// Share tells of blocks of the host's memory that data will come from or go to.
	Share(blocks ...[]byte)

	// plan returns the best layout within limit bytes or, if there is none, the smallest.
	plan(d Demand, limit int64) Layout
	// open makes room for a workspace. It may give fewer jobs than the layout has.
	open(w *Workspace) (arena, error)
}

// An arena is the part of a workspace that depends on where its arrays lie. Its commands go to a queue.
type arena interface {
	// prepare makes the slots of so many jobs ready for use.
	prepare(q *queues.Queue, jobs int) error
	// placeReadOnly gives an input that is only read its places, and returns what has to be written there.
	placeReadOnly(array int, start *Start) ([]Range, error)
	// keep returns the place of an input that stays.
	keep(start *Start) (Place, error)
	// load starts a chunk: it does transfers, and writes ranges.
	load(q *queues.Queue, transfers []transfer, ranges []Range) error
	read(q *queues.Queue, ranges []Range) error
	// readsBehind reports whether a read is quickest when it is enqueued behind
	// other commands, rather than after a wait for them.
	readsBehind() bool
	move(q *queues.Queue, what queues.Command, moves []Move) error
	// movesByKernel reports whether many small moves on q are best left to a kernel.
	movesByKernel(q *queues.Queue) bool

	// window returns a buffer that starts at a place. It is new unless it is the place's.
	window(q *queues.Queue, p Place, size int64) (*opencl.Buffer, error)
	// within returns the same bytes inside the bounds of a buffer, which is new unless it is the place's.
	within(p Place, size int64) (Place, error)
	// asConstant returns places from which a kernel can take an array as constant memory.
	asConstant(q *queues.Queue, array int, places []Place) ([]Place, error)

	// share returns a buffer through which kernels see a block of the host's memory.
	// publish makes a part of that what the block has, and collect the reverse.
	share(block []byte) (*opencl.Buffer, error)
	publish(q *queues.Queue, s scratchBytes) error
	collect(q *queues.Queue, s scratchBytes) error
	// placeOf returns the place by which a Move knows scratch bytes.
	placeOf(s scratchBytes) Place

	// check finishes q, and returns an out-of-bounds write of the first so many jobs, or nil.
	check(q *queues.Queue, jobs int) (*OutOfBounds, error)
	free()
}

// widest is the alignment of OpenCL C's widest type. A kernel may cast its
// pointer to any type that fits in the array.
const widest = 128

// alignment is what a kernel may count on for an array of size bytes.
func alignment(size int64) int64 {
	return max(min(widest, int64(1)<<bits.Len64(uint64(size))>>1), 1)
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// scatter returns a number that looks random, and is the same for the same n.
func scatter(n int) int64 { return int64(uint64(n+1) * 0x9E3779B97F4A7C15 >> 33) }
