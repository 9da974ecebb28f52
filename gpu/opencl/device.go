package opencl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
	"github.com/clfleet/clfleet/internal/hostmemory"
)

// DeviceType is the kind of a device.
type DeviceType string

// The device types. TypeAccelerator is anything that is neither of the others.
const (
	TypeGPU         DeviceType = "gpu"
	TypeAccelerator DeviceType = "accelerator"
	TypeCPU         DeviceType = "cpu"
)

// Info is a device's static properties. Sizes are in bytes.
type Info struct {
	// ID is a selector for this device alone, such as "nvidia-gpu-0". It stays
	// the same while the machine's devices do.
	ID       string     `json:"id"`
	Name     string     `json:"name"`
	Vendor   string     `json:"vendor"`
	Platform string     `json:"platform"`
	Driver   string     `json:"driver"`
	Version  string     `json:"version"`
	Type     DeviceType `json:"type"`
	PCI      string     `json:"pci,omitempty"` // as in 0000:3b:00.0

	ComputeUnits   int   `json:"compute_units"`
	ClockMHz       int   `json:"clock_mhz"`
	GlobalMemory   int64 `json:"global_memory"`
	MaxAlloc       int64 `json:"max_alloc"`
	CacheSize      int64 `json:"cache_size"`
	LocalMemory    int64 `json:"local_memory"`
	ConstantMemory int64 `json:"constant_memory"`
	MaxParameters  int64 `json:"max_parameters"` // all arguments of one kernel together
	Alignment      int64 `json:"alignment"`      // of a sub-buffer's offset
	UnifiedMemory  bool  `json:"unified_memory"` // the device works in the host's memory

	MaxWorkGroupSize int    `json:"max_work_group_size"`
	MaxWorkItemSizes [3]int `json:"max_work_item_sizes"`
	Images           bool   `json:"images"`
	MaxImage2D       [2]int `json:"max_image_2d"`
	MaxImage3D       [3]int `json:"max_image_3d"`
	OutOfOrder       bool   `json:"out_of_order"`

	Extensions []string `json:"extensions"`
}

// Has reports whether the device has an extension, such as "cl_khr_fp64".
func (i *Info) Has(extension string) bool { return slices.Contains(i.Extensions, extension) }

// Device is a device that Open can open.
type Device struct {
	Info
	platform, id uintptr
	vendorID     int64 // as on the PCI bus
}

func describe(platform, id uintptr) (Device, error) {
	p := &cl.Getter{Func: cl.GetPlatformInfo, Of: []uintptr{platform}}
	g := deviceGetter(id)
	info := Info{
		Name:             g.Text(cl.DeviceName),
		Vendor:           g.Text(cl.DeviceVendor),
		Platform:         p.Text(cl.PlatformName),
		Driver:           g.Text(cl.DriverVersion),
		Version:          g.Text(cl.DeviceVersion),
		Type:             TypeAccelerator,
		ComputeUnits:     int(g.Int(cl.DeviceComputeUnits)),
		ClockMHz:         int(g.Int(cl.DeviceClock)),
		GlobalMemory:     g.Int(cl.DeviceGlobalMemory),
		MaxAlloc:         g.Int(cl.DeviceMaxAlloc),
		CacheSize:        g.Int(cl.DeviceCacheSize),
		LocalMemory:      g.Int(cl.DeviceLocalMemory),
		ConstantMemory:   g.Int(cl.DeviceConstantSize),
		MaxParameters:    g.Int(cl.DeviceMaxParameterSize),
		Alignment:        g.Int(cl.DeviceBaseAlign) / 8,
		UnifiedMemory:    deviceGetter(id).Int(cl.DeviceUnifiedMemory) != 0, // deprecated, so it may fail
		MaxWorkGroupSize: int(g.Int(cl.DeviceMaxWorkGroupSize)),
		MaxWorkItemSizes: g.Sizes(cl.DeviceMaxWorkItemSizes),
		Images:           g.Int(cl.DeviceImageSupport) != 0,
		MaxImage2D:       [2]int{int(g.Int(cl.DeviceImage2DWidth)), int(g.Int(cl.DeviceImage2DHeight))},
		MaxImage3D:       [3]int{int(g.Int(cl.DeviceImage3DWidth)), int(g.Int(cl.DeviceImage3DHeight)), int(g.Int(cl.DeviceImage3DDepth))},
		OutOfOrder:       g.Int(cl.DeviceQueueProperties)&cl.QueueOutOfOrder != 0,
		Extensions:       strings.Fields(g.Text(cl.DeviceExtensions)),
	}
	switch bits := g.Int(cl.DeviceType); {
	case bits&cl.DeviceTypeGPU != 0:
		info.Type = TypeGPU
	case bits&cl.DeviceTypeCPU != 0:
		info.Type = TypeCPU
		// Its memory is the process's, of which the program itself needs some. Drivers tell of the whole machine's.
		info.GlobalMemory = min(info.GlobalMemory, hostmemory.Limit()-hostmemory.Fit(2<<30, 4))
		info.MaxAlloc = min(info.MaxAlloc, info.GlobalMemory)
	}
	info.PCI = pciAddress(&info, deviceGetter(id))
	device := Device{Info: info, platform: platform, id: id, vendorID: g.Int(cl.DeviceVendorID)}
	return device, cmp.Or(p.Err, g.Err)
}

