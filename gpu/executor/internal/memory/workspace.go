package memory

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Start is how one array starts, for the jobs of a chunk.
type Start struct {
	// Ranges cover the whole array of every job, in order. Only an input's have Data.
	Ranges []Range
	Type   graph.Type
	// Zero is set for a buffer that has to be zeroed.
	Zero bool
	// Images describes an image, by job.
	Images []opencl.ImageDesc
	// Name identifies Data that is the same for all jobs, so that it can stay on the device.
	Name Name
}

// stays reports whether the array is an input that is worth keeping on the device.
func (s *Start) stays() bool {
	return s.Name != (Name{}) && s.Ranges[0].Size >= threshold.CachedInputBytes
}

// A Workspace holds the arrays of one chunk of jobs after another. It is for one goroutine.
type Workspace struct {
	store   *Store
	backend Backend
	layout  Layout
	asked   Layout // when it was made; layout may have fewer jobs
	queues  *queues.Set
	arena   arena

	slots        [][]slot         // by array and job
	places       [][]Place        // the same; those of a ReadOnly input may change with each chunk
	scratchSlots [][]Place        // by array and work-item, if jobs take turns in the slots
	offsets      []*opencl.Buffer // by array: the At of each place, for the kernel that moves ranges
	chunks       []*opencl.Buffer // by array: those of a Packed input, before they are decoded
	views        map[Place]*opencl.Buffer
	images       [][]*opencl.Image // by array and job
	scratch      scratch

	// The loaded chunk holds these.
	cachedInputs []*refcache.Ref[cachedInput]
	borrowed     []*opencl.Buffer // views of inputs

	unchecked   int          // slots that jobs have had since the last inspection
	outOfBounds *OutOfBounds // what an inspection has found
	runaway     atomic.Pointer[func(OutOfBounds)]

	reserved  int64
	reused    bool
	idleSince time.Time

	// These only save allocations.
	moves     []Move
	transfers []transfer
	ranges    []Range
	rows      []row
	args      []opencl.Arg
	unpacking unpacking
}

func newWorkspace(s *Store, m Backend, l Layout, set *queues.Set) (_ *Workspace, err error) {
	arrays := len(l.Arrays)
	w := &Workspace{
		store: s, backend: m, layout: l, asked: l, queues: set, views: map[Place]*opencl.Buffer{},
		offsets: make([]*opencl.Buffer, arrays), chunks: make([]*opencl.Buffer, arrays), slots: make([][]slot, arrays),
		images: make([][]*opencl.Image, arrays), places: make([][]Place, arrays),
	}
	w.arena, err = m.open(w)
	return w, err
}

// Jobs is how many jobs a chunk may have.
func (w *Workspace) Jobs() int { return w.layout.Jobs }

// Serves reports whether the workspace is what Acquire could give for a layout.
func (w *Workspace) Serves(l Layout) bool {
	return w.asked.holds(&l) && (!l.Fresh || !w.reused)
}

// Exact reports whether the workspace is for one job, whose out-of-bounds writes it can trace to their arrays.
func (w *Workspace) Exact() bool { return w.asked.exact() }

// Reused reports whether the workspace has been idle, and so unwatched, for a time.
func (w *Workspace) Reused() bool { return w.reused }

// OnRunaway has f called, on another goroutine, for out-of-bounds writes that do not stop
// and so will end the process.
func (w *Workspace) OnRunaway(f func(OutOfBounds)) { w.runaway.Store(&f) }

