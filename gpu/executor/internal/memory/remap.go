package memory

import (
	"cmp"

	"github.com/clfleet/clfleet/gpu/executor/internal/guardpages"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
)

// A large output is not copied out of its slot in the host's memory. The pages that
// it would be copied to are remapped into the slot, and the kernel writes them there.

// A remap is whole pages of an output that are also in the zone, from an offset on.
type remap struct {
	at    int64
	pages []byte
}

// remap undoes the page remaps of the last chunk, and makes those of the next.
func (a *hostArena) remap(q *queues.Queue, ends []Range) error {
	if len(a.remaps)+len(ends) == 0 || !guardpages.CanRemap() {
		return nil
	}
	if err := cmp.Or(q.Finish(), a.undoRemaps()); err != nil {
		return err
	}
	for _, end := range ends {
		g := remap{a.w.places[end.Array][end.Job].At, end.Data[:end.Size-end.Size%pageSize]}
		if shm.Address(g.pages)%uintptr(pageSize) != 0 {
			continue
		}
		if err := a.zone.Remap(g.at, g.pages); err != nil {
			return err
		}
		a.remaps = append(a.remaps, g)
	}
	return nil
}

// undoRemaps must follow the last command that uses a remapped slot.
func (a *hostArena) undoRemaps() error {
	for ; len(a.remaps) > 0; a.remaps = a.remaps[1:] {
		if err := a.zone.UndoRemap(a.remaps[0].at, a.remaps[0].pages); err != nil {
			return err
		}
	}
	return nil
}

// notRemapped returns what is left to copy of a range that is read.
func (a *hostArena) notRemapped(s Range) Range {
	for _, g := range a.remaps {
		if size := int64(len(g.pages)); shm.Address(s.Data) == shm.Address(g.pages) {
			s.Offset, s.Size, s.Data = size, s.Size-size, s.Data[size:]
			return s
		}
	}
	return s
}
