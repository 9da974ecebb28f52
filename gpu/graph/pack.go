package graph

import (
	"encoding/binary"
	"math"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// Column writes x as type t for some jobs, each at its number times stride. It is
// quicker than Eval and [Type.Put], and reports false where those are needed: for
// a job that fails, or an x that reads an array. Focus a job again after it.
func (e *Env) Column(x *Expr, t Type, jobs []int, dst []byte, stride int) bool {
	if x.readsArray {
		return false
	}
	if slot, bare := x.tree.Slot(); bare && putPlain(e.frame.Slots[slot].Column, t, jobs, dst, stride) {
		return true
	}
	size := t.Size()
	least, most := t.limits()
	for _, job := range jobs {
		e.frame.Job = job
		v, err := e.frame.Eval(x.tree)
		bits := v.Bits
		if err == nil && (v.Kind != KindInt || int64(bits) < least || int64(bits) > most) {
			bits, err = t.encode(v)
		}
		if err != nil {
			return false
		}
		putBits(dst[job*stride:], size, bits)
	}
	return true
}

// putPlain is Column for the values of a name, if they are of the type's kind and within its range.
func putPlain(values []expr.Value, t Type, jobs []int, dst []byte, stride int) bool {
	if len(values) == 0 {
		return false
	}
	if t == Float32 {
		for _, job := range jobs {
			f := math.Float64frombits(values[job].Bits)
			if values[job].Kind != KindFloat || f > math.MaxFloat32 || f < -math.MaxFloat32 {
				return false
			}
			binary.LittleEndian.PutUint32(dst[job*stride:], math.Float32bits(float32(f)))
		}
		return true
	}
	kind, size := KindInt, t.Size()
	least, most := t.limits()
	if t == Double {
		kind, least, most = KindFloat, math.MinInt64, math.MaxInt64
	}
	for _, job := range jobs {
		v := values[job]
		if v.Kind != kind || int64(v.Bits) < least || int64(v.Bits) > most {
			return false
		}
		putBits(dst[job*stride:], size, v.Bits)
	}
	return true
}

// limits returns a range of integers that are their own bits in a type. A float has none.
func (t Type) limits() (least, most int64) {
	if t.IsFloat() {
		return 1, 0
	}
	most = math.MaxInt64 >> (64 - 8*t.Size())
	if t.IsSigned() {
		return ^most, most
	}
	return 0, most
}
