package arrayfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/tiffdir"
	"github.com/clfleet/clfleet/internal/chunks"
)

const (
	tagSubfileType, tagWidth, tagHeight, tagBits, tagCompression        = 254, 256, 257, 258, 259
	tagPhotometric, tagFillOrder, tagDescription, tagOrientation        = 262, 266, 270, 274
	tagStripOffsets, tagSamples, tagRowsPerStrip, tagStripSizes         = 273, 277, 278, 279
	tagPlanar, tagPredictor, tagSubDirectories, tagSampleFormat         = 284, 317, 330, 339
	tagTileWidth, tagTileHeight, tagTileOffsets, tagTileSizes, tagDepth = 322, 323, 324, 325, 32997
	tagGelEncoding, tagMetaMorphPlanes, tagLSM, tagGDALBands, tagNoData = 33445, 33629, 34412, 42112, 42113
)

// pixels is the size and type of a page.
type pixels struct {
	height, width, samples int
	bits                   int  // of a sample
	kind                   byte // NumPy's: u, i, f or c
	planar                 bool // each sample of a pixel is in a plane of its own
}

var sampleKinds = map[int]byte{1: 'u', 2: 'i', 3: 'f', 4: 'u', 6: 'c'}

var wholeBits = map[byte][]int{'u': {8, 16, 32, 64}, 'i': {8, 16, 32, 64}, 'f': {16, 32, 64}, 'c': {32, 64, 128}}

func readPixels(tags *tiffdir.Reader) pixels {
	const separate = 2
	p := pixels{height: tags.Int(tagHeight, 0), width: tags.Int(tagWidth, 0), samples: tags.Int(tagSamples, 1), bits: tags.Int(tagBits, 1)}
	p.kind, p.planar = sampleKinds[tags.Int(tagSampleFormat, 1)], p.samples > 1 && tags.Int(tagPlanar, 1) == separate
	return p
}

func (p pixels) check(tags *tiffdir.Reader) error {
	varies := func(tag tiffdir.Tag) bool {
		values := tags.Ints(tag)
		return len(slices.Compact(values[:min(len(values), p.samples)])) > 1
	}
	_, fits := chunks.Product(p.pageShape(), p.sampleSize())
	switch {
	case min(p.height, p.width, p.samples, p.bits) < 1:
		return errors.New("truncated or damaged: a page has no size")
	case p.kind == 0:
		return chunks.Unsupported("its samples are complex integers")
	case p.packed() && (p.kind != 'u' || p.bits > 16):
		return chunks.Unsupported("its samples have %d bits", p.bits)
	case varies(tagBits) || varies(tagSampleFormat):
		return chunks.Unsupported("the samples of a pixel differ in type")
	case tags.Int(tagDepth, 1) > 1:
		return chunks.Unsupported("its pages are volumes")
	case !fits:
		return fmt.Errorf("a page of %s is too large", p)
	}
	return nil
}

func (p pixels) String() string {
	kind := map[byte]string{'i': "signed ", 'f': "float ", 'c': "complex "}[p.kind]
	if p.planar {
		kind += "planar "
	}
	return fmt.Sprintf("%s of %d-bit %ssamples", chunks.FormatShape([]int{p.height, p.width, p.samples}), p.bits, kind)
}

// packed reports whether the samples are not the size of any number.
func (p pixels) packed() bool {
	return !slices.Contains(wholeBits[p.kind], p.bits)
}

// sampleSize is the bytes of a sample once it is unpacked.
func (p pixels) sampleSize() int { return (p.bits + 7) / 8 }

// planes is how many a page has.
func (p pixels) planes() int {
	if p.planar {
		return p.samples
	}
	return 1
}

// planeSamples is how many of a pixel's samples one plane has.
func (p pixels) planeSamples() int { return p.samples / p.planes() }

// pageShape is that of a page as it is stored.
func (p pixels) pageShape() []int {
	switch {
	case p.planar:
		return []int{p.samples, p.height, p.width}
	case p.samples > 1:
		return []int{p.height, p.width, p.samples}
	}
	return []int{p.height, p.width}
}

// unappliedTags say more of what the stored values mean.
var unappliedTags = []struct {
	tag  tiffdir.Tag
	what string
}{
	{291, "grey response curve"},
	{301, "transfer function"},
	{33446, "MD Gel scale"},
	{33560, "list of axes from Olympus SIS"},
	{34361, "list of axes from FluoView"},
	{50712, "DNG linearization table"},
	{50714, "DNG black level"},
}

var gdalScale = regexp.MustCompile(`role="(scale|offset)"[^>]*>([-+.\w]{1,32})<`)

// noteMeaning tells of tags by which other programs change the values, or refuses them where the stored ones would mislead.
func (t *tiff) noteMeaning(tags *tiffdir.Reader) error {
	const squareRoots = 2
	switch {
	case tags.Count(tagLSM) > 0:
		return chunks.Unsupported("it is a Zeiss LSM file, which has a layout of its own")
	case tags.Int(tagGelEncoding, 0) == squareRoots:
		return chunks.Unsupported("it is an MD Gel file, which stores the square roots of its values")
	}
	for _, u := range unappliedTags {
		if tags.Count(u.tag) > 0 {
			t.f.note("a TIFF's %s is not applied", u.what)
		}
	}
	if t.pages != nil {
		return nil
	}
	const mostNotes = 8
	for _, match := range gdalScale.FindAllStringSubmatch(tags.Text(tagGDALBands), mostNotes) {
		t.f.note("a TIFF gives its stored values, without GDAL's %s of %s", match[1], match[2])
	}
	if value := tags.Text(tagNoData); value != "" {
		t.f.note("a TIFF's value for no data, %.32q, is read as an ordinary number", value)
	}
	return nil
}

// The values of tagPhotometric that bear on the numbers.
const minIsWhite, paletted, yCbCr, logL, logLuv = 0, 3, 6, 32844, 32845

func (t *tiff) noteColours(tags *tiffdir.Reader, l layout) error {
	t.f.noteOrientation(tags)
	switch tags.Int(tagPhotometric, 1) {
	case minIsWhite:
		t.f.note("a TIFF in which 0 is white gives its stored values")
	case paletted:
		t.f.note("a TIFF with a palette gives its stored values")
	case yCbCr:
		if l.compression != compressionJPEG || t.planar {
			return chunks.Unsupported("its colours are YCbCr")
		}
	case logL, logLuv:
		return chunks.Unsupported("its values are logarithms, in SGI's encoding")
	}
	return nil
}

func (f *File) noteOrientation(tags *tiffdir.Reader) {
	if orientation := tags.Int(tagOrientation, 1); orientation > 1 && orientation <= 8 {
		f.note("a picture's orientation, number %d, which would turn or mirror it, is not applied", orientation)
	}
}
