package arrayfile

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
)

// omeXML is the description of an OME-TIFF, as far as it says which page is which.
type omeXML struct {
	UUID       string     `xml:",attr"` // of this file
	Images     []omeImage `xml:"Image>Pixels"`
	BinaryOnly struct {
		MetadataFile string `xml:",attr"`
	}
}

type omeImage struct {
	DimensionOrder                    string `xml:",attr"`
	SizeX, SizeY, SizeZ, SizeC, SizeT int    `xml:",attr"`
	TiffData                          []omeRun
}

// An omeRun is planes that are in consecutive pages.
type omeRun struct {
	IFD, PlaneCount        *int    `xml:",attr"`
	FirstZ, FirstC, FirstT int     `xml:",attr"`
	UUID                   omeFile // is empty for this file
}

type omeFile struct {
	Value    string `xml:",chardata"`
	FileName string `xml:",attr"`
}

// self returns which of the files that are named is this one, although it may have been renamed.
func (ome omeXML) self(name string) omeFile {
	var all []omeFile
	for _, image := range ome.Images {
		for _, run := range image.TiffData {
			all = append(all, run.UUID)
		}
	}
	all = slices.Compact(all)
	nth := slices.IndexFunc(all, func(f omeFile) bool { return ome.UUID != "" && strings.TrimSpace(f.Value) == ome.UUID })
	if nth < 0 {
		nth = slices.IndexFunc(all, func(f omeFile) bool { return len(all) == 1 || f.FileName == name })
	}
	if nth < 0 {
		return omeFile{}
	}
	return all[nth]
}

// An axesError says why the axes that count a file's pages are not known.
type axesError struct{ error }

// omeShape reads the axes of an OME-TIFF. Where they are not known, its pages may still be taken one by one.
func (t *tiff) omeShape() ([]int, error) {
	shape, err := t.readOME()
	if _, ok := errors.AsType[axesError](err); !ok {
		return shape, err
	}
	in := t.f.wanted()
	if takesPage := in.Rank <= len(t.pageShape()) || in.Rank == 3 && in.Last == 1; len(t.pages) > 1 && !takesPage {
		return nil, chunks.Unsupported("%v, so it serves only an input that takes one page", err)
	}
	t.f.note("%v, so an OME-TIFF's pages are read in their stored order", err)
	return t.listShape(), nil
}

func (t *tiff) readOME() ([]int, error) {
	var ome omeXML
	decoder := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(t.description, "?")))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	switch err := decoder.Decode(&ome); {
	case err != nil:
		return nil, axesError{errors.New("its OME-XML is malformed")}
	case ome.BinaryOnly.MetadataFile != "":
		return nil, axesError{fmt.Errorf("its axes are described in %.100q", ome.BinaryOnly.MetadataFile)}
	case strings.Contains(t.description, "ModuloAlong"):
		return nil, axesError{errors.New("it has axes besides Z, C and T")}
	}
	self := ome.self(filepath.Base(t.f.Path))
	unused := map[int]page{}
	for _, p := range t.pages {
		unused[p.number] = p
	}
	var series [][]int
	var pages []page
	for _, image := range ome.Images {
		axes, own, err := t.omeSeries(image, self, unused)
		if err != nil {
			return nil, err
		}
		if own != nil {
			series, pages = append(series, append(withoutOnes(axes), t.pageShape()...)), append(pages, own...)
		}
	}
	if len(unused) > 0 {
		return nil, axesError{errors.New("its OME-XML does not describe all of its pages")}
	}
	t.pages = pages
	return t.stackedShape(series), nil
}

// omeSeries takes the pages that this file has of an image out of those that are unused, and returns the axes that count them.
func (t *tiff) omeSeries(image omeImage, self omeFile, unused map[int]page) (axes []int, pages []page, _ error) {
	order := strings.TrimPrefix(image.DimensionOrder, "XY")
	inOrder := func(z, c, t int) (index []int) {
		for _, letter := range slices.Backward([]byte(order)) {
			index = append(index, []int{z, c, t}[strings.IndexByte("ZCT", letter)])
		}
		return index
	}
	if !isOrderOf(order, "ZCT") || image.SizeX != t.width || image.SizeY != t.height {
		return nil, nil, nil
	}
	sizes := inOrder(image.SizeZ, ceilDiv(image.SizeC, t.samples), image.SizeT)
	total, _ := chunks.Product(sizes, 1)
	if image.TiffData == nil {
		image.TiffData = []omeRun{{}}
	}
	planes, elsewhere := map[int64]page{}, ""
	for _, run := range image.TiffData {
		if run.UUID != self && run.UUID != (omeFile{}) {
			elsewhere = cmp.Or(elsewhere, run.UUID.FileName, run.UUID.Value)
			continue
		}
		number, count := 0, len(t.pages)
		if run.IFD != nil {
			number, count = *run.IFD, 1
		}
		count = *cmp.Or(run.PlaneCount, &count)
		first := chunks.Ravel(inOrder(run.FirstZ, run.FirstC, run.FirstT), sizes)
		for i := 0; i < count && first >= 0 && first+int64(i) < total; i++ {
			p, ok := unused[number+i]
			if !ok {
				break
			}
			if _, twice := planes[first+int64(i)]; twice {
				return nil, nil, axesError{errors.New("its OME-XML gives a plane twice")}
			}
			planes[first+int64(i)] = p
			delete(unused, p.number)
		}
	}
	places := slices.Sorted(maps.Keys(planes))
	for _, place := range places {
		pages = append(pages, planes[place])
	}
	if elsewhere == "" && int64(len(pages)) < total {
		return nil, nil, axesError{fmt.Errorf("it has only %d of the %d pages that its OME-XML lists", len(pages), total)}
	}
	if elsewhere == "" {
		return sizes, pages, nil
	}
	t.f.note("an OME-TIFF that is one file of a set gives only its own planes")
	axes = wholeAxes(places, sizes)
	if count, _ := chunks.Product(axes, 1); pages != nil && count != int64(len(pages)) {
		return nil, nil, axesError{fmt.Errorf("its stacks go on in other files, such as %.100q", elsewhere)}
	}
	return axes, pages, nil
}

// wholeAxes returns the sizes of those axes of a shape along which some places differ.
func wholeAxes(places []int64, shape []int) (sizes []int) {
	for axis, size := range shape {
		differs := func(place int64) bool {
			return chunks.Unravel(place, shape)[axis] != chunks.Unravel(places[0], shape)[axis]
		}
		if slices.ContainsFunc(places, differs) {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
