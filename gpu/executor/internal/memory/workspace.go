package memory

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// Start is how one array starts, for the jobs of a piece.
type Start struct {
	Sizes []int64 // by job
	// Data has an input's bytes by job, or once if all jobs have the same.
	Data [][]byte
	// Zero is set for a buffer that has to be zeroed.
	Zero bool
	// Images describes an image, by job.
	Images []opencl.ImageDesc
	// Name identifies Data that is the same for all jobs, so that it can stay on the device.
	Name Name
}

// Of returns the data of one job.
func (s *Start) Of(job int) []byte { return s.Data[min(job, len(s.Data)-1)] }

// A Workspace holds the arrays of one piece of jobs after another. It is for one goroutine.
type Workspace struct {
	store  *Store
	medium Medium
	layout Layout
	asked  Layout // by its holder
	queues *queues.Set
	arena  arena

	buffers []*opencl.Buffer // that hold the slots, by array
	slots   [][]slot         // by array and job
	views   map[Place]*opencl.Buffer
	images  [][]*opencl.Image // by array and job
	scratch scratch

	// These are for the piece that is loaded.
	places    [][]Place // by array and job
	starts    []Start
	residents []*refcache.Ref[resident]
	borrowed  []*opencl.Buffer // views of inputs

	unchecked int    // slots that jobs have had since the last inspection
	stray     *Stray // what an inspection has found
	runaway   atomic.Pointer[func(Stray)]

	reserved  int64
	reused    bool
	idleSince time.Time

	// These only save allocations.
	moves     []Move
	transfers []Transfer
	rows      []row
}

func newWorkspace(s *Store, m Medium, l Layout, set *queues.Set) (_ *Workspace, err error) {
	arrays := len(l.Arrays)
	w := &Workspace{
		store: s, medium: m, layout: l, queues: set, views: map[Place]*opencl.Buffer{},
		buffers: make([]*opencl.Buffer, arrays), slots: make([][]slot, arrays),
		images: make([][]*opencl.Image, arrays), places: make([][]Place, arrays),
	}
	w.arena, err = m.open(w)
	return w, err
}

// Jobs is how many jobs a piece may have.
func (w *Workspace) Jobs() int { return w.layout.Jobs }

// Serves reports whether the workspace is what Acquire could give for a layout.
func (w *Workspace) Serves(l Layout) bool {
	// It may have fewer jobs than were asked for.
	return w.asked.holds(&l) && (!l.Fresh || !w.reused)
}

// Lone reports whether the workspace is for one job, whose stray writes it can place exactly.
func (w *Workspace) Lone() bool { return w.layout.lone() }

// Reused reports whether the workspace has been idle, and so unwatched, for a time.
func (w *Workspace) Reused() bool { return w.reused }

// OnRunaway has f called, on another goroutine, for stray writes that do not stop
// and so will end the process.
func (w *Workspace) OnRunaway(f func(Stray)) { w.runaway.Store(&f) }

// Load gives the arrays of a piece's jobs their places and first contents, by
// commands on the main queue. It keeps starts until the next Load.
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
	defer release(w.takeInputs()) // only now, so that an input that both pieces have stays
	w.starts = starts
	w.unchecked = max(w.unchecked, jobs)
	w.moves, w.transfers = w.moves[:0], w.transfers[:0]
	for array, a := range w.layout.Arrays {
		w.places[array] = slices.Grow(w.places[array][:0], jobs)[:jobs]
		var err error
		switch a.Kind {
		case Slotted:
			err = w.loadSlots(array, &starts[array])
		case Lent, Shared:
			err = w.arena.lend(q, array, &starts[array], w.places[array])
		case Image, SharedImage:
			err = w.loadImages(array, &starts[array])
		case Unused:
		}
		if err != nil {
			return err
		}
	}
	if err := w.arena.move(q, queues.Command{Direction: opencl.Filling}, w.moves); err != nil {
		return err
	}
	return w.arena.write(q, w.transfers)
}

func (w *Workspace) grows(starts []Start) bool {
	for array, slots := range w.slots {
		if slots == nil {
			continue
		}
		for job, size := range starts[array].Sizes {
			if size > slots[job].used {
				return true
			}
		}
	}
	return false
}

