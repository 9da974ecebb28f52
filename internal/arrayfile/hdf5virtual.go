package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
)

// maxVirtualParts bounds the map of a virtual dataset. The library reads one that would have more.
const maxVirtualParts = 1 << 18

// A virtual is a dataset that is being put together from others.
type virtual struct {
	*dataset
	sources []*dataset
	boxes   [][]chunks.Range // what has been placed
	// fault is that of the first part that is missing or too short. The library would give the fill value for it.
	fault error
	// tangled means that parts of grids cannot describe it.
	tangled bool
}

func (r *hdf5Reader) mapVirtual(d *dataset, hops int) error {
	v := &virtual{dataset: d, tangled: d.Type.Converted || !d.hasPlainFill()}
	d.array = chunks.Array{Shape: d.withInner(d.Shape)}
	for _, m := range d.Mappings {
		if err := r.addMapping(v, m, hops); err != nil {
			return err
		}
	}
	d.lacks = sync.OnceValue(v.checkSources)
	gaps, _ := chunks.Product(d.array.Shape, 1)
	for _, box := range v.boxes {
		placed, _ := chunks.Product(chunks.ShapeOf(box), 1)
		gaps -= placed
	}
	fill := d.Fill[:d.element.Size]
	isGap := func(p chunks.Part) bool { return p.Under }
	isOtherGap := func(p chunks.Part) bool {
		return p.Under && (!reflect.DeepEqual(p.Grid.Type, d.element) || !slices.Equal(p.Grid.Fill, fill))
	}
	byLibrary := v.tangled || overlap(v.boxes) || gaps > 0 && slices.ContainsFunc(d.array.Parts, isOtherGap)
	// The library also finds the shape of an unlimited one, from the parts that it can open.
	if r.misled != nil && (byLibrary || slices.ContainsFunc(d.Mappings, libhdf5.Mapping.Unlimited)) {
		return r.misled
	}
	if byLibrary {
		return d.produce()
	}
	if gaps > 0 { // its background serves for those of its parts too
		d.array.Parts = append(slices.DeleteFunc(d.array.Parts, isGap), chunks.Background(d.name, d.array.Shape, d.element, fill)...)
	}
	return nil
}

// checkSources says why the library cannot read the dataset.
func (v *virtual) checkSources() error {
	if v.fault != nil {
		return v.fault
	}
	for _, source := range v.sources {
		if err := source.lacks(); err != nil {
			return fmt.Errorf("its part %s: %w", source.name, err)
		}
	}
	return nil
}

// addMapping first gives an unlimited mapping the length that the dataset has now.
func (r *hdf5Reader) addMapping(v *virtual, m libhdf5.Mapping, hops int) error {
	to := selectionOf(m.To, v.Shape)
	axis := slices.IndexFunc(to, func(s stripes) bool { return s.count < 0 })
	if axis >= 0 && len(to) == len(v.Shape) {
		to[axis].count = to[axis].below(v.Shape[axis])
	}
	if !to.within(v.Shape) {
		return errors.New("damaged: a part of the virtual dataset lies outside it")
	}
	part := func(nth int) (*dataset, error) { return r.findPart(v.file, m, nth, hops) }
	add := func(nth int) error {
		source, err := part(nth)
		if err == nil && to.size() > 0 {
			err = v.take(source, m, to)
		}
		if err == nil || errors.Is(err, errLoop) || to.size() == 0 {
			return err
		}
		v.refuse(to, err)
		return nil
	}
	if axis < 0 || !strings.Contains(strings.ReplaceAll(m.File+"/"+m.Path, "%%", ""), "%b") {
		return add(0)
	}

	all, size, nth := to[axis], max(m.To.Axes[axis].Size, 1), 0
	if all.count/size > maxVirtualParts {
		return chunks.Unsupported("the virtual dataset has more than the limit of %d parts", maxVirtualParts)
	}
	for ; nth*size < all.count; nth++ {
		to[axis] = stripes{all.at(nth * size), 1, 1, size}
		if err := add(nth); err != nil {
			return err
		}
	}
	// The library ends the series at the first part that it cannot open, even if that is not its end.
	_, err := part(nth)
	if _, later := part(nth + 1); later != nil && nth > 0 && errors.Is(err, errMissing) {
		return nil
	}
	return err
}

// findPart returns the nth source of a mapping.
func (r *hdf5Reader) findPart(file *hdf5File, m libhdf5.Mapping, nth, hops int) (source *dataset, err error) {
	numbered := strings.NewReplacer("%%", "%", "%b", strconv.Itoa(nth))
	name, path := numbered.Replace(m.File), numbered.Replace(m.Path)
	if name == "." {
		name = file.name
	} else if file, err = r.beside(file, name, "HDF5_VDS_PREFIX"); err != nil {
		return nil, leadingTo("its part", JoinKey(name, path), err)
	}
	source, err = r.find(file, path, hops+1)
	return source, leadingTo("its part", JoinKey(name, path), err)
}

// refuse makes some elements an error to whoever needs them. An index may take the others, as of a collection that was aborted.
func (v *virtual) refuse(to selection, err error) {
	v.fault = cmp.Or(v.fault, err)
	g := v.grid(v.Shape)
	g.Chunk = chunks.Slab(g.Shape, g.Type.Size)
	g.Locate = func([]int) (chunks.Location, error) { return chunks.Location{}, err }
	v.place(chunks.Whole(g), to, to)
}

func (v *virtual) take(source *dataset, m libhdf5.Mapping, to selection) error {
	from := selectionOf(m.From, source.Shape)
	if axis := slices.IndexFunc(from, func(s stripes) bool { return s.count < 0 }); axis >= 0 {
		from[axis].count = 1
		from[axis].count = to.size() / max(from.size(), 1)
	}
	needed := cmp.Or(m.To.Irregular, to.size())
	if !from.within(source.Shape) || cmp.Or(m.From.Irregular, from.size()) != needed {
		return fmt.Errorf("its part %s %w, or does not fit: it has the shape %s, and is to give %d values", source.name, errShort, chunks.FormatShape(source.Shape), needed)
	}
	v.sources = append(v.sources, source)
	if m.From.Irregular > 0 || m.To.Irregular > 0 || !slices.Equal(source.inner, v.inner) || !widens(source.element, v.element) {
		v.tangled = true
	}
	v.place(source.array, from, to)
	return nil
}

// widens reports whether all values of one type are also values of another. The library would clip or round the others.
func widens(from, to chunks.Type) bool {
	if from.Code() == to.Code() {
		return from.Fields == to.Fields
	}
	wider := map[byte]string{'u': "uif", 'i': "if", 'f': "f", 'E': "f"}
	return from.Size < to.Size && strings.IndexByte(wider[from.Kind], to.Kind) >= 0
}

// place adds the parts that put some of an array's elements, in C order, in the places of as many.
func (v *virtual) place(source chunks.Array, from, to selection) {
	if v.tangled {
		return
	}
	inner := selectionOf(libhdf5.Selection{}, v.inner)
	for piece := range pieces(slices.Concat(from, inner), slices.Concat(to, inner)) {
		if len(v.array.Parts) >= maxVirtualParts {
			v.tangled = true
			return
		}
		v.array.Parts = append(v.array.Parts, source.Slice(piece.from).Rearrange(piece.axes).At(piece.to)...)
		v.boxes = append(v.boxes, piece.to)
	}
}
