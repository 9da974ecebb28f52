package libhdf5

import (
	"cmp"
	"errors"
	"runtime"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/sharedlib"
)

// Releases before 1.10, whose ids are narrower, are left out.
var sources = map[string]sharedlib.Source{
	"linux": {
		Files: []string{
			"libhdf5.so.320", "libhdf5.so.310", "libhdf5.so.200", "libhdf5.so.103",
			"libhdf5_serial.so.320", "libhdf5_serial.so.310", "libhdf5_serial.so.103",
		},
		Install: "sudo apt-get install hdf5-tools (or sudo dnf install hdf5)",
	},
	"darwin":  {Files: []string{"/opt/homebrew/lib/libhdf5.dylib", "/usr/local/lib/libhdf5.dylib", "libhdf5.dylib"}, Install: "brew install hdf5"},
	"windows": {Files: []string{"hdf5.dll"}, Install: "conda install -c conda-forge hdf5"},
}

// id names an object of the library. It is negative after a failure, and zero for the default.
type id int64

var c struct {
	start       func() int32
	printErrors func(stack id, printer, data uintptr) int32
	walkErrors  func(stack id, direction int32, visit, data uintptr) int32
	release     func(object id) int32

	openFile    func(path string, flags uint32, access id) id
	fileName    func(object id, dst *byte, size int) int
	visitLinks  func(group id, index, order int32, visit, data uintptr) int32
	openDataset func(file id, path string, access id) id

	spaceOf     func(dataset id) id
	typeOf      func(dataset id) id
	settingsOf  func(dataset id) id
	offsetOf    func(dataset id) int64
	storageSize func(dataset id) int64
	read        func(dataset, as, memory, selection, transfer id, dst *byte) int32
	chunkSize   func(dataset id, corner *int, size *int64) int32
	readChunk   func(dataset, transfer id, corner *int, skipped *uint32, dst *byte) int32

	newSpace  func(rank int32, shape, most *int) id
	spaceKind func(space id) int32
	shape     func(space id, shape, most *int) int32
	selectBox func(space id, operation int32, start, stride, count, block *int) int32

	class      func(t id) int32
	hasClass   func(t id, class int32) int32
	size       func(t id) int
	sign       func(t id) int32
	equal      func(a, b id) int32
	native     func(t id, direction int32) id
	copyType   func(t id) id
	setOrder   func(t id, order int32) int32
	members    func(t id) int32
	memberAt   func(t id, name string) int32
	memberType func(t id, member uint32) id

	layout        func(settings id) int32
	chunk         func(settings id, rank int32, shape *int) int32
	externalFiles func(settings id) int32
	filters       func(settings id) int32
	filter        func(settings id, index uint32, flags *uint32, values *int, _ uintptr, nameSize int, name *byte, _ uintptr) int32
	hasFilter     func(filter int32) int32
	virtualCount  func(settings id, count *int) int32
	virtualFile   func(settings id, index int, dst *byte, size int) int
}

// mu guards the library, most builds of which are not safe for threads, and visited.
var mu sync.Mutex

// visited collects the text that the callbacks are shown.
var visited []string

var callbacks struct{ link, failure uintptr }

// errorRecord is H5E_error2_t.
type errorRecord struct {
	_           [6]uint64 // its class and codes, and its place in the library's source
	description *byte
}

