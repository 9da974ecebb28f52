package arrayfile

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/tiffdir"
	"github.com/clfleet/clfleet/internal/chunks"
)

// maxPages bounds those of a TIFF.
const maxPages = 1 << 22

// A tiff is the pages of a file, which all have the same pixels.
type tiff struct {
	pixels
	f     *File
	pages []page

	description string // of the first page
	stkPlanes   int    // how many planes MetaMorph put behind the first page's tags
	noData      string // GDAL's value for pixels that have none
	sparse      bool   // some blocks were never written
}

func readTIFF(f *File, file *os.File) error {
	t := &tiff{f: f}
	err := t.read(file)
	t.description = "" // which may be long, and the grids keep t
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w; %s", err, loadWith("tifffile"))
	}
	return err
}

// read lists the pages, and gives the File its array.
func (t *tiff) read(file *os.File) error {
	tags, err := tiffdir.Open(file, t.f.file.Version.Size)
	if err != nil {
		return err
	}
	for number := 0; tags.Next(); number++ {
		if number == maxPages {
			return fmt.Errorf("it has more than the limit of %d pages", maxPages)
		}
		if err := t.addPage(tags, number); err != nil && tags.Err() == nil {
			return err
		}
	}
	if err := tags.Err(); err != nil {
		return err
	}
	if t.pages == nil {
		return errors.New("truncated or damaged: it has no pages")
	}
	return t.arrange()
}

func (t *tiff) addPage(tags *tiffdir.Reader, number int) error {
	if err := t.noteMeaning(tags); err != nil {
		return err
	}
	const preview, mask = 1, 4
	own, role := readPixels(tags), tags.Int(tagSubfileType, 0)
	switch {
	case number == 0 && role&preview != 0 && tags.Count(tagSubDirectories) > 0:
		return chunks.Unsupported("its first page is only a preview of a picture that lies elsewhere in it")
	case number == 0:
		t.pixels, t.description = own, tags.Text(tagDescription)
		t.stkPlanes, t.noData = tags.Count(tagMetaMorphPlanes), tags.Text(tagNoData)
	case role&mask != 0:
		t.f.note("a TIFF's mask of transparent pixels is not applied")
		return nil
	case role&preview != 0 && own != t.pixels, own.width == 0 && tags.Count(tagStripOffsets) == 0:
		return nil
	case own != t.pixels:
		return chunks.Unsupported("its pages differ: the first is %s, and page %d is %s", t.pixels, number, own)
	}
	if err := own.check(tags); err != nil {
		return err
	}
	p := page{number: number, directory: tags.Position}
	if isFromTifffile(t.description) {
		p.description = tags.Text(tagDescription)
	}
	var err error
	if p.layout, err = t.readLayout(tags); err != nil {
		return err
	}
	if err := t.readBlocks(tags, &p); err != nil {
		return err
	}
	t.pages = append(t.pages, p)
	return t.noteColours(tags, p.layout)
}

// arrange gives the File its array, in the shape that the writer meant and the input takes.
func (t *tiff) arrange() error {
	shape, err := t.savedShape()
	if err != nil {
		return err
	}
	in, page := t.f.wanted(), []int{t.height, t.width}
	// Planes stay apart only in an array that was saved so, and for an input that does not ask for channels.
	savedSo := isFromTifffile(t.description) && !earlyShape.MatchString(t.description)
	apart := t.planar && (in.Rank < 0 || t.indexNeedsPlanes(shape) || savedSo && (in.Last != t.samples || t.width == t.samples))
	if t.samples > 1 && !apart {
		page = append(page, t.samples)
	}
	interleave := t.planar && !apart
	if interleave {
		shape = append(axesBefore(shape, t.pageShape()), page...)
	}
	shape = t.f.fitPages(shape, page)

	// The grids have axes that count the planes, and then a plane's three.
	counts := axesBefore(shape, page)
	axes := chunks.Axes(len(counts) + 3)
	if n := len(counts); interleave {
		counts, axes = append(counts, t.samples), append(axes[:n], n+1, n+2, n)
	}
	stored, err := t.mapPlanes(counts)
	if err != nil {
		return err
	}
	axes = slices.DeleteFunc(axes, func(axis int) bool { return stored.Shape[axis] == 1 })
	for axis, size := range shape {
		if size == 1 {
			axes = slices.Insert(axes, axis, chunks.NewAxis)
		}
	}
	t.f.from, t.f.array = stored.Parts[0].Grid.Type, stored.Present(axes)
	return nil
}

// indexNeedsPlanes reports whether the index would pick other elements of a shape once its planes were put together.
func (t *tiff) indexNeedsPlanes(shape []int) bool {
	const pageRank = 3
	x, leading := t.f.index, len(axesBefore(shape, t.pageShape()))
	if x == nil || x.eachFirst() && t.f.input.Rank == pageRank { // which asks for whole pages
		return false
	}
	return len(x.terms) > leading || len(shape) > leading+pageRank
}

// fitPages settles what a shape that ends in a page leaves open, by what the input takes.
func (f *File) fitPages(shape, page []int) []int {
	in, leading := f.wanted(), len(shape)-len(page)
	if leading < 0 || !slices.Equal(shape[leading:], page) {
		return shape
	}
	if len(page) == 2 && in.Rank == 3 && in.Last == 1 && page[1] != 1 {
		shape, page = append(shape, 1), append(page, 1)
	}
	f.pageRank = len(page)
	if leading > 1 && in.Rank == len(page) && (f.index == nil || f.index.eachFirst()) {
		pages, _ := chunks.Product(shape[:leading], 1)
		return append([]int{int(pages)}, page...)
	}
	return shape
}

func withoutOnes(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
}

// axesBefore returns the sizes other than 1 with which a shape counts pages, or nil if it does not end in a page.
func axesBefore(shape, page []int) []int {
	shape, page = withoutOnes(shape), withoutOnes(page)
	leading := len(shape) - len(page)
	if leading < 0 || !slices.Equal(shape[leading:], page) {
		return nil
	}
	return shape[:leading]
}
