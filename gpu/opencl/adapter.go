package opencl

import (
	"slices"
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
	// Spin is how long a wait polls before it gives up the processor.
	Spin time.Duration
	// BlockingWait says that the driver's own wait sleeps. Where it may spin, we
	// poll between sleeps.
	BlockingWait bool
	// OwnCache says that the driver keeps programs on disk itself, and that asking
	// it for a binary compiles every kernel, used or not, which can take many
	// times as long as the build. Our entry then holds no binary.
	OwnCache bool
	// CompilesAtLaunch says that the driver compiles a kernel again at its first launch with each local size.
	CompilesAtLaunch bool
	// LocalOverhead is the local memory that the driver reports for a kernel that has none.
	LocalOverhead int64
	// OffsetBits is the width to which the driver cuts a global offset, or 0 if it does not.
	OffsetBits int
	// PinsHost says that Accelerator.WrapHost page-locks the memory, which makes
	// copies of it fast, and takes none of the device's own.
	PinsHost bool

	// firstFor is the type of device for which this driver is taken before any other.
	firstFor DeviceType
	// exactGroups says that the driver reports each kernel's true work-group limit.
	// NVIDIA's says 256 for every kernel and Mesa 22's says 32, and both run larger groups.
	exactGroups bool
	// miscountsLaunches says that some launches of one kernel must not overlap. See widening.go.
	miscountsLaunches bool
	// builtinPrefix is what the driver puts before every name that is also that of a built-in function.
	builtinPrefix string
}

const (
	gpuSpin = 100 * time.Microsecond
	cpuSpin = 20 * time.Microsecond // any longer takes a core from the kernel
)

// adapters lists the drivers that we know, each with the lower-case words that
// mark the name of its platform or vendor.
var adapters = []struct {
	marks   []string
	adapter Adapter
}{
	{[]string{"portable computing language"}, Adapter{
		Name: "pocl", GroupSize: 256, Lanes: 8, Spin: cpuSpin, firstFor: TypeCPU,
		BlockingWait: true, OwnCache: true, CompilesAtLaunch: true, exactGroups: true, miscountsLaunches: true, builtinPrefix: "_cl_",
	}},
	{[]string{"nvidia"}, Adapter{
		Name: "nvidia", GroupSize: 256, Lanes: 128, Spin: gpuSpin, firstFor: TypeGPU,
		LocalOverhead: 1, OffsetBits: 32, PinsHost: true,
	}},
	{[]string{"amd", "advanced micro devices"}, Adapter{
		Name: "amd", GroupSize: 256, Lanes: 64, Spin: gpuSpin, firstFor: TypeGPU,
		PinsHost: true, exactGroups: true,
	}},
	// Its discrete GPUs keep a copy of wrapped host memory in their own.
	{[]string{"intel"}, Adapter{
		Name: "intel", GroupSize: 128, Lanes: 8, Spin: gpuSpin, firstFor: TypeGPU,
		exactGroups: true,
	}},
	{[]string{"apple"}, Adapter{
		Name: "apple", GroupSize: 256, Lanes: 128, Spin: gpuSpin, firstFor: TypeGPU,
	}},
}

var genericAdapter = Adapter{Name: "generic", GroupSize: 64, Lanes: 16, Spin: gpuSpin}

// Adapter returns the adapter for the device's driver.
func (i *Info) Adapter() Adapter {
	adapter, known := findAdapter(i.Platform)
	if !known {
		// Another's driver, such as Mesa's, has the vendor's hardware but none of its driver's habits.
		vendor, _ := findAdapter(i.Vendor)
		adapter.Name, adapter.GroupSize, adapter.Lanes = vendor.Name, vendor.GroupSize, vendor.Lanes
	}
	if i.Type == TypeCPU {
		adapter.Spin = cpuSpin
	}
	return adapter
}

func findAdapter(name string) (_ Adapter, known bool) {
	name = strings.ToLower(name)
	for _, row := range adapters {
		if slices.ContainsFunc(row.marks, func(mark string) bool { return strings.Contains(name, mark) }) {
			return row.adapter, true
		}
	}
	return genericAdapter, false
}

// sourceName undoes the driver's renaming of a kernel or a parameter.
func (a *Adapter) sourceName(name string) string { return strings.TrimPrefix(name, a.builtinPrefix) }
