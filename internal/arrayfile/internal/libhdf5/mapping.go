package libhdf5

import "slices"

// A Mapping says that elements of another dataset are some of a virtual one's. Both are taken in C order.
type Mapping struct {
	File, Path string // each may have %b for the number of a block of To
	From, To   Selection
}

// Unlimited reports whether the mapping is as long as its parts make it.
func (m Mapping) Unlimited() bool {
	return slices.ContainsFunc(m.To.Axes, func(b Blocks) bool { return b.Count == Unlimited || b.Size == Unlimited })
}

// A Selection is some of a dataset's elements.
type Selection struct {
	// Axes is nil for all of them.
	Axes []Blocks
	// Irregular, unless it is 0, is how many they are, and Axes only bounds them.
	Irregular int
}

// Blocks is Count runs of Size indexes, a Stride apart. One of Count and Size may be Unlimited.
type Blocks struct{ Start, Stride, Count, Size int }

func (d *Dataset) describeMappings(settings id) error {
	const none = 0
	count, kept := new(int), len(d.file.held)
	c.VirtualCount(settings, count)
	for i := range *count {
		from, to := d.file.hold(c.VirtualFrom(settings, i)), d.file.hold(c.VirtualTo(settings, i))
		if from < 0 || to < 0 {
			return failure()
		}
		if c.SelectionKind(to) != none {
			d.Mappings = append(d.Mappings, Mapping{
				File: text(func(dst *byte, size int) int { return c.VirtualFile(settings, i, dst, size) }),
				Path: text(func(dst *byte, size int) int { return c.VirtualPath(settings, i, dst, size) }),
				From: selectionOf(from), To: selectionOf(to),
			})
		}
		d.file.release(kept)
	}
	return nil
}

func selectionOf(space id) (s Selection) {
	const all = 3
	if c.SelectionKind(space) == all {
		return s
	}
	var start, stride, count, size, last [maxRank]int
	if c.IsRegular(space) <= 0 || c.Hyperslab(space, &start[0], &stride[0], &count[0], &size[0]) < 0 {
		c.Bounds(space, &start[0], &last[0])
		s.Irregular = c.Selected(space)
		for axis := range maxRank {
			stride[axis], count[axis], size[axis] = 1, 1, last[axis]-start[axis]+1
		}
	}
	for axis := range c.Shape(space, nil, nil) {
		s.Axes = append(s.Axes, Blocks{start[axis], stride[axis], count[axis], size[axis]})
	}
	return s
}
