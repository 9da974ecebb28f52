package arrayfile

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// tiffPrefix returns the start of an uncompressed TIFF, which a's elements
// complete. The last two axes are a page, or the last three where they end in 3
// or 4 channels. The description has the whole shape, as tifffile reads it.
func tiffPrefix(a graph.Array) ([]byte, error) {
	if a.Type == graph.Record || a.Size() < 1 || slices.ContainsFunc(a.Shape, func(size int) bool { return size > math.MaxInt32 }) {
		return nil, fmt.Errorf("a TIFF cannot hold %s%s", a.Type, chunks.FormatShape(a.Shape))
	}
	header := tiffHeader(a, false)
	if int64(len(header))+a.Size() > math.MaxUint32 {
		header = tiffHeader(a, true)
	}
	return header, nil
}

// tiffEntry is a tag whose count values are all the same, or an offset to them.
type tiffEntry struct {
	tag, kind uint16
	count     int
	value     int64
}

// The kinds of value.
const tiffText, tiffShort, tiffLong, tiffLong8 = 2, 3, 4, 16

func tiffHeader(a graph.Array, big bool) []byte {
	axes, samples := append([]int{1, 1}, a.Shape...), 1
	if last := axes[len(axes)-1]; len(a.Shape) > 2 && (last == 3 || last == 4) {
		axes, samples = axes[:len(axes)-1], last
	}
	height, width := int64(axes[len(axes)-2]), int64(axes[len(axes)-1])
	pageBytes := height * width * int64(samples*a.Type.Size())
	pages := a.Size() / pageBytes
	bits, format := 8*a.Type.Size(), map[byte]int{'u': 1, 'i': 2, 'f': 3}[chunks.TypeOf(a.Type).Kind]

	out, word, countSize, offsetKind := []byte("II*\x00"), 4, 2, uint16(tiffLong)
	if big {
		out, word, countSize, offsetKind = []byte("II+\x00\x08\x00\x00\x00"), 8, 8, tiffLong8
	}
	put := func(value int64, size int) {
		out = binary.LittleEndian.AppendUint64(out, uint64(value))[:len(out)+size]
	}
	firstLink := len(out)
	put(0, word)
	// perSample stores a list of equal values in its entry, or apart where it does not fit there.
	perSample := func(tag uint16, value int) tiffEntry {
		if 2*samples <= word {
			return tiffEntry{tag, tiffShort, samples, int64(value) * 0x0001_0001_0001_0001 & (1<<(16*samples) - 1)}
		}
		entry := tiffEntry{tag, tiffShort, samples, int64(len(out))}
		for range samples {
			put(int64(value), 2)
		}
		return entry
	}
	description := `{"shape": ` + chunks.FormatShape(a.Shape) + "}\x00"
	entries := []tiffEntry{
		{256, tiffLong, 1, width},
		{257, tiffLong, 1, height},
		perSample(258, bits),
		{259, tiffShort, 1, 1},                      // no compression
		{262, tiffShort, 1, int64(min(samples, 2))}, // grey or RGB
		{270, tiffText, len(description), 0},
		{273, offsetKind, 1, 0}, // the offset of the page's one strip
		{277, tiffShort, 1, int64(samples)},
		{278, tiffLong, 1, height},
		{279, offsetKind, 1, pageBytes},
		{338, tiffShort, 1, 2}, // the fourth sample is alpha
		perSample(339, format),
	}
	const descriptionAt, stripAt, alphaAt = 5, 6, 10
	if samples != 4 {
		entries = slices.Delete(entries, alphaAt, alphaAt+1)
	}
	entries[descriptionAt].value = int64(len(out))
	out = append(out, description...)
	put(0, len(out)%2)
	copy(out[firstLink:][:word], binary.LittleEndian.AppendUint64(nil, uint64(len(out))))

	// Only the first page has the description.
	entrySize := int64(4 + 2*word)
	directorySize := int64(countSize+word) + int64(len(entries)-1)*entrySize
	align := int64(alignmentOf(a))
	start := (int64(len(out)) + entrySize + pages*directorySize + align - 1) / align * align
	for page := range pages {
		entries[stripAt].value = start + page*pageBytes
		own := entries
		if page > 0 {
			own = slices.Concat(entries[:descriptionAt], entries[descriptionAt+1:])
		}
		put(int64(len(own)), countSize)
		for _, e := range own {
			put(int64(e.tag), 2)
			put(int64(e.kind), 2)
			put(int64(e.count), word)
			put(e.value, word)
		}
		next := int64(len(out) + word)
		if page == pages-1 {
			next = 0
		}
		put(next, word)
	}
	return append(out, make([]byte, start-int64(len(out)))...)
}
