package chunks

import (
	"context"
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

var errNotPacked = errors.New("the chunk is not for a device to decode")

// Pack is Run for a device that decodes chunks itself: it leaves the items as [graph.Array.Packed] has them,
// and returns their type. It returns 0 unless each is one whole chunk of a kind for that. Run then
// fills them, or says what is wrong.
func (r *Reading) Pack(ctx context.Context) graph.Type {
	if len(r.under) > 0 || len(r.over) == 0 {
		return 0
	}
	packed := r.over[0].packedType()
	if packed == 0 || slices.ContainsFunc(r.over, func(t *task) bool { return t.packedType() != packed }) {
		return 0
	}
	if r.runTasks(ctx, r.over, (*task).pack) != nil {
		return 0
	}
	return packed
}

// packedType is that of the chunk's elements if a device can make an item of it, and else 0.
func (t *task) packedType() graph.Type {
	g, p, s := t.part.Grid, t.pastes[0], t.stack
	count := elements(g.Chunk)
	whole := len(t.pastes) == 1 && p.straight() && p.loops[0].count == count && count == elements(s.Array.Shape[s.Leading:])
	// A chunk of that size may also have parts of several items.
	whole = whole && int64(len(p.dst))%s.ItemBytes() == 0
	lz4 := codec.BitshuffleLZ4(g.Type.Size)
	known := len(g.Codecs) == 1 && g.Codecs[0].Name == lz4.Name && slices.Equal(g.Codecs[0].Args, lz4.Args)
	if !whole || !known || g.Type.Swaps != nil {
		return 0
	}
	for own := graph.Char; own <= graph.Float32; own++ {
		if g.Type.Is(own) && own.UnpacksTo(s.Type) {
			return own
		}
	}
	return 0
}

// pack copies the chunk, as it is stored, to the place of its item.
func (t *task) pack(read func(dst []byte, offset int64) error) error {
	chunk := graph.PlaceChunk(t.pastes[0].dst[:t.stack.ItemBytes()], t.at.Size)
	if len(chunk) == 0 || t.at.Skipped != 0 {
		return errNotPacked
	}
	return read(chunk, t.at.Offset)
}
