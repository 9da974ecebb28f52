package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The address space has slots for a few hundred jobs, and tiny ones are done sooner
// than a driver can start a launch. So thousands of those lie side by side, where no
// kernel of the user's sees them. A work-item takes one after another through its
// bay: it copies the job's arrays to the bay's slots, calls the kernel, and copies them back.

func (d *Demand) inBays() bool {
	return d.Serial && d.Jobs > 1 && bytesOf(d.Arrays, Slotted) <= threshold.TinyJobBytes
}

// planBays completes a layout for at most so many jobs and bays.
func (h *host) planBays(l Layout, jobs, bays int) Layout {
	units := h.store.acc.Info().ComputeUnits
	l.fitted = true
	l.Jobs = min(jobs, threshold.TinyChunkJobs)
	l.Bays = min(bays, l.Jobs, threshold.ScratchSlotJobs*units)
	l.Streams = units/4 + 2 // as they compete for address space
	l.Footprint = bytesOf(l.Arrays, Shared, SharedImage) + int64(l.Jobs)*bytesOf(l.Arrays, Slotted, Lent, Image)
	return l
}

// bayArena is a hostArena whose slots belong to bays, and whose places are in one block.
type bayArena struct {
	*hostArena
	block *shm.Segment
}

func (h *host) openBays(w *Workspace) (arena, error) {
	l := &w.layout
	slots, bays, err := h.openSlots(w, l.Bays)
	if err != nil {
		return nil, err
	}
	l.Bays = bays
	block, err := w.hostBlock(int64(l.Jobs)*bytesOf(l.Arrays, Slotted) + int64(len(l.Arrays))*widest)
	if err != nil {
		slots.free()
		return nil, err
	}
	w.bays, w.places = w.places, make([][]Place, len(l.Arrays))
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
	return bayArena{slots, block}, nil
}

func (a bayArena) prepare(q *queues.Queue, jobs int) error {
	return a.hostArena.prepare(q, min(jobs, a.w.layout.Bays))
}

func (a bayArena) free() {
	a.block.Release()
	a.hostArena.free()
}

// Bays is how many sets of slots the jobs take turns in, or 0 if each has its own.
// With bays, a kernel of the user's must be given a Slotted array only in [Workspace.BaySlots].
func (w *Workspace) Bays() int { return w.layout.Bays }

// BaySlots returns an array's slot in each bay, or nil if it needs none.
func (w *Workspace) BaySlots(array int) []Place { return w.bays[array] }
