package fuse

import "testing"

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
