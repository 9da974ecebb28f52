package differ

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
)

// writeZarr writes an array in compressed chunks of some shape, and leaves out those that are all zero.
func (w workspace) writeZarr(name string, a array, seed uint64) {
	const mostAlongAnAxis = 6
	random := rand.New(rand.NewPCG(seed, 0))
	chunk := mapped(a.shape, func(size int) int { return size/mostAlongAnAxis + 1 + random.IntN(size+1)*random.IntN(2) })
	counts := make([]int, len(chunk))
	for axis, size := range chunk {
		counts[axis] = (a.shape[axis] + size - 1) / size
	}
	w.write(name+"/.zarray", must.Get(json.Marshal(map[string]any{
		"zarr_format": 2, "shape": append([]int{}, a.shape...), "chunks": append([]int{}, chunk...), "dtype": a.typ.descr, "order": "C",
		"fill_value": 0, "filters": nil, "compressor": map[string]any{"id": "zlib", "level": 1},
	})))
	for nth := range product(counts) {
		place := indexOf(nth, counts)
		own := rearranged(a, chunk, func(index []int) {
			for axis := range index {
				index[axis] += place[axis] * chunk[axis]
			}
		})
		if !slices.ContainsFunc(own.data, func(b byte) bool { return b != 0 }) {
			continue
		}
		var file bytes.Buffer
		z := must.Get(zlib.NewWriterLevel(&file, zlib.BestSpeed))
		must.Get(z.Write(own.data))
		must.Do(z.Close())
		w.write(name+"/"+strings.ReplaceAll(strings.Trim(fmt.Sprint(place), "[]"), " ", "."), file.Bytes())
	}
}

func indexOf(nth int, shape []int) []int {
	index := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		index[axis], nth = nth%size, nth/size
	}
	return index
}

// rearranged returns an array of a shape. Each element is that of a whose index move makes of its own, or zero outside a.
func rearranged(a array, shape []int, move func(index []int)) array {
	made := zeros(a.typ, shape...)
	for nth := range made.len() {
		index, at, inside := indexOf(nth, shape), 0, true
		move(index)
		for axis, i := range index {
			at, inside = at*a.shape[axis]+i, inside && i >= 0 && i < a.shape[axis]
		}
		if inside {
			copy(made.data[nth*a.typ.size:], a.data[at*a.typ.size:][:a.typ.size])
		}
	}
	return made
}

// hidden returns an array from which the index of an indexed format takes a. One job's first axis is
// backwards, with zeros between. In a stack, it has also changed places with the axis that counts the jobs.
func hidden(a array, isStack bool) array {
	shape, own := slices.Clone(a.shape), 0
	if isStack {
		shape[0], shape[1], own = shape[1], shape[0], 1
	}
	shape[0] *= 2
	return rearranged(a, shape, func(index []int) {
		size := a.shape[own]
		i := size - 1 - index[0]/2 - (1-index[0]%2)*size
		index[0] = index[own]
		index[own] = i
	})
}