func deviceGetter(id uintptr) *cl.Getter {
	return &cl.Getter{Func: cl.GetDeviceInfo, Of: []uintptr{id}}
}

// pciAddress ties a device to its sensors. It is empty where the driver does not tell.
func pciAddress(info *Info, g *cl.Getter) string {
	var at []uint32 // domain, bus, device, function
	switch {
	case info.Has("cl_khr_pci_bus_info"):
		at = cl.List[uint32](g, cl.DevicePCIBusInfo)
	case info.Has("cl_nv_device_attribute_query"):
		slot := uint32(g.Int(cl.DevicePCISlotNV))
		at = []uint32{uint32(g.Int(cl.DevicePCIDomainNV)), uint32(g.Int(cl.DevicePCIBusNV)), slot >> 3, slot & 7}
	case info.Has("cl_amd_device_attribute_query"):
		if b := cl.List[byte](g, cl.DeviceTopologyAMD); len(b) == 24 {
			at = []uint32{0, uint32(b[21]), uint32(b[22]), uint32(b[23])}
		}
	}
	if g.Err != nil || len(at) != 4 {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", at[0], at[1], at[2], at[3])
}

// rank names the devices and sorts them best first. Neither depends on the
// order of the platforms, which is that of the files in a folder.
func rank(devices []Device) {
	slices.SortStableFunc(devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Platform, b.Platform), cmp.Compare(a.PCI, b.PCI))
	})
	seen := map[string]int{}
	for i := range devices {
		d := &devices[i]
		family := d.Adapter().Name + "-" + string(d.Type)
		d.ID = fmt.Sprintf("%s-%d", family, seen[family])
		seen[family]++
	}
	slices.SortStableFunc(devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(b.speed(), a.speed()))
	})
}

func (i *Info) tier() int {
	switch {
	case i.Type == TypeGPU && !i.UnifiedMemory:
		return 0
	case i.Type == TypeGPU:
		return 1
	case i.Type == TypeAccelerator:
		return 2
	}
	return 3
}

// speed is a rough peak rate, good only for ordering devices of one tier.
func (i *Info) speed() int { return i.ComputeUnits * i.ClockMHz * i.Adapter().Lanes }

// withoutTwins keeps one driver for each piece of hardware, since two would each
// count on all of its memory and time.
func withoutTwins(ranked []Device) (kept []Device) {
	preferred := slices.Clone(ranked)
	slices.SortStableFunc(preferred, func(a, b Device) int { return cmp.Compare(a.driverTier(), b.driverTier()) })
	for _, d := range preferred {
		if !slices.ContainsFunc(kept, d.isTwin) {
			kept = append(kept, d)
		}
	}
	return kept
}

// isTwin reports whether two devices may be the same hardware under different drivers.
func (d *Device) isTwin(other Device) bool {
	switch {
	case d.Platform == other.Platform || d.Type != other.Type:
		return false
	case d.Type == TypeCPU:
		return true
	case d.PCI != "" && other.PCI != "":
		return d.PCI == other.PCI
	}
	return d.vendorID != 0 && d.vendorID == other.vendorID // older versions of Mesa and PoCL give no address
}

// driverTier is lower for the driver to take: the first choice for the type of
// device, then any other that has the OpenCL 1.2 that we need.
func (d *Device) driverTier() int {
	switch {
	case d.Adapter().firstFor == d.Type:
		return 0
	case d.Version >= "OpenCL 1.2":
		return 1
	}
	return 2
}
