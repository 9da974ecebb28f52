package sharedlib

import (
	"fmt"

	"golang.org/x/sys/windows"
)

// open keeps Windows from looking in the working folder, for the library or for what it needs.
func open(file string) (Library, error) {
	folders := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if !isRelative(file) {
		folders |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(file, 0, folders)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", file, err)
	}
	return Library(handle), nil
}

// export has nothing to do, since a plugin names the library that has its symbols.
func export(string) error { return nil }

// Symbol returns the address of a function, or 0 if the library lacks it.
func (l Library) Symbol(name string) uintptr {
	address, _ := windows.GetProcAddress(windows.Handle(l), name)
	return address
}
