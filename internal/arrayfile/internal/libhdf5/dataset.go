package libhdf5

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Dataset is an array in an open File.
type Dataset struct {
	Name     string // the path that it was opened by
	Shape    []int
	Kind     byte // NumPy's: u, i, f, c, or V for a record
	ItemSize int
	// Chunk is the shape of the items that are decoded together.
	Chunk []int
	// Deflated means that a StoredChunk is a zlib stream of items as Read gives them, which may be Shuffled.
	Deflated, Shuffled bool
	// Offset is where the file has Stored bytes of elements, just as Read gives them. Stored is 0 where it does not.
	Offset, Stored int64
	// Linked means that other files may hold its data.
	Linked bool

	file    *File
	dataset id
	space   id
	as      id // the type that it is read as
}

// The classes of types.
const (
	classInteger   = 0
	classFloat     = 1
	classString    = 3
	classCompound  = 6
	classReference = 7
	classEnum      = 8
	classRagged    = 9
)

func (d *Dataset) describe() error {
	const maxRank, nullSpace = 32, 2
	const contiguous, chunked, virtual = 1, 2, 3
	d.space = d.file.hold(c.SpaceOf(d.dataset))
	stored := d.file.hold(c.TypeOf(d.dataset))
	settings := d.file.hold(c.SettingsOf(d.dataset))
	sizes := make([]int, maxRank)
	rank := c.Shape(d.space, &sizes[0], nil)
	if rank < 0 || stored < 0 || settings < 0 || slices.Min(sizes) < 0 {
		return errors.New("damaged: the dataset's shape or type cannot be read")
	}
	if c.SpaceKind(d.space) == nullSpace {
		return errors.New("the dataset has no data")
	}
	d.Shape, d.Chunk = slices.Clone(sizes[:rank]), slices.Repeat([]int{1}, int(rank))
	if err := d.chooseType(stored); err != nil {
		return err
	}
	// A link may have led to another file.
	home := text(func(dst *byte, size int) int { return c.FileName(d.dataset, dst, size) })
	layout := c.Layout(settings)
	d.Linked = home != d.file.path || layout == virtual || c.ExternalFiles(settings) > 0
	switch layout {
	case contiguous:
		if offset := c.OffsetOf(d.dataset); offset > 0 && !d.Linked && c.Equal(stored, d.as) > 0 {
			d.Offset, d.Stored = offset, c.StorageSize(d.dataset)
		}
	case chunked:
		c.Chunk(settings, maxRank, &sizes[0])
		if rank == 0 || slices.Min(sizes[:rank]) < 1 {
			return errors.New("damaged: the dataset's chunks have no size")
		}
		d.Chunk = sizes[:rank]
		filters, err := filtersOf(settings)
		const deflate, shuffle = 1, 2
		d.Shuffled = slices.Equal(filters, []int32{shuffle, deflate})
		d.Deflated = (d.Shuffled || slices.Equal(filters, []int32{deflate})) && c.Equal(stored, d.as) > 0
		return err
	case virtual:
		return checkParts(settings, home)
	}
	return nil
}

// chooseType finds the little-endian type that keeps every stored value, and a record's padding.
func (d *Dataset) chooseType(stored id) error {
	const littleEndian, signed, narrowest = 0, 1, 1
	class := c.Class(stored)
	pointsElsewhere := c.HasClass(stored, classString) > 0 || c.HasClass(stored, classRagged) > 0 || c.HasClass(stored, classReference) > 0
	switch {
	case class == classInteger || class == classEnum:
		d.Kind, d.as = 'u', d.file.hold(c.Native(stored, narrowest))
		if c.Sign(d.as) == signed {
			d.Kind = 'i'
		}
	case class == classFloat && c.Size(stored) != 2:
		d.Kind, d.as = 'f', d.file.hold(c.Native(stored, narrowest))
	case class == classFloat || class == classCompound && !pointsElsewhere:
		d.Kind, d.as = d.kindOf(stored), d.file.hold(c.CopyType(stored))
		if c.SetOrder(d.as, littleEndian) < 0 {
			return fmt.Errorf("its type cannot be read: %w", failure())
		}
	default:
		return errors.New("the dataset holds text, references or lists, and an input takes numbers")
	}
	d.ItemSize = c.Size(d.as)
	if d.ItemSize < 1 {
		return errors.New("its type is not one of this machine's")
	}
	return nil
}

