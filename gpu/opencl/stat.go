package opencl

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"
)

// Stat is a distribution of durations. Count, Total, Min and Max are exact, and
// quantiles are within about 3%. It is plain data of bounded size.
type Stat struct {
	Count   int64         `json:"count"`
	Total   time.Duration `json:"total_ns"`
	Min     time.Duration `json:"min_ns"`
	Max     time.Duration `json:"max_ns"`
	Buckets []Bucket      `json:"buckets,omitempty"` // sorted by index
}

// Bucket counts the durations in one of 16 steps between two powers of two.
type Bucket struct {
	Index uint16 `json:"i"`
	Count int64  `json:"n"`
}

const (
	stepBits = 4
	steps    = 1 << stepBits
)

func bucketOf(d time.Duration) uint16 {
	shift := max(bits.Len64(uint64(d))-stepBits-1, 0)
	return uint16(shift*steps + int(d>>shift))
}

func (b Bucket) middle() time.Duration {
	shift := max(int(b.Index)/steps-1, 0)
	width := time.Duration(1) << shift
	return time.Duration(int(b.Index)-shift*steps)*width + width/2
}

// Add counts one duration. A negative one, from a coarse clock, counts as zero.
func (s *Stat) Add(d time.Duration) {
	d = max(d, 0)
	s.extend(1, d, d, d)
	s.count(Bucket{Index: bucketOf(d), Count: 1})
}

// Merge adds all of other's durations.
func (s *Stat) Merge(other Stat) {
	if other.Count == 0 {
		return
	}
	s.extend(other.Count, other.Total, other.Min, other.Max)
	if len(s.Buckets) == 0 {
		s.Buckets = slices.Clone(other.Buckets)
		return
	}
	for _, b := range other.Buckets {
		s.count(b)
	}
}

func (s *Stat) extend(count int64, total, least, most time.Duration) {
	if s.Count == 0 {
		s.Min = least
	}
	s.Count += count
	s.Total += total
	s.Min = min(s.Min, least)
	s.Max = max(s.Max, most)
}

func (s *Stat) count(b Bucket) {
	i, found := slices.BinarySearchFunc(s.Buckets, b.Index, func(b Bucket, index uint16) int { return cmp.Compare(b.Index, index) })
	if !found {
		s.Buckets = slices.Insert(s.Buckets, i, Bucket{Index: b.Index})
	}
	s.Buckets[i].Count += b.Count
}

// Mean returns the average, or 0 of nothing.
func (s Stat) Mean() time.Duration { return s.Total / time.Duration(max(s.Count, 1)) }

// Quantile returns the duration that the share q of all stay within: 0.5 is the median.
func (s Stat) Quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(s.Count)))
	for _, b := range s.Buckets {
		rank -= b.Count
		if rank <= 0 {
			return min(max(b.middle(), s.Min), s.Max)
		}
	}
	return s.Max
}
