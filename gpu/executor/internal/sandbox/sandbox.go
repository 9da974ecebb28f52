// Package sandbox decides what an executor process can see: its environment
// variables, and through Landlock its files, sockets and signals.
//
// A job is code. The compiler opens any file that an #include names, and on a
// CPU device a kernel is native code in the executor's own process.
package sandbox

import (
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/hostmemory"
)

// driverVariables lists the variables that drivers and their loaders read.
var driverVariables = []string{
	"PATH", "LD_LIBRARY_PATH", "OCL_ICD_", "OPENCL_VENDOR_PATH",
	"POCL_",
	// Mesa
	"RUSTICL_", "LP_CL",
	// NVIDIA
	"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_CACHE_DISABLE", "CUDA_CACHE_MAXSIZE",
	"NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES",
	// AMD
	"ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "GPU_MAX_", "HSA_",
	// Intel. The last three give double to the GPUs that have it only in software.
	"ZE_AFFINITY_MASK", "CL_CONFIG_", "OverrideDefaultFP64Settings", "IGC_EnableDPEmulation", "NEO_FP64_EMULATION",
}

// Environment keeps the variables of environ that drivers read, and those that
// extra names. A name that ends in an underscore is a prefix. It points every
// folder that a driver writes to into dir, the one folder that the process may write.
func Environment(environ []string, dir string, extra []string) []string {
	allowed := slices.Concat(driverVariables, extra)
	// PoCL would start a thread for each core of the machine.
	var kept []string
	if !slices.ContainsFunc(environ, setsThreads) {
		for _, name := range threadVariables {
			kept = append(kept, name+"="+strconv.Itoa(hostmemory.Cores()))
		}
	}
	for _, variable := range environ {
		name, _, _ := strings.Cut(variable, "=")
		if name != "POCL_CACHE_DIR" && listed(allowed, name) {
			kept = append(kept, variable)
		}
	}
	// These come last, and so win.
	return append(kept, "PWD="+dir, "HOME="+dir, "TMPDIR="+dir, "XDG_CACHE_HOME="+dir)
}

// threadVariables are PoCL's old and new names for its number of threads.
var threadVariables = []string{"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"}

func setsThreads(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return slices.Contains(threadVariables, name)
}

func listed(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		return name == entry || strings.HasSuffix(entry, "_") && strings.HasPrefix(name, entry)
	})
}
