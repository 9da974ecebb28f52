package libtiff

import (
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

// The last argument of GetField and SetField is variadic. Apple's arm64 looks for
// it on the stack, past the eight registers, so it is passed there as well.
var c struct {
	Open          func(name, mode string, client, read, write, seek, closer, size, mapper, unmapper uintptr) uintptr   `symbol:"TIFFClientOpen"`
	Close         func(tiff uintptr)                                                                                   `symbol:"TIFFClose"`
	GetField      func(tiff uintptr, tag tag, value unsafe.Pointer, _, _, _, _, _ uintptr, again unsafe.Pointer) int32 `symbol:"TIFFGetFieldDefaulted"`
	SetField      func(tiff uintptr, tag tag, value, _, _, _, _, _, again uintptr) int32                               `symbol:"TIFFSetField"`
	IsBigEndian   func(tiff uintptr) int32                                                                             `symbol:"TIFFIsBigEndian"`
	IsTiled       func(tiff uintptr) int32                                                                             `symbol:"TIFFIsTiled"`
	IsLast        func(tiff uintptr) int32                                                                             `symbol:"TIFFLastDirectory"`
	Next          func(tiff uintptr) int32                                                                             `symbol:"TIFFReadDirectory"`
	Position      func(tiff uintptr) uint64                                                                            `symbol:"TIFFCurrentDirOffset"`
	MoveTo        func(tiff uintptr, position uint64) int32                                                            `symbol:"TIFFSetSubDirectory"`
	CountStrips   func(tiff uintptr) uint32                                                                            `symbol:"TIFFNumberOfStrips"`
	CountTiles    func(tiff uintptr) uint32                                                                            `symbol:"TIFFNumberOfTiles"`
	ReadStrip     func(tiff uintptr, index uint32, dst *byte, size int) int                                            `symbol:"TIFFReadEncodedStrip"`
	ReadTile      func(tiff uintptr, index uint32, dst *byte, size int) int                                            `symbol:"TIFFReadEncodedTile"`
	HasCodec      func(compression uint16) int32                                                                       `symbol:"TIFFIsCODECConfigured"`
	OnWarning     func(handler uintptr) uintptr                                                                        `symbol:"TIFFSetWarningHandler"`
	OnError       func(handler uintptr) uintptr                                                                        `symbol:"TIFFSetErrorHandler"`
	OnClientError func(handler uintptr) uintptr                                                                        `symbol:"TIFFSetErrorHandlerExt"`
}

var libc struct {
	Format func(dst *byte, size int, format, arguments uintptr) int32 `symbol:"vsnprintf _vsnprintf"`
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
	if err := sharedlib.Load("libtiff", sources, &c); err != nil {
		return err
	}
	if err := sharedlib.Load("the C library", cSources, &libc); err != nil {
		return err
	}
	callbacks.read, callbacks.seek, callbacks.size = purego.NewCallback(read), purego.NewCallback(seek), purego.NewCallback(size)
	callbacks.nothing = purego.NewCallback(func() uintptr { return 0 })
	c.OnWarning(0)
	c.OnError(0)
	c.OnClientError(purego.NewCallback(keepError))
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
		libc.Format(&text[0], len(text)-1, format, arguments)
		f.message = sharedlib.String(&text[0])
	}
	return 0
}
