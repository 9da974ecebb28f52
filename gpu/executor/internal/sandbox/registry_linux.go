package sandbox

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

// A registry is where OpenCL loaders look for drivers, and what they find there.
type registry struct {
	dirs      []string // that a loader lists
	entries   []string // the .icd files, each of which names a library
	libraries []string
}

var entryName = regexp.MustCompile(`\.icd$`)

// readRegistry follows the rules of ocl-icd and of Khronos's loader, whichever is in use.
func readRegistry() registry {
	var r registry
	searchPath := librarySearchPath()
	names := filepath.SplitList(os.Getenv("OCL_ICD_FILENAMES"))
	dirs := []string{"/etc/OpenCL/vendors", os.Getenv("OPENCL_VENDOR_PATH")}
	for _, dir := range searchPath {
		dirs = append(dirs, filepath.Join(dir, "../etc/OpenCL/vendors")) // for a loader of conda's
	}
	switch vendors := os.Getenv("OCL_ICD_VENDORS"); {
	case isDir(vendors):
		dirs = append(dirs, vendors)
	case entryName.MatchString(vendors):
		r.entries = append(r.entries, vendors)
	default:
		names = append(names, vendors)
	}
	for _, dir := range dirs {
		if filepath.IsAbs(dir) && isDir(dir) {
			r.dirs = append(r.dirs, dir)
			r.entries = append(r.entries, filesIn(dir, entryName)...)
		}
	}
	for _, entry := range r.entries {
		names = append(names, lines(entry)...)
	}
	for _, name := range names {
		r.libraries = append(r.libraries, findLibrary(name, searchPath)...)
	}
	r.libraries = slices.Compact(r.libraries)
	return r
}

// findLibrary returns the files that a library's name may stand for, each with
// the file behind it if it is a link.
func findLibrary(name string, searchPath []string) (found []string) {
	if filepath.IsAbs(name) {
		searchPath = []string{"/"}
	}
	for _, dir := range searchPath {
		path := filepath.Join(dir, name)
		if target, err := filepath.EvalSymlinks(path); err == nil && !isDir(path) {
			found = append(found, path, target)
		}
	}
	return found
}

// librarySearchPath returns the folders that the operator has given the dynamic linker,
// and those of this program's conda environments that have a loader.
func librarySearchPath() []string {
	dirs := sharedlib.LinkerFolders()
	for _, dir := range sharedlib.CondaFolders() {
		if _, err := os.Stat(filepath.Join(dir, "libOpenCL.so.1")); err == nil {
			dirs = append(dirs, dir)
		}
	}
	for _, file := range expand("/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf") {
		dirs = append(dirs, lines(file)...)
	}
	return absolute(dirs)
}

// runPath returns the folders in which a library looks for those that it needs.
func runPath(library string) []string {
	file, err := elf.Open(library)
	if err != nil {
		return nil
	}
	defer file.Close()
	dir := filepath.Dir(library)
	origin := strings.NewReplacer("$ORIGIN", dir, "${ORIGIN}", dir)
	var dirs []string
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := file.DynString(tag) // a damaged library will not load either
		for _, list := range lists {
			dirs = append(dirs, filepath.SplitList(origin.Replace(list))...)
		}
	}
	return absolute(dirs)
}

// absolute returns the absolute paths among paths, cleaned.
func absolute(paths []string) (kept []string) {
	for _, path := range paths {
		if filepath.IsAbs(path) {
			kept = append(kept, filepath.Clean(path))
		}
	}
	return kept
}

// lines returns a file's lines without the space around them, or none if it cannot be read.
func lines(file string) (trimmed []string) {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		trimmed = append(trimmed, strings.TrimSpace(line))
	}
	return trimmed
}
