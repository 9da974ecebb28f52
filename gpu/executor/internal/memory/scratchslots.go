package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The address space has slots for a few hundred jobs, and tiny ones are done sooner
// than a driver can start a launch. So thousands of those lie side by side, where no
// kernel of the user's sees them. A work-item takes one after another through its
// scratch slots: it copies the job's arrays there, calls the kernel, and copies them back.

func (d *Demand) inScratchSlots() bool {
	return d.Serial && d.Jobs > 1 && bytesOf(d.Arrays, Slotted) <= threshold.TinyJobBytes
}

// planScratchSlots completes a layout for at most so many jobs and scratch slots.
func (h *host) planScratchSlots(l Layout, jobs, scratchSlots int) Layout {
	units := h.store.acc.Info().ComputeUnits
	l.fitted = true
	l.Jobs = min(jobs, threshold.TinyChunkJobs)
	l.ScratchSlots = min(scratchSlots, l.Jobs, threshold.ScratchSlotJobs*units)
	l.Streams = units/4 + 2 // as they compete for address space
	l.Footprint = bytesOf(l.Arrays, Shared, SharedImage) + int64(l.Jobs)*bytesOf(l.Arrays, Slotted, ReadOnly, Image)
	return l
}

// scratchSlotArena is a hostArena whose slots are scratch slots, and whose places are in one block.
type scratchSlotArena struct {
	*hostArena
	block *shm.Segment
}

func (h *host) openScratchSlots(w *Workspace) (arena, error) {
	l := &w.layout
	slots, scratchSlots, err := h.openSlots(w, l.ScratchSlots)
	if err != nil {
		return nil, err
	}
	l.ScratchSlots = scratchSlots
	block, err := w.hostBlock(int64(l.Jobs)*bytesOf(l.Arrays, Slotted) + int64(len(l.Arrays))*widest)
	if err != nil {
		slots.free()
		return nil, err
	}
	w.scratchSlots, w.places = w.places, make([][]Place, len(l.Arrays))
	next := slots.locate(block.Bytes())
	for array, info := range l.Arrays {
		if info.Kind != Slotted {
			continue
		}
		w.places[array] = make([]Place, l.Jobs)
		for job := range l.Jobs {
			w.places[array][job] = next.Plus(int64(job) * info.Room)
		}
		next.At += roundUp(int64(l.Jobs)*info.Room, widest)
	}
	return scratchSlotArena{slots, block}, nil
}

func (a scratchSlotArena) prepare(q *queues.Queue, jobs int) error {
	return a.hostArena.prepare(q, min(jobs, a.w.layout.ScratchSlots))
}

func (a scratchSlotArena) free() {
	a.block.Release()
	a.hostArena.free()
}

// ScratchSlots is how many sets of slots the jobs take turns in, or 0 if each has its own.
// With scratch slots, a kernel of the user's must be given a Slotted array only in [Workspace.ScratchPlaces].
func (w *Workspace) ScratchSlots() int { return w.layout.ScratchSlots }

// ScratchPlaces returns an array's scratch slot for each work-item, or nil if it needs none.
func (w *Workspace) ScratchPlaces(array int) []Place { return w.scratchSlots[array] }
