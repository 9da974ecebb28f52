package libhdf5

import (
	"errors"
	"runtime"
	"slices"
)

const maxRank = 32

// A Layout is how a dataset is stored.
type Layout int32

// The layouts.
const (
	Compact Layout = iota
	Contiguous
	Chunked
	Virtual
)

// Unlimited is a size or count without an end.
const Unlimited = -1

// Dataset is an array in an open File. Its fields outlast that.
type Dataset struct {
	Path            string // without links
	Shape, MaxShape []int
	Type            Type
	Fill            []byte // the item that stands for what was never written
	Layout          Layout

	// Offset is where the file has a Contiguous one. It is 0 if that was never written, or is External.
	Offset   int64
	External []Segment
	// Header is the address of a Chunked one's object header.
	Header  int64
	Chunk   []int
	Filters []Filter
	// Cached means that the file has an image of its metadata cache, which outdates what lies at any such address.
	Cached bool
	// Mappings are the parts of a Virtual one.
	Mappings []Mapping

	file           *File
	dataset, space id
	as             id // the type that it is read as
}

// A Segment is a range of a raw file. The last one's Size may be Unlimited.
type Segment struct {
	File         string
	Offset, Size int64
}

// A Filter is a step by which chunks were encoded.
type Filter struct {
	ID     int32
	Name   string
	Values [8]uint32 // its first parameters
}

// Installed reports whether the library can undo the filter.
func (f Filter) Installed() bool {
	defer enter()()
	return c.HasFilter(f.ID) > 0
}

func (d *Dataset) describe() (err error) {
	const nullSpace, never = 2, 1
	d.space = d.file.hold(c.SpaceOf(d.dataset))
	var shape, most [maxRank]int
	if d.space < 0 {
		return failure()
	}
	rank := c.Shape(d.space, &shape[0], &most[0])
	stored, settings := d.file.hold(c.TypeOf(d.dataset)), d.file.hold(c.SettingsOf(d.dataset))
	if rank < 0 || stored < 0 || settings < 0 || slices.Min(shape[:]) < 0 {
		return errors.New("damaged: the dataset's shape or type cannot be read")
	}
	if c.SpaceKind(d.space) == nullSpace {
		return errors.New("the dataset has no data")
	}
	d.Shape, d.MaxShape, d.Layout = shape[:rank], most[:rank], Layout(c.Layout(settings))
	if d.Type, d.as, err = d.file.chooseType(stored); err != nil {
		return err
	}
	d.Fill = make([]byte, d.Type.Size)
	when := new(int32)
	if c.FillTime(settings, when); *when != never || d.Layout == Virtual {
		c.Fill(settings, d.as, &d.Fill[0]) // which leaves zeros if there is none
	}
	switch d.Layout {
	case Contiguous:
		d.describeContiguous(settings)
	case Chunked:
		return d.describeChunks(settings)
	case Virtual:
		return d.describeMappings(settings)
	case Compact:
	}
	return nil
}

func (d *Dataset) describeContiguous(settings id) {
	for i := range uint32(max(0, c.ExternalFiles(settings))) {
		var s Segment
		s.File = text(func(dst *byte, size int) int { return int(c.ExternalFile(settings, i, size, dst, &s.Offset, &s.Size)) })
		d.External = append(d.External, s)
	}
	if d.External == nil && c.StorageSize(d.dataset) > 0 {
		d.Offset = c.OffsetOf(d.dataset)
	}
}

func (d *Dataset) describeChunks(settings id) error {
	var chunk [maxRank]int
	rank := len(d.Shape)
	if int(c.Chunk(settings, maxRank, &chunk[0])) != rank || rank == 0 || slices.Min(chunk[:rank]) < 1 {
		return errors.New("damaged: the dataset's chunks have no size")
	}
	header, err := addressOf(d.dataset)
	if err != nil {
		return err
	}
	imageSize := new(int64)
	c.CacheImage(d.file.file, new(int64), imageSize)
	d.Chunk, d.Header, d.Cached = chunk[:rank], header, *imageSize > 0
	for i := range uint32(max(0, c.Filters(settings))) {
		var f Filter
		f.Name = text(func(dst *byte, size int) int {
			f.ID = c.Filter(settings, i, new(uint32), new(len(f.Values)), &f.Values[0], size, dst, 0)
			return 0
		})
		d.Filters = append(d.Filters, f)
	}
	return nil
}

// Has reports whether the dataset has an attribute.
func (d *Dataset) Has(attribute string) bool {
	defer enter()()
	return c.HasAttribute(d.dataset, attribute) > 0
}

// Text returns the value of an attribute, if that is one short string of a fixed length.
func (d *Dataset) Text(name string) string {
	defer enter()()
	attribute := d.file.hold(c.OpenAttribute(d.dataset, name, 0))
	t, space := d.file.hold(c.AttributeType(attribute)), d.file.hold(c.AttributeSpace(attribute))
	return text(func(dst *byte, size int) int {
		if c.Elements(space) != 1 || c.Class(t) != classString || c.IsRagged(t) != 0 || c.Size(t) > size {
			return 0
		}
		return int(c.ReadAttribute(attribute, t, dst))
	})
}

// Read fills dst, which has the shape of a block, with the block at a corner. That may reach past the dataset's end.
func (d *Dataset) Read(dst []byte, corner, block []int) error {
	defer enter()()
	var memory, selection id // all, for an array without axes
	if len(block) > 0 {
		const replace = 0
		origin, count := make([]int, len(block)), make([]int, len(block))
		for axis, size := range block {
			count[axis] = min(size, d.Shape[axis]-corner[axis])
		}
		memory, selection = d.file.hold(c.NewSpace(int32(len(block)), &block[0], nil)), d.space
		if c.SelectBox(selection, replace, &corner[0], nil, &count[0], nil) < 0 || c.SelectBox(memory, replace, &origin[0], nil, &count[0], nil) < 0 {
			return failure()
		}
	}
	clear(dst) // the library may leave what was never written as it finds it
	if c.Read(d.dataset, d.as, memory, selection, 0, &dst[0]) < 0 {
		return failure()
	}
	return nil
}

// addressOf returns where an object's header is.
func addressOf(object id) (int64, error) {
	const basicFields = 1
	var info [64]int64 // a C long, and then the address in every version
	if c.ObjectInfo(object, &info, basicFields) < 0 {
		return 0, failure()
	}
	if runtime.GOOS == "windows" { // whose long has four bytes
		return info[1]<<32 | int64(uint64(info[0])>>32), nil
	}
	return info[1], nil
}
