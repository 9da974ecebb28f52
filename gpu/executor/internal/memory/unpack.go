package memory

import (
	_ "embed"
	"encoding/binary"
	"errors"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// ErrPacked means that the device has not decoded a chunk. Only the host's codec can say whether that is damaged.
var ErrPacked = errors.New("a packed input is damaged, or of a kind that the device cannot unpack")

//go:embed unpack.cl
var unpackSource string

const (
	// chunkHeader has the bytes of a decoded chunk in 8 bytes, and those of a block in 4. Both are big-endian.
	chunkHeader = 12
	// leastBlock keeps the table of blocks small beside its arrays.
	leastBlock = 256
	// unpackLanes is how many work-items share a block. More would only wait for each other.
	unpackLanes = 32
)

// A block is a part of a chunk, as the kernel reads it.
type block struct {
	to, from      int64
	stored, items int32
}

// An unpacking lists the blocks of the chunks of one input.
type unpacking struct {
	from, to graph.Type
	blocks   []block
	largest  int64 // the most bytes that a block decodes to
}

// unpack sends an input's chunks to the device, and decodes them into its places.
// It waits for that, since no job's kernel may see what came of a damaged one.
func (w *Workspace) unpack(q *queues.Queue, array int, start *Start) (err error) {
	a := w.layout.Arrays[array]
	if _, simulated := w.backend.(bare); simulated || w.scratchSlots != nil { // a simulator would take hours
		return ErrPacked
	}
	if w.chunks[array] == nil {
		if w.chunks[array], err = w.store.acc.AllocDirty(a.Room*int64(w.layout.Jobs), opencl.MemOptions{}); err != nil {
			return err
		}
	}
	u := &w.unpacking
	*u = unpacking{from: a.Packed, to: start.Type, blocks: u.blocks[:0]}
	for _, s := range start.Ranges {
		for i := range s.Count {
			chunk, at := chunkOf(s.Data[int64(i)*s.step():][:s.Size]), int64(s.Job+i)*a.Room
			if len(chunk) < chunkHeader {
				return ErrPacked
			}
			if err := q.Write(queues.Command{}, w.chunks[array], at, chunk); err != nil {
				return err
			}
			if !u.add(chunk, at, w.places[array][s.Job+i].At, s.Size/int64(u.to.Size())) {
				return ErrPacked
			}
		}
	}
	return w.launchUnpack(q, u, w.chunks[array], w.places[array][0].Buffer)
}

// chunkOf returns the chunk in the bytes of one array, or nil.
func chunkOf(array []byte) []byte {
	if len(array) < graph.PackedHeader {
		return nil
	}
	length, rest := int64(binary.LittleEndian.Uint32(array)), array[graph.PackedHeader:]
	if length > int64(len(rest)) {
		return nil
	}
	return rest[:length]
}

// add lists the blocks of a chunk, and reports whether they fill it and have just so many items.
// On the device, the chunk starts at from and its array at to.
func (u *unpacking) add(chunk []byte, from, to, items int64) bool {
	size, blockBytes := int64(u.from.Size()), int64(binary.BigEndian.Uint32(chunk[8:]))
	if binary.BigEndian.Uint64(chunk) != uint64(items*size) || blockBytes < leastBlock || blockBytes%(8*size) != 0 {
		return false
	}
	u.largest = max(u.largest, blockBytes)
	at, end := int64(chunkHeader), int64(len(chunk))
	for items > 0 {
		count, stored := items, items*size
		if items >= 8 {
			if end-at < 4 {
				return false
			}
			count, stored = min(blockBytes/size, items&^7), int64(binary.BigEndian.Uint32(chunk[at:]))
			at += 4
		}
		if stored > min(end-at, 2*blockBytes) {
			return false
		}
		u.blocks = append(u.blocks, block{to, from + at, int32(stored), int32(count)})
		at, to, items = at+stored, to+count*int64(u.to.Size()), items-count
	}
	return at == end && len(u.blocks) > 0
}

func (w *Workspace) launchUnpack(q *queues.Queue, u *unpacking, chunks, arrays *opencl.Buffer) error {
	if u.largest > w.store.acc.Info().LocalMemory*3/4 { // a driver takes some for itself
		return ErrPacked
	}
	const verdict = 8 // bytes
	blocks := tableOf(u.blocks)
	kernels, err := w.store.helpers.Kernels(w.queues)
	if err != nil {
		return err
	}
	table, err := w.allocScratch(verdict + int64(len(blocks)))
	if err != nil {
		return err
	}
	clear(table.data[:verdict])
	copy(table.data[verdict:], blocks)
	if err := w.arena.publish(q, table); err != nil {
		return err
	}
	lanes := min(unpackLanes, kernels["unpack"].Kernel.GroupLimit())
	r := opencl.Range{Dims: 1, Global: [3]int{len(u.blocks) * lanes, 1, 1}, Local: [3]int{lanes, 1, 1}}
	w.args = append(w.args[:0], table.place.Buffer.Arg(), opencl.Scalar(table.place.At), chunks.Arg(), arrays.Arg(), opencl.Local(int(u.largest)),
		opencl.Scalar(int32(u.from.Size())), flag(u.from.IsSigned()), opencl.Scalar(int32(u.to.Size())), flag(u.to.IsFloat() && !u.from.IsFloat()))
	if err := q.Launch(queues.Command{Direction: opencl.OnDevice}, kernels["unpack"], r, w.args); err != nil {
		return err
	}
	if err := w.fetch(q, table.part(0, verdict)); err != nil {
		return err
	}
	if table.data[0] != 0 {
		return ErrPacked
	}
	return nil
}

// flag returns a kernel's int that is 1 or 0.
func flag(set bool) opencl.Arg {
	if set {
		return opencl.Scalar(int32(1))
	}
	return opencl.Scalar(int32(0))
}
