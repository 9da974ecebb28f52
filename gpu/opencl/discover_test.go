package opencl

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// fakeHost has the files "name" or "name=content".
func fakeHost(files ...string) host {
	fsys := fstest.MapFS{}
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		fsys[name] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	return host{fsys, func(string) (string, bool) { return "", false }}
}

var machine = []Device{
	{Info: Info{Platform: "Portable Computing Language", Vendor: "AuthenticAMD", Name: "pthread-znver3", Type: TypeCPU, ComputeUnits: 128, ClockMHz: 4000}},
	{Info: Info{Platform: "Intel(R) OpenCL Graphics", Name: "Iris Xe", Type: TypeGPU, UnifiedMemory: true, ComputeUnits: 96, ClockMHz: 1300}},
	{Info: Info{Platform: "NVIDIA CUDA", Name: "RTX 4090", PCI: "0000:01:00.0", Type: TypeGPU, ComputeUnits: 128, ClockMHz: 2000}},
	{Info: Info{Platform: "NVIDIA CUDA", Name: "H100", PCI: "0000:02:00.0", Type: TypeGPU, ComputeUnits: 132, ClockMHz: 1980}},
	{Info: Info{Platform: "Xilinx", Name: "U250", Type: TypeAccelerator}},
}

func ids(devices []Device) string {
	var list []string
	for _, d := range devices {
		list = append(list, d.ID)
	}
	return strings.Join(list, " ")
}

func ranked(devices ...Device) []Device {
	devices = slices.Clone(devices)
	rank(devices)
	return devices
}

func TestRankIgnoresThePlatformsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		devices := ranked(rapid.Permutation(machine).Draw(t, "order")...)
		if got := ids(devices); got != "nvidia-gpu-1 nvidia-gpu-0 intel-gpu-0 generic-accelerator-0 pocl-cpu-0" {
			t.Fatal(got)
		}
	})
}

func TestSelectors(t *testing.T) {
	devices := ranked(machine...)
	for selectors, want := range map[string]string{
		"":                 "nvidia-gpu-1 nvidia-gpu-0 intel-gpu-0 generic-accelerator-0",
		"all":              ids(devices),
		"CPU":              "pocl-cpu-0",
		"pocl 0":           "nvidia-gpu-1 pocl-cpu-0",
		"4090":             "nvidia-gpu-0",
		"nvidia h100":      "nvidia-gpu-1 nvidia-gpu-0",
		"0000:01:00.0":     "nvidia-gpu-0",
		"intel-gpu-0 iris": "intel-gpu-0",
	} {
		if got, err := fakeHost().choose(devices, strings.Fields(selectors)); err != nil || ids(got) != want {
			t.Errorf("%q gave %q and %v, want %q", selectors, ids(got), err, want)
		}
	}
	for _, selector := range []string{"radeon", "7", ""} {
		if _, err := fakeHost().choose(devices, []string{"gpu", selector}); !errors.Is(err, ErrNoDevice) || !strings.Contains(err.Error(), "nvidia-gpu-1 (H100)") {
			t.Errorf("%q gave %v", selector, err)
		}
	}
}

func TestHardwareWithSeveralDriversIsTakenOnce(t *testing.T) {
	const amd, intel = 0x1002, 0x8086
	device := func(platform, version string, kind DeviceType, vendorID int64, pci string, units int) Device {
		name := platform + "/" + pci
		return Device{Info: Info{Platform: platform, Name: name, Version: version, Type: kind, PCI: pci, ComputeUnits: units, ClockMHz: 1}, vendorID: vendorID}
	}
	var (
		rocm     = device("AMD APP", "OpenCL 2.0", TypeGPU, amd, "1", 2)
		rusticl  = device("rusticl", "OpenCL 3.0", TypeGPU, amd, "1", 100)
		second   = device("rusticl", "OpenCL 3.0", TypeGPU, amd, "2", 1)
		clover   = device("Clover", "OpenCL 1.1 Mesa", TypeGPU, amd, "", 200)
		arc      = device("Intel Graphics", "OpenCL 3.0", TypeGPU, intel, "", 1)
		pocl     = device("Portable Computing Language", "OpenCL 3.0", TypeCPU, amd, "", 2)
		llvmpipe = device("rusticl", "OpenCL 3.0", TypeCPU, 0, "", 8)
	)
	for _, test := range []struct {
		selectors       string
		installed, want []Device
	}{
		{"", []Device{rocm, rusticl, second, clover, arc, pocl}, []Device{rocm, second, arc}},
		{"", []Device{clover, rusticl}, []Device{rusticl}},
		{"", []Device{llvmpipe, pocl, pocl}, []Device{pocl, pocl}},
		{"all", []Device{rocm, rusticl, pocl, llvmpipe}, []Device{rocm, pocl}},
		{"gpu amd", []Device{rocm, rusticl}, []Device{rocm}},
		{"rusticl", []Device{rocm, rusticl}, []Device{rusticl}},
		{"0 1", []Device{rocm, rusticl}, []Device{rusticl, rocm}},
		{SelectEveryDriver, []Device{rocm, rusticl}, []Device{rusticl, rocm}},
	} {
		got, err := fakeHost().choose(ranked(test.installed...), strings.Fields(test.selectors))
		if err != nil || !slices.EqualFunc(got, test.want, func(a, b Device) bool { return a.Name == b.Name }) {
			t.Errorf("%q among %s gave %s and %v", test.selectors, ids(ranked(test.installed...)), ids(got), err)
		}
	}
}

