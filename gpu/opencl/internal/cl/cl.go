// Package cl is the raw OpenCL binding. It needs no C compiler: the system's
// loader is opened at run time.
//
// Go may move a stack at any call, so an address passed as a uintptr must be
// that of heap memory which stays reachable. There are two ways to ensure it.
// Call and Create do so for any uintptr(unsafe.Pointer(p)) written in the
// argument list itself, at the price of allocations. CallWithHeap allocates
// nothing and leaves it to the caller.
package cl

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

// ErrOutOfMemory matches the codes that mean a failed allocation.
var ErrOutOfMemory = errors.New("out of device memory")

// Error is a failed OpenCL call.
type Error struct {
	Call string
	Code Code
}

func (e *Error) Error() string { return e.Call + ": " + e.Code.String() }

// Is reports whether e is a kind of target.
func (e *Error) Is(target error) bool {
	return target == ErrOutOfMemory && (e.Code == AllocationFailure || e.Code == OutOfHostMemory)
}

// CodeOf returns the OpenCL code inside err, or 0.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return 0
}

// Func is an OpenCL entry point.
type Func struct {
	name string
	addr uintptr
}

var funcs []*Func

func declare(name string) *Func {
	f := &Func{name: name}
	funcs = append(funcs, f)
	return f
}

// Bind makes every Func call an OpenCL loader's. No call may be under way.
func Bind(loader sharedlib.Library) {
	for _, f := range funcs {
		f.addr = loader.Symbol(f.name)
	}
}

// A frame is heap space for the arguments of one call, and for what it returns through a pointer.
type frame struct {
	args [16]uintptr
	out  uint64
}

var frames = sync.Pool{New: func() any { return new(frame) }}

func (f *Func) invoke(args []uintptr) (uintptr, error) {
	if f.addr == 0 {
		return 0, &Error{Call: f.name + " (missing from the OpenCL loader)", Code: InvalidOperation}
	}
	fr := frames.Get().(*frame)
	defer frames.Put(fr)
	r, _, _ := purego.SyscallN(f.addr, append(fr.args[:0], args...)...)
	return r, nil
}

func (f *Func) check(code Code) error {
	if code != 0 {
		return &Error{Call: f.name, Code: code}
	}
	return nil
}

// Call calls a function that returns an error code.
//
//go:uintptrescapes
func (f *Func) Call(args ...uintptr) error { return f.CallWithHeap(args...) }

// CallWithHeap is Call for arguments in which every address is from Addr.
func (f *Func) CallWithHeap(args ...uintptr) error {
	r, err := f.invoke(args)
	if err != nil {
		return err
	}
	return f.check(Code(r))
}

// Create calls a function that returns an object, adding its errcode_ret argument.
//
//go:uintptrescapes
func (f *Func) Create(args ...uintptr) (uintptr, error) {
	fr := frames.Get().(*frame)
	defer frames.Put(fr)
	fr.out = 0
	r, err := f.invoke(append(slices.Clip(args), Addr(&fr.out)))
	if err != nil {
		return 0, err
	}
	return r, f.check(Code(fr.out))
}

// Query reads a property of at most eight bytes through a clGet...Info function, without allocating.
func (f *Func) Query(object, param, size uintptr) (uint64, error) {
	fr := frames.Get().(*frame)
	defer frames.Put(fr)
	fr.out = 0
	err := f.CallWithHeap(object, param, size, Addr(&fr.out), 0)
	return fr.out, err
}

// Addr returns the address of heap memory that the caller keeps reachable.
func Addr[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// Getter reads the properties of one object and remembers the first error, so
// that a list of reads needs one check.
type Getter struct {
	Func *Func
	Of   []uintptr // the arguments before the property's name
	Err  error
}

// Call calls Func with Of and args, unless an earlier call failed.
//
//go:uintptrescapes
func (g *Getter) Call(args ...uintptr) {
	if g.Err == nil {
		g.Err = g.Func.Call(append(slices.Clip(g.Of), args...)...)
	}
}

// List reads a property that is an array of T.
func List[T uintptr | uint64 | uint32 | byte](g *Getter, param uintptr) []T {
	var size uintptr
	g.Call(param, 0, 0, uintptr(unsafe.Pointer(&size)))
	list := make([]T, size/unsafe.Sizeof(T(0)))
	if len(list) > 0 {
		g.Call(param, size, uintptr(unsafe.Pointer(&list[0])), 0)
	}
	return list
}

// Int reads an integer property of any width, on a little-endian host.
func (g *Getter) Int(param uintptr) int64 {
	var n int64
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&n)), 8), List[byte](g, param))
	return n
}

// Sizes reads a property of up to three size_t.
func (g *Getter) Sizes(param uintptr) (sizes [3]int) {
	list := List[uintptr](g, param)
	for i := range min(len(list), len(sizes)) {
		sizes[i] = int(list[i])
	}
	return sizes
}

// Text reads a string property.
func (g *Getter) Text(param uintptr) string {
	return strings.Trim(string(List[byte](g, param)), "\x00 \n")
}

// Text returns s as a C string.
func Text(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }
