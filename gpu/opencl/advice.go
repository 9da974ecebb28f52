package opencl

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// host is a machine's file system, which tells why devices are missing.
type host struct {
	files     fs.FS
	lookupEnv func(string) (string, bool)
}

var thisHost = host{files: os.DirFS("/"), lookupEnv: os.LookupEnv}

func (h host) noLoader(cause error) error {
	return fmt.Errorf("%w: the OpenCL loader does not load (%w). Install it into the conda environment that has clfleet, or as root:\n"+
		"  conda install -c conda-forge ocl-icd-system\n"+
		"  sudo apt-get install ocl-icd-libopencl1\n%s", ErrNoDevice, cause, h.driverAdvice())
}

func (h host) noPlatform(cause error) error {
	if cause != nil {
		return fmt.Errorf("%w: a driver failed (%w).\n%s", ErrNoDevice, cause, h.driverAdvice())
	}
	return fmt.Errorf("%w: no registered driver offers one.\n%s", ErrNoDevice, h.driverAdvice())
}

func (h host) noMatch(selector string, devices []Device) error {
	var known strings.Builder
	for _, d := range devices {
		fmt.Fprintf(&known, "\n  %s (%s)", d.ID, d.Name)
	}
	message := fmt.Sprintf("matches %q; this machine has:%s\n%s", selector, &known, h.hiddenGPU(devices))
	return fmt.Errorf("%w %s", ErrNoDevice, strings.TrimSpace(message))
}

func (h host) driverAdvice() string {
	if advice := h.hiddenGPU(nil); advice != "" {
		return advice
	}
	return "Install your GPU's OpenCL driver or, to run on the CPU, either of:\n  conda install -c conda-forge pocl\n  sudo apt-get install pocl-opencl-icd"
}

// hiddenGPU says how to reach an NVIDIA GPU that is present but not among
// devices. Containers get the driver's libraries without the file that
// registers them. It returns "" if there is no such GPU.
func (h host) hiddenGPU(devices []Device) string {
	visible, set := h.lookupEnv("CUDA_VISIBLE_DEVICES")
	masked := set && (visible == "" || visible == "-1") // hidden on purpose
	if masked || !h.hasNVIDIA() ||
		slices.ContainsFunc(devices, func(d Device) bool { return d.Adapter().Name == "nvidia" }) {
		return ""
	}
	library := h.nvidiaLibrary("libnvidia-opencl.so.1")
	if library == "" {
		return "an NVIDIA GPU is present without NVIDIA's OpenCL library. Start a container with " +
			"NVIDIA_DRIVER_CAPABILITIES=compute,utility; on Debian, run:\n  sudo apt-get install nvidia-opencl-icd"
	}
	advice := "an NVIDIA GPU is present, but its OpenCL library is not registered or does not load. Register it for yourself, or as root:\n" +
		"  mkdir -p ~/.opencl && echo " + library + " > ~/.opencl/nvidia.icd && export OCL_ICD_VENDORS=~/.opencl\n" +
		"  sudo mkdir -p /etc/OpenCL/vendors && echo " + library + " | sudo tee /etc/OpenCL/vendors/nvidia.icd"
	if dir := path.Dir(library); path.Dir(dir) == "/usr/local/nvidia" {
		advice += "\n  export LD_LIBRARY_PATH=" + dir + ":$LD_LIBRARY_PATH"
	}
	return advice
}

// hasNVIDIA tries names, since a confined process may not list /dev.
func (h host) hasNVIDIA() bool {
	for i := range 16 {
		if h.find(fmt.Sprint("dev/nvidia", i)) != "" {
			return true
		}
	}
	return false
}

// nvidiaLibrary returns the path of one of the NVIDIA driver's libraries, or "".
func (h host) nvidiaLibrary(name string) string {
	for _, dir := range []string{"usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/current", "usr/lib64", "usr/lib", "usr/local/nvidia/lib*"} {
		if found := h.find(path.Join(dir, name)); found != "" {
			return found
		}
	}
	return ""
}

func (h host) find(pattern string) string {
	if found, _ := fs.Glob(h.files, pattern); len(found) > 0 {
		return "/" + found[0]
	}
	return ""
}
