package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Source is everything that a program is built from.
type Source struct {
	Code string
	// Headers are the files that #include finds by name. Code that includes
	// other files is cached without regard to their contents.
	Headers []Header
	// Options go to the compiler as they are, with -cl-kernel-arg-info added.
	Options string
}

// Header is an include file in memory.
type Header struct{ Name, Text string }

// Program is one caller's hold on a built program.
type Program struct {
	built    *built
	ref      *refcache.Ref[buildOutcome]
	released atomic.Bool
}

// KernelNames returns the program's kernels, sorted.
func (p *Program) KernelNames() []string { return slices.Sorted(maps.Keys(p.built.kernels)) }

// Kernel returns a kernel by name. It needs no release of its own.
func (p *Program) Kernel(name string) (*Kernel, error) {
	if p.released.Load() {
		return nil, kindProgram.released()
	}
	// A name may have the driver's prefix in the source too.
	k := cmp.Or(p.built.kernels[name], p.built.kernels[p.built.acc.adapter.sourceName(name)])
	if k == nil {
		return nil, fmt.Errorf("the program has no kernel %q; it has: %s", name, cmp.Or(strings.Join(p.KernelNames(), ", "), "none"))
	}
	return k, nil
}

// Release gives up the program and its kernels. The cache may keep them for the next Build.
func (p *Program) Release() {
	if p != nil && !p.released.Swap(true) {
		p.ref.Release()
	}
}

// built is a program on the device, shared by the cache and its callers.
type built struct {
	acc     *Accelerator
	object  object
	kernels map[string]*Kernel
}

func (b *built) destroy() {
	for _, k := range b.kernels {
		k.object.free()
	}
	b.object.free()
}

// binary is a program as the disk cache stores it. It has the signatures too,
// because drivers need not give them for a program loaded from a binary.
type binary struct {
	Code    []byte
	Kernels []KernelInfo
}

func (s Source) check() error {
	for _, h := range s.Headers {
		// Drivers write headers into a folder under these names.
		if !filepath.IsLocal(h.Name) {
			return fmt.Errorf("the header name %q must be a relative path without \"..\"", h.Name)
		}
	}
	// Drivers stop reading at a NUL, and would silently build the part before it.
	if slices.ContainsFunc(s.parts(), func(part string) bool { return strings.ContainsRune(part, 0) }) {
		return errors.New("the source, a header or the options contain a NUL byte; save UTF-16 files as UTF-8")
	}
	return nil
}

func (s Source) parts() []string {
	parts := []string{s.Code, s.Options}
	for _, h := range s.Headers {
		parts = append(parts, h.Name, h.Text)
	}
	return parts
}

func (a *Accelerator) programFromText(text string) (uintptr, error) {
	pointer := cl.Text(strings.TrimPrefix(text, "\ufeff") + "\n")
	return a.create(cl.CreateProgramWithSource, 1, uintptr(unsafe.Pointer(&pointer)), 0)
}

// compile builds from source.
func (a *Accelerator) compile(s Source) (*built, error) {
	options := cl.Text(strings.TrimSpace(s.Options + " -cl-kernel-arg-info"))
	if a.device.NeedsInlining(s.Options) {
		s.Code = beginInlining + strings.TrimPrefix(s.Code, "\ufeff") + endInlining
	}
	if len(s.Headers) > 0 {
		// Drivers have caches of their own, which do not all look at headers.
		s.Code += "\n\n// " + digest(s.parts()...)
	}
	handle, err := a.programFromText(s.Code)
	if err != nil {
		return nil, err
	}
	if len(s.Headers) > 0 {
		defer release(cl.ReleaseProgram, handle)
		return a.compileAndLink(handle, options, s.Headers)
	}
	if err := cl.BuildProgram.Call(handle, 0, 0, uintptr(options), 0, 0); err != nil {
		defer release(cl.ReleaseProgram, handle)
		return nil, a.buildFailed(err, a.buildLog(handle))
	}
	return a.adoptProgram(handle, nil)
}

// compileAndLink builds in two steps, which is the only way to give headers from memory.
func (a *Accelerator) compileAndLink(source uintptr, options unsafe.Pointer, headers []Header) (*built, error) {
	if err := a.compileWithHeaders(source, options, headers); err != nil {
		return nil, a.buildFailed(err, a.buildLog(source))
	}
	linked, err := cl.LinkProgram.Create(a.context.Load(), 0, 0, 0, 1, uintptr(unsafe.Pointer(&source)), 0, 0)
	if err == nil {
		return a.adoptProgram(linked, nil)
	}
	log := a.buildLog(source)
	if linked != 0 && linked != source {
		log += a.buildLog(linked)
		release(cl.ReleaseProgram, linked)
	}
	return nil, a.buildFailed(err, log)
}

