package opencl

import (
	"strings"
	"time"
)

// Adapter is what is worth knowing about a vendor's driver. It never adds a
// compiler option, so it cannot change what a kernel's arithmetic gives.
type Adapter struct {
	Name string
	// GroupSize is the number of work-items that Kernel.LocalSize aims for.
	GroupSize int
	// Lanes is the rough width of a compute unit, for ranking devices.
	Lanes int
	// Overlaps says that one out-of-order queue runs commands side by side.
	// Where it does not, spread independent work over in-order queues.
	Overlaps bool
	// Spin is how long a wait polls before it gives up the processor.
	Spin time.Duration
	// BlockingWait says that the driver's own wait sleeps. Where it may spin, we
	// poll between sleeps.
	BlockingWait bool
	// OwnCache says that the driver keeps programs on disk itself, and that asking
	// it for a binary compiles every kernel, used or not, which can take many
	// times as long as the build. Our entry then holds no binary.
	OwnCache bool
	// LocalOverhead is the local memory that the driver reports for a kernel that has none.
	LocalOverhead int64
	// OffsetBits is the width to which the driver cuts a global offset, or 0 if it does not.
	OffsetBits int
}

const (
	gpuSpin = 100 * time.Microsecond
	cpuSpin = 20 * time.Microsecond // any longer takes a core from the kernel
)

// adapters are tried in order against the platform's name, then the vendor's.
var adapters = []struct {
	marks []string
	Adapter
}{
	{[]string{"portable computing language"}, Adapter{Name: "pocl", GroupSize: 256, Lanes: 8, Overlaps: true, Spin: cpuSpin, BlockingWait: true, OwnCache: true}},
	{[]string{"nvidia"}, Adapter{Name: "nvidia", GroupSize: 256, Lanes: 128, Spin: gpuSpin, LocalOverhead: 1, OffsetBits: 32}},
	{[]string{"amd", "advanced micro devices"}, Adapter{Name: "amd", GroupSize: 256, Lanes: 64, Spin: gpuSpin}},
	{[]string{"intel"}, Adapter{Name: "intel", GroupSize: 128, Lanes: 8, Overlaps: true, Spin: gpuSpin}},
	{[]string{"apple"}, Adapter{Name: "apple", GroupSize: 256, Lanes: 128, Spin: gpuSpin}},
}

var genericAdapter = Adapter{Name: "generic", GroupSize: 64, Lanes: 16, Spin: gpuSpin}

// Adapter returns the adapter for the device's driver.
func (i *Info) Adapter() Adapter {
	adapter := findAdapter(i.Platform, i.Vendor)
	if i.Type == TypeCPU {
		adapter.Spin = cpuSpin
	}
	return adapter
}

func findAdapter(names ...string) Adapter {
	for _, name := range names {
		for _, a := range adapters {
			for _, mark := range a.marks {
				if strings.Contains(strings.ToLower(name), mark) {
					return a.Adapter
				}
			}
		}
	}
	return genericAdapter
}
