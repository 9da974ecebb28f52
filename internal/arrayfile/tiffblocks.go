package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libtiff"
	"github.com/clfleet/clfleet/internal/arrayfile/internal/tiffdir"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A page is stored in blocks, which are tiles or strips of whole rows.
type page struct {
	layout
	// The blocks are listed plane by plane, and in each from left to right and then down.
	offsets, sizes []int64
	number         int    // among the file's directories
	directory      int64  // where its tags are
	description    string // only in a file from tifffile
}

// A layout is how a page is stored. Pages with the same one share a grid.
type layout struct {
	blockHeight, blockWidth                  int
	compression, predictor                   int
	tiled, bigEndian, lowBitFirst, fromYCbCr bool
}

const (
	uncompressed, compressionJPEG, compressionLZMA, compressionWebP = 1, 7, 34925, 50001
	noPredictor, integerPredictor, floatPredictor                   = 1, 2, 3
)

// tiffCodecs has the compressions that workers decode. The others are left to libtiff.
var tiffCodecs = map[int][]codec.Codec{
	uncompressed: {}, 5: {codec.LZW()}, 8: {codec.Zlib()}, 32773: {codec.PackBits()}, 32946: {codec.Zlib()}, 34926: {codec.Zstd()}, 50000: {codec.Zstd()},
}

