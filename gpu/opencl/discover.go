package opencl

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
	"github.com/clfleet/clfleet/gpu/opencl/internal/native"
	"github.com/clfleet/clfleet/internal/sharedlib"
)

// discovery is held while drivers start, which not all do safely in parallel.
var discovery sync.Mutex

// Devices returns the devices of every platform, best first: discrete GPUs,
// integrated GPUs, accelerators, CPUs. With none, the error matches ErrNoDevice
// and gives the command that installs one.
func Devices() ([]Device, error) {
	discovery.Lock()
	defer discovery.Unlock()
	if err := loadDrivers(); err != nil {
		return nil, err
	}
	return findDevices()
}

// A conda environment's loader sees only that environment's drivers, and so would hide the system's GPU.
var loader = sharedlib.Source{Files: []string{"libOpenCL.so.1"}, SystemFirst: true}

// loadDrivers binds the first OpenCL loader that has a device.
var loadDrivers = sync.OnceValue(func() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("%w: OpenCL devices can be used on Linux only; set NATS_URL to send jobs to a fleet", ErrNoDevice)
	}
	var noDevice error
	_, err := loader.Open(func(library sharedlib.Library) error {
		cl.Bind(library)
		_, noDevice = findDevices()
		return noDevice
	})
	if err != nil && noDevice == nil {
		return thisHost.noLoader(err)
	}
	return noDevice
})

func findDevices() (devices []Device, err error) {
	native.KeepSignals(func() { devices, err = listDevices() })
	if len(devices) == 0 {
		return nil, thisHost.noPlatform(err)
	}
	rank(devices)
	return devices, nil
}

// listDevices goes on past a broken platform, so it may return devices and an error.
func listDevices() ([]Device, error) {
	platforms, err := listIDs(cl.GetPlatformIDs)
	errs := []error{err}
	var devices []Device
	for _, platform := range platforms {
		ids, err := listIDs(cl.GetDeviceIDs, platform, cl.DeviceTypeAll)
		errs = append(errs, err)
		for _, id := range ids {
			d, err := describe(platform, id)
			errs = append(errs, err)
			if err == nil {
				devices = append(devices, d)
			}
		}
	}
	return devices, errors.Join(errs...)
}

func listIDs(f *cl.Func, of ...uintptr) ([]uintptr, error) {
	var (
		ids   [256]uintptr
		count uint32
	)
	g := cl.Getter{Func: f, Of: of}
	g.Call(uintptr(len(ids)), uintptr(unsafe.Pointer(&ids)), uintptr(unsafe.Pointer(&count)))
	if code := cl.CodeOf(g.Err); code == cl.DeviceNotFound || code == cl.PlatformNotFound {
		return nil, nil
	}
	if g.Err != nil {
		return nil, g.Err
	}
	return ids[:min(int(count), len(ids))], nil
}

// SelectEveryDriver is the selector for all that Devices returns, which has a GPU
// or a processor once for each of its drivers.
const SelectEveryDriver = "every-driver"

// Select returns the devices that any selector matches, best first. A selector
// is a device's ID, a type ("gpu", "accelerator", "cpu"), "all", a position in
// the list of Devices, a PCI address, or part of a name, vendor or platform.
// Case is ignored, and a selector that matches nothing is an error. Where it matches
// one GPU or processor under several drivers, it takes the best of them.
//
// With no selector it returns every GPU and accelerator, or else the CPU
// devices. It refuses to fall back on those beside an NVIDIA GPU that OpenCL
// cannot see, and says how to register it.
func Select(selectors ...string) ([]Device, error) {
	devices, err := Devices()
	if err != nil {
		return nil, err
	}
	return thisHost.choose(devices, selectors)
}

func (h host) choose(devices []Device, selectors []string) ([]Device, error) {
	if len(selectors) == 0 {
		return h.chooseBest(devices)
	}
	var chosen []Device
	for _, selector := range selectors {
		var matched []Device
		for position, d := range devices {
			if d.matches(selector, position) {
				matched = append(matched, d)
			}
		}
		if len(matched) == 0 {
			return nil, h.noMatch(selector, devices)
		}
		if !strings.EqualFold(selector, SelectEveryDriver) {
			matched = withoutTwins(matched)
		}
		chosen = append(chosen, matched...)
	}
	return among(devices, chosen), nil
}

func (h host) chooseBest(devices []Device) ([]Device, error) {
	if devices[0].Type != TypeCPU {
		devices = slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Type == TypeCPU })
	} else if advice := h.hiddenGPU(devices); advice != "" {
		return nil, fmt.Errorf("%w for the GPU: %s\nTo run on the CPU instead, select the device \"cpu\" (CLFLEET_DEVICE=cpu)", ErrNoDevice, advice)
	}
	return among(devices, withoutTwins(devices)), nil
}

// among returns the chosen devices, once each and in the order of ranked.
func among(ranked, chosen []Device) []Device {
	return slices.DeleteFunc(slices.Clone(ranked), func(d Device) bool {
		return !slices.ContainsFunc(chosen, func(c Device) bool { return c.ID == d.ID })
	})
}

func (i *Info) matches(selector string, position int) bool {
	selector = strings.ToLower(strings.TrimSpace(selector))
	switch DeviceType(selector) {
	case "":
		return false
	case "all", SelectEveryDriver:
		return true
	case TypeGPU, TypeAccelerator, TypeCPU:
		return i.Type == DeviceType(selector)
	}
	// Longer numbers are model names, such as 4090.
	if n, err := strconv.Atoi(selector); err == nil && len(selector) <= 2 {
		return n == position
	}
	return selector == i.ID || selector == i.PCI || selector == i.Adapter().Name ||
		strings.Contains(strings.ToLower(i.Name+"\n"+i.Vendor+"\n"+i.Platform), selector)
}