func (a *Accelerator) compileWithHeaders(program uintptr, options unsafe.Pointer, headers []Header) error {
	handles, names := make([]uintptr, len(headers)), make([]unsafe.Pointer, len(headers))
	for i, h := range headers {
		handle, err := a.programFromText(h.Text)
		if err != nil {
			return err
		}
		defer release(cl.ReleaseProgram, handle)
		handles[i] = handle
		names[i] = cl.Text(h.Name)
	}
	return cl.CompileProgram.Call(program, 0, 0, uintptr(options), uintptr(len(headers)),
		uintptr(unsafe.Pointer(&handles[0])), uintptr(unsafe.Pointer(&names[0])), 0, 0)
}

func (a *Accelerator) buildLog(program uintptr) string {
	g := cl.Getter{Func: cl.GetProgramBuildInfo, Of: []uintptr{program, a.device.id}}
	return g.Text(cl.ProgramBuildLog)
}

// buildFailed tells a fault of the source from one of the device.
func (a *Accelerator) buildFailed(err error, log string) error {
	switch cl.CodeOf(err) {
	case cl.BuildFailure, cl.CompileFailure, cl.LinkFailure, cl.InvalidBuildOptions, cl.InvalidCompilerOptions, cl.InvalidBinary:
		return &BuildError{Log: log, Err: err}
	}
	return a.failed(err)
}

// load builds from what the disk cache held.
func (a *Accelerator) load(bin binary) (*built, error) {
	code, size := unsafe.SliceData(bin.Code), uintptr(len(bin.Code))
	handle, err := a.create(cl.CreateProgramWithBinary, 1, uintptr(unsafe.Pointer(&a.device.id)),
		uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&code)), 0)
	if err != nil {
		return nil, err
	}
	if err := cl.BuildProgram.Call(handle, 0, 0, 0, 0, 0); err != nil {
		release(cl.ReleaseProgram, handle)
		return nil, err
	}
	return a.adoptProgram(handle, bin.Kernels)
}

// adoptProgram takes over a built program and makes its kernels, asking the
// driver about those that are not known.
func (a *Accelerator) adoptProgram(handle uintptr, known []KernelInfo) (*built, error) {
	b := &built{acc: a, kernels: map[string]*Kernel{}}
	a.adopt(&b.object, kindProgram, handle, b)
	g := cl.Getter{Func: cl.GetProgramInfo, Of: []uintptr{handle}}
	symbols := strings.FieldsFunc(g.Text(cl.ProgramKernelNames), func(r rune) bool { return r == ';' })
	if g.Err != nil {
		b.destroy()
		return nil, a.failed(g.Err)
	}
	for _, symbol := range symbols {
		name := a.adapter.sourceName(symbol)
		if slices.Contains(symbols, name) {
			name = symbol
		}
		if err := b.addKernel(name, symbol, known); err != nil {
			b.destroy()
			return nil, err
		}
	}
	return b, nil
}

// addKernel makes the kernel that the source calls name, and the driver symbol.
func (b *built) addKernel(name, symbol string, known []KernelInfo) error {
	handle, err := cl.CreateKernel.Create(b.object.handle, uintptr(cl.Text(symbol)))
	if err != nil {
		return b.acc.failed(err)
	}
	k := &Kernel{acc: b.acc}
	b.acc.adopt(&k.object, kindKernel, handle, &k.object)
	b.kernels[name] = k
	if i := slices.IndexFunc(known, func(info KernelInfo) bool { return info.Name == name }); i >= 0 {
		k.KernelInfo = known[i]
	} else {
		k.KernelInfo, err = b.acc.describeKernel(name, handle)
	}
	k.bound = make([]binding, len(k.Params))
	return err
}

// export returns the program for the disk cache.
func (b *built) export() (binary, error) {
	var bin binary
	if b.acc.adapter.OwnCache {
		return bin, nil
	}
	for _, k := range b.kernels {
		bin.Kernels = append(bin.Kernels, k.KernelInfo)
	}
	g := cl.Getter{Func: cl.GetProgramInfo, Of: []uintptr{b.object.handle}}
	bin.Code = make([]byte, g.Int(cl.ProgramBinarySizes))
	code := unsafe.SliceData(bin.Code)
	g.Call(cl.ProgramBinaries, unsafe.Sizeof(code), uintptr(unsafe.Pointer(&code)), 0)
	return bin, g.Err
}
