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
	Start       func() int32                                               `symbol:"H5open"`
	PrintErrors func(stack id, printer, data uintptr) int32                `symbol:"H5Eset_auto2"`
	WalkErrors  func(stack id, direction int32, visit, data uintptr) int32 `symbol:"H5Ewalk2"`
	Release     func(object id) int32                                      `symbol:"H5Idec_ref"`

	OpenFile    func(path string, flags uint32, access id) id                 `symbol:"H5Fopen"`
	FileName    func(object id, dst *byte, size int) int                      `symbol:"H5Fget_name"`
	VisitLinks  func(group id, index, order int32, visit, data uintptr) int32 `symbol:"H5Lvisit2 H5Lvisit"`
	OpenDataset func(file id, path string, access id) id                      `symbol:"H5Dopen2"`

	SpaceOf     func(dataset id) id                                                       `symbol:"H5Dget_space"`
	TypeOf      func(dataset id) id                                                       `symbol:"H5Dget_type"`
	SettingsOf  func(dataset id) id                                                       `symbol:"H5Dget_create_plist"`
	OffsetOf    func(dataset id) int64                                                    `symbol:"H5Dget_offset"`
	StorageSize func(dataset id) int64                                                    `symbol:"H5Dget_storage_size"`
	Read        func(dataset, as, memory, selection, transfer id, dst *byte) int32        `symbol:"H5Dread"`
	ChunkSize   func(dataset id, corner *int, size *int64) int32                          `symbol:"H5Dget_chunk_storage_size"`
	ReadChunk   func(dataset, transfer id, corner *int, skipped *uint32, dst *byte) int32 `symbol:"H5Dread_chunk1 H5Dread_chunk"`

	NewSpace  func(rank int32, shape, most *int) id                                   `symbol:"H5Screate_simple"`
	SpaceKind func(space id) int32                                                    `symbol:"H5Sget_simple_extent_type"`
	Shape     func(space id, shape, most *int) int32                                  `symbol:"H5Sget_simple_extent_dims"`
	SelectBox func(space id, operation int32, start, stride, count, block *int) int32 `symbol:"H5Sselect_hyperslab"`

	Class      func(t id) int32               `symbol:"H5Tget_class"`
	HasClass   func(t id, class int32) int32  `symbol:"H5Tdetect_class"`
	Size       func(t id) int                 `symbol:"H5Tget_size"`
	Sign       func(t id) int32               `symbol:"H5Tget_sign"`
	Equal      func(a, b id) int32            `symbol:"H5Tequal"`
	Native     func(t id, direction int32) id `symbol:"H5Tget_native_type"`
	CopyType   func(t id) id                  `symbol:"H5Tcopy"`
	SetOrder   func(t id, order int32) int32  `symbol:"H5Tset_order"`
	Members    func(t id) int32               `symbol:"H5Tget_nmembers"`
	MemberAt   func(t id, name string) int32  `symbol:"H5Tget_member_index"`
	MemberType func(t id, member uint32) id   `symbol:"H5Tget_member_type"`

	Layout        func(settings id) int32                                                                                           `symbol:"H5Pget_layout"`
	Chunk         func(settings id, rank int32, shape *int) int32                                                                   `symbol:"H5Pget_chunk"`
	ExternalFiles func(settings id) int32                                                                                           `symbol:"H5Pget_external_count"`
	Filters       func(settings id) int32                                                                                           `symbol:"H5Pget_nfilters"`
	Filter        func(settings id, index uint32, flags *uint32, values *int, _ uintptr, nameSize int, name *byte, _ uintptr) int32 `symbol:"H5Pget_filter2"`
	HasFilter     func(filter int32) int32                                                                                          `symbol:"H5Zfilter_avail"`
	VirtualCount  func(settings id, count *int) int32                                                                               `symbol:"H5Pget_virtual_count"`
	VirtualFile   func(settings id, index int, dst *byte, size int) int                                                             `symbol:"H5Pget_virtual_filename"`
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
	if err := sharedlib.Load("libhdf5", sources, &c); err != nil {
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
	_ = sharedlib.Load("liblzf", map[string]sharedlib.Source{"linux": {Files: []string{"liblzf.so.1"}}}, &struct{}{})
	c.Start()
	return nil
})

// enter takes the library until leave is called. It keeps to one thread,
// since each thread has errors of its own, and prints them unless told not to.
func enter() (leave func()) {
	mu.Lock()
	runtime.LockOSThread()
	c.PrintErrors(0, 0, 0)
	return func() {
		runtime.UnlockOSThread()
		mu.Unlock()
	}
}

// failure returns the deepest cause of the call that has just failed.
func failure() error {
	const fromDeepest = 0
	visited = nil
	c.WalkErrors(0, fromDeepest, callbacks.failure, 0)
	return errors.New(cmp.Or(cmp.Or(visited...), "libhdf5 gives no reason"))
}

// text returns the string that a call of the library writes.
func text(write func(dst *byte, size int) int) string {
	dst := make([]byte, 4096)
	write(&dst[0], len(dst)-1)
	return sharedlib.String(&dst[0])
}
