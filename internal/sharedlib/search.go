package sharedlib

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// pathVariable lists environments, and folders of Python packages. The Python client adds its own to it.
const pathVariable = "CLFLEET_LIBRARY_PATH"

// linkerVariable lists the folders in which the dynamic linker looks first.
var linkerVariable = map[string]string{"linux": "LD_LIBRARY_PATH", "darwin": "DYLD_LIBRARY_PATH", "windows": "PATH"}[runtime.GOOS]

// candidates returns the files to try, in order. One without a folder is left to the dynamic linker.
func (s Source) candidates() []string {
	given, conda, system := s.filesIn(LinkerFolders()), s.filesIn(CondaFolders()), s.systemFiles()
	if s.SystemFirst {
		return unique(slices.Concat(system, conda))
	}
	return unique(slices.Concat(given, conda, system, InPackages(s.Wheel)))
}

func (s Source) filesIn(folders []string) (files []string) {
	for _, folder := range folders {
		for _, name := range s.Files {
			if file := filepath.Join(folder, name); exists(file) {
				files = append(files, file)
			}
		}
	}
	return files
}

func (s Source) systemFiles() []string {
	if runtime.GOOS == "darwin" { // whose linker would also look for a bare name in the working folder
		absolute := slices.DeleteFunc(slices.Clone(s.Files), isRelative)
		return append(absolute, s.filesIn([]string{"/opt/homebrew/lib", "/usr/local/lib"})...)
	}
	return s.Files
}

// LinkerFolders returns the folders that the user has given the dynamic linker, without those
// that start from the working folder, as an empty one does.
func LinkerFolders() []string { return absoluteIn(linkerVariable) }

// CondaFolders returns the folders of libraries of the conda environments that this program belongs to.
func CondaFolders() (folders []string) {
	for _, root := range roots() {
		if exists(filepath.Join(root, "conda-meta")) {
			folders = append(folders, filepath.Join(root, "lib"))
		}
	}
	return folders
}

// InPackages returns what matches a pattern among the Python packages that this program was installed with.
func InPackages(pattern string) (paths []string) {
	if pattern == "" {
		return nil
	}
	for _, root := range roots() {
		paths = append(paths, inPackagesOf(root, pattern)...)
	}
	return paths
}

// inPackagesOf takes an environment, or a folder of packages such as `pip install --target` makes.
func inPackagesOf(root, pattern string) (paths []string) {
	for _, packages := range []string{"", "lib*/python*/*-packages/"} {
		matches, _ := fs.Glob(os.DirFS(root), packages+pattern) // the root's own name is no pattern
		for _, match := range matches {
			paths = append(paths, filepath.Join(root, match))
		}
	}
	return paths
}

// Variables returns those that make a child of this program find the same libraries, whatever its working folder.
func Variables() []string {
	const separator = string(filepath.ListSeparator)
	return []string{
		linkerVariable + "=" + strings.Join(LinkerFolders(), separator),
		pathVariable + "=" + strings.Join(roots(), separator),
	}
}

// roots returns the environments and the folders of packages to search: those that were named,
// the one that this program is installed in, and those that are activated.
func roots() (folders []string) {
	named, activated := absoluteIn(pathVariable), absoluteIn("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH")
	for _, root := range slices.Concat(named, installedIn(), activated) {
		folders = append(folders, root)
		folders = append(folders, baseOf(root)...)
	}
	return unique(folders)
}

// installedIn returns the environment whose bin has this program, if there is one.
func installedIn() []string {
	program, err := os.Executable()
	if err != nil {
		return nil
	}
	if target, err := filepath.EvalSymlinks(program); err == nil { // else an upgrade has removed it
		program = target
	}
	if root := filepath.Dir(filepath.Dir(program)); filepath.Base(filepath.Dir(program)) == "bin" && isEnvironment(root) {
		return []string{root}
	}
	return nil
}

// isEnvironment tells one from any folder with a bin, such as a checkout, or a /tmp to which anybody can add.
func isEnvironment(root string) bool {
	info, err := os.Stat(root)
	if err != nil || info.Mode()&fs.ModeSticky != 0 {
		return false
	}
	return exists(filepath.Join(root, "conda-meta")) || exists(filepath.Join(root, "pyvenv.cfg")) ||
		inPackagesOf(root, "clfleet-*.dist-info") != nil
}

// baseOf returns the installation of Python that a virtual environment was made from, if root is one.
func baseOf(root string) []string {
	settings, _ := os.ReadFile(filepath.Join(root, "pyvenv.cfg"))
	for line := range strings.Lines(string(settings)) {
		key, bin, _ := strings.Cut(line, "=")
		if bin = strings.TrimSpace(bin); strings.TrimSpace(key) == "home" && filepath.IsAbs(bin) {
			return []string{filepath.Dir(bin)}
		}
	}
	return nil
}

func absoluteIn(variables ...string) (folders []string) {
	for _, variable := range variables {
		folders = append(folders, filepath.SplitList(os.Getenv(variable))...)
	}
	return slices.DeleteFunc(folders, isRelative)
}

func isRelative(path string) bool { return !filepath.IsAbs(path) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func unique(paths []string) (kept []string) {
	for _, path := range paths {
		if !slices.Contains(kept, path) {
			kept = append(kept, path)
		}
	}
	return kept
}
