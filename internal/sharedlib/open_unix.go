//go:build unix

package sharedlib

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
)

func open(file string) (Library, error) {
	if err := checkWorkingFolder(file); err != nil {
		return 0, err
	}
	if strings.HasSuffix(filepath.Dir(file), ".libs") {
		if err := openNeeded(file, nil); err != nil {
			return 0, err
		}
	}
	return dlopen(file, purego.RTLD_LOCAL)
}

// export makes the symbols of an open library global, where its plugins may look for them.
func export(file string) error {
	_, err := dlopen(file, purego.RTLD_GLOBAL)
	return err
}

func dlopen(file string, scope int) (Library, error) {
	runtime.LockOSThread() // the linker keeps its reason for the thread that failed
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(file, purego.RTLD_NOW|scope)
	return Library(handle), err
}

// checkWorkingFolder refuses a bare name that the linker might find from the working folder.
// `LD_LIBRARY_PATH=/some/lib:$LD_LIBRARY_PATH` is enough for that, where the variable was empty.
func checkWorkingFolder(name string) error {
	for _, folder := range filepath.SplitList(os.Getenv(linkerVariable)) {
		if file := filepath.Join(folder, name); isRelative(name) && isRelative(folder) && exists(file) {
			return fmt.Errorf("%s is not loaded from the working folder: take %q out of %s", file, folder, linkerVariable)
		}
	}
	return nil
}

// openNeeded opens what a wheel's library needs from its own folder. The linker would
// not look there, since in many wheels only Python's extension has that folder on its run path.
func openNeeded(file string, dependents []string) error {
	library, err := elf.Open(file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	defer library.Close()
	names, _ := library.ImportedLibraries() // the linker says what is wrong with a damaged one
	dependents = append(dependents, file)
	for _, name := range names {
		needed := filepath.Join(filepath.Dir(file), name)
		if !exists(needed) || slices.Contains(dependents, needed) {
			continue
		}
		if err := openNeeded(needed, dependents); err != nil {
			return err
		}
		if _, err := dlopen(needed, purego.RTLD_LOCAL); err != nil {
			return err
		}
	}
	return nil
}

// Symbol returns the address of a function, or 0 if the library lacks it.
func (l Library) Symbol(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(l), name)
	return address
}
