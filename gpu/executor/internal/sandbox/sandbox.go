// Package sandbox decides what an executor process can see: its environment
// variables, and through Landlock its files, sockets and signals.
//
// A job is code. The compiler opens any file that an #include names, and on a
// CPU device a kernel is native code in the executor's own process.
package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// passed lists the variables that drivers and their loaders read. A name that
// ends in an underscore is a prefix.
var passed = []string{
	"PATH", "LD_LIBRARY_PATH", "OCL_ICD_", "OPENCL_VENDOR_PATH", "POCL_", "RUSTICL_",
	"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_CACHE_DISABLE", "CUDA_CACHE_MAXSIZE",
	"NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES",
	"ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "GPU_MAX_", "HSA_", "ZE_AFFINITY_MASK", "CL_CONFIG_",
}

// Environment keeps the allow-listed part of environ, and points every folder
// that a driver writes to into dir, the one folder that the process may write.
func Environment(environ []string, dir string) []string {
	kept := slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "POCL_CACHE_DIR" || !slices.ContainsFunc(passed, func(p string) bool {
			return name == p || strings.HasSuffix(p, "_") && strings.HasPrefix(name, p)
		})
	})
	// A fault inside the driver should be reported in a line, not with every goroutine.
	return append(kept, "GOTRACEBACK=none", "PWD="+dir, "HOME="+dir, "TMPDIR="+dir, "XDG_CACHE_HOME="+dir)
}

// system is what drivers, their compilers and the linker that PoCL runs read.
// It leaves out /etc, /opt, /usr/share and /usr/local as wholes, where people
// keep their own files, and other processes' folders in /proc.
var system = []string{
	"/lib*", "/bin", "/usr/lib*", "/usr/bin", "/usr/local/lib*", "/nix/store", "/run/opengl-driver",
	"/usr/share/pocl", "/usr/local/share/pocl", "/usr/share/hwloc", "/usr/share/libdrm", "/usr/share/nvidia", "/usr/include/clc",
	"/usr/local/nvidia", "/usr/local/cuda*", "/opt/rocm*", "/opt/amdgpu*", "/opt/intel",
	"/etc/OpenCL", "/etc/ld.so.cache", "/sys",
	"/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/devices", "/proc/modules", "/proc/filesystems",
	"/proc/driver", "/proc/sys/vm", "/proc/sys/kernel/osrelease",
}

// devices are opened for reading, writing and ioctl. NVIDIA's driver also
// names its threads, by writing under /proc/self/task.
var devices = []string{
	"/dev/null", "/dev/zero", "/dev/urandom", "/dev/random",
	"/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel", "/dev/mali*", "/proc/self/task",
}

// readable lists what exists of system, and the drivers that the environment
// names. Of a folder in LD_LIBRARY_PATH only the libraries are taken: it may
// be someone's home folder.
func readable() []string {
	patterns := slices.Clone(system)
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		if filepath.IsAbs(dir) && !coveredBySystem(dir) {
			patterns = append(patterns, filepath.Join(dir, "*.so*"), filepath.Join(dir, "pocl"))
		}
	}
	libraries := filepath.SplitList(os.Getenv("OCL_ICD_FILENAMES"))
	for _, vendors := range []string{"/etc/OpenCL/vendors", os.Getenv("OCL_ICD_VENDORS"), os.Getenv("OPENCL_VENDOR_PATH")} {
		if !filepath.IsAbs(vendors) {
			continue
		}
		patterns = append(patterns, vendors)
		for _, icd := range expand(filepath.Join(vendors, "*.icd"), strings.TrimSuffix(vendors, ".icd")+".icd") {
			if name, err := os.ReadFile(icd); err == nil { //nolint:gosec // the operator's own driver list
				libraries = append(libraries, strings.TrimSpace(string(name)))
			}
		}
	}
	for _, library := range libraries {
		if dir := filepath.Dir(library); filepath.IsAbs(dir) && !coveredBySystem(dir) {
			patterns = append(patterns, filepath.Join(dir, "*.so*"), filepath.Join(dir, "pocl"), filepath.Join(dir, "../share/pocl"))
		}
	}
	return expand(patterns...)
}

func coveredBySystem(dir string) bool {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if slices.ContainsFunc(system, func(pattern string) bool { ok, _ := filepath.Match(pattern, dir); return ok }) {
			return true
		}
	}
	return false
}

func expand(patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
