package libtiff

import (
	"cmp"
	"io"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/sharedlib"
)

var sources = map[string]sharedlib.Source{
	"linux":   {Files: []string{"libtiff.so.6", "libtiff.so.5"}, Install: "sudo apt-get install libtiff-dev (or sudo dnf install libtiff)"},
	"darwin":  {Files: []string{"/opt/homebrew/lib/libtiff.dylib", "/usr/local/lib/libtiff.dylib", "libtiff.dylib"}, Install: "brew install libtiff"},
	"windows": {Files: []string{"tiff.dll", "libtiff-6.dll"}, Install: "conda install -c conda-forge libtiff"},
}

// cSources have vsnprintf, since libtiff's errors come as a format and its arguments.
var cSources = map[string]sharedlib.Source{
	"linux":   {Files: []string{"libc.so.6"}},
	"darwin":  {Files: []string{"/usr/lib/libSystem.B.dylib"}},
	"windows": {Files: []string{"msvcrt.dll"}},
}

// The last argument of getField and setField is variadic. Apple's arm64 looks for
// it on the stack, past the eight registers, so it is passed there as well.
var c struct {
	open          func(name, mode string, client, read, write, seek, closer, size, mapper, unmapper uintptr) uintptr
	close         func(tiff uintptr)
	getField      func(tiff uintptr, tag tag, value unsafe.Pointer, _, _, _, _, _ uintptr, again unsafe.Pointer) int32
	setField      func(tiff uintptr, tag tag, value, _, _, _, _, _, again uintptr) int32
	isBigEndian   func(tiff uintptr) int32
	isTiled       func(tiff uintptr) int32
	isLast        func(tiff uintptr) int32
	next          func(tiff uintptr) int32
	position      func(tiff uintptr) uint64
	moveTo        func(tiff uintptr, position uint64) int32
	countStrips   func(tiff uintptr) uint32
	countTiles    func(tiff uintptr) uint32
	readStrip     func(tiff uintptr, index uint32, dst *byte, size int) int
	readTile      func(tiff uintptr, index uint32, dst *byte, size int) int
	hasCodec      func(compression uint16) int32
	onWarning     func(handler uintptr) uintptr
	onError       func(handler uintptr) uintptr
	onClientError func(handler uintptr) uintptr
	format        func(dst *byte, size int, format, arguments uintptr) int32
}

// callbacks let libtiff read through a File.
var callbacks struct{ read, seek, size, nothing uintptr }

// files has each open File under the number that libtiff knows it by.
var files sync.Map

func fileOf(client uintptr) *File {
	value, _ := files.Load(client)
	f, _ := value.(*File)
	return f
}

var load = sync.OnceValue(func() error {
	lib, err := sharedlib.Open("libtiff", sources)
	if err != nil {
		return err
	}
	libc, err := sharedlib.Open("the C library", cSources)
	if err != nil {
		return err
	}
	sharedlib.Bind(lib, &c.open, "TIFFClientOpen")
	sharedlib.Bind(lib, &c.close, "TIFFClose")
	sharedlib.Bind(lib, &c.getField, "TIFFGetFieldDefaulted")
	sharedlib.Bind(lib, &c.setField, "TIFFSetField")
	sharedlib.Bind(lib, &c.isBigEndian, "TIFFIsBigEndian")
	sharedlib.Bind(lib, &c.isTiled, "TIFFIsTiled")
	sharedlib.Bind(lib, &c.isLast, "TIFFLastDirectory")
	sharedlib.Bind(lib, &c.next, "TIFFReadDirectory")
	sharedlib.Bind(lib, &c.position, "TIFFCurrentDirOffset")
	sharedlib.Bind(lib, &c.moveTo, "TIFFSetSubDirectory")
	sharedlib.Bind(lib, &c.countStrips, "TIFFNumberOfStrips")
	sharedlib.Bind(lib, &c.countTiles, "TIFFNumberOfTiles")
	sharedlib.Bind(lib, &c.readStrip, "TIFFReadEncodedStrip")
	sharedlib.Bind(lib, &c.readTile, "TIFFReadEncodedTile")
	sharedlib.Bind(lib, &c.hasCodec, "TIFFIsCODECConfigured")
	sharedlib.Bind(lib, &c.onWarning, "TIFFSetWarningHandler")
	sharedlib.Bind(lib, &c.onError, "TIFFSetErrorHandler")
	sharedlib.Bind(lib, &c.onClientError, "TIFFSetErrorHandlerExt")
	sharedlib.Bind(libc, &c.format, "vsnprintf", "_vsnprintf")
	if err := cmp.Or(lib.Err(), libc.Err()); err != nil {
		return err
	}
	callbacks.read, callbacks.seek, callbacks.size = purego.NewCallback(read), purego.NewCallback(seek), purego.NewCallback(size)
	callbacks.nothing = purego.NewCallback(func() uintptr { return 0 })
	c.onWarning(0)
	c.onError(0)
	c.onClientError(purego.NewCallback(keepError))
	return nil
})

func read(client uintptr, dst *byte, size int) uintptr {
	n, _ := io.ReadFull(fileOf(client).data, unsafe.Slice(dst, size)) // libtiff reports a short read
	return uintptr(n)
}

func seek(client uintptr, offset int64, whence int32) uintptr {
	position, err := fileOf(client).data.Seek(offset, int(whence))
	if err != nil {
		return ^uintptr(0)
	}
	return uintptr(position)
}

func size(client uintptr) uintptr { return uintptr(fileOf(client).data.Size()) }

func keepError(client, _, format, arguments uintptr) uintptr {
	if f := fileOf(client); f != nil {
		text := make([]byte, 256)
		c.format(&text[0], len(text)-1, format, arguments)
		f.message = sharedlib.String(&text[0])
	}
	return 0
}
