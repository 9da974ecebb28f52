package table

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

func TestASubsetIsTheListOfItsMembers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.Int64Range(0, 30), 1, -1, rapid.ID).Draw(t, "members")))
		var made, s Subset
		for _, m := range members {
			made.Add(m, 1)
		}
		if data, _ := made.MarshalBinary(); s.UnmarshalBinary(data) != nil || !s.Fits(int64(len(members)), 31) {
			t.Fatalf("got %v", s)
		}
		for number := range int64(32) {
			below, has := slices.BinarySearch(members, number)
			if s.Below(number) != int64(below) || s.Has(number) != has || has && s.Nth(int64(below)) != number {
				t.Fatalf("%d is misplaced", number)
			}
		}
		first := rapid.Int64Range(0, s.Len()-1).Draw(t, "first")
		last := rapid.Int64Range(first, s.Len()-1).Draw(t, "last")
		var got []int64
		for r := range s.Ranges(records.Range{First: first, Last: last}) {
			if len(got) > 0 && r.First == got[len(got)-1]+1 {
				t.Fatalf("a range ends at %d", r.First-1)
			}
			for number := r.First; number <= r.Last; number++ {
				got = append(got, number)
			}
		}
		if !slices.Equal(got, members[first:last+1]) {
			t.Fatalf("got %v", got)
		}
	})
}

func FuzzListsOfJobsAndTexts(f *testing.F) {
	f.Add([]byte{1, 2, 0, 3})
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Subset
		if s.UnmarshalBinary(data) == nil && s.Len() > 0 && (!s.Has(s.Nth(s.Len()-1)) || !s.Fits(s.Len(), records.MaxJobs)) {
			t.Errorf("got %v", s)
		}
		var texts, again Texts
		if texts.UnmarshalBinary(data) != nil {
			return
		}
		if data, _ = texts.MarshalBinary(); again.UnmarshalBinary(data) != nil || !slices.Equal(texts, again) {
			t.Errorf("%q became %q", texts, again)
		}
	})
}