func TestAdviceGivesTheCommand(t *testing.T) {
	const library = "usr/local/nvidia/lib64/libnvidia-opencl.so.1"
	container, cpu := fakeHost("dev/nvidia0", library), ranked(machine[0])
	choose := func(h host, devices []Device, selectors ...string) error {
		_, err := h.choose(devices, selectors)
		return err
	}
	for want, err := range map[string]error{
		"apt-get install ocl-icd-libopencl1":      fakeHost().noLoader(errors.New("not found")),
		"conda-forge ocl-icd-system\n  sudo":      fakeHost().noLoader(errors.New("not found")),
		"does not load (not found)":               fakeHost().noLoader(errors.New("not found")),
		"conda-forge pocl\n  sudo":                fakeHost().noPlatform(nil),
		"OCL_ICD_VENDORS=~/.opencl\n  sudo":       choose(container, cpu),
		"apt-get install pocl-opencl-icd":         fakeHost().noPlatform(nil),
		"LD_LIBRARY_PATH=/usr/local/nvidia/lib64": container.noPlatform(nil),
		"echo /" + library + " | sudo tee":        choose(container, cpu),
		"/etc/OpenCL/vendors/nvidia.icd":          choose(container, cpu, "gpu"),
		"NVIDIA_DRIVER_CAPABILITIES":              choose(fakeHost("dev/nvidia3"), cpu),
	} {
		if !errors.Is(err, ErrNoDevice) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	masked := host{container.files, func(string) (string, bool) { return "", true }}
	for name, err := range map[string]error{
		"asked for":         choose(container, cpu, "cpu"),
		"registered":        choose(container, ranked(machine...)),
		"with no GPU":       choose(fakeHost(library), cpu),
		"with a hidden GPU": choose(masked, cpu),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAdapters(t *testing.T) {
	for want, info := range map[string]Info{
		"amd":     {Platform: "rusticl", Vendor: "AMD"},
		"apple":   {Platform: "Apple", Vendor: "Apple"},
		"intel":   {Platform: "Intel(R) OpenCL", Vendor: "AuthenticAMD"},
		"generic": {Platform: "ARM Platform", Vendor: "ARM"},
	} {
		if got := info.Adapter().Name; got != want {
			t.Errorf("%+v has the adapter %s, want %s", info, got, want)
		}
	}
}

func TestOnlyDriversThatLockHostMemoryInPlacePinIt(t *testing.T) {
	for platform, want := range map[string]bool{
		"NVIDIA CUDA":                         true,
		"AMD Accelerated Parallel Processing": true,
		"Intel(R) OpenCL Graphics":            false,
		"Portable Computing Language":         false,
		"rusticl":                             false,
	} {
		info := Info{Platform: platform, Vendor: "NVIDIA Corporation", Type: TypeGPU}
		if got := info.Adapter().PinsHost; got != want {
			t.Errorf("%s: PinsHost is %v", platform, got)
		}
	}
}

func TestQueuePropertiesThatTheDeviceHas(t *testing.T) {
	p := QueueProperties{OutOfOrder: true, Profiling: true, Priority: PriorityHigh}
	if got := p.list(&Info{}); got != [5]uintptr{cl.QueueProperties, cl.QueueProfiling} {
		t.Errorf("on a plain device: %x", got)
	}
	able := &Info{OutOfOrder: true, Extensions: []string{"cl_khr_priority_hints"}}
	if got := p.list(able); got != [5]uintptr{cl.QueueProperties, 3, cl.QueuePriority, cl.QueuePriorityHigh} {
		t.Errorf("with the extension: %x", got)
	}
}
