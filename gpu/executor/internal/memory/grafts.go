package memory

import (
	"cmp"

	"github.com/clfleet/clfleet/gpu/executor/internal/fence"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
)

// A large output is not copied out of its slot in the host's memory. The pages that
// it would be copied to are grafted into the slot, and the kernel writes them there.

// A graft is whole pages of an output that are also in the zone, from an offset on.
type graft struct {
	at    int64
	pages []byte
}

// graft ends the grafts of the last piece, and makes those of the next.
func (a *hostArena) graft(q *queues.Queue, ends []Strip) error {
	if len(a.grafts)+len(ends) == 0 || !fence.CanGraft() {
		return nil
	}
	if err := cmp.Or(q.Finish(), a.ungraft()); err != nil {
		return err
	}
	for _, end := range ends {
		g := graft{a.w.places[end.Array][end.Job].At, end.Data[:end.Size-end.Size%pageSize]}
		if shm.Address(g.pages)%uintptr(pageSize) != 0 {
			continue
		}
		if err := a.zone.Graft(g.at, g.pages); err != nil {
			return err
		}
		a.grafts = append(a.grafts, g)
	}
	return nil
}

// ungraft must follow the last command that uses a grafted slot.
func (a *hostArena) ungraft() error {
	for ; len(a.grafts) > 0; a.grafts = a.grafts[1:] {
		if err := a.zone.Ungraft(a.grafts[0].at, a.grafts[0].pages); err != nil {
			return err
		}
	}
	return nil
}

// ungrafted returns what is left to copy of a strip that is read.
func (a *hostArena) ungrafted(s Strip) Strip {
	for _, g := range a.grafts {
		if size := int64(len(g.pages)); shm.Address(s.Data) == shm.Address(g.pages) {
			s.Offset, s.Size, s.Data = size, s.Size-size, s.Data[size:]
			return s
		}
	}
	return s
}