func (t *tiff) readLayout(tags *tiffdir.Reader) (layout, error) {
	l := layout{
		blockHeight: min(t.height, cmp.Or(tags.Int(tagRowsPerStrip, 0), t.height)),
		blockWidth:  t.width,
		compression: tags.Int(tagCompression, uncompressed),
		predictor:   cmp.Or(tags.Int(tagPredictor, 0), noPredictor),
		tiled:       tags.Count(tagTileWidth) > 0,
		bigEndian:   tags.BigEndian,
		lowBitFirst: tags.Int(tagFillOrder, 1) == 2,
		fromYCbCr:   tags.Int(tagPhotometric, 1) == yCbCr,
	}
	if l.tiled {
		l.blockHeight, l.blockWidth = tags.Int(tagTileHeight, 0), tags.Int(tagTileWidth, 0)
	}
	if size, _ := chunks.Product([]int{l.blockHeight, l.blockWidth, t.samples}, t.sampleSize()); size == 0 {
		return l, fmt.Errorf("truncated or damaged: its tiles have %d x %d pixels", l.blockWidth, l.blockHeight)
	}
	// A page's only strip may be padded to its stated rows, unless they are so many that they just mean all.
	const mostPadding = 64 << 10
	if rows := tags.Int(tagRowsPerStrip, 0); !l.tiled && l.compression != uncompressed && rows <= 2*t.height+mostPadding/int(t.rowBytes(l)) {
		l.blockHeight = max(l.blockHeight, rows)
	}
	if l.compression == compressionJPEG || l.compression == compressionWebP { // converters leave the tag behind
		l.predictor = noPredictor
	}
	// Of libtiff's further codecs, only LZMA undoes a predictor.
	undone := tiffCodecs[l.compression] != nil || l.compression == compressionLZMA
	suits := l.predictor == integerPredictor && !t.packed() && t.bits <= 64 || l.predictor == floatPredictor && t.kind == 'f'
	if l.predictor != noPredictor && (!undone || !suits) {
		return l, chunks.Unsupported("its predictor, number %d, cannot be undone for such samples and compression", l.predictor)
	}
	return l, nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// rowBytes is the size of a row of a block, before it is compressed.
func (t *tiff) rowBytes(l layout) int64 {
	return int64(ceilDiv(l.blockWidth*t.planeSamples()*t.bits, 8))
}

// blockRows is how many rows a block has at least, by the first of them.
func (t *tiff) blockRows(l layout, top int) int {
	if l.tiled {
		return l.blockHeight
	}
	return min(l.blockHeight, t.height-top)
}

// readBlocks finds where those of a page lie. Uncompressed strips that follow each other become one for each plane.
func (t *tiff) readBlocks(tags *tiffdir.Reader, p *page) error {
	p.offsets, p.sizes = tags.Ints(tagTileOffsets), tags.Ints(tagTileSizes)
	if len(p.offsets) == 0 {
		p.offsets, p.sizes = tags.Ints(tagStripOffsets), tags.Ints(tagStripSizes)
	}
	down := ceilDiv(t.height, p.blockHeight)
	count := t.planes() * down * ceilDiv(t.width, p.blockWidth)
	if len(p.sizes) == 0 && p.compression == uncompressed { // some cameras leave out what can be worked out
		p.sizes = slices.Repeat([]int64{math.MaxInt64}, len(p.offsets))
	}
	missing := func() error { return fmt.Errorf("truncated or damaged: part of page %d is not in the file", p.number) }
	if len(p.offsets) < count || len(p.sizes) < count {
		return missing()
	}
	p.offsets, p.sizes = p.offsets[:count], p.sizes[:count]
	joined := p.compression == uncompressed && !p.tiled
	for i, offset := range p.offsets {
		if offset == 0 && p.sizes[i] == 0 {
			t.sparse, joined = true, false
			continue
		}
		need := p.sizes[i]
		if p.compression == uncompressed {
			need = int64(t.blockRows(p.layout, i%down*p.blockHeight)) * t.rowBytes(p.layout)
		}
		if offset == 0 || need == 0 || need > p.sizes[i] || need > t.f.file.Version.Size-offset {
			return missing()
		}
		p.sizes[i] = need
		joined = joined && (i%down == 0 || offset == p.offsets[i-1]+p.sizes[i-1])
	}
	if joined && down > 1 {
		starts := make([]int64, t.planes())
		for plane := range starts {
			starts[plane] = p.offsets[plane*down]
		}
		p.blockHeight, p.offsets, p.sizes = t.height, starts, slices.Repeat([]int64{int64(t.height) * t.rowBytes(p.layout)}, len(starts))
	}
	return nil
}

// inOnePiece reports whether the samples of some pages follow each other in the file, uncompressed.
func (t *tiff) inOnePiece(pages []page) bool {
	next := pages[0].offsets[0]
	for _, p := range pages {
		if p.layout != pages[0].layout || p.compression != uncompressed || p.tiled {
			return false
		}
		for i, offset := range p.offsets {
			if offset != next || offset == 0 {
				return false
			}
			next += p.sizes[i]
		}
	}
	return true
}

// mapPlanes returns all planes, with axes of these sizes to count them and then [height, width, samples].
func (t *tiff) mapPlanes(counts []int) (chunks.Array, error) {
	array := chunks.Array{Shape: append(slices.Clip(counts), t.height, t.width, t.planeSamples())}
	if _, ok := chunks.Product(array.Shape, t.sampleSize()); !ok {
		return array, fmt.Errorf("the shape %s is too large", chunks.FormatShape(array.Shape))
	}
	first := t.pages[0].layout
	if !slices.ContainsFunc(t.pages, func(p page) bool { return p.layout != first }) {
		g, err := t.grid(first, array.Shape)
		if err == nil && len(g.Codecs) == 0 && t.inOnePiece(t.pages) {
			g = chunks.Raw(g.Name, &t.f.file, t.pages[0].offsets[0], g.Shape, g.Type)
		}
		return chunks.Whole(g), err
	}
	// Each run of like planes along the last of those axes is a part.
	grids, last := map[layout]*chunks.Grid{}, len(counts)-1
	for start, end := 0, 0; start < len(t.pages)*t.planes(); start = end {
		l := t.pages[start/t.planes()].layout
		for end++; end%counts[last] != 0 && t.pages[end/t.planes()].layout == l; {
			end++
		}
		if grids[l] == nil {
			g, err := t.grid(l, array.Shape)
			if err != nil {
				return array, err
			}
			grids[l] = g
		}
		box := chunks.All(array.Shape)
		for axis, i := range chunks.Unravel(int64(start), counts) {
			box[axis] = chunks.Span(i, 1)
		}
		box[last].Count = end - start
		array.Parts = append(array.Parts, chunks.Whole(grids[l]).Slice(box).At(box)...)
	}
	return array, nil
}

// grid returns one of all planes, which can find the chunks of those that have a layout.
func (t *tiff) grid(l layout, shape []int) (g *chunks.Grid, err error) {
	leading, rows := len(shape)-3, l.blockHeight
	if l.compression == uncompressed && !l.tiled { // a large strip is read in parts, none of which may reach into the next
		rows = min(rows, max(1, threshold.RawChunkBytes/int(t.rowBytes(l))))
		for l.blockHeight < t.height && l.blockHeight%rows != 0 {
			rows--
		}
	}
	g = &chunks.Grid{Name: t.f.name(), Shape: shape, Type: chunks.Type{Kind: t.kind, Size: t.sampleSize()}, Short: !l.tiled}
	g.Chunk = append(slices.Repeat([]int{1}, leading), rows, l.blockWidth, t.planeSamples())
	if t.packed() {
		g.Codecs = append(g.Codecs, codec.PackedBits(t.bits, l.blockWidth*t.planeSamples()))
	}
	// find returns the block that has a pixel.
	find := func(plane []int, top, left int) (*page, int) {
		nth := int(chunks.Ravel(plane[:leading], shape[:leading]))
		row := nth%t.planes()*ceilDiv(t.height, l.blockHeight) + top/l.blockHeight
		return &t.pages[nth/t.planes()], row*ceilDiv(t.width, l.blockWidth) + left/l.blockWidth
	}
	if tiffCodecs[l.compression] == nil {
		return g, t.leaveToLibtiff(g, l, find)
	}
	t.addCodecs(g, l)
	g.Locate = func(index []int) (chunks.Location, error) {
		top := index[leading] * rows
		p, block := find(index, top, index[leading+1]*l.blockWidth)
		at := chunks.Location{File: &t.f.file, Offset: p.offsets[block], Size: p.sizes[block]}
		if rows < l.blockHeight && at.Size > 0 {
			skipped := int64(top%l.blockHeight) * t.rowBytes(l)
			at.Offset, at.Size = at.Offset+skipped, min(at.Size-skipped, int64(rows)*t.rowBytes(l))
		}
		return at, nil
	}
	g.Fill, err = t.fill(g.Type)
	return g, err
}

func (t *tiff) addCodecs(g *chunks.Grid, l layout) {
	switch l.predictor {
	case integerPredictor:
		g.Codecs = append(g.Codecs, codec.Predictor(t.sampleSize(), t.planeSamples(), l.blockWidth, l.bigEndian))
	case floatPredictor:
		g.Codecs = append(g.Codecs, codec.FloatPredictor(t.sampleSize(), t.planeSamples(), l.blockWidth))
	}
	g.Codecs = append(g.Codecs, tiffCodecs[l.compression]...)
	if l.lowBitFirst {
		g.Codecs = append(g.Codecs, codec.ReverseBits())
	}
	if l.bigEndian && !t.packed() && l.predictor != floatPredictor {
		g.Type = g.Type.BigEndian()
	}
}

// fill returns the sample that stands for blocks which were never written.
func (t *tiff) fill(sample chunks.Type) ([]byte, error) {
	if !t.sparse {
		return nil, nil
	}
	text := cmp.Or(strings.TrimSpace(t.noData), "0")
	t.f.note("the parts of a TIFF that were never written are read as %.32s", text)
	if text == "0" {
		return nil, nil
	}
	var fill []byte
	if sample.IsNumber() {
		fill = encodeNumber(text, sample)
	}
	value, err := strconv.ParseFloat(text, 64) // which refuses what only Zarr may write
	if err != nil || fill == nil || t.packed() && value >= math.Ldexp(1, t.bits) {
		return nil, chunks.Unsupported("parts of it were never written, and %.32q for no data is not read as %s", text, sample)
	}
	return fill, nil
}

// leaveToLibtiff makes a grid produce its chunks.
func (t *tiff) leaveToLibtiff(g *chunks.Grid, l layout, find func(plane []int, top, left int) (*page, int)) error {
	known, err := libtiff.HasCodec(uint16(l.compression))
	switch size, _ := chunks.Product(g.Chunk, g.Type.Size); {
	case err != nil:
		return chunks.Unsupported("its compression is number %d, so %v", l.compression, err)
	case !known:
		return chunks.Unsupported("this libtiff cannot decode its compression, number %d", l.compression)
	case size > chunks.MaxChunkBytes:
		return errors.New("its strips or tiles decode to more than the limit of 1 GiB; save it in smaller ones")
	}
	fill, err := t.fill(g.Type)
	unpack, leading := g.Codecs, len(g.Shape)-3
	g.Codecs = nil
	g.Produce = func(dst []byte, corner []int) error {
		p, block := find(corner, corner[leading], corner[leading+1])
		if p.sizes[block] == 0 {
			clear(dst)
			copy(dst, slices.Repeat(fill, len(dst)/t.sampleSize()))
			return nil
		}
		rows := dst[:int64(t.blockRows(l, corner[leading]))*t.rowBytes(l)]
		err := t.f.file.Use(func(file *os.File) error {
			whole := io.NewSectionReader(file, 0, t.f.file.Version.Size)
			return libtiff.Decode(rows, whole, libtiff.Block{Directory: p.directory, Index: block, Tiled: l.tiled, FromYCbCr: l.fromYCbCr})
		})
		if err != nil {
			return fmt.Errorf("page %d, row %d: %w", p.number, corner[leading], err)
		}
		if unpack != nil {
			_, err = codec.Decode(dst, slices.Clone(rows), unpack)
		}
		return err
	}
	return err
}
