package fuse

import (
	"testing"

	"github.com/clfleet/clfleet/internal/threshold"
)

func TestNarrow(t *testing.T) {
	for _, c := range []struct {
		r      Range
		groups int64
		want   [3]int
	}{
		{Range{Global: [3]int{4096, 1, 1}, Local: [3]int{256, 1, 1}}, 256, [3]int{16, 1, 1}},
		{Range{Global: [3]int{4096, 1, 1}, Local: [3]int{256, 1, 1}}, 4, [3]int{256, 1, 1}},
		{Range{Global: [3]int{64, 64, 1}, Local: [3]int{64, 4, 1}}, 1 << 20, [3]int{8, 1, 1}},
		{Range{Global: [3]int{251, 1, 1}, Local: [3]int{251, 1, 1}}, 100, [3]int{251, 1, 1}},
	} {
		if got := c.r.Narrow(c.groups); got != c.want {
			t.Errorf("%+v in %d groups: got %v, want %v", c.r, c.groups, got, c.want)
		}
	}
}

func TestOnlyLaunchesWithin32BitsFit(t *testing.T) {
	const most = threshold.FusedExtentItems
	one := [3]int{1, 1, 1}
	for _, c := range []struct {
		order Order
		r     Range
		jobs  int // the most that fit
	}{
		{Stacked, Range{Global: [3]int{1, 1, 1 << 15}, Local: [3]int{1, 1, 8}}, most >> 15},
		{Stacked, Range{Global: [3]int{1 << 20, 1, 1}, Local: one}, 1<<11 - 1},
		{Interleaved, Range{Global: [3]int{256, 1, 1}, Local: [3]int{256, 1, 1}}, most / 256},
	} {
		if s := (Shape{Order: c.order}); !s.fits(c.r, c.jobs) || s.fits(c.r, c.jobs+1) {
			t.Errorf("%+v: the limit is elsewhere", c)
		}
	}
}
