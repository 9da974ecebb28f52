package sandbox

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// system is what drivers, their compilers and the linker that PoCL runs read.
// It leaves out /etc, /opt, /usr/share and /usr/local as wholes, where people
// keep their own files, and other processes' folders in /proc.
var system = []string{
	"/lib*", "/bin", "/usr/lib*", "/usr/bin", "/usr/local/lib*", "/nix/store", "/run/opengl-driver",
	"/usr/share/pocl", "/usr/local/share/pocl", "/usr/share/hwloc", "/usr/share/libdrm", "/usr/share/nvidia",
	"/usr/share/clc", "/usr/local/share/clc", "/usr/include/clc", "/usr/share/drirc.d",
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

var (
	libraryName = regexp.MustCompile(`\.so(\.\d+)*$`)
	// Intel's CPU runtime keeps its built-in functions and its settings beside its library.
	intelDataName = regexp.MustCompile(`^(cl\w+\.rtl|cllibrary\w+\.o|cl(\.\w+)?\.cfg)$`)
	// PoCL runs its own environment's linker, if that has one, as any with Python does.
	condaLinkerName = regexp.MustCompile(`^\w+-conda-linux-gnu-ld$`)
)

// readable lists what exists of system, and the files of the registered drivers.
// A driver may lie among someone's own files, as in a home folder, so outside
// system only files whose names mark them as a driver's are taken.
func readable(r registry) []string {
	paths := slices.Concat(expand(system...), r.entries)
	libraryDirs := librarySearchPath()
	for _, library := range r.libraries {
		dir := filepath.Dir(library)
		libraryDirs = append(libraryDirs, runPath(library)...)
		libraryDirs = append(libraryDirs, dir, filepath.Join(dir, "pocl"))
		paths = append(paths, library, filepath.Join(dir, "../share/pocl"))
		paths = append(paths, filesIn(dir, intelDataName)...)
		paths = append(paths, filesIn(filepath.Join(dir, "../bin"), condaLinkerName)...)
	}
	slices.Sort(libraryDirs)
	for _, dir := range slices.Compact(libraryDirs) {
		if !inSystem(dir) {
			paths = append(paths, filesIn(dir, libraryName)...)
		}
	}
	return paths
}

func inSystem(path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		for _, pattern := range system {
			if matched, _ := filepath.Match(pattern, path); matched {
				return true
			}
		}
	}
	return false
}

// filesIn returns the files of a folder, but not its folders, whose names match.
func filesIn(dir string, name *regexp.Regexp) (files []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed gives nothing
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if name.MatchString(entry.Name()) && !isDir(path) {
			files = append(files, path)
		}
	}
	return files
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func expand(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
