package sweep

import (
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/jobs"
)

// fileSet is the arrays of one input. It is a jobs.PartedSource.
type fileSet struct {
	files  []*arrayfile.File
	shapes [][]int // of one job's array, by file
	// axes has the sizes of the first axes of each file, where they count its jobs.
	axes    [][]int
	ends    []int64 // the number of arrays up to the end of each file
	pattern bool
	stacked bool // there is one file, whose first axes count the jobs
	// snapshot is the file that a held array was read from, if any.
	snapshot *jobs.Origin
}

func newFileSet(files int) *fileSet {
	return &fileSet{files: make([]*arrayfile.File, files), shapes: make([][]int, files), axes: make([][]int, files)}
}

// dropEmpty leaves out the files that have no jobs.
func (s *fileSet) dropEmpty() {
	kept := 0
	for i, axes := range s.axes {
		if !slices.Contains(axes, 0) {
			s.files[kept], s.shapes[kept], s.axes[kept] = s.files[i], s.shapes[i], axes
			kept++
		}
	}
	s.files, s.shapes, s.axes = s.files[:kept], s.shapes[:kept], s.axes[:kept]
}

// count sets the ends, once the files have their shapes.
func (s *fileSet) count() (total int64) {
	s.ends = s.ends[:0]
	for _, axes := range s.axes {
		items, _ := chunks.Product(axes, 1)
		total += items
		s.ends = append(s.ends, total)
	}
	return total
}

// fileOf returns the index of the file that has an array.
func (s *fileSet) fileOf(item int64) int {
	i, _ := slices.BinarySearch(s.ends, item+1)
	return i
}

func (s *fileSet) Len() int64 { return s.ends[len(s.ends)-1] }

func (s *fileSet) Describe(item int64) (graph.Array, string) {
	i := s.fileOf(item)
	a := s.files[i].Array()
	a.Shape = s.shapes[i]
	if !s.files[i].IsNamed() {
		return a, ""
	}
	return a, s.files[i].String()
}

// Stacks returns the maps of the files' chunks, unless there is nothing for workers to decode, or they cannot.
func (s *fileSet) Stacks() (stacks []*chunks.Stack, _ error) {
	ranges := true
	for _, f := range s.files {
		if !f.Mapped() {
			return nil, nil
		}
		_, isRange := f.Range()
		ranges = ranges && isRange
	}
	for i := 0; i < len(s.files) && !ranges; i++ {
		stack, err := s.files[i].Stack(slices.Concat(s.axes[i], s.shapes[i]), len(s.axes[i]))
		if err != nil {
			return nil, err
		}
		stacks = append(stacks, stack)
	}
	return stacks, nil
}

func (s *fileSet) WriteTo(w io.Writer) (int64, error) {
	if len(s.files) == 1 {
		return wholePart(s.files[0]).WriteTo(w) // which decodes on all cores
	}
	return jobs.WriteParts(w, s.Parts())
}

// Parts has one part for each file that a kernel can take as it is, and one for each section of any other.
func (s *fileSet) Parts() []jobs.Part {
	parts := make([]jobs.Part, 0, len(s.files))
	for _, f := range s.files {
		if whole := wholePart(f); whole.Path != "" {
			parts = append(parts, whole)
			continue
		}
		for _, section := range f.Sections() {
			parts = append(parts, jobs.Part{Size: section.Size(), Data: section})
		}
	}
	return parts
}

func wholePart(f *arrayfile.File) jobs.Part {
	part := jobs.Part{Size: f.Array().Size(), Data: f}
	if at, ok := f.Range(); ok {
		part.Path, part.Offset = at.File.Path, at.Offset
		part.FileSize, part.Modified = at.File.Version.Size, at.File.Version.Modified
		part.Changed, part.Inode = at.File.Version.Changed, at.File.Version.Inode
	}
	return part
}

// fields is the description of a record that all the files share, if they do.
func (s *fileSet) fields() string {
	fields := s.files[0].Fields()
	if slices.ContainsFunc(s.files, func(f *arrayfile.File) bool { return f.Fields() != fields }) {
		return ""
	}
	return fields
}

// notes has one line for each kind of conversion, however many files need it.
func (s *fileSet) notes(input string) []string {
	var notes []string
	first, count := map[string]*arrayfile.File{}, map[string]int{}
	for _, f := range s.files {
		for _, note := range f.Notes() {
			count[note]++
			if count[note] == 1 {
				first[note], notes = f, append(notes, note)
			}
		}
	}
	for i, note := range notes {
		where := first[note].String()
		if count[note] > 1 {
			where += fmt.Sprintf(" and %d more", count[note]-1)
		}
		notes[i] = fmt.Sprintf("%s: %s for %s", where, note, input)
	}
	return notes
}