// kindOf knows h5py's complex numbers, which are records of two floats, r and i.
func (d *Dataset) kindOf(t id) byte {
	if c.Class(t) == classFloat {
		return 'f'
	}
	if c.Members(t) != 2 || c.MemberAt(t, "r") != 0 || c.MemberAt(t, "i") != 1 {
		return 'V'
	}
	re, im := d.file.hold(c.MemberType(t, 0)), d.file.hold(c.MemberType(t, 1))
	if c.Class(re) == classFloat && c.Equal(re, im) > 0 && 2*c.Size(re) == c.Size(t) {
		return 'c'
	}
	return 'V'
}

// filtersOf lists the filters that a chunk went through, all of which the library must have.
func filtersOf(settings id) (filters []int32, _ error) {
	for i := range uint32(max(0, c.Filters(settings))) {
		var filter int32
		name := text(func(dst *byte, size int) int {
			filter = c.Filter(settings, i, new(uint32), new(int), 0, size, dst, 0)
			return 0
		})
		if c.HasFilter(filter) <= 0 {
			return nil, fmt.Errorf("libhdf5 has no plugin for its filter %d (%.40s); install one, as with sudo apt-get install hdf5-filter-plugin hdf5-plugin-lzf liblzf1 bitshuffle, or name its folder in HDF5_PLUGIN_PATH", filter, name)
		}
		filters = append(filters, filter)
	}
	return filters, nil
}

// checkParts looks for the files of a virtual dataset where the library does,
// since it gives zeros for a missing one without a word.
func checkParts(settings id, home string) error {
	count := new(int)
	c.VirtualCount(settings, count)
	for i := range *count {
		name := text(func(dst *byte, size int) int { return c.VirtualFile(settings, i, dst, size) })
		if name == "." || strings.Contains(name, "%b") { // the same file, or as many as there are
			continue
		}
		name = strings.ReplaceAll(name, "%%", "%")
		beside := name
		if filepath.IsAbs(name) {
			beside = filepath.Base(name)
		}
		if !exists(name) && !exists(filepath.Join(filepath.Dir(home), beside)) {
			return fmt.Errorf("the dataset is virtual, and its part %s is missing", name)
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Read fills dst, which must be of just that size, with a box of the array in C order.
func (d *Dataset) Read(dst []byte, start, count []int) error {
	defer enter()()
	var memory, selection id // all, for an array without axes
	if len(count) > 0 {
		const replace = 0
		memory, selection = c.NewSpace(int32(len(count)), &count[0], nil), d.space
		defer c.Release(memory)
		if c.SelectBox(selection, replace, &start[0], nil, &count[0], nil) < 0 {
			return failure()
		}
	}
	clear(dst) // the library may leave what was never written as it finds it
	if c.Read(d.dataset, d.as, memory, selection, 0, &dst[0]) < 0 {
		return fmt.Errorf("truncated or damaged: %w", failure())
	}
	return nil
}

// StoredChunk returns the chunk at a corner as the file has it. It returns nil
// for one that was never written, cannot be read, or skipped a filter.
func (d *Dataset) StoredChunk(corner []int) []byte {
	defer enter()()
	const most = 1 << 30
	size, skipped := new(int64), new(uint32)
	if c.ChunkSize(d.dataset, &corner[0], size) < 0 || *size < 1 || *size > most {
		return nil
	}
	data := make([]byte, *size)
	if c.ReadChunk(d.dataset, 0, &corner[0], skipped, &data[0]) < 0 || *skipped != 0 {
		return nil
	}
	return data
}
