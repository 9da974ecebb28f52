package opencl

import (
	"errors"
	"maps"
	"slices"
	"sync"
)

// PoCL 5 loads a kernel anew for a launch that is wider than all before it, or that differs
// from them in having an offset. It counts the end of any launch against the newest of those
// copies, and so aborts the process if launches of two of them overlap. Such a launch
// therefore waits for the earlier ones, and later ones wait for it.

// widenings is what a Kernel knows of its launches.
type widenings struct {
	mu      sync.Mutex // is held from a look at byLocal to the end of the enqueue
	byLocal map[[3]int]*widening
}

// A widening is the launches of one local size, since the last that the driver may have loaded the kernel for.
type widening struct {
	offset      bool
	widest      map[bool][3]int // by offset
	first, last latestCommands  // that launch, and all since
}

// latestCommands has the number of a command for each of some queues.
type latestCommands map[*Queue]uint64

// launchApart is Launch for such a driver.
func (q *Queue) launchApart(k *Kernel, r Range, args []Arg, s Sync) error {
	k.widenings.mu.Lock()
	defer k.widenings.mu.Unlock()
	k.object.mu.Lock()
	empty, err := k.complete(&r)
	k.object.mu.Unlock()
	if empty || err != nil {
		return q.launch(k, r, args, s)
	}
	w := k.widenings.of(r.Local)
	offset := r.Offset != [3]int{}
	widest := w.widest[offset]
	for dim, size := range r.Global {
		widest[dim] = max(widest[dim], size)
	}
	widens := offset != w.offset || widest != w.widest[offset]
	earlier := w.first
	if widens {
		earlier = w.last
	}
	markers, err := earlier.markFor(q)
	for _, marker := range markers {
		defer marker.Release()
	}
	if err != nil {
		return err
	}
	s.After = append(slices.Clip(s.After), markers...)
	if err := q.launch(k, r, args, s); err != nil {
		return err
	}
	if widens {
		w.offset, w.widest[offset] = offset, widest
		w.first, w.last = latestCommands{q: q.enqueued.Load()}, latestCommands{}
	}
	w.last.add(q)
	return nil
}

func (all *widenings) of(local [3]int) *widening {
	if all.byLocal == nil {
		all.byLocal = map[[3]int]*widening{}
	}
	if all.byLocal[local] == nil {
		all.byLocal[local] = &widening{widest: map[bool][3]int{}}
	}
	return all.byLocal[local]
}

func (c latestCommands) add(q *Queue) {
	if _, known := c[q]; !known {
		c.forgetFinished()
	}
	c[q] = q.enqueued.Load()
}

func (c latestCommands) forgetFinished() {
	maps.DeleteFunc(c, func(q *Queue, number uint64) bool { return q.finished.Load() >= number })
}

// markFor returns events behind those of the commands that the next one of a queue could overlap.
func (c latestCommands) markFor(next *Queue) (markers []*Event, err error) {
	c.forgetFinished()
	for q := range c {
		if q == next && !q.properties.OutOfOrder {
			continue
		}
		var marker *Event
		switch err := q.Marker(Sync{Event: &marker}); {
		case errors.Is(err, ErrReleased):
			delete(c, q)
		case err != nil:
			return markers, err
		default:
			markers = append(markers, marker)
		}
	}
	return markers, nil
}