// loadSlots adds to moves and transfers what starts an array.
func (w *Workspace) loadSlots(array int, start *Start) error {
	var original Place // of an input of which each job gets a copy
	if start.Name != (Name{}) && start.Sizes[0] >= worthKeeping {
		var one [1]Place
		if err := w.arena.lend(w.queues.Main(), array, start, one[:]); err != nil {
			return err
		}
		original = one[0]
	}
	for job, size := range start.Sizes {
		s := &w.slots[array][job]
		place := Place{w.buffers[array], s.at}
		w.places[array][job] = place
		if size < s.used {
			w.moves = append(w.moves, Fill(place.Plus(size), s.used-size, guardPattern(array)))
		}
		s.used = size
		switch {
		case size == 0:
		case original.Buffer != nil:
			w.moves = append(w.moves, Move{place, original, size})
		case start.Data != nil:
			w.transfers = append(w.transfers, Transfer{place, start.Of(job)})
		case start.Zero:
			w.moves = append(w.moves, Fill(place, size, 0))
		}
	}
	return nil
}

// takeInputs returns what the loaded piece holds of inputs, to be released.
func (w *Workspace) takeInputs() []*refcache.Ref[resident] {
	release(w.borrowed)
	w.borrowed = w.borrowed[:0]
	held := w.residents
	w.residents = nil
	return held
}

func release[T interface{ Release() }](all []T) {
	for _, one := range all {
		one.Release()
	}
}

// Places returns where an array is, by job. In a piece of several jobs, all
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

// View returns a buffer that starts at a job's array, for the next command of q.
func (w *Workspace) View(q *queues.Queue, array, job int) (view *opencl.Buffer, err error) {
	a, place := w.layout.Arrays[array], w.places[array][job]
	if a.Kind != Slotted {
		view, err = w.arena.window(q, place, max(w.starts[array].Sizes[job], 1))
		w.borrow(view)
		return view, err
	}
	if w.views[place] == nil {
		// An empty array still points at its gap.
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

// Write copies data that the host has made to places, as a step. The data is
// free once it returns.
func (w *Workspace) Write(q *queues.Queue, n *graph.Node, transfers []Transfer) error {
	staged, err := w.stage(totalBytes(transfers))
	if err != nil {
		return err
	}
	from := w.arena.inScratch(staged)
	w.moves = w.moves[:0]
	var at int64
	for _, t := range transfers {
		size := int64(copy(staged.Data[at:], t.Data))
		w.moves = append(w.moves, Move{t.Place, from.Plus(at), size})
		at += size
	}
	if err := w.arena.publish(q, staged); err != nil {
		return err
	}
	return w.arena.move(q, queues.Command{Node: n, Direction: opencl.OnDevice}, w.moves)
}

func totalBytes(transfers []Transfer) (total int64) {
	for _, t := range transfers {
		total += int64(len(t.Data))
	}
	return total
}

// Settle is called before a Read that the caller will wait for. It waits now if that is quicker.
func (w *Workspace) Settle(q *queues.Queue) error {
	if w.arena.readsBehind() {
		return nil
	}
	return q.Finish()
}

// Read copies places to the host's memory. The data is there once q has finished.
func (w *Workspace) Read(q *queues.Queue, transfers []Transfer) error {
	return w.arena.read(q, transfers)
}

func (w *Workspace) inspect() (err error) {
	if w.unchecked > 0 && w.stray == nil {
		w.stray, err = w.arena.inspect(w.queues.Main(), w.unchecked)
	}
	if err == nil {
		w.unchecked = 0
	}
	return err
}

// Check waits for the device, and returns a stray write of any job since the last
// Check, or nil. Until then, no result of those jobs counts.
func (w *Workspace) Check() (*Stray, error) {
	err := cmp.Or(w.inspect(), w.queues.Finish())
	return w.stray, err
}

// Release gives the workspace back. The device must be done with it.
func (w *Workspace) Release() {
	release(w.takeInputs())
	w.starts = nil
	w.runaway.Store(nil)
	clear(w.transfers[:cap(w.transfers)])
	reserved := w.reserved
	if w.unchecked == 0 && w.stray == nil {
		w.store.keep(w)
	} else {
		w.free()
	}
	w.store.unreserve(reserved)
}

func (w *Workspace) free() {
	for _, view := range w.views {
		view.Release()
	}
	for array, images := range w.images {
		if w.layout.Arrays[array].Kind == Image {
			release(images)
		}
	}
	w.scratch.free()
	w.arena.free()
}
