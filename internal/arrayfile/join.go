package arrayfile

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
)

// Join returns files as one array for an input, which a pattern and a key name. They were opened for an input
// with one axis less, and are stacked along a new first axis, or joined along their first if they have it already.
func Join(pattern, key string, files []*File, in Input) (*File, error) {
	joined := &File{Path: pattern, key: key, input: in, from: files[0].from, members: files}
	var elements int64
	arrays := make([]chunks.Array, len(files))
	for i, f := range files {
		s, err := f.Stack(f.Shape, 0)
		if err != nil {
			return nil, f.fail(err)
		}
		arrays[i] = s.Array
		if len(f.Shape) == in.Rank-1 {
			arrays[i] = s.Array.WithFirstAxis()
		}
		switch shape := arrays[i].Shape; {
		case f.Stars > 0:
			return nil, fmt.Errorf("%s: a star makes a job for each index", f)
		case f.Raw():
			return nil, fmt.Errorf("%s: a raw file has no shape, so it cannot be part of an array", f)
		case len(shape) != in.Rank:
			return nil, fmt.Errorf("%s: it has the shape %s, but the files of %s must have %d or %d axes", f, chunks.FormatShape(f.Shape), in.Name, in.Rank-1, in.Rank)
		case !slices.Equal(shape[1:], arrays[0].Shape[1:]):
			return nil, fmt.Errorf("%s: it has the shape %s, and %s has %s, so they do not make one array", f, chunks.FormatShape(f.Shape), files[0], chunks.FormatShape(files[0].Shape))
		case f.Fields() != joined.Fields() || f.Array().ItemSize != files[0].Array().ItemSize:
			return nil, fmt.Errorf("%s: its records are not like those of %s", f, files[0])
		}
		elements += f.Array().Len()
		joined.ends = append(joined.ends, elements)
		joined.others = append(append(joined.others, &f.file), f.others...)
		for _, note := range f.notes {
			joined.note("%s", note)
		}
	}
	if len(files) > 1 && len(files[0].Shape) == in.Rank {
		joined.note("the %d arrays are joined along their first axis", len(files))
	}
	joined.array = chunks.Join(arrays)
	joined.Shape = joined.array.Shape
	if err := joined.array.Check(); err != nil {
		return nil, joined.fail(err)
	}
	return joined, nil
}

// Members returns the files that Join made the array of, or else f alone.
func (f *File) Members() []*File {
	if f.members == nil {
		return []*File{f}
	}
	return f.members
}

// membersUnder returns the Members that have count elements of the array, from the first on.
func (f *File) membersUnder(first, count int64) []*File {
	if f.members == nil {
		return []*File{f}
	}
	from, _ := slices.BinarySearch(f.ends, first+1)
	to, _ := slices.BinarySearch(f.ends, first+count)
	return f.members[from : to+1]
}
