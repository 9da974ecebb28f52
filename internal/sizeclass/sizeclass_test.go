package sizeclass

import "testing"

func TestRound(t *testing.T) {
	for _, c := range []struct{ size, steps, leastStep, want int64 }{
		{0, 4, 1, 0},
		{3, 4, 1, 3},
		{1024, 4, 1, 1024},
		{1025, 2, 1, 1536},
		{1025, 4, 1, 1280},
		{1025, 8, 1, 1152},
		{2047, 4, 1, 2048},
		{1, 4, 4096, 4096},
		{4097, 4, 4096, 8192},
	} {
		if got := Round(c.size, c.steps, c.leastStep); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
