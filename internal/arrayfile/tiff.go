package arrayfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libtiff"
	"github.com/clfleet/clfleet/internal/chunks"
)

// stack is the pages of a TIFF, which are all alike.
type stack struct {
	libtiff.Pixels
	size  int64         // of the file
	tiff  *libtiff.File // only while the header is read
	pages []libtiff.Page
	// spans hold the samples in their stored order, where no page needs decoding.
	spans []span
	// planes keeps a planar page as [samples, height, width].
	planes bool
	// starts has the first band of each section, where the pages need decoding.
	starts []band
}

func oldreadTIFF(f *File, file *os.File, size int64) (source, error) {
	tiff, err := libtiff.Open(file, size)
	if err != nil {
		return nil, err
	}
	defer tiff.Close()
	s := &stack{size: size, tiff: tiff}
	src, err := s.describe(f)
	s.tiff = nil
	if _, ok := errors.AsType[libtiff.UnsupportedError](err); ok {
		err = fmt.Errorf("%w; %s", err, convertWith(tiffRecipe, f.Path))
	}
	return src, err
}

func (s *stack) describe(f *File) (source, error) {
	description := s.tiff.Description()
	if err := s.listPages(); err != nil {
		return nil, err
	}
	if err := s.setShape(f, description); err != nil {
		return nil, err
	}
	f.from = chunks.Type{Kind: s.Kind, Size: s.sampleSize()}
	if s.Palette {
		f.notes = append(f.notes, "a TIFF with a palette gives its stored values")
	}
	plain := s.spans != nil && (!s.Planar || s.planes)
	if plain && s.tiff.BigEndian() && f.from.Size > 1 {
		f.from.Swaps = []chunks.Swap{{Size: f.from.Size, Count: 1}}
		if s.Kind == 'c' {
			f.from.Swaps = []chunks.Swap{{Size: f.from.Size / 2, Count: 2}}
		}
	}
	if plain {
		return f.storedIn(s.spans), nil
	}
	for _, p := range s.pages {
		band, ok := chunks.Product([]int{p.BlockHeight, p.Width + p.BlockWidth, p.Samples}, s.sampleSize())
		if !ok || band > 2*maxDecodedBytes {
			return nil, fmt.Errorf("its strips or rows of tiles decode to more than the limit of %s; save it in smaller strips", humanize.IBytes(maxDecodedBytes))
		}
		f.memory = max(f.memory, band)
	}
	f.cuts = s.cut()
	return s, nil
}

// sampleSize is the bytes of a sample once it is unpacked.
func (s *stack) sampleSize() int { return (s.Bits + 7) / 8 }

func (s *stack) listPages() error {
	decodes := false
	for more := true; more; {
		if len(s.pages) == 0 || !s.tiff.Preview() {
			plain, err := s.addPage()
			if err != nil {
				return err
			}
			decodes = decodes || !plain
		}
		var err error
		more, err = s.tiff.Next()
		if err != nil {
			return err
		}
	}
	if decodes {
		s.spans = nil
	}
	return nil
}

// addPage checks the current page, and reports whether its samples need no decoding.
func (s *stack) addPage() (plain bool, err error) {
	p, err := s.tiff.Page()
	if err != nil {
		return false, err
	}
	if len(s.pages) == 0 {
		s.Pixels = p.Pixels
	}
	whole := slices.Contains([]int{8, 16, 32, 64}, p.Bits) || p.Kind == 'c' && p.Bits == 128
	_, fits := chunks.Product([]int{p.Height, p.Width, p.Samples}, s.sampleSize())
	switch {
	case p.Pixels != s.Pixels:
		return false, libtiff.UnsupportedError(fmt.Sprintf("its pages differ: the first is %s, and page %d is %s", describePixels(s.Pixels), len(s.pages), describePixels(p.Pixels)))
	case !whole && (p.Kind != 'u' || p.Bits > 16):
		return false, libtiff.UnsupportedError(fmt.Sprintf("its samples have %d bits", p.Bits))
	case !fits:
		return false, fmt.Errorf("a page of %s is too large", describePixels(p.Pixels))
	}
	s.pages = append(s.pages, p)

	offsets, sizes, err := s.tiff.Blocks()
	if err != nil {
		return false, err
	}
	plain = p.Plain && !p.Tiled && whole
	strips := ceilDiv(p.Height, p.BlockHeight)
	for i, offset := range offsets {
		need := sizes[i]
		if plain {
			rows := min(p.BlockHeight, p.Height-i%strips*p.BlockHeight)
			need = uint64(rows * blockRowBytes(p))
		}
		if need == 0 || need > sizes[i] || offset == 0 || offset > uint64(s.size) || need > uint64(s.size)-offset {
			return false, fmt.Errorf("truncated or damaged: part of page %d is not in the file", len(s.pages)-1)
		}
		if plain {
			s.spans = appendSpan(s.spans, int64(offset), int64(need))
		}
	}
	return plain, nil
}

