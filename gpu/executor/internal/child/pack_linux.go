package child

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
)

// alignment suits every OpenCL type, so that a CPU device can use an input where it lies.
const alignment = 128

// A packedRequest is a request with all its data in shared memory.
type packedRequest struct {
	call     runCall
	segments []*shm.Segment // that it refers to
	copies   *shm.Segment   // holds the data that was elsewhere
}

func pack(req *Request) (*packedRequest, error) {
	p := &packedRequest{call: runCall{Plan: req.Plan.Hash(), Batches: make([]batchCall, len(req.Batches)), Flags: req.Flags}}
	type outsider struct {
		data []byte
		to   *place
	}
	var outsiders []outsider
	var size int64
	locate := func(data []byte, to *place) {
		if len(data) == 0 {
			return
		}
		if s, offset := Inputs.Find(data); s != nil {
			*to = place{s.ID(), offset, len(data)}
			if !slices.Contains(p.segments, s) {
				p.segments = append(p.segments, s)
			}
			return
		}
		*to = place{Offset: int(size), Size: len(data)}
		outsiders = append(outsiders, outsider{data, to})
		size += int64(len(data)+alignment-1) / alignment * alignment
	}
	for i, batch := range req.Batches {
		b := batchCall{batch.Count, batch.Repeats, make([]argument, 0, len(batch.Params)), make([]argument, 0, len(batch.Inputs))}
		for name, values := range batch.Params {
			b.Params = append(b.Params, argument{Name: name})
			locate(view[byte](values), &b.Params[len(b.Params)-1].Data)
		}
		for name, a := range batch.Inputs {
			data := a.Data
			a.Data = nil
			b.Inputs = append(b.Inputs, argument{Name: name, Array: a})
			locate(data, &b.Inputs[len(b.Inputs)-1].Data)
		}
		p.call.Batches[i] = b
	}
	if len(outsiders) == 0 {
		return p, nil
	}
	var err error
	if p.copies, err = Inputs.Get(size); err != nil {
		return nil, fmt.Errorf("passing inputs to the executor: %w", err)
	}
	p.segments = append(p.segments, p.copies)
	for _, s := range outsiders {
		s.to.Segment = p.copies.ID()
		copy(p.copies.Bytes()[s.to.Offset:], s.data)
	}
	return p, nil
}

func (p *packedRequest) release() {
	if p.copies != nil {
		p.copies.Release()
	}
}

// view returns the same memory as another pointer-free type.
func view[To, From byte | graph.Value](from []From) []To {
	size := uintptr(len(from)) * unsafe.Sizeof(*new(From))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), size/unsafe.Sizeof(*new(To)))
}
