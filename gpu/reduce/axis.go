package reduce

import (
	"encoding/binary"
	"iter"
	"slices"
)

// An Axis sorts a run's jobs into the rows of a reduction. The zero Axis puts all in one.
// It is part of the stored format.
type Axis struct {
	// Rows is how many combinations the Factors' groups have.
	Rows int64 `msgpack:"r"`
	// Factors go from the slowest to the fastest, so rows are in the order of their first jobs.
	Factors []Factor `msgpack:"f"`
}

// Axes has the Axis of each Grouping of a plan's reductions, by its Key.
type Axes map[string]Axis

// A Factor is one dimension of a sweep that tells rows apart. Job j takes its item j / Repeat % Len.
type Factor struct {
	Len    int64 `msgpack:"l"`
	Repeat int64 `msgpack:"r"`
	Groups int64 `msgpack:"g"`
	// Listed has the group of each item from First on, in four bytes. Without it, each item is a group.
	Listed []byte `msgpack:"i,omitempty"`
	First  int64  `msgpack:"a,omitempty"`
	// Shortest is the fewest items of one group that lie between those of others.
	Shortest int64 `msgpack:"s"`
}

const groupBytes = 4

// Distinct returns the Factor whose items are each a group.
func Distinct(items, repeat int64) Factor {
	return Factor{Len: items, Repeat: repeat, Groups: items, Shortest: 1}
}

// Listed returns the Factor with a group for each item. Groups are numbered as they first appear.
func Listed(groups []uint32, repeat int64) Factor {
	f := Distinct(int64(len(groups)), repeat)
	if f.Groups = int64(slices.Max(groups)) + 1; f.Groups == f.Len {
		return f
	}
	f.Shortest, f.Listed = f.Len, make([]byte, 0, groupBytes*len(groups))
	start := 0
	for item, group := range groups {
		f.Listed = binary.LittleEndian.AppendUint32(f.Listed, group)
		if group == groups[start] {
			continue
		}
		if start > 0 {
			f.Shortest = min(f.Shortest, int64(item-start))
		}
		start = item
	}
	return f
}

// NewAxis returns the Axis of some factors, of which each Repeat is a multiple of the next.
func NewAxis(factors ...Factor) Axis {
	a := Axis{Rows: 1}
	for _, f := range factors {
		if f.Groups > 1 {
			a.Rows, a.Factors = a.Rows*f.Groups, append(a.Factors, f)
		}
	}
	return a
}

func (f *Factor) groupOf(item int64) int64 {
	if f.Listed == nil {
		return item
	}
	return int64(binary.LittleEndian.Uint32(f.Listed[(item-f.First)*groupBytes:]))
}

// Row returns the row of the result that a job adds to.
func (a Axis) Row(job int64) (row int64) {
	for i := range a.Factors {
		f := &a.Factors[i]
		row = row*f.Groups + f.groupOf(job/f.Repeat%f.Len)
	}
	return row
}

// FirstJobs returns the lowest job that adds to each row.
func (a Axis) FirstJobs() []int64 {
	jobs := []int64{0}
	for _, f := range a.Factors {
		var own []int64
		for item := range f.Len {
			if f.groupOf(item) == int64(len(own)) {
				own = append(own, item*f.Repeat)
			}
		}
		outer := jobs
		jobs = make([]int64, 0, len(outer)*len(own))
		for _, start := range outer {
			for _, offset := range own {
				jobs = append(jobs, start+offset)
			}
		}
	}
	return jobs
}

// Runs cuts consecutive jobs wherever their row changes. It yields the first job and the length of each part.
func (a Axis) Runs(first, count int64) iter.Seq2[int64, int64] {
	if len(a.Factors) == 0 {
		return cutAt(maxJobs, first, count)
	}
	return func(yield func(int64, int64) bool) {
		start, row := first, a.Row(first)
		for job := range cutAt(a.Factors[len(a.Factors)-1].Repeat, first, count) {
			next := a.Row(job)
			if next == row {
				continue
			}
			if !yield(start, job-start) {
				return
			}
			start, row = job, next
		}
		if count > 0 {
			yield(start, first+count-start)
		}
	}
}

// RowsOf returns about how many rows so many consecutive jobs add to.
func (a Axis) RowsOf(jobs int64) int64 {
	rows := int64(1)
	for _, f := range a.Factors {
		rows *= min(f.Groups, max(jobs-1, 0)/f.Repeat/f.Shortest+1)
	}
	return min(rows, max(jobs, 1))
}

// Between returns an Axis that is short to send, and gives the rows of the jobs from first to last only.
func (a Axis) Between(first, last int64) Axis {
	a.Factors = slices.Clone(a.Factors)
	for i := range a.Factors {
		f := &a.Factors[i]
		from, items := first/f.Repeat%f.Len, last/f.Repeat-first/f.Repeat+1
		if f.Listed != nil && from+items <= f.Len {
			f.First, f.Listed = from, f.Listed[from*groupBytes:][:items*groupBytes]
		}
	}
	return a
}

// Valid reports whether an Axis that was stored is one that NewAxis could have made for so many jobs.
func (a Axis) Valid(jobs int64) bool {
	rows := int64(1)
	for _, f := range a.Factors {
		if min(f.Len, f.Repeat, f.Shortest) < 1 || f.First != 0 || f.Len > jobs/f.Repeat || f.Groups != f.countGroups() {
			return false
		}
		rows, jobs = rows*f.Groups, f.Repeat
	}
	return rows == a.Rows
}

// countGroups returns -1 unless they are numbered as they first appear.
func (f *Factor) countGroups() (groups int64) {
	if f.Listed == nil {
		return f.Len
	}
	if int64(len(f.Listed)) != f.Len*groupBytes {
		return -1
	}
	for item := range f.Len {
		if f.groupOf(item) > groups {
			return -1
		}
		groups = max(groups, f.groupOf(item)+1)
	}
	return groups
}