var load = sync.OnceValue(func() error {
	lib, err := sharedlib.Open("libhdf5", sources)
	if err != nil {
		return err
	}
	sharedlib.Bind(lib, &c.start, "H5open")
	sharedlib.Bind(lib, &c.printErrors, "H5Eset_auto2")
	sharedlib.Bind(lib, &c.walkErrors, "H5Ewalk2")
	sharedlib.Bind(lib, &c.release, "H5Idec_ref")
	sharedlib.Bind(lib, &c.openFile, "H5Fopen")
	sharedlib.Bind(lib, &c.fileName, "H5Fget_name")
	sharedlib.Bind(lib, &c.visitLinks, "H5Lvisit2", "H5Lvisit")
	sharedlib.Bind(lib, &c.openDataset, "H5Dopen2")
	sharedlib.Bind(lib, &c.spaceOf, "H5Dget_space")
	sharedlib.Bind(lib, &c.typeOf, "H5Dget_type")
	sharedlib.Bind(lib, &c.settingsOf, "H5Dget_create_plist")
	sharedlib.Bind(lib, &c.offsetOf, "H5Dget_offset")
	sharedlib.Bind(lib, &c.storageSize, "H5Dget_storage_size")
	sharedlib.Bind(lib, &c.read, "H5Dread")
	sharedlib.Bind(lib, &c.chunkSize, "H5Dget_chunk_storage_size")
	sharedlib.Bind(lib, &c.readChunk, "H5Dread_chunk1", "H5Dread_chunk")
	sharedlib.Bind(lib, &c.newSpace, "H5Screate_simple")
	sharedlib.Bind(lib, &c.spaceKind, "H5Sget_simple_extent_type")
	sharedlib.Bind(lib, &c.shape, "H5Sget_simple_extent_dims")
	sharedlib.Bind(lib, &c.selectBox, "H5Sselect_hyperslab")
	sharedlib.Bind(lib, &c.class, "H5Tget_class")
	sharedlib.Bind(lib, &c.hasClass, "H5Tdetect_class")
	sharedlib.Bind(lib, &c.size, "H5Tget_size")
	sharedlib.Bind(lib, &c.sign, "H5Tget_sign")
	sharedlib.Bind(lib, &c.equal, "H5Tequal")
	sharedlib.Bind(lib, &c.native, "H5Tget_native_type")
	sharedlib.Bind(lib, &c.copyType, "H5Tcopy")
	sharedlib.Bind(lib, &c.setOrder, "H5Tset_order")
	sharedlib.Bind(lib, &c.members, "H5Tget_nmembers")
	sharedlib.Bind(lib, &c.memberAt, "H5Tget_member_index")
	sharedlib.Bind(lib, &c.memberType, "H5Tget_member_type")
	sharedlib.Bind(lib, &c.layout, "H5Pget_layout")
	sharedlib.Bind(lib, &c.chunk, "H5Pget_chunk")
	sharedlib.Bind(lib, &c.externalFiles, "H5Pget_external_count")
	sharedlib.Bind(lib, &c.filters, "H5Pget_nfilters")
	sharedlib.Bind(lib, &c.filter, "H5Pget_filter2")
	sharedlib.Bind(lib, &c.hasFilter, "H5Zfilter_avail")
	sharedlib.Bind(lib, &c.virtualCount, "H5Pget_virtual_count")
	sharedlib.Bind(lib, &c.virtualFile, "H5Pget_virtual_filename")
	if err := lib.Err(); err != nil {
		return err
	}
	callbacks.link = purego.NewCallback(func(_ id, name *byte) uintptr {
		visited = append(visited, sharedlib.String(name))
		return 0
	})
	callbacks.failure = purego.NewCallback(func(_ uint32, record *errorRecord) uintptr {
		visited = append(visited, sharedlib.String(record.description))
		return 0
	})
	// Debian's plugin for h5py's LZF needs this library, and does not name it. Other files do without.
	_, _ = sharedlib.Open("liblzf", map[string]sharedlib.Source{"linux": {Files: []string{"liblzf.so.1"}}})
	c.start()
	return nil
})

// enter takes the library until leave is called. It keeps to one thread,
// since each thread has errors of its own, and prints them unless told not to.
func enter() (leave func()) {
	mu.Lock()
	runtime.LockOSThread()
	c.printErrors(0, 0, 0)
	return func() {
		runtime.UnlockOSThread()
		mu.Unlock()
	}
}

// failure returns the deepest cause of the call that has just failed.
func failure() error {
	const fromDeepest = 0
	visited = nil
	c.walkErrors(0, fromDeepest, callbacks.failure, 0)
	return errors.New(cmp.Or(cmp.Or(visited...), "libhdf5 gives no reason"))
}

// text returns the string that a call of the library writes.
func text(write func(dst *byte, size int) int) string {
	dst := make([]byte, 4096)
	write(&dst[0], len(dst)-1)
	return sharedlib.String(&dst[0])
}