// Load gives the arrays of a chunk's jobs their places and first contents, by commands on the main queue.
func (w *Workspace) Load(starts []Start, jobs int) error {
	q := w.queues.Main()
	// A slot that grows would hide what an earlier job wrote there.
	if w.unchecked > 0 && w.grows(starts) {
		if err := w.inspect(); err != nil {
			return err
		}
	}
	if err := w.arena.prepare(q, jobs); err != nil {
		return err
	}
	defer release(w.takeInputs()) // only now, so that an input that both chunks have stays
	w.unchecked = max(w.unchecked, jobs)
	w.transfers, w.ranges = w.transfers[:0], w.ranges[:0]
	for array, a := range w.layout.Arrays {
		var ranges []Range
		var err error
		switch a.Kind {
		case Slotted:
			ranges, err = w.loadSlots(array, &starts[array])
		case ReadOnly, Shared:
			ranges, err = w.arena.placeReadOnly(array, &starts[array])
		case Image, SharedImage:
			err = w.loadImages(array, &starts[array])
		case Unused:
		}
		if err != nil {
			return err
		}
		if a.Packed == 0 {
			w.ranges = append(w.ranges, ranges...)
		}
	}
	if err := w.arena.load(q, w.transfers, w.ranges); err != nil {
		return err
	}
	for array, a := range w.layout.Arrays {
		if a.Packed == 0 {
			continue
		}
		if err := w.unpack(q, array, &starts[array]); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) grows(starts []Start) bool {
	for array, slots := range w.slots {
		if slots == nil || w.scratchSlots != nil {
			continue
		}
		for _, arrayRange := range starts[array].Ranges {
			if slices.ContainsFunc(slots[arrayRange.Job:][:arrayRange.Count], func(s slot) bool { return arrayRange.Size > s.used }) {
				return true
			}
		}
	}
	return false
}

// loadSlots adds the transfers that start an array, and returns what the host has to write.
func (w *Workspace) loadSlots(array int, start *Start) (_ []Range, err error) {
	if w.scratchSlots == nil {
		w.resizeSlots(array, start.Ranges)
	}
	var original Place // of an input of which each job gets a copy
	if start.stays() {
		if original, err = w.arena.keep(start); err != nil {
			return nil, err
		}
	} else if start.Ranges[0].Data != nil {
		return start.Ranges, nil
	}
	for _, arrayRange := range start.Ranges {
		if original.Buffer != nil {
			w.transfers = append(w.transfers, transfer{arrayRange: arrayRange, other: original})
		} else if start.Zero {
			w.transfers = append(w.transfers, filling(arrayRange, 0))
		}
	}
	return nil, nil
}

// resizeSlots adds the transfers that turn what smaller arrays leave of their slots into guards.
func (w *Workspace) resizeSlots(array int, ranges []Range) {
	for _, arrayRange := range ranges {
		for job := arrayRange.Job; job < arrayRange.Job+arrayRange.Count; job++ {
			s := &w.slots[array][job]
			if arrayRange.Size < s.used {
				left := Range{Array: array, Job: job, Count: 1, Offset: arrayRange.Size, Size: s.used - arrayRange.Size}
				w.transfers = append(w.transfers, filling(left, guardPattern(array)))
			}
			s.used = arrayRange.Size
		}
	}
}

// takeInputs returns what the loaded chunk holds of inputs, to be released.
func (w *Workspace) takeInputs() []*refcache.Ref[cachedInput] {
	release(w.borrowed)
	w.borrowed = w.borrowed[:0]
	held := w.cachedInputs
	w.cachedInputs = nil
	return held
}

func release[T interface{ Release() }](all []T) {
	for _, one := range all {
		one.Release()
	}
}

// Places returns where an array is, by job. In a chunk of several jobs, all
// Slotted arrays are in one buffer.
func (w *Workspace) Places(array int) []Place { return w.places[array] }

// ConstantPlaces is Places for a kernel that takes the array as constant memory,
// and is the next command of q.
func (w *Workspace) ConstantPlaces(q *queues.Queue, array int, places []Place) ([]Place, error) {
	if w.layout.Arrays[array].Kind != Slotted {
		return places, nil
	}
	return w.arena.asConstant(q, array, places)
}

// View returns a buffer that starts at an aligned offset in a job's array of size bytes, for the next command of q.
func (w *Workspace) View(q *queues.Queue, array, job int, offset, size int64) (view *opencl.Buffer, err error) {
	a, place := w.layout.Arrays[array], w.places[array][job]
	if offset == size && a.Kind != Slotted {
		offset = 0 // there is nothing to read, and no buffer can be empty
	}
	if place = place.Plus(offset); a.Kind != Slotted || offset > 0 {
		view, err = w.arena.window(q, place, max(size-offset, 1))
		if view != place.Buffer {
			w.borrow(view)
		}
		return view, err
	}
	if w.views[place] == nil {
		// An empty array still points at its guard.
		w.views[place], err = w.arena.window(q, place, max(a.Room, 1))
	}
	return w.views[place], err
}

// borrow keeps the view of an input for the launch that it is for. The driver
// keeps it for as long as that runs.
func (w *Workspace) borrow(view *opencl.Buffer) {
	const kept = 512 // a kernel's most arguments
	if len(w.borrowed) == 2*kept {
		release(w.borrowed[:kept])
		w.borrowed = slices.Delete(w.borrowed, 0, kept)
	}
	w.borrowed = append(w.borrowed, view)
}

// Move copies and fills, as a step.
func (w *Workspace) Move(q *queues.Queue, n *graph.Node, moves []Move) error {
	what := queues.Command{Node: n, Direction: opencl.OnDevice}
	if len(moves) > 0 && moves[0].fills() {
		what.Direction = opencl.Filling
	}
	return w.arena.move(q, what, moves)
}

// Fill sets a range, whose Data is not used, to a pattern, as a step.
func (w *Workspace) Fill(q *queues.Queue, n *graph.Node, arrayRange Range, p Pattern) error {
	w.transfers = append(w.transfers[:0], filling(arrayRange, p))
	return w.transfer(q, queues.Command{Node: n, Direction: opencl.Filling}, w.transfers)
}

// Write copies data that the host has made, as a step. The data is free once it returns.
func (w *Workspace) Write(q *queues.Queue, n *graph.Node, ranges []Range) error {
	all, transfers, err := w.scratchForRanges(ranges, false)
	if err != nil {
		return err
	}
	all.gather(ranges)
	if err := w.arena.publish(q, all); err != nil {
		return err
	}
	return w.transfer(q, queues.Command{Node: n, Direction: opencl.OnDevice}, transfers)
}

// Settle is called before a Read that the caller will wait for. It waits now if that is quicker.
func (w *Workspace) Settle(q *queues.Queue) error {
	if w.arena.readsBehind() {
		return nil
	}
	return q.Finish()
}

// fetch waits until the host has some bytes as kernels have left them.
func (w *Workspace) fetch(q *queues.Queue, s scratchBytes) error {
	if err := w.Settle(q); err != nil {
		return err
	}
	return q.FinishAfter(w.arena.collect(q, s))
}

// Read copies ranges to the host's memory. The data is there once q has finished.
func (w *Workspace) Read(q *queues.Queue, ranges []Range) error { return w.arena.read(q, ranges) }

func (w *Workspace) inspect() (err error) {
	if w.unchecked > 0 && w.outOfBounds == nil {
		if w.outOfBounds, err = w.arena.check(w.queues.Main(), w.unchecked); err != nil {
			return err
		}
	}
	w.unchecked = 0
	return nil
}

// Check waits for the device, and returns an out-of-bounds write of any job since the last
// Check, or nil. Until then, no result of those jobs counts.
func (w *Workspace) Check() (*OutOfBounds, error) {
	err := w.queues.FinishAfter(w.inspect())
	return w.outOfBounds, err
}

// Release gives the workspace back. The device must be done with it.
func (w *Workspace) Release() {
	release(w.takeInputs())
	w.runaway.Store(nil)
	clear(w.ranges)
	clear(w.transfers)
	reserved := w.reserved
	if w.unchecked == 0 && w.outOfBounds == nil {
		w.store.keep(w)
	} else {
		w.free()
	}
	w.store.unreserve(reserved)
}

func (w *Workspace) free() {
	for place, view := range w.views {
		if view != place.Buffer {
			view.Release()
		}
	}
	for array, images := range w.images {
		if w.layout.Arrays[array].Kind == Image {
			release(images)
		}
	}
	release(w.offsets)
	release(w.chunks)
	w.scratch.free()
	w.arena.free()
}
