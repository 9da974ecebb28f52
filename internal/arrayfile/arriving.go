package arrayfile

import (
	"bytes"
	"errors"
	"os"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
)

// HasWriter reports whether the array is in an HDF5 file that is being written under SWMR.
// Its bytes then change around the array's values, so a run must have those.
func (f *File) HasWriter() bool {
	return f.file.Growing || slices.ContainsFunc(f.others, func(other *chunks.File) bool { return other.Growing })
}

// InFolder reports whether the array is a folder, where chunks may appear without a sign.
func (f *File) InFolder() bool { return f.inFolder }

// Extendible reports whether the array is an HDF5 dataset that was made to grow along its first axis.
func (f *File) Extendible() bool { return f.extendible }

// Rows returns the array with some items of its first axis. Only one that is read by chunks can be cut.
func (f *File) Rows(first, count int) (*File, error) {
	if f.held != nil || f.stream != nil || f.Raw() {
		return nil, f.fail(errors.ErrUnsupported)
	}
	stack, err := f.Stack(f.Shape, 0)
	if err != nil {
		return nil, f.fail(err)
	}
	box, some := chunks.All(f.Shape), *f
	box[0] = chunks.Span(first, count)
	some.plain, some.array = nil, stack.Array.Slice(box)
	for i := range some.array.Parts {
		some.array.Parts[i].Listed, some.array.Parts[i].Locations = nil, nil
	}
	some.array, err = some.array.Located()
	if err != nil {
		return nil, f.fail(err)
	}
	some.Shape, some.whole = some.array.Shape, f
	return &some, nil
}

// Unwritten reports whether the array has only its fill value, as none of its chunks is stored.
func (f *File) Unwritten() bool {
	stored := func(at chunks.Location) bool { return at.Size > 0 }
	return f.plain == nil && f.stream == nil && !f.array.Produced() &&
		!slices.ContainsFunc(f.array.Parts, func(p chunks.Part) bool { return slices.ContainsFunc(p.Locations, stored) })
}

// endings are what the formats whose headers do not give their length end with.
var endings = map[string]string{".png": "IEND\xae\x42\x60\x82", ".jpg": "\xff\xd9", ".jpeg": "\xff\xd9"}

// LooksUnfinished reports whether a writer may not have come to the array's end: it is a picture that stops
// short, or its last chunk is missing or ends in zeros, as where room was made first. A whole array may look so too.
func (f *File) LooksUnfinished() bool {
	if ending, has := endings[extension(f.Path)]; has {
		return string(lastBytes(chunks.Location{File: &f.file, Size: f.file.Version.Size}, int64(len(ending)))) != ending
	}
	var last chunks.Location
	switch parts := f.array.Parts; {
	case f.plain != nil:
		last = *f.plain
	case len(parts) == 0 || len(parts[len(parts)-1].Locations) == 0:
		return false
	default:
		all := parts[len(parts)-1].Locations
		last = all[len(all)-1]
	}
	const page = 4096
	return last.Size == 0 || len(bytes.Trim(lastBytes(last, min(page, (last.Size+3)/4)), "\x00")) == 0
}

// lastBytes returns up to n bytes. Those that cannot be read are zeros.
func lastBytes(of chunks.Location, n int64) []byte {
	tail := make([]byte, min(n, of.Size))
	_ = of.File.Use(func(file *os.File) error {
		_, err := file.ReadAt(tail, of.Offset+of.Size-int64(len(tail)))
		return err
	})
	return tail
}
