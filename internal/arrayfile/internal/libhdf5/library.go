package libhdf5

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/sharedlib"
)

const withoutRoot = "`pip install 'clfleet[formats]'` or `conda install -c conda-forge hdf5`"

// Releases before 1.10, whose ids are narrower, are left out.
var sources = map[string]sharedlib.Source{
	"linux": {
		Files: []string{
			"libhdf5.so.320", "libhdf5.so.310", "libhdf5.so.200", "libhdf5.so.103",
			"libhdf5_serial.so.320", "libhdf5_serial.so.310", "libhdf5_serial.so.103",
		},
		Wheel:   "h5py.libs/libhdf5-*.so*",
		Install: withoutRoot + ", or as root `apt-get install hdf5-tools` or `dnf install hdf5`",
	},
	"darwin":  {Files: []string{"libhdf5.dylib"}, Wheel: "h5py/.dylibs/libhdf5.*.dylib", Install: withoutRoot + ", or `brew install hdf5`"},
	"windows": {Files: []string{"hdf5.dll"}, Install: "`conda install -c conda-forge hdf5`"},
}

// id names an object of the library. It is negative after a failure, and zero for the default.
type id int64

var c struct {
	Start       func() int32                                               `symbol:"H5open"`
	Version     func(major, minor, release *uint32) int32                  `symbol:"H5get_libversion"`
	PrintErrors func(stack id, printer, data uintptr) int32                `symbol:"H5Eset_auto2"`
	WalkErrors  func(stack id, direction int32, visit, data uintptr) int32 `symbol:"H5Ewalk2"`
	AddPlugins  func(folder string) int32                                  `symbol:"H5PLprepend"`
	Release     func(object id) int32                                      `symbol:"H5Idec_ref"`

	AccessClass *id                                        `symbol:"H5P_CLS_FILE_ACCESS_ID_g"`
	NewSettings func(class id) id                          `symbol:"H5Pcreate"`
	SetLocking  func(settings id, use, lenient bool) int32 `symbol:"H5Pset_file_locking" optional:"true"`

	OpenFile   func(path string, flags uint32, access id) id                               `symbol:"H5Fopen"`
	CacheImage func(file id, address, size *int64) int32                                   `symbol:"H5Fget_mdc_image_info"`
	OpenObject func(group id, path string, access id) id                                   `symbol:"H5Oopen"`
	KindOf     func(object id) int32                                                       `symbol:"H5Iget_type"`
	ObjectInfo func(object id, dst *[64]int64, fields uint32) int32                        `symbol:"H5Oget_info3 H5Oget_info2 H5Oget_info"`
	EachLink   func(group id, index, order int32, next *uint64, visit, data uintptr) int32 `symbol:"H5Literate2 H5Literate"`
	HasLink    func(group id, name string, access id) int32                                `symbol:"H5Lexists"`
	LinkInfo   func(group id, name string, dst *[16]int32, access id) int32                `symbol:"H5Lget_info2 H5Lget_info"`
	LinkValue  func(group id, name string, dst *byte, size int, access id) int32           `symbol:"H5Lget_val"`

	HasAttribute   func(object id, name string) int32         `symbol:"H5Aexists"`
	OpenAttribute  func(object id, name string, access id) id `symbol:"H5Aopen"`
	AttributeSpace func(attribute id) id                      `symbol:"H5Aget_space"`
	AttributeType  func(attribute id) id                      `symbol:"H5Aget_type"`
	ReadAttribute  func(attribute, as id, dst *byte) int32    `symbol:"H5Aread"`

	SpaceOf     func(dataset id) id                                                `symbol:"H5Dget_space"`
	TypeOf      func(dataset id) id                                                `symbol:"H5Dget_type"`
	SettingsOf  func(dataset id) id                                                `symbol:"H5Dget_create_plist"`
	OffsetOf    func(dataset id) int64                                             `symbol:"H5Dget_offset"`
	StorageSize func(dataset id) int64                                             `symbol:"H5Dget_storage_size"`
	Read        func(dataset, as, memory, selection, transfer id, dst *byte) int32 `symbol:"H5Dread"`

	NewSpace      func(rank int32, shape, most *int) id                                   `symbol:"H5Screate_simple"`
	SpaceKind     func(space id) int32                                                    `symbol:"H5Sget_simple_extent_type"`
	Shape         func(space id, shape, most *int) int32                                  `symbol:"H5Sget_simple_extent_dims"`
	Elements      func(space id) int64                                                    `symbol:"H5Sget_simple_extent_npoints"`
	SelectBox     func(space id, operation int32, start, stride, count, block *int) int32 `symbol:"H5Sselect_hyperslab"`
	SelectionKind func(space id) int32                                                    `symbol:"H5Sget_select_type"`
	Selected      func(space id) int                                                      `symbol:"H5Sget_select_npoints"`
	Bounds        func(space id, first, last *int) int32                                  `symbol:"H5Sget_select_bounds"`
	IsRegular     func(space id) int32                                                    `symbol:"H5Sis_regular_hyperslab"`
	Hyperslab     func(space id, start, stride, count, block *int) int32                  `symbol:"H5Sget_regular_hyperslab"`

	Class        func(t id) int32                                                        `symbol:"H5Tget_class"`
	Size         func(t id) int                                                          `symbol:"H5Tget_size"`
	Sign         func(t id) int32                                                        `symbol:"H5Tget_sign"`
	Order        func(t id) int32                                                        `symbol:"H5Tget_order"`
	Precision    func(t id) int                                                          `symbol:"H5Tget_precision"`
	FloatFields  func(t id, sign, exponentAt, exponent, mantissaAt, mantissa *int) int32 `symbol:"H5Tget_fields"`
	Bias         func(t id) int                                                          `symbol:"H5Tget_ebias"`
	Norm         func(t id) int32                                                        `symbol:"H5Tget_norm"`
	IsRagged     func(t id) int32                                                        `symbol:"H5Tis_variable_str"`
	Base         func(t id) id                                                           `symbol:"H5Tget_super"`
	ArrayShape   func(t id, shape *int) int32                                            `symbol:"H5Tget_array_dims2"`
	Members      func(t id) int32                                                        `symbol:"H5Tget_nmembers"`
	MemberAt     func(t id, name string) int32                                           `symbol:"H5Tget_member_index"`
	MemberName   func(t id, member uint32) *byte                                         `symbol:"H5Tget_member_name"`
	MemberOffset func(t id, member uint32) int                                           `symbol:"H5Tget_member_offset"`
	MemberType   func(t id, member uint32) id                                            `symbol:"H5Tget_member_type"`
	Native       func(t id, direction int32) id                                          `symbol:"H5Tget_native_type"`
	Double       *id                                                                     `symbol:"H5T_IEEE_F64LE_g"`
	Free         func(memory *byte) int32                                                `symbol:"H5free_memory"`

	Layout        func(settings id) int32                                                                                               `symbol:"H5Pget_layout"`
	Chunk         func(settings id, rank int32, shape *int) int32                                                                       `symbol:"H5Pget_chunk"`
	FillTime      func(settings id, when *int32) int32                                                                                  `symbol:"H5Pget_fill_time"`
	Fill          func(settings, as id, dst *byte) int32                                                                                `symbol:"H5Pget_fill_value"`
	ExternalFiles func(settings id) int32                                                                                               `symbol:"H5Pget_external_count"`
	ExternalFile  func(settings id, index uint32, nameSize int, name *byte, offset, size *int64) int32                                  `symbol:"H5Pget_external"`
	Filters       func(settings id) int32                                                                                               `symbol:"H5Pget_nfilters"`
	Filter        func(settings id, index uint32, flags *uint32, count *int, values *uint32, nameSize int, name *byte, _ uintptr) int32 `symbol:"H5Pget_filter2"`
	HasFilter     func(filter int32) int32                                                                                              `symbol:"H5Zfilter_avail"`
	VirtualCount  func(settings id, count *int) int32                                                                                   `symbol:"H5Pget_virtual_count"`
	VirtualFile   func(settings id, index int, dst *byte, size int) int                                                                 `symbol:"H5Pget_virtual_filename"`
	VirtualPath   func(settings id, index int, dst *byte, size int) int                                                                 `symbol:"H5Pget_virtual_dsetname"`
	VirtualFrom   func(settings id, index int) id                                                                                       `symbol:"H5Pget_virtual_srcspace"`
	VirtualTo     func(settings id, index int) id                                                                                       `symbol:"H5Pget_virtual_vspace"`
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
		return chunks.Unsupported("%v", err)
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
	if os.Getenv("HDF5_PLUGIN_PATH") == "" {
		// They go first, since an early release gives up at its own folder if that does not exist.
		for _, folder := range slices.Backward(sharedlib.InPackages("hdf5plugin/plugins")) {
			c.AddPlugins(folder)
		}
	}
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

// ErrOpen means that a file is marked as being written.
var ErrOpen = errors.New("its writer has not closed it, and does not use SWMR: it is still being written, or the writer was stopped")

// failure explains the call that has just failed.
func failure() error {
	const fromDeepest = 0
	visited = nil
	c.WalkErrors(0, fromDeepest, callbacks.failure, 0)
	cause := cmp.Or(cmp.Or(visited...), "libhdf5 gives no reason")
	says := func(words string) bool { return strings.Contains(strings.Join(visited, "\n"), words) }
	switch {
	case says("unable to lock") || says("file locking disabled"):
		return fmt.Errorf("it is locked by its writer, or its file system has no locks; wait until it is written, or else set HDF5_USE_FILE_LOCKING=FALSE (%s)", cause)
	case says("already open for write"):
		return ErrOpen
	case says("bad version number for") || says("bad superblock version"):
		var major, minor, release uint32
		c.Version(&major, &minor, &release)
		return chunks.Unsupported("libhdf5 %d.%d.%d is too old for it; install a later one with conda, or put it in LD_LIBRARY_PATH (%s)", major, minor, release, cause)
	}
	return fmt.Errorf("truncated or damaged: %s", cause)
}

const maxName = 4096

// text returns the string that a call of the library writes.
func text(write func(dst *byte, size int) int) string {
	dst := make([]byte, maxName)
	write(&dst[0], len(dst)-1)
	return sharedlib.String(&dst[0])
}
