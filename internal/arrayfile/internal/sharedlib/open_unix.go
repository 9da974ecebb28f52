//go:build unix

package sharedlib

import "github.com/ebitengine/purego"

// open makes the symbols global, where the library's plugins may look for them.
func open(file string) (uintptr, error) {
	return purego.Dlopen(file, purego.RTLD_NOW|purego.RTLD_GLOBAL)
}

func symbol(handle uintptr, name string) (uintptr, error) { return purego.Dlsym(handle, name) }