func describePixels(p libtiff.Pixels) string {
	return fmt.Sprintf("%s of %d-bit samples", chunks.FormatShape([]int{p.Height, p.Width, p.Samples}), p.Bits)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// setShape gives f the axes that count the pages, and then a page's own.
func (s *stack) setShape(f *File, description string) error {
	page := []int{s.Height, s.Width}
	if s.Samples > 1 {
		page = append(page, s.Samples)
	}
	f.Shape = page
	if len(s.pages) > 1 {
		f.Shape = append([]int{len(s.pages)}, page...)
	}

	saved, stored := tifffileShape(description), page
	// Planes stay apart only in an array that was saved so, and for an input that does not ask for channels.
	planes := s.Planar && saved != nil && (f.input.Last != s.Samples || s.Width == s.Samples)
	if planes {
		stored = []int{s.Samples, s.Height, s.Width}
	} else if saved == nil {
		saved = append(imageJAxes(description), page...)
	}
	pageBytes, _ := chunks.Product(page, s.sampleSize())
	savedBytes, ok := chunks.Product(saved, s.sampleSize())
	switch pages := savedBytes / pageBytes; {
	case !ok || !endsWith(saved, stored) || pages < int64(len(s.pages)):
		// Pages were added or cropped by a program that kept the text.
	case pages == int64(len(s.pages)):
		f.Shape, s.planes = saved, planes
	case len(s.pages) == 1 && len(s.spans) == 1 && !s.Planar && savedBytes <= s.size-s.spans[0].offset:
		// ImageJ describes only the first page of a stack past 4 GiB. The rest follow it.
		f.Shape, s.spans[0].size = saved, savedBytes
	default:
		return fmt.Errorf("truncated or damaged: it says that it has %d pages, and has %d", pages, len(s.pages))
	}
	if _, ok := chunks.Product(f.Shape, s.sampleSize()); !ok {
		return fmt.Errorf("the shape %s is too large", chunks.FormatShape(f.Shape))
	}
	if leading := len(f.Shape) - len(page); !s.planes && leading >= 0 && slices.Equal(f.Shape[leading:], page) {
		f.fitPages(page)
	}
	return nil
}

// endsWith compares the last axes of a shape, leaving out those of size 1.
func endsWith(shape, end []int) bool {
	squeeze := func(axes []int) []int {
		return slices.DeleteFunc(slices.Clone(axes), func(size int) bool { return size == 1 })
	}
	shape, end = squeeze(shape), squeeze(end)
	return slices.Equal(shape[max(0, len(shape)-len(end)):], end)
}

// fitPages settles what a shape that ends in a page leaves open, by what the input takes.
func (f *File) fitPages(page []int) {
	rank, leading := f.input.Rank, len(f.Shape)-len(page)
	if len(page) == 2 && rank == 3 && f.input.Last == 1 && page[1] != 1 {
		f.Shape, page = append(f.Shape, 1), append(page, 1)
	}
	if leading > 1 && rank == len(page) {
		pages, _ := chunks.Product(f.Shape[:leading], 1)
		f.Shape = append([]int{int(pages)}, page...)
	}
	f.pageRank = len(page)
}

// tifffileShape reads the shape that tifffile writes into a description.
func tifffileShape(description string) []int {
	var saved struct{ Shape []int }
	if json.Unmarshal([]byte(description), &saved) != nil || len(saved.Shape) == 0 || len(saved.Shape) > chunks.MaxRank || slices.Min(saved.Shape) < 1 {
		return nil
	}
	return saved.Shape
}

// imageJAxes reads the axes that count the pages of a stack from ImageJ.
func imageJAxes(description string) (axes []int) {
	if !strings.HasPrefix(description, "ImageJ=") {
		return nil
	}
	counts := map[string]int{}
	for line := range strings.Lines(description) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		counts[key], _ = strconv.Atoi(value) // other keys have other values
	}
	for _, axis := range []string{"frames", "slices", "channels"} {
		if counts[axis] > 1 {
			axes = append(axes, counts[axis])
		}
	}
	if n, _ := chunks.Product(axes, 1); counts["images"] > 1 && n != int64(counts["images"]) {
		return []int{counts["images"]}
	}
	return axes
}
