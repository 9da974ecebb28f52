// Package sharedlib opens C libraries at run time, without a C compiler.
package sharedlib

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Library is an open library. It remembers the first function that it lacked,
// so that a list of bindings needs one check.
type Library struct {
	name   string
	handle uintptr
	err    error
}

// Source says where a system has a library, and how it gets there.
type Source struct {
	Files   []string // tried in turn
	Install string   // a command
}

// Open opens the library from the source for this GOOS.
func Open(name string, sources map[string]Source) (*Library, error) {
	source := sources[runtime.GOOS]
	for _, file := range source.Files {
		if handle, err := open(file); err == nil {
			return &Library{name: file, handle: handle}, nil
		}
	}
	return nil, fmt.Errorf("reading it needs %s, which is not installed; install it with: %s", name, source.Install)
}

// Bind makes *function call the first of these symbols that the library has.
func Bind[F any](l *Library, function *F, symbols ...string) {
	for _, name := range symbols {
		if address, err := symbol(l.handle, name); err == nil {
			purego.RegisterFunc(function, address)
			return
		}
	}
	if l.err == nil {
		l.err = fmt.Errorf("%s is too old: it lacks %s", l.name, symbols[0])
	}
}

// Err reports a function that Bind did not find.
func (l *Library) Err() error { return l.err }

// String copies a C string, which may be nil.
func String(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}
