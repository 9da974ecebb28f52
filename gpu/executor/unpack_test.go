package executor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pierrec/lz4/v4"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

// rowsOfBits returns a block as it is before LZ4: noise, runs and repeats, short and long.
func rowsOfBits(random *rand.Rand, size int) (rows []byte) {
	for len(rows) < size {
		length, back := 1+random.IntN(1<<random.IntN(11)), 1+random.IntN(1<<random.IntN(13))
		if random.IntN(3) == 0 || len(rows) == 0 {
			for range min(length, size/8) {
				rows = append(rows, byte(random.Uint32()))
			}
			continue
		}
		back = min(back, len(rows))
		for range length {
			rows = append(rows, rows[len(rows)-back])
		}
	}
	return rows[:size]
}

// soundChunk returns a chunk of random items, which is smaller than they are.
func soundChunk(random *rand.Rand, items, size, blockBytes int) []byte {
	chunk := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(items*size)), uint32(blockBytes))
	for left := items &^ 7 * size; left > 0; left -= blockBytes {
		room := make([]byte, lz4.CompressBlockBound(blockBytes))
		n, _ := lz4.CompressBlock(rowsOfBits(random, min(left, blockBytes)), room, nil)
		chunk = append(binary.BigEndian.AppendUint32(chunk, uint32(n)), room[:n]...)
	}
	if chunk = append(chunk, rowsOfBits(random, 32)[:items%8*size]...); len(chunk)+16 > items*size {
		return soundChunk(random, items, size, blockBytes)
	}
	return chunk
}

// mutate damages a chunk, most often where that changes a length or an offset.
func mutate(random *rand.Rand, chunk []byte) []byte {
	at := random.IntN(len(chunk))
	switch random.IntN(8) {
	case 0:
		return chunk[:at]
	case 1:
		return slices.Insert(chunk, at+1, 0)
	case 2: // the header, and the first token
		at %= 20
	case 3: // the end of the first block
		at = 16 + int(binary.BigEndian.Uint32(chunk[12:])) - 1 - at%12
	case 4: // a length that goes on and on
		copy(chunk[at:], bytes.Repeat([]byte{255}, random.IntN(64)))
	}
	chunk[at] = []byte{0, 255, 0xf0, 0x0f, chunk[at] + 1, chunk[at] - 1, byte(random.Uint32())}[random.IntN(7)]
	return chunk
}

// onHost returns what the host makes of a chunk, or nil.
func onHost(chunk []byte, items int, from, to graph.Type) []byte {
	decoded, converted := make([]byte, items*from.Size()), make([]byte, items*to.Size())
	n, err := codec.Decode(decoded, chunk, []codec.Codec{codec.BitshuffleLZ4(from.Size())})
	if err != nil || n < len(decoded) || chunks.TypeOf(from).CastTo(to)(converted, decoded) != nil {
		return nil
	}
	return converted
}

func packed(all [][]byte, items int, from, to graph.Type) graph.Array {
	a := graph.Array{Type: to, Shape: []int{items}, Packed: from}
	for _, chunk := range all {
		array := bytes.Repeat([]byte{0xee}, items*to.Size())
		copy(graph.PlaceChunk(array, int64(len(chunk))), chunk)
		a.Data = append(a.Data, array...)
	}
	return a
}

// compareWithHost gives each job a chunk, of which every other one is damaged. It counts the jobs that were refused.
func compareWithHost(t *testing.T, e anyExecutor, random *rand.Rand, jobs int, from, to graph.Type) (refused int) {
	items, blockBytes := 2000+random.IntN(9000), []int{256, 1056, 8192, 8192, 16384}[random.IntN(5)]
	all := make([][]byte, jobs)
	for job := range all {
		if all[job] = soundChunk(random, items, from.Size(), blockBytes); job%2 == 1 {
			all[job] = mutate(random, all[job])
		}
	}
	plan := compile(t, graph.New("same").Input("x", fmt.Sprintf("%s[n]", to)).Output("x"))
	for _, p := range mustRun(t, e, request(plan, jobs, nil, inputs{"x": packed(all, items, from, to)})).Parts {
		for i := range p.Count {
			switch job, want := p.First+i, onHost(all[p.First+i], items, from, to); {
			case p.Failure == nil && (want == nil || !bytes.Equal(p.Outputs[0].Data[i*len(want):][:len(want)], want)):
				t.Fatalf("%d of %s to %s: job %d differs from the host, which accepts it: %t", items, from, to, job, want != nil)
			case p.Failure != nil && (job%2 == 0 || p.Failure.Scope != ScopeDevice):
				t.Fatalf("%d of %s to %s, in blocks of %d: job %d: %v", items, from, to, blockBytes, job, p.Failure)
			case p.Failure != nil:
				refused++
			}
		}
	}
	return refused
}

func TestTheDeviceUnpacksAsTheHostDoesOrRefuses(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		random, pairs, refused := rand.New(rand.NewPCG(1, 2)), 0, 0
		for from := graph.Char; from <= graph.Double; from++ {
			for to := graph.Char; to <= graph.Double; to++ {
				if from.UnpacksTo(to) {
					pairs++
					refused += compareWithHost(t, e, random, 1, from, to) + compareWithHost(t, e, random, 60, from, to)
				}
			}
		}
		// A change in a literal leaves a sound chunk.
		if pairs != 23 || refused < 5*pairs || refused > 25*pairs {
			t.Errorf("%d jobs were refused, with %d pairs of types", refused, pairs)
		}
	})
}

func TestStepsReadAndWriteAnUnpackedInput(t *testing.T) {
	const items, jobs = 70_001, 3
	random := rand.New(rand.NewPCG(3, 4))
	all, want := make([][]byte, jobs), []int32{}
	for job := range all {
		all[job] = soundChunk(random, items, 2, 8192)
		values, _ := graph.Elements[int32](graph.Array{Type: graph.Int32, Data: onHost(all[job], items, graph.Short, graph.Int32)})
		for _, v := range values {
			want = append(want, v+values[5])
		}
	}
	plan := compile(t, graph.New("add").Code(basics).Input("x", "int[n]").Steps(graph.Kernel("add(x, x[5])", "n")).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput(t, mustRun(t, e, request(plan, jobs, nil, inputs{"x": packed(all, items, graph.Short, graph.Int32)})), 0, want...)
	})
}
