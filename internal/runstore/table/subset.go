package table

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Subset is some of the numbers from 0 on, such as the jobs that an update runs.
// A nil one has them all, and then the nth member is n.
type Subset struct {
	// For each range of consecutive members: its first, and how many members there are up to its end.
	firsts, ends []int64
}

// Add adds count numbers from first on, which must not be below any member.
func (s *Subset) Add(first, count int64) {
	size := s.Len()
	switch {
	case size > 0 && first <= s.Nth(size-1)+1:
		s.ends[len(s.ends)-1] += max(0, first+count-s.Nth(size-1)-1)
	case count > 0:
		s.firsts = append(s.firsts, first)
		s.ends = append(s.ends, size+count)
	}
}

// Len is the number of members of a Subset that is not nil.
func (s *Subset) Len() int64 { return s.before(len(s.ends)) }

// before is the number of members before the ith range.
func (s *Subset) before(i int) int64 {
	if i == 0 {
		return 0
	}
	return s.ends[i-1]
}

// Nth returns a member, of those counted from 0.
func (s *Subset) Nth(n int64) int64 {
	if s == nil {
		return n
	}
	i, _ := slices.BinarySearch(s.ends, n+1)
	return s.firsts[i] + n - s.before(i)
}

// Below counts the members that are less than a number. For a member, that is the inverse of Nth.
func (s *Subset) Below(number int64) int64 {
	if s == nil {
		return number
	}
	i, _ := slices.BinarySearch(s.firsts, number)
	if i == 0 {
		return 0
	}
	return min(s.before(i-1)+number-s.firsts[i-1], s.ends[i-1])
}

// Has reports whether a number is a member.
func (s *Subset) Has(number int64) bool { return s.Below(number+1) > s.Below(number) }

// Ranges yields the members from the First to the Last, as Nth counts them, in ranges of consecutive numbers.
func (s *Subset) Ranges(nths records.Range) iter.Seq[records.Range] {
	return func(yield func(records.Range) bool) {
		for n := nths.First; n <= nths.Last; {
			last := nths.Last
			if s != nil {
				i, _ := slices.BinarySearch(s.ends, n+1)
				last = min(last, s.ends[i]-1)
			}
			if !yield(records.Range{First: s.Nth(n), Last: s.Nth(last)}) {
				return
			}
			n = last + 1
		}
	}
}

// Within yields the members from first up to end, in ranges of consecutive numbers.
func (s *Subset) Within(first, end int64) iter.Seq[records.Range] {
	return s.Ranges(records.Range{First: s.Below(first), Last: s.Below(end) - 1})
}

// All yields every member of a Subset that is not nil, in ranges.
func (s *Subset) All() iter.Seq[records.Range] { return s.Ranges(records.Range{Last: s.Len() - 1}) }

// Fits reports whether the Subset is nil, or has so many members, all below a bound.
func (s *Subset) Fits(members, bound int64) bool {
	return s == nil || members > 0 && s.Len() == members && s.Nth(members-1) < bound
}

// MarshalBinary writes the gap before each range, and its length.
func (s *Subset) MarshalBinary() (data []byte, _ error) {
	data = []byte{} // msgpack would take nil for a nil Subset
	var end int64
	for r := range s.All() {
		data = binary.AppendUvarint(data, uint64(r.First-end))
		data = binary.AppendUvarint(data, uint64(r.Count()))
		end = r.Last + 1
	}
	return data, nil
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (s *Subset) UnmarshalBinary(data []byte) error {
	var end uint64
	for len(data) > 0 {
		gap, n := binary.Uvarint(data)
		count, m := binary.Uvarint(data[max(n, 0):])
		if n <= 0 || m <= 0 || max(gap, count, end+gap+count) > records.MaxJobs {
			return fmt.Errorf("%w: a set of jobs is not valid", records.ErrMalformed)
		}
		s.Add(int64(end+gap), int64(count))
		end += gap + count
		data = data[n+m:]
	}
	return nil
}
