package differ

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/clfleet/clfleet/internal/must"
)

// readZarr reads an output's array. A chunk that it lacks has the fill value.
func readZarr(folder fs.FS) array {
	var meta struct {
		Shape []int
		Type  string `json:"data_type"`
		Fill  any    `json:"fill_value"`
		Grid  struct {
			Configuration struct {
				Chunk []int `json:"chunk_shape"`
			}
		} `json:"chunk_grid"`
	}
	must.Do(json.Unmarshal(must.Get(fs.ReadFile(folder, "zarr.json")), &meta))
	t, chunk := typeOfKind(meta.Type[0], integersIn(meta.Type)[0]/8), meta.Grid.Configuration.Chunk
	whole, counts := zeros(t, meta.Shape...), make([]int, len(chunk))
	if meta.Fill == "NaN" {
		whole = missing(t, meta.Shape)
	}
	for axis, size := range chunk {
		counts[axis] = (meta.Shape[axis] + size - 1) / size
	}
	decoder := must.Get(zstd.NewReader(nil))
	defer decoder.Close()
	for nth := range product(counts) {
		place := indexOf(nth, counts)
		file, err := fs.ReadFile(folder, strings.Join(append([]string{"c"}, mapped(place, strconv.Itoa)...), "."))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		pasteChunk(whole, array{t, chunk, must.Get(decoder.DecodeAll(must.Get(file, err), nil))}, place)
	}
	return whole
}

// pasteChunk copies the rows of a chunk, as far as they are within the whole array.
func pasteChunk(whole, chunk array, place []int) {
	last, size := len(place)-1, whole.typ.size
	if last < 0 {
		copy(whole.data, chunk.data[:size])
		return
	}
	width := chunk.shape[last]
	for row := range product(chunk.shape[:last]) {
		at, inside := 0, true
		for axis, i := range append(indexOf(row, chunk.shape[:last]), 0) {
			i += place[axis] * chunk.shape[axis]
			at, inside = at*whole.shape[axis]+i, inside && i < whole.shape[axis]
		}
		if inside {
			copy(whole.data[at*size:][:min(width, whole.shape[last]-place[last]*width)*size], chunk.data[row*width*size:][:width*size])
		}
	}
}

// missing is what stands for a failed job in Zarr and HDF5.
func missing(t *element, shape []int) array {
	a := zeros(t, shape...)
	for i := 0; t.kind == floating && i < a.len(); i++ {
		a.set(i, float(math.NaN()))
	}
	return a
}

func typeOfKind(kind byte, size int) *element {
	order := "<"
	if size == 1 {
		order = "|"
	}
	return typeOfDescr(fmt.Sprintf("%s%c%d", order, kind, size))
}

// decodeHDF5 reads the one contiguous dataset of a file's root group.
func decodeHDF5(file []byte) (a array) {
	const dataspace, datatype, link, layout = 1, 3, 6, 8
	number := func(b []byte) int { return int(binary.LittleEndian.Uint64(b)) }
	messagesAt := func(address int) map[byte][]byte {
		header, _ := bytes.CutPrefix(file[address:], []byte("OHDR\x02\x01"))
		messages := map[byte][]byte{}
		for rest := header[2:][:binary.LittleEndian.Uint16(header)]; len(rest) > 0; {
			end := 4 + int(binary.LittleEndian.Uint16(rest[1:]))
			messages[rest[0]], rest = rest[4:end], rest[end:]
		}
		return messages
	}
	named := messagesAt(number(file[36:]))[link]
	dataset := messagesAt(number(named[3+int(named[2]):]))
	for axis := range int(dataset[dataspace][1]) {
		a.shape = append(a.shape, number(dataset[dataspace][4+8*axis:]))
	}
	kind := "ui"[dataset[datatype][1]>>3&1]
	if dataset[datatype][0]&0xf == 1 {
		kind = 'f'
	}
	a.typ = typeOfKind(kind, int(dataset[datatype][4]))
	if size := number(dataset[layout][10:]); size > 0 {
		a.data = file[number(dataset[layout][2:]):][:size]
	}
	return a
}
