package graph

import (
	"fmt"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A Launch is a kernel's sizes. Unused dimensions have Global 1, Offset 0 and,
// with HasLocal, Local 1.
type Launch struct {
	Dims                  int
	Global, Local, Offset [3]int
	HasLocal              bool
}

// Empty reports whether the launch is skipped.
func (l Launch) Empty() bool { return l.Global[0] == 0 || l.Global[1] == 0 || l.Global[2] == 0 }

// Items counts the work-items.
func (l Launch) Items() int { return l.Global[0] * l.Global[1] * l.Global[2] }

// Launch returns a kernel's sizes. Only Global is set in an Empty one.
func (e *Env) Launch(n *Node) (Launch, error) {
	l := Launch{Dims: n.Dims(), Global: [3]int{1, 1, 1}}
	if err := e.sizes(l.Global[:], n.global); err != nil || l.Empty() {
		return l, err
	}
	if n.local != nil {
		l.HasLocal = true
		l.Local = [3]int{1, 1, 1}
	}
	if err := e.sizes(l.Local[:], n.local); err != nil {
		return l, err
	}
	if err := e.sizes(l.Offset[:], n.offset); err != nil {
		return l, err
	}
	if product(1, l.Global[:]) < 0 {
		return l, failf(&n.global[0].Pos, "the launch has more work-items than a long can count")
	}
	for i, x := range n.local {
		if l.Local[i] == 0 {
			return l, failf(&x.Pos, "the local size %s is 0", x)
		}
		if l.Global[i]%l.Local[i] != 0 {
			return l, failf(&n.global[i].Pos, "the global size %d is not a multiple of the local size %d; write roundup(%s, %s) if the kernel checks its bounds, or leave local out",
				l.Global[i], l.Local[i], n.global[i], x)
		}
	}
	return l, nil
}

func (e *Env) sizes(dst []int, sizes []*Expr) (err error) {
	for i, x := range sizes {
		dst[i], err = e.size(x)
		if err != nil {
			return err
		}
	}
	return nil
}

// LocalBytes returns the size of an [ArgLocal].
func (e *Env) LocalBytes(a Arg) (int64, error) {
	var shape [maxRank]int
	if err := e.sizes(shape[:], a.shape); err != nil {
		return 0, err
	}
	size := product(a.Type.Size()*storedWidth(a.Width), shape[:len(a.shape)])
	if size <= 0 {
		return 0, failf(&a.shape[0].Pos, "%s is empty or too large", a.Text)
	}
	return size, nil
}

// Range returns a region's bounds in elements.
func (e *Env) Range(r Region) (first, count int64, err error) {
	return e.rangeIn(r, e.arrays[r.Array].Len())
}

func (e *Env) rangeIn(r Region, length int64) (first, count int64, err error) {
	end, blame := length, r.from
	if r.from != nil {
		first, err = e.integer(r.from)
		if err != nil {
			return 0, 0, err
		}
	}
	if r.single {
		end = first + 1
	} else if r.to != nil {
		blame = r.to
		end, err = e.integer(r.to)
		if err != nil {
			return 0, 0, err
		}
	}
	if first < 0 || end < first || end > length {
		index := fmt.Sprint(first)
		if !r.single {
			index = fmt.Sprint(first, ":", end)
		}
		return 0, 0, failf(&blame.Pos, "%s", outOfBounds(e.plan.arrays[r.Array].Name, index, length))
	}
	return first, end - first, nil
}

// Copy returns the bounds in elements of a copy, write or read. The two ranges
// are equally long and do not overlap.
func (e *Env) Copy(n *Node) (dst, src, count int64, err error) {
	dst, room, err := e.Range(n.Dst)
	if err != nil {
		return 0, 0, 0, err
	}
	src, count, err = e.Range(n.Src)
	switch {
	case err != nil:
	case room != count:
		err = failf(&n.Pos, "%s: the left side has %d elements and the right side %d", n.Text, room, count)
	case e.arrays[n.Dst.Array].ItemSize != e.arrays[n.Src.Array].ItemSize:
		err = failf(&n.Pos, "%s: their records differ in size", n.Text)
	case n.Dst.Array == n.Src.Array && dst < src+count && src < dst+count:
		err = failf(&n.Pos, "%s: the ranges overlap; copy through another buffer", n.Text)
	}
	return dst, src, count, err
}

// Fill writes the elements of a fill to dst, from the flat index first.
// Unless the node is Indexed they are all alike, and a dst of one element gives
// the pattern.
func (e *Env) Fill(n *Node, first int64, dst []byte) error {
	t := e.plan.arrays[n.Dst.Array].Type
	size := t.Size()
	for at := 0; at+size <= len(dst); at += size {
		if n.Indexed {
			e.frame.Slots[n.slot].Value = expr.Int(first)
			first++
		} else if at > 0 {
			copy(dst[at:], dst[:size])
			continue
		}
		v, err := e.eval(n.Value)
		if err != nil {
			return err
		}
		if t != t.Stored() {
			// A fill gives what read_imagef will see.
			level, err := v.Real()
			if err != nil || !(level >= 0 && level <= 1) {
				return failf(&n.Value.Pos, "%s: a %s image is filled with a float from 0 to 1", n.Value, t)
			}
			v = expr.Float(math.RoundToEven(level * float64(int(1)<<(8*size)-1)))
		}
		if err := t.Put(dst[at:], Value(v)); err != nil {
			return n.Value.explain(err)
		}
	}
	return nil
}

// Holds reports whether a condition, such as a step's If, is true.
func (e *Env) Holds(condition *Expr) (bool, error) {
	v, err := e.eval(condition)
	return err == nil && v.True(), err
}

// Let gives a let's name its value. Unless that Varies, one call serves all jobs.
func (e *Env) Let(n *Node) error { return e.assign(n.slot, n.Value) }

// Swap exchanges the storage of a swap's two names, for one job.
func (e *Env) Swap(job int, n *Node) {
	storage := e.storage[job*len(e.plan.arrays):]
	a, b := n.Dst.Array, n.Src.Array
	storage[a], storage[b] = storage[b], storage[a]
}

// CheckSwap returns an error unless a swap's arrays have one shape.
func (e *Env) CheckSwap(n *Node) error {
	a, b := e.arrays[n.Dst.Array], e.arrays[n.Src.Array]
	if slices.Equal(a.Shape, b.Shape) && a.ItemSize == b.ItemSize {
		return nil
	}
	return failf(&n.Pos, "%s has the shape %s and %s has %s; a swap needs one type and shape",
		e.plan.arrays[n.Dst.Array].Name, formatShape(a.Shape), e.plan.arrays[n.Src.Array].Name, formatShape(b.Shape))
}

// Storage returns the array whose storage a name stands for, after a job's swaps so far.
func (e *Env) Storage(job, array int) int {
	if len(e.storage) == 0 {
		return array
	}
	return int(e.storage[job*len(e.plan.arrays)+array])
}

// SameStorage counts the jobs, from the first on, for which a name stands for the same storage.
func (e *Env) SameStorage(jobs []int, array int) int {
	if len(e.storage) == 0 {
		return len(jobs)
	}
	first := e.Storage(jobs[0], array)
	for i, job := range jobs {
		if e.Storage(job, array) != first {
			return i
		}
	}
	return len(jobs)
}

// A Loop is an evaluated range.
type Loop struct {
	Start, Step, Passes int64
}

// Loop evaluates a loop's range.
func (e *Env) Loop(n *Node) (l Loop, err error) {
	bounds := [3]int64{0, 0, 1}
	given := bounds[:]
	if len(n.bounds) == 1 {
		given = bounds[1:]
	}
	for i, x := range n.bounds {
		given[i], err = e.integer(x)
		if err != nil {
			return Loop{}, err
		}
	}
	l = Loop{Start: bounds[0], Step: bounds[2]}
	low, high, stride := bounds[0], bounds[1], uint64(l.Step)
	if l.Step < 0 {
		low, high, stride = high, low, -stride
	}
	if l.Step == 0 {
		return Loop{}, failf(&n.bounds[2].Pos, "the step of a range cannot be 0")
	}
	if low < high {
		l.Passes = int64((uint64(high-low)-1)/stride + 1)
		if l.Passes <= 0 {
			return Loop{}, failf(&n.Pos, "the loop has more passes than a long can count")
		}
	}
	return l, nil
}

// Pass sets a loop's variable for a pass, counted from 0. Unless the loop's
// SizesVary, one call serves all jobs.
func (e *Env) Pass(n *Node, l Loop, pass int64) {
	e.store(n.slot, &n.sized, expr.Int(l.Start+pass*l.Step))
}

// Until reports whether the loop ends after this pass.
func (e *Env) Until(n *Node) (bool, error) {
	if n.Until == nil {
		return false, nil
	}
	return e.Holds(n.Until)
}
