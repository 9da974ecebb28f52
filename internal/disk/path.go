package disk

import (
	"os"
	"path/filepath"
)

// From returns the path at which this process finds one that was typed in a folder. An empty folder is the working one.
func From(folder, path string) string {
	if folder == "" || folder == "." || filepath.IsAbs(path) {
		return path
	}
	return folder + string(filepath.Separator) + path // not cleaned: the folder may be a link, and the path start with ..
}

// RealPath gives a path as any process would open it: absolute, and without links. Its last elements need not exist.
func RealPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if parent := filepath.Dir(path); os.IsNotExist(err) && parent != path {
		resolved, err = RealPath(parent)
		return filepath.Join(resolved, filepath.Base(path)), err
	}
	if err != nil || filepath.IsAbs(resolved) {
		return resolved, err
	}
	// A path that starts with .. is taken from where the working folder truly is.
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	here, err = filepath.EvalSymlinks(here)
	return filepath.Join(here, resolved), err
}

// RealPaths is RealPath for many files in few folders, whose real paths it holds.
type RealPaths map[string]string

// OfRegular returns the real path of a file that is known to be no link itself.
func (known RealPaths) OfRegular(path string) (string, error) {
	folder, name := filepath.Split(path)
	if _, ok := known[folder]; !ok {
		resolved, err := RealPath(folder + ".")
		if err != nil {
			return "", err
		}
		known[folder] = resolved
	}
	return filepath.Join(known[folder], name), nil
}

// BaseFile names the hidden file that says, of a table in an output folder, which
// folder the paths in it start from. It holds the path from the one to the other.
func BaseFile(table string) string { return filepath.Join(StateFolder, table+".base") }
