// Package sharedlib opens C libraries at run time, without a C compiler.
package sharedlib

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Source says where a system has a library, and how it gets there.
type Source struct {
	Files   []string // tried in turn
	Install string   // a command
}

// Load opens the library from the source for this GOOS. Each field of *functions
// then calls the first symbol that the library has, of those in its tag.
func Load[T any](name string, sources map[string]Source, functions *T) error {
	source := sources[runtime.GOOS]
	for _, file := range source.Files {
		if handle, err := open(file); err == nil {
			return bind(file, handle, reflect.ValueOf(functions).Elem())
		}
	}
	return fmt.Errorf("reading it needs %s, which is not installed; install it with: %s", name, source.Install)
}

func bind(file string, handle uintptr, functions reflect.Value) error {
	for field, function := range functions.Fields() {
		names := strings.Fields(field.Tag.Get("symbol"))
		for _, name := range names {
			address, err := symbol(handle, name)
			if err != nil {
				continue
			}
			if function.Kind() == reflect.Pointer { // to a variable
				*(*uintptr)(function.Addr().UnsafePointer()) = address
			} else {
				purego.RegisterFunc(function.Addr().Interface(), address)
			}
			break
		}
		if function.IsNil() {
			return fmt.Errorf("%s is too old: it lacks %s", file, names[0])
		}
	}
	return nil
}

// String copies a C string, which may be nil.
func String(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}
