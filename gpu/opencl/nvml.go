package opencl

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
	"github.com/clfleet/clfleet/internal/sharedlib"
)

// nvml is NVIDIA's management library.
type nvml struct{ library sharedlib.Library }

var loadNVML = sync.OnceValues(func() (nvml, bool) {
	const name = "libnvidia-ml.so.1"
	names := []string{name}
	if found := thisHost.nvidiaLibrary(name); found != "" {
		names = append(names, found)
	}
	lib, err := sharedlib.Source{Files: names, SystemFirst: true}.Open(func(sharedlib.Library) error { return nil })
	n := nvml{library: lib}
	return n, err == nil && n.call("nvmlInit_v2")
})

// call reports whether the library has the function and it succeeded.
//
//go:uintptrescapes
func (n nvml) call(name string, args ...uintptr) bool {
	f := n.library.Symbol(name)
	if f == 0 {
		return false
	}
	status, _, _ := purego.SyscallN(f, args...)
	return int32(status) == 0
}

// number reads an unsigned int, or the first of a struct of them, from a
// function whose last parameter is its result.
func (n nvml) number(name string, scale float64, args ...uintptr) *float64 {
	var out [2]uint32
	if !n.callInto(name, args, uintptr(unsafe.Pointer(&out))) {
		return nil
	}
	return new(float64(out[0]) / scale)
}

//go:uintptrescapes
func (n nvml) callInto(name string, args []uintptr, out uintptr) bool {
	return n.call(name, append(args, out)...)
}

// find returns the library's handle of a device.
func (n nvml) find(device *Info) (handle uintptr, ok bool) {
	if n.call("nvmlDeviceGetHandleByPciBusId_v2", uintptr(cl.Text(device.PCI)), uintptr(unsafe.Pointer(&handle))) {
		return handle, true
	}
	// A sandbox may hide PCI addresses. With one GPU there is no doubt which it is.
	count := n.number("nvmlDeviceGetCount_v2", 1)
	ok = count != nil && *count == 1 && n.call("nvmlDeviceGetHandleByIndex_v2", 0, uintptr(unsafe.Pointer(&handle)))
	return handle, ok
}

func nvmlSensors(device *Info) (Sensors, bool) {
	if device.Adapter().Name != "nvidia" {
		return Sensors{}, false
	}
	n, ok := loadNVML()
	if !ok {
		return Sensors{}, false
	}
	gpu, ok := n.find(device)
	if !ok {
		return Sensors{}, false
	}
	const coreSensor, multiprocessorClock = 0, 1
	s := Sensors{
		Source:       "nvml",
		TemperatureC: n.number("nvmlDeviceGetTemperature", 1, gpu, coreSensor),
		PowerW:       n.number("nvmlDeviceGetPowerUsage", 1e3, gpu),
		PowerLimitW:  n.number("nvmlDeviceGetEnforcedPowerLimit", 1e3, gpu),
		Utilisation:  n.number("nvmlDeviceGetUtilizationRates", 100, gpu),
		ClockMHz:     n.number("nvmlDeviceGetClockInfo", 1, gpu, multiprocessorClock),
	}
	// This version leaves out what the driver reserves, as nvidia-smi does.
	memory := struct{ version, total, reserved, free, used uint64 }{version: 2<<24 | 40}
	if n.call("nvmlDeviceGetMemoryInfo_v2", gpu, uintptr(unsafe.Pointer(&memory))) {
		s.MemoryUsed = new(int64(memory.used))
	}
	var mask uint64
	if n.call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu, uintptr(unsafe.Pointer(&mask))) {
		s.ThrottleReasons = throttleReasons(mask)
		s.Throttled = new(len(s.ThrottleReasons) > 0)
	}
	return s, true
}

// throttleReasons names the bits that slow a busy GPU. Idling and clocks that
// the operator chose are not throttling.
func throttleReasons(mask uint64) (reasons []string) {
	for bits, name := range map[uint64]string{0x04: "power cap", 0x08: "hardware slowdown", 0x10: "sync boost", 0x60: "temperature", 0x80: "power brake"} {
		if mask&bits != 0 {
			reasons = append(reasons, name)
		}
	}
	slices.Sort(reasons)
	return reasons
}
