package sweep

import (
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// fileSet is the arrays of one input. It is a jobs.PartedSource.
type fileSet struct {
	files   []*arrayfile.File
	shapes  [][]int // of one job's array, by file
	pattern bool
	stacked bool  // there is one file, whose first axis counts the jobs
	rows    int64 // the length of that axis
	// snapshot is the file that a held array was read from, if any.
	snapshot *jobs.Origin
}

func (s *fileSet) Len() int64 {
	if s.stacked {
		return s.rows
	}
	return int64(len(s.files))
}

func (*fileSet) Repeatable() {}

func (s *fileSet) Describe(i int64) (graph.Array, string) {
	if s.stacked {
		i = 0
	}
	a := s.files[i].Array()
	a.Shape = s.shapes[i]
	if s.files[i].IsHeld() {
		return a, ""
	}
	return a, s.files[i].String()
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
