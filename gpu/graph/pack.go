package graph

// Column writes x as type t for some jobs, each at its number times stride. It is
// quicker than Eval and [Type.Put], and reports false where those are needed: for
// a job that fails, or an x that reads an array. Focus a job again after it.
func (e *Env) Column(x *Expr, t Type, jobs []int, dst []byte, stride int) bool {
	if x.readsArray {
		return false
	}
	size := t.Size()
	for _, job := range jobs {
		e.frame.Job = job
		v, err := e.frame.Eval(x.tree)
		if err != nil {
			return false
		}
		bits, err := t.encode(v)
		if err != nil {
			return false
		}
		putBits(dst[job*stride:], size, bits)
	}
	return true
}
