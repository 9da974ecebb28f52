package sweep

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// Only returns a sweep of just some jobs, whose numbers go upwards. It numbers them from 0.
func (s *Sweep) Only(numbers []int64) (*Sweep, error) {
	for i, job := range numbers {
		if job < 0 || job >= s.Jobs || i > 0 && job <= numbers[i-1] {
			return nil, fmt.Errorf("job %d is out of order, or not one of the sweep's", job)
		}
	}
	if len(numbers) == 0 {
		return nil, errors.New("a sweep needs a job")
	}
	// Jobs that make a smaller grid keep that form, in which each file is sent once.
	some, err := s.pick(numbers, true)
	if n, tooMany := countJobs(some); err == nil && (tooMany != nil || n != int64(len(numbers))) {
		some, err = s.pick(numbers, false)
	}
	if err != nil {
		return nil, err
	}
	return assemble(s.plan, some)
}

// pick gives each swept column the items of some jobs: as a grid, or one for each job.
func (s *Sweep) pick(numbers []int64, asGrid bool) ([]*column, error) {
	columns := slices.Clone(s.columns)
	for i, c := range s.columns {
		if c.Mode == Set {
			continue
		}
		items, repeat := make([]int64, len(numbers)), stride(s.columns, c)
		for nth, job := range numbers {
			items[nth] = job / repeat % c.count
		}
		own := &column{Assignment: c.Assignment, NameInfo: c.NameInfo, listed: c.listed}
		if asGrid {
			slices.Sort(items)
			items = slices.Compact(items)
		} else {
			own.Mode = Each
		}
		columns[i], own.count = own, int64(len(items))
		if c.files != nil {
			own.files = c.files.pick(items)
			continue
		}
		values, err := c.arg.Values()
		if err != nil {
			return nil, err
		}
		own.setValues(at(values, items))
	}
	return columns, nil
}

func at[T any](all []T, indexes []int64) []T {
	some := make([]T, len(indexes))
	for i, index := range indexes {
		some[i] = all[index]
	}
	return some
}

func (s *fileSet) pick(items []int64) *fileSet {
	if !s.stacked {
		return &fileSet{files: at(s.files, items), shapes: at(s.shapes, items), pattern: true}
	}
	if s.picked != nil {
		items = at(s.picked, items)
	}
	return &fileSet{files: s.files, shapes: s.shapes, stacked: true, rows: int64(len(items)), picked: items}
}

func (s *fileSet) rowNames() []string {
	names := make([]string, len(s.picked))
	for i, row := range s.picked {
		names[i] = fmt.Sprintf("%s[%d]", s.files[0], row)
	}
	return names
}

// pickedParts returns the picked rows of a stack, whose one part is whole.
func (s *fileSet) pickedParts(whole jobs.Part) (parts []jobs.Part) {
	like := s.files[0].Array()
	size := graph.Array{Type: like.Type, ItemSize: like.ItemSize, Shape: s.shapes[0]}.Size()
	for rest := s.picked; len(rest) > 0; {
		// A part is neighbouring rows of the file, or the rows of one pass of decoding.
		n := 1
		for n < len(rest) && (rest[n] == rest[n-1]+1 || whole.Path == "" && rest[n] >= rest[n-1]) {
			n++
		}
		part := whole
		part.Size, part.Offset = int64(n)*size, whole.Offset+rest[0]*size
		part.Data = pickedRows{s.files[0], rest[:n], size}
		parts, rest = append(parts, part), rest[n:]
	}
	return parts
}

// pickedRows is some rows of a file, in its order.
type pickedRows struct {
	file *arrayfile.File
	rows []int64
	size int64 // of a row
}

func (p pickedRows) WriteTo(w io.Writer) (int64, error) {
	filter := &rowFilter{to: w, wanted: p.rows, size: p.size}
	_, err := p.file.WriteTo(filter)
	return filter.written, err
}

// rowFilter passes on each row as often as it is wanted.
type rowFilter struct {
	to      io.Writer
	wanted  []int64
	size    int64
	row     []byte // as far as it has come, if it is wanted
	seen    int64  // bytes
	written int64
}

func (f *rowFilter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && len(f.wanted) > 0; {
		index, n := f.seen/f.size, min(int64(len(rest)), f.size-f.seen%f.size)
		if index == f.wanted[0] {
			f.row = append(f.row, rest[:n]...)
		}
		rest, f.seen = rest[n:], f.seen+n
		if int64(len(f.row)) < f.size {
			continue
		}
		for ; len(f.wanted) > 0 && f.wanted[0] == index; f.wanted = f.wanted[1:] {
			if _, err := f.to.Write(f.row); err != nil {
				return 0, err
			}
			f.written += f.size
		}
		f.row = f.row[:0]
	}
	return len(p), nil
}
