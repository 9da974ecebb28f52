package libtiff

import (
	"io"
	"regexp"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

const withoutRoot = "`pip install 'clfleet[formats]'` or `conda install -c conda-forge libtiff`"

var sources = map[string]sharedlib.Source{
	"linux": {
		Files: []string{"libtiff.so.6", "libtiff.so.5"}, Wheel: "[Pp]illow.libs/libtiff-*.so*",
		Install: withoutRoot + ", or as root `apt-get install libtiff-dev` or `dnf install libtiff`",
	},
	"darwin":  {Files: []string{"libtiff.dylib"}, Wheel: "PIL/.dylibs/libtiff.*.dylib", Install: withoutRoot + ", or `brew install libtiff`"},
	"windows": {Files: []string{"tiff.dll", "libtiff-6.dll"}, Install: "`conda install -c conda-forge libtiff`"},
}

// cSources have vsnprintf, since libtiff's errors come as a format and its arguments.
var cSources = map[string]sharedlib.Source{
	"linux":   {Files: []string{"libc.so.6"}, SystemFirst: true},
	"darwin":  {Files: []string{"/usr/lib/libSystem.B.dylib"}},
	"windows": {Files: []string{"msvcrt.dll"}, SystemFirst: true},
}

// The last argument of SetField is variadic. Apple's arm64 looks for
// it on the stack, past the eight registers, so it is passed there as well.
var c struct {
	Open            func(name, mode string, client, read, write, seek, closer, size, mapper, unmapper uintptr) uintptr `symbol:"TIFFClientOpen"`
	Close           func(tiff uintptr)                                                                                 `symbol:"TIFFClose"`
	SetField        func(tiff uintptr, tag uint32, value, _, _, _, _, _, again uintptr) int32                          `symbol:"TIFFSetField"`
	MoveTo          func(tiff uintptr, position uint64) int32                                                          `symbol:"TIFFSetSubDirectory"`
	ReadStrip       func(tiff uintptr, index uint32, dst *byte, size int) int                                          `symbol:"TIFFReadEncodedStrip"`
	ReadTile        func(tiff uintptr, index uint32, dst *byte, size int) int                                          `symbol:"TIFFReadEncodedTile"`
	HasCodec        func(compression uint16) int32                                                                     `symbol:"TIFFIsCODECConfigured"`
	OnWarning       func(handler uintptr) uintptr                                                                      `symbol:"TIFFSetWarningHandler"`
	OnError         func(handler uintptr) uintptr                                                                      `symbol:"TIFFSetErrorHandler"`
	OnClientError   func(handler uintptr) uintptr                                                                      `symbol:"TIFFSetErrorHandlerExt"`
	OnClientWarning func(handler uintptr) uintptr                                                                      `symbol:"TIFFSetWarningHandlerExt"`
}

var libc struct {
	Format func(dst *byte, size int, format, arguments uintptr) int32 `symbol:"vsnprintf _vsnprintf"`
}

// callbacks let libtiff read through an openFile.
var callbacks struct{ read, seek, size, nothing uintptr }

// files has each openFile under the number that libtiff knows it by.
var files sync.Map

func fileOf(client uintptr) *openFile {
	value, _ := files.Load(client)
	f, _ := value.(*openFile)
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
	complain := purego.NewCallback(keepComplaint)
	c.OnClientError(complain)
	c.OnClientWarning(complain)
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

// harmless matches the warnings about a JPEG that is unusual, and sound.
var harmless = regexp.MustCompile(`strip size exceeds expected|progressive mode|old-style JPEG`)

func keepComplaint(client, _, format, arguments uintptr) uintptr {
	buffer := make([]byte, 256)
	libc.Format(&buffer[0], len(buffer)-1, format, arguments)
	if f, text := fileOf(client), sharedlib.String(&buffer[0]); f != nil && !harmless.MatchString(text) {
		f.complaint = text
	}
	return 0
}
