package opencl

import (
	"math/bits"
	"testing"

	"pgregory.net/rapid"
)

func TestLocalSizes(t *testing.T) {
	goal := groupGoal{items: 256, limits: [3]int{1024, 1024, 64}, lanes: 32}
	for global, want := range map[[3]int]struct{ exact, padded [3]int }{
		{1 << 20, 1, 1}: {[3]int{256, 1, 1}, [3]int{256, 1, 1}},
		{512, 512, 1}:   {[3]int{256, 1, 1}, [3]int{256, 1, 1}},
		{8, 8, 8}:       {[3]int{8, 8, 4}, [3]int{8, 8, 4}},
		{1000, 1, 1}:    {[3]int{250, 1, 1}, [3]int{256, 1, 1}},
		{757, 1, 1}:     {[3]int{1, 1, 1}, [3]int{256, 1, 1}},
		{757, 64, 1}:    {[3]int{1, 64, 1}, [3]int{256, 1, 1}},
		{257, 1, 1}:     {[3]int{1, 1, 1}, [3]int{64, 1, 1}},
		{3, 1, 1}:       {[3]int{3, 1, 1}, [3]int{4, 1, 1}},
		{1, 1, 1}:       {[3]int{1, 1, 1}, [3]int{1, 1, 1}},
	} {
		if got := goal.best(global, divides); got != want.exact {
			t.Errorf("%v gave %v, want %v", global, got, want.exact)
		}
		if got := goal.best(global, pads); got != want.padded {
			t.Errorf("%v, padded, gave %v, want %v", global, got, want.padded)
		}
	}
}

func TestLocalSizeIsAlwaysLegal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		goal := groupGoal{items: rapid.IntRange(1, 1024).Draw(t, "items"), lanes: rapid.IntRange(1, 64).Draw(t, "lanes")}
		var global [3]int
		for d := range global {
			global[d] = rapid.IntRange(1, 1<<30).Draw(t, "global")
			goal.limits[d] = rapid.IntRange(1, 1024).Draw(t, "limit")
		}
		exact, padded := goal.best(global, divides), goal.best(global, pads)
		for d := range global {
			if global[d]%exact[d] != 0 || bits.OnesCount(uint(padded[d])) != 1 || max(exact[d], padded[d]) > goal.limits[d] {
				t.Fatal(exact, padded)
			}
		}
		if max(exact[0]*exact[1]*exact[2], padded[0]*padded[1]*padded[2]) > goal.items {
			t.Fatal(exact, padded)
		}
	})
}

func TestGroupLimitIsTheOneThatTheDriverEnforces(t *testing.T) {
	for name, test := range map[string]struct {
		platform             string
		device, kernel, want int
	}{
		"ROCm, for a kernel that requires a large group": {"AMD Accelerated Parallel Processing", 256, 1024, 1024},
		"ROCm, for any other":                            {"AMD Accelerated Parallel Processing", 256, 256, 256},
		"NVIDIA, which reports 256 for every kernel":     {"NVIDIA CUDA", 1024, 256, 1024},
		"Mesa 22, which reports 32":                      {"rusticl", 1024, 32, 1024},
		"Intel, for a kernel with many registers":        {"Intel(R) OpenCL Graphics", 1024, 512, 512},
	} {
		info := Info{Platform: test.platform, MaxWorkGroupSize: test.device, MaxWorkItemSizes: [3]int{1024, 1024, 64}}
		k := &Kernel{KernelInfo: KernelInfo{MaxWorkGroupSize: test.kernel}}
		k.acc = &Accelerator{device: Device{Info: info}, adapter: info.Adapter()}
		if k.GroupLimit() != test.want || k.ItemLimits() != [3]int{test.want, test.want, 64} {
			t.Errorf("%s: the limits are %d and %v, want %d", name, k.GroupLimit(), k.ItemLimits(), test.want)
		}
		largest, larger := [3]int{test.want, 1, 1}, [3]int{test.want, 2, 1}
		if k.checkLocal(largest, largest) != nil || k.checkLocal(larger, larger) == nil {
			t.Errorf("%s: a launch is not held to %d work-items", name, test.want)
		}
	}
}
