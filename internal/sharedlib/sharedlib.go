// Package sharedlib finds C libraries and opens them at run time, without a C compiler.
//
// A library comes from the first of these that has one that works: the folders that the user has
// given the dynamic linker, a conda environment, the system, and a Python wheel. Only this program's
// own place and its variables say where those are. The working folder is never searched.
package sharedlib

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Source says what a library is called on one kind of system, and how it gets there.
type Source struct {
	Files       []string // tried in turn
	Wheel       string   // the pattern of a wheel's copy, from the folder that has Python's packages
	SystemFirst bool     // a conda environment's copy is only the second choice
	Install     string   // commands, beginning with those that need no root
}

// A Library stays loaded, because some start threads that outlive any call.
type Library uintptr

// Open returns the first library that loads and that accept agrees to.
// Its error has the dynamic linker's reason, or accept's, for each that it tried.
func (s Source) Open(accept func(Library) error) (Library, error) {
	_, library, err := s.find(accept)
	return library, err
}

func (s Source) find(accept func(Library) error) (string, Library, error) {
	var reasons []error
	for _, file := range s.candidates() {
		library, err := open(file)
		if err != nil {
			// That one name of a library is unknown to the system is reason enough.
			if len(reasons) == 0 || !isUnknown(file, err) {
				reasons = append(reasons, err)
			}
			continue
		}
		if err := accept(library); err != nil {
			reasons = append(reasons, fmt.Errorf("%s: %w", file, err))
			continue
		}
		return file, library, nil
	}
	if reasons == nil {
		return "", 0, fmt.Errorf("there is no %s", strings.Join(s.Files, " or "))
	}
	return "", 0, errors.Join(reasons...)
}

func isUnknown(file string, err error) bool {
	return strings.HasPrefix(err.Error(), file+": cannot open shared object file: No such file")
}

// Load opens the library from the source for this GOOS. Each field of *functions
// then calls the first symbol that the library has, of those in its tag. One that is tagged optional may stay nil.
func Load[T any](name string, sources map[string]Source, functions *T) error {
	source := sources[runtime.GOOS]
	file, _, err := source.find(func(l Library) error { return l.bind(reflect.ValueOf(functions).Elem()) })
	if err != nil {
		reasons := strings.ReplaceAll(err.Error(), "\n", "; ")
		return fmt.Errorf("reading it needs %s, which does not load (%s); install it with %s", name, reasons, source.Install)
	}
	return export(file)
}

func (l Library) bind(functions reflect.Value) error {
	for field, function := range functions.Fields() {
		names := strings.Fields(field.Tag.Get("symbol"))
		switch address := l.firstSymbol(names); {
		case address == 0 && field.Tag.Get("optional") == "":
			return fmt.Errorf("it is too old, and lacks %s", names[0])
		case address == 0:
			function.SetZero() // it may be from a library that was tried before
		case function.Kind() == reflect.Pointer: // to a variable
			*(*uintptr)(function.Addr().UnsafePointer()) = address
		default:
			purego.RegisterFunc(function.Addr().Interface(), address)
		}
	}
	return nil
}

func (l Library) firstSymbol(names []string) uintptr {
	for _, name := range names {
		if address := l.Symbol(name); address != 0 {
			return address
		}
	}
	return 0
}

// String copies a C string, which may be nil.
func String(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}
