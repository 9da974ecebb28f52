package memory

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A check's result is a uint: the number of the first row that has changed, or the greatest there is.
const resultBytes = 4

// checks is what a device needs to look at the guards of an arena. It is made anew only when those change.
type checks struct {
	used    []int64 // the arrays' sizes that it is for, by array and job
	all     []check
	results *opencl.Buffer // one for each of all
}

// A check is the guards of one buffer, cut into rows.
type check struct {
	buffer *opencl.Buffer
	guards []guard // by row; each side of an array from the inside out
	bytes  int64
	table  *opencl.Buffer
}

func (c *checks) free() {
	for _, one := range c.all {
		one.table.Release()
	}
	c.results.Release()
	*c = checks{}
}

// current reports whether the checks are for the first so many jobs, as their arrays are now.
func (c *checks) current(slots [][]slot, jobs int) bool {
	rest := c.used
	for _, slots := range slots {
		for _, s := range slots[:min(jobs, len(slots))] {
			if len(rest) == 0 || rest[0] != s.used {
				return false
			}
			rest = rest[1:]
		}
	}
	return len(rest) == 0
}

func (a *deviceArena) renewChecks(q *queues.Queue, jobs int) (err error) {
	c := &a.checks
	c.free()
	used := make([]int64, 0, jobs)
	for array, slots := range a.w.slots {
		if slots == nil {
			continue
		}
		if buffer := a.w.places[array][0].Buffer; len(c.all) == 0 || c.all[len(c.all)-1].buffer != buffer {
			c.all = append(c.all, check{buffer: buffer})
		}
		last := &c.all[len(c.all)-1]
		last.guards = slices.Grow(last.guards, 2*jobs)
		for _, s := range slots[:jobs] {
			used = append(used, s.used)
			last.add(s.guards(array))
		}
	}
	c.all = slices.DeleteFunc(c.all, func(one check) bool { return len(one.guards) == 0 })
	for i := range c.all {
		if c.all[i].table, err = a.upload(q, c.all[i].rows()); err != nil {
			return err
		}
	}
	c.used = used
	if len(c.all) > 0 {
		c.results, err = a.upload(q, slices.Repeat([]byte{math.MaxUint8}, resultBytes*len(c.all)))
	}
	return err
}

func (a *deviceArena) upload(q *queues.Queue, data []byte) (*opencl.Buffer, error) {
	buffer, err := a.w.store.acc.AllocDirty(int64(len(data)), opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	return buffer, q.Write(queues.Command{}, buffer, 0, data)
}

func (c *check) add(sides [2]guard) {
	for _, side := range sides {
		first := len(c.guards)
		for from := side.from; from < side.to; from += threshold.MoveRowBytes {
			c.guards = append(c.guards, guard{side.array, from, min(from+threshold.MoveRowBytes, side.to), side.origin})
		}
		if side.from < side.origin {
			slices.Reverse(c.guards[first:])
		}
		c.bytes += side.to - side.from
	}
}

func (c *check) rows() []byte {
	rows := make([]row, len(c.guards))
	for i, g := range c.guards {
		rows[i] = row{to: g.from, from: int64(guardPattern(g.array)), size: int32(g.to - g.from)}
	}
	return tableOf(rows)
}

func (a *deviceArena) launchChecks(q *queues.Queue, jobs int) error {
	// Half of the guard after the last job is the next one's. Rounding keeps the checks for chunks of like size.
	jobs = min(int(roomClass(int64(jobs+1))), a.w.layout.Jobs)
	kernels, err := a.w.store.helpers.Kernels(a.w.queues)
	if err != nil {
		return err
	}
	if !a.checks.current(a.w.slots, jobs) {
		if err := a.renewChecks(q, jobs); err != nil {
			return err
		}
	}
	for i, c := range a.checks.all {
		args := []opencl.Arg{c.buffer.Arg(), a.checks.results.Arg(), opencl.Scalar(resultBytes * int64(i))}
		if err := a.w.launchRows(q, queues.Command{Bytes: c.bytes}, kernels["check"], Place{Buffer: c.table}, len(c.guards), args...); err != nil {
			return err
		}
	}
	return nil
}

func (a *deviceArena) check(q *queues.Queue, jobs int) (*OutOfBounds, error) {
	if err := a.launchChecks(q, jobs); err != nil {
		return nil, err
	}
	if len(a.checks.all) == 0 {
		return nil, q.Finish()
	}
	results, err := a.fetch(q, Place{Buffer: a.checks.results}, resultBytes*int64(len(a.checks.all)))
	if err != nil {
		return nil, err
	}
	for i, c := range a.checks.all {
		first := binary.LittleEndian.Uint32(results[resultBytes*i:])
		if first == math.MaxUint32 {
			continue
		}
		g := c.guards[min(int(first), len(c.guards)-1)]
		changed, err := a.fetch(q, Place{c.buffer, g.from}, g.to-g.from)
		if err != nil {
			return nil, err
		}
		return cmp.Or(g.findWrite(changed), &OutOfBounds{g.array, g.from - g.origin}), nil
	}
	return nil, nil
}

// fetch waits for bytes of the device, which it returns in scratch memory.
func (a *deviceArena) fetch(q *queues.Queue, from Place, size int64) ([]byte, error) {
	room, err := a.w.allocScratch(size)
	if err != nil {
		return nil, err
	}
	return room.data, a.w.fetch(q, scratchBytes{from, room.data})
}
