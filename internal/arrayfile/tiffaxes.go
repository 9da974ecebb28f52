package arrayfile

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
)

var fromScanImage = regexp.MustCompile(`^(frameNumbers|Frame Number|state\.)`)

// savedShape returns the shape that the writer meant, and leaves the pages in its order.
func (t *tiff) savedShape() ([]int, error) {
	switch {
	case isFromTifffile(t.description):
		return t.tifffileShape()
	case strings.HasSuffix(strings.TrimSpace(t.description), "OME>"):
		return t.omeShape()
	case strings.HasPrefix(t.description, "ImageJ="), strings.HasPrefix(t.description, "SCIFIO="):
		return t.imageJShape()
	case t.stkPlanes > 1:
		return t.countedBy([]int{t.stkPlanes})
	case fromScanImage.MatchString(t.description):
		t.f.note("the channels and slices of a TIFF from ScanImage are read as one list of pages")
	}
	return t.listShape(), nil
}

// listShape is that of the pages, one after another.
func (t *tiff) listShape() []int { return append(withoutOnes([]int{len(t.pages)}), t.pageShape()...) }

// imageJShape is that of a stack, or of a page that a program cut out of one, and whose text it kept.
func (t *tiff) imageJShape() ([]int, error) {
	axes := t.imageJAxes()
	if len(axes) > 0 && len(t.pages) == 1 && t.roomFor(t.pages[0]) == 1 && !t.endsInAPage(t.pages[0]) {
		t.f.note("a TIFF has ImageJ's description of a stack, but only one page")
		return t.listShape(), nil
	}
	return t.countedBy(axes)
}

// endsInAPage reports whether the file ends part of the way through a page that follows one, as a stack that was cut short does.
func (t *tiff) endsInAPage(p page) bool {
	return t.inOnePiece([]page{p}) && !t.planar && p.directory < p.offsets[0] && t.f.file.Version.Size > p.offsets[0]+int64(t.height)*t.rowBytes(p.layout)
}

// roomFor returns how many pages may lie side by side from one on. Its own tags end them.
func (t *tiff) roomFor(p page) int64 {
	if !t.inOnePiece([]page{p}) || t.planar {
		return 1
	}
	end := t.f.file.Version.Size
	if p.directory > p.offsets[0] {
		end = p.directory
	}
	return (end - p.offsets[0]) / (int64(t.height) * t.rowBytes(p.layout))
}

// countedBy returns the shape in which axes of these sizes count the pages.
func (t *tiff) countedBy(axes []int) (_ []int, err error) {
	count, ok := chunks.Product(axes, 1)
	switch {
	case !ok || count < int64(len(t.pages)): // pages were added by a program that kept the text
		return t.listShape(), nil
	case count > int64(len(t.pages)) && len(t.pages) > 1:
		return nil, missingPages(count, len(t.pages))
	case count > int64(len(t.pages)):
		t.pages, err = t.appendFollowers(nil, t.pages[0], count)
	}
	return append(axes, t.pageShape()...), err
}

func missingPages(said int64, found int) error {
	return fmt.Errorf("truncated or damaged: it says that it has %d pages, and has %d", said, found)
}

// appendFollowers adds so many pages, of which only the first has tags. That is how
// MetaMorph writes every stack, and ImageJ one past 4 GiB.
func (t *tiff) appendFollowers(pages []page, p page, count int64) ([]page, error) {
	size := int64(t.height) * t.rowBytes(p.layout)
	switch {
	case t.stkPlanes > 1 && !t.inOnePiece([]page{p}):
		return nil, chunks.Unsupported("it is a MetaMorph stack whose planes are compressed or in pieces")
	case count > t.roomFor(p):
		return nil, missingPages(count, int(t.roomFor(p)))
	case count > int64(maxPages-len(pages)):
		return nil, fmt.Errorf("it has more than the limit of %d pages", maxPages)
	}
	for range count {
		pages = append(pages, p)
		p.offsets = []int64{p.offsets[0] + size}
	}
	return pages, nil
}

// stackedShape is that of several series of pages: a new axis counts them, if they are alike.
func (t *tiff) stackedShape(series [][]int) []int {
	if slices.ContainsFunc(series, func(shape []int) bool { return !slices.Equal(shape, series[0]) }) {
		t.f.note("a TIFF's series differ in shape, so their pages are read as one list")
		return t.listShape()
	}
	return append(withoutOnes([]int{len(series)}), series[0]...)
}

// earlyShape is how tifffile wrote a shape before it took to JSON.
var earlyShape = regexp.MustCompile(`^shape=\(([\d, ]*\d),?\)$`)

func isFromTifffile(description string) bool {
	return earlyShape.MatchString(description) || strings.HasPrefix(description, "{") && strings.Contains(description, `"shape":`)
}

// tifffileShape reads the shapes that tifffile writes, one on the first page of each array that was appended.
func (t *tiff) tifffileShape() (_ []int, err error) {
	var series [][]int
	var pages []page
	for rest := t.pages; len(rest) > 0; {
		var saved struct {
			Shape     []int
			Truncated bool
		}
		text := earlyShape.ReplaceAllString(rest[0].description, `{"shape": [$1]}`)
		sound := json.Unmarshal([]byte(text), &saved) == nil && len(saved.Shape) < chunks.MaxRank
		axes := axesBefore(saved.Shape, t.pageShape())
		count, _ := chunks.Product(axes, 1)
		switch {
		case !sound || axes == nil || count == 0: // pages were added or cropped by a program that kept the text
			t.pages = slices.Concat(pages, rest)
			return t.listShape(), nil
		case count > 1 && (saved.Truncated || len(t.pages) == 1):
			if pages, err = t.appendFollowers(pages, rest[0], count); err != nil {
				return nil, err
			}
			rest = rest[1:]
		case count > int64(len(rest)):
			return nil, missingPages(int64(len(pages))+count, len(pages)+len(rest))
		default:
			pages, rest = append(pages, rest[:count]...), rest[count:]
		}
		series = append(series, saved.Shape)
	}
	t.pages = pages
	return t.stackedShape(series), nil
}

var imageJCalibration = regexp.MustCompile(`(?m)^c[f0-9]=[-+.\w]{1,32}`)

// imageJAxes reads the axes that count the pages of a stack from ImageJ, and notes its calibration.
func (t *tiff) imageJAxes() (axes []int) {
	if terms := imageJCalibration.FindAllString(t.description, 10); terms != nil {
		t.f.note("a TIFF gives its stored values, without ImageJ's calibration (%s)", strings.Join(terms, ", "))
	}
	values := map[string]string{}
	for line := range strings.Lines(t.description) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[key] = value
	}
	count := func(key string) int {
		n, _ := strconv.Atoi(values[key]) // an axis that is left out has one item
		return max(n, 1)
	}
	order := strings.TrimPrefix(strings.ToLower(values["order"]), "xy")
	if !isOrderOf(order, "czt") {
		order = "czt"
	}
	for _, letter := range slices.Backward([]byte(order)) {
		axes = append(axes, count(map[byte]string{'c': "channels", 'z': "slices", 't': "frames"}[letter]))
	}
	if n, _ := chunks.Product(axes, 1); count("images") > 1 && n != int64(count("images")) {
		return []int{count("images")}
	}
	return withoutOnes(axes)
}

// isOrderOf reports whether a text has each of some letters once, and nothing else.
func isOrderOf(text, letters string) bool {
	return len(text) == len(letters) && !strings.ContainsFunc(letters, func(r rune) bool { return !strings.ContainsRune(text, r) })
}
