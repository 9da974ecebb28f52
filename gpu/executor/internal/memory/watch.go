package memory

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const verdictBytes = 4

// watch is what a device needs to check the gaps of an arena. It is made anew only
// when those change.
type watch struct {
	used   []int64 // the arrays' sizes that it is for, by array and job
	checks []check
}

// A check is the gaps of one buffer, cut into rows.
type check struct {
	buffer *opencl.Buffer
	gaps   []gap // by row; each side of an array from the inside out
	bytes  int64
	// table has the rows, and verdict the number of the first that has changed.
	table, verdict *opencl.Buffer
}

func (w *watch) free() {
	for _, c := range w.checks {
		c.table.Release()
		c.verdict.Release()
	}
	*w = watch{}
}

// watches reports whether the watch is for the first so many jobs, as their arrays are now.
func (a *deviceArena) watches(jobs int) bool {
	rest := a.watch.used
	for _, slots := range a.w.slots {
		for _, s := range slots[:min(jobs, len(slots))] {
			if len(rest) == 0 || rest[0] != s.used {
				return false
			}
			rest = rest[1:]
		}
	}
	return len(rest) == 0
}

func (a *deviceArena) renewWatch(q *queues.Queue, jobs int) error {
	a.watch.free()
	var used []int64
	for array, slots := range a.w.slots {
		if slots == nil {
			continue
		}
		if n := len(a.watch.checks); n == 0 || a.watch.checks[n-1].buffer != a.w.buffers[array] {
			a.watch.checks = append(a.watch.checks, check{buffer: a.w.buffers[array]})
		}
		c := &a.watch.checks[len(a.watch.checks)-1]
		for _, s := range slots[:jobs] {
			used = append(used, s.used)
			c.add(s.gaps(array))
		}
	}
	for i := range a.watch.checks {
		if err := a.send(q, &a.watch.checks[i]); err != nil {
			return err
		}
	}
	a.watch.used = used
	return nil
}

func (c *check) add(sides [2]gap) {
	for _, side := range sides {
		first := len(c.gaps)
		for from := side.from; from < side.to; from += longestRow {
			c.gaps = append(c.gaps, gap{side.array, from, min(from+longestRow, side.to), side.origin})
		}
		if side.from < side.origin {
			slices.Reverse(c.gaps[first:])
		}
		c.bytes += side.to - side.from
	}
}

func (a *deviceArena) send(q *queues.Queue, c *check) error {
	rows := make([]row, len(c.gaps), len(c.gaps)+1)
	for i, g := range c.gaps {
		rows[i] = row{to: g.from, from: int64(guardPattern(g.array)), size: int32(g.to - g.from)}
	}
	table := tableOf(append(rows, row{})) // a buffer cannot be empty
	acc := a.w.store.acc
	var errTable, errVerdict error
	c.table, errTable = acc.AllocDirty(int64(len(table)), opencl.MemOptions{})
	c.verdict, errVerdict = acc.AllocDirty(verdictBytes, opencl.MemOptions{})
	if err := cmp.Or(errTable, errVerdict); err != nil {
		return err
	}
	if err := moveByCommand(q, queues.Command{}, Fill(Place{Buffer: c.verdict}, verdictBytes, 1<<64-1)); err != nil {
		return err
	}
	return a.publish(q, Transfer{Place{Buffer: c.table}, table})
}

func (a *deviceArena) inspect(q *queues.Queue, jobs int) (*Stray, error) {
	// Half of the gap after the last job is the next one's.
	jobs = min(jobs+1, a.w.layout.Jobs)
	kernels, err := a.w.helpers()
	if err == nil && !a.watches(jobs) {
		err = a.renewWatch(q, jobs)
	}
	if err != nil {
		return nil, err
	}
	for i := range a.watch.checks {
		if stray, err := a.run(q, kernels.check, &a.watch.checks[i]); stray != nil || err != nil {
			return stray, err
		}
	}
	return nil, q.Finish()
}

func (a *deviceArena) run(q *queues.Queue, kernel *queues.Kernel, c *check) (*Stray, error) {
	if len(c.gaps) == 0 {
		return nil, nil
	}
	if err := a.w.launchRows(q, queues.Command{Bytes: c.bytes}, kernel, Place{Buffer: c.table}, len(c.gaps), c.buffer, c.verdict); err != nil {
		return nil, err
	}
	verdict, err := a.fetch(q, Place{Buffer: c.verdict}, verdictBytes)
	if err != nil {
		return nil, err
	}
	first := binary.LittleEndian.Uint32(verdict)
	if first == math.MaxUint32 {
		return nil, nil
	}
	g := c.gaps[min(int(first), len(c.gaps)-1)]
	changed, err := a.fetch(q, Place{c.buffer, g.from}, g.to-g.from)
	if err != nil {
		return nil, err
	}
	return cmp.Or(g.stray(changed), &Stray{g.array, g.from - g.origin}), nil
}

// fetch waits for bytes of the device, which it returns in scratch memory.
func (a *deviceArena) fetch(q *queues.Queue, from Place, size int64) ([]byte, error) {
	staged, err := a.w.stage(size)
	if err == nil {
		err = a.w.Settle(q)
	}
	if err == nil {
		err = a.collect(q, Transfer{from, staged.Data})
	}
	return staged.Data, cmp.Or(err, q.Finish())
}
