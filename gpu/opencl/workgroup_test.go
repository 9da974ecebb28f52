package opencl

import (
	"testing"

	"pgregory.net/rapid"
)

func TestLocalSizes(t *testing.T) {
	for global, want := range map[[3]int][3]int{
		{1 << 20, 1, 1}: {256, 1, 1},
		{512, 512, 1}:   {256, 1, 1},
		{8, 8, 8}:       {8, 8, 4},
		{1000, 1, 1}:    {250, 1, 1},
		{757, 1, 1}:     {1, 1, 1},
		{757, 64, 1}:    {1, 64, 1},
	} {
		if got := chooseLocal(global, [3]int{1024, 1024, 64}, 256, 32); got != want {
			t.Errorf("%v gave %v, want %v", global, got, want)
		}
	}
}

func TestLocalSizeIsAlwaysLegal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var global, limit [3]int
		for d := range global {
			global[d], limit[d] = rapid.IntRange(1, 1<<30).Draw(t, "global"), rapid.IntRange(1, 1024).Draw(t, "limit")
		}
		target := rapid.IntRange(1, 1024).Draw(t, "target")
		local := chooseLocal(global, limit, target, rapid.IntRange(0, 64).Draw(t, "lanes"))
		for d, n := range local {
			if n < 1 || n > limit[d] || global[d]%n != 0 || local[0]*local[1]*local[2] > target {
				t.Fatal(local)
			}
		}
	})
}
