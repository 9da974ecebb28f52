package serve

import (
	"math"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// protocol changes with the meaning of any frame. python/src/clfleet/_protocol.py is the other end.
const protocol = 3

// An order is the head of a frame from Python. One with a new ID starts a request,
// which ends with the reply "done" or "error". Paths are bytes, since they need not be UTF-8.
type order struct {
	Op string `json:"op"`
	ID int64  `json:"id"`

	Folder  []byte  `json:"folder"` // Python's working folder, where a path may need it
	Path    []byte  `json:"path"`   // of a job file, or of a folder to save to
	Job     string  `json:"job"`    // a job file's text
	Program int64   `json:"program"`
	Options options `json:"options"`
	Values  []value `json:"values"`
	Run     string  `json:"run"`
	Size    int64   `json:"size"`
	Idle    seconds `json:"idle"` // after which a watch ends

	Progress  bool `json:"progress"` // Python shows it
	Taken     bool `json:"taken"`    // Python waits to hear that the values have been read
	Pickled   bool `json:"pickled"`  // the body has the program to load
	Overwrite bool `json:"overwrite"`
	Failed    bool `json:"failed"` // only those jobs are replayed
}

// options are those of Program.options.
type options struct {
	Transient *bool          `json:"transient"`
	Queue     string         `json:"queue"`
	Priority  string         `json:"priority"`
	Timeout   seconds        `json:"timeout"`
	ID        string         `json:"id"`
	Profile   bool           `json:"profile"`
	Alone     bool           `json:"alone"`
	Sanitize  bool           `json:"sanitize"`
	InPlace   *bool          `json:"in_place"`
	Out       []byte         `json:"out"`
	Tile      map[string]int `json:"tile"`
}

type seconds float64

func (s seconds) duration() time.Duration {
	return time.Duration(math.Ceil(min(float64(s)*float64(time.Second), 1<<62)))
}

// A value is what a name was given. It has one of the last four fields.
type value struct {
	Name string `json:"name"`
	Mode string `json:"mode"` // set, each, grid, or rows for a column of a table

	Text   []byte  `json:"text"`
	Cells  []byte  `json:"cells"` // each ends with NUL
	Array  *array  `json:"array"`
	Arrays []array `json:"arrays"`
}

// An array has its bytes at an Offset of the frame's body or of a Memory, unless they have to be pulled.
type array struct {
	Descr string `json:"descr"`
	Shape []int  `json:"shape"`
	Size  int64  `json:"size"`

	Memory int64 `json:"memory"` // the ID of the request that made it
	Offset int64 `json:"offset"`
	Pull   int   `json:"pull"` // counts a request's pulled arrays from 1
	Chunk  int64 `json:"chunk"`

	// File has the array at Key, so that it may not have to be pulled.
	File []byte `json:"file"`
	Key  []byte `json:"key"`
}

// A reply is the head of a frame to Python. One with no ID is for no request.
type reply struct {
	Op string `json:"op"`
	ID int64  `json:"id"`

	Text string `json:"text,omitempty"`
	Code string `json:"code,omitempty"` // of a failure
	Exit int    `json:"exit,omitempty"` // the code that the command would have for an error

	// These say which jobs, or which items of an array, the reply is about.
	First int64 `json:"first"`
	Count int64 `json:"count"`
	Jobs  int64 `json:"jobs"`
	// Single says that there is one job, whose arrays have no axis for the jobs.
	Single bool     `json:"single,omitempty"`
	Arrays []output `json:"arrays,omitempty"` // in the body
	Table  string   `json:"table,omitempty"`
	Worker string   `json:"worker,omitempty"`
	Device string   `json:"device,omitempty"`

	Pull   int     `json:"pull,omitempty"`
	Memory *mapped `json:"memory,omitempty"`

	Protocol    int          `json:"protocol,omitempty"`
	MemoryLimit int64        `json:"memory_limit,omitempty"` // of the child, and so of Python
	Inputs      []string     `json:"inputs,omitempty"`
	Params      []string     `json:"params,omitempty"`
	Run         string       `json:"run,omitempty"`
	Status      *jobs.Status `json:"status,omitempty"`
	Profile     string       `json:"profile,omitempty"`
}

// An output describes an array of a reply.
type output struct {
	Name  string `json:"name"`
	Descr string `json:"descr"`
	Shape []int  `json:"shape"` // of one job
	// Listed says that the jobs' shapes depend on their data, and Texts that the bytes are cells which end with NUL.
	Listed bool `json:"listed,omitempty"`
	Texts  bool `json:"texts,omitempty"`
	// Memory has the bytes in place of the body, until Python says that it has "copied" them.
	Memory *mapped `json:"memory,omitempty"`
}

// mapped is where Python finds shared memory.
type mapped struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
}
