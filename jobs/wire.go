package jobs

import (
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// These are the heads of all stored records. They are a stored format: a
// change that an older release would misread needs a new store.Format.

// root makes a run exist. Its body holds the data of Columns.
type root struct {
	ID      string       `msgpack:"id"`
	Key     store.Key    `msgpack:"key"`
	Graph   *graph.Graph `msgpack:"graph"`
	Jobs    int64        `msgpack:"jobs"` // 0 for an open run, whose jobs come in segments
	Columns []column     `msgpack:"columns"`

	Queue    string        `msgpack:"queue"`
	Priority Priority      `msgpack:"priority"`
	Timeout  time.Duration `msgpack:"timeout"`
	Profile  bool          `msgpack:"profile,omitempty"`
	Alone    bool          `msgpack:"alone,omitempty"`
	Meta     []byte        `msgpack:"meta,omitempty"`

	Hash        string `msgpack:"hash"` // of the content, to tell a repeated submit from a conflict
	Trace       string `msgpack:"trace,omitempty"`
	ReplayOf    string `msgpack:"replay_of,omitempty"`
	Merged      bool   `msgpack:"merged,omitempty"`       // began with the original's results
	OwnTrace    bool   `msgpack:"own_trace,omitempty"`    // the trace has no parent, and goes with the run
	OutputBytes int64  `msgpack:"output_bytes,omitempty"` // expected
}

func (r *root) lane() store.Lane {
	return store.Lane{Queue: r.Queue, Priority: string(r.Priority), Key: r.Key}
}

// column gives one name's values. Job j, counted from the first of its root or
// segment, takes item j / Repeat % Len.
type column struct {
	Name   string `msgpack:"n"`
	Len    int64  `msgpack:"l"`
	Repeat int64  `msgpack:"r"`
	Swept  bool   `msgpack:"w,omitempty"`
	Offset int64  `msgpack:"o,omitempty"` // of its items in the body
	Hash   string `msgpack:"h,omitempty"` // SHA-256 of them, in a root

	// A param with bounds counts up from From, or is evenly spaced where they
	// are floats. One without has its values in the body.
	From *graph.Value `msgpack:"a,omitempty"`
	To   *graph.Value `msgpack:"b,omitempty"`

	// An input has its arrays in the body, back to back.
	Stacks []stack `msgpack:"s,omitempty"`
}

// stack is consecutive arrays of one type and shape.
type stack struct {
	Count int64       `msgpack:"c"`
	Like  graph.Array `msgpack:"a"`
}

// ticket asks a worker for the outcome of the jobs that its subject names. One
// that adds a segment to an open run has Columns, and their data as its body.
type ticket struct {
	Run     string   `msgpack:"run"`
	Segment int64    `msgpack:"segment,omitempty"` // in an open run, the first job of the segment with the values
	Columns []column `msgpack:"columns,omitempty"`
	Hint    Hint     `msgpack:"hint,omitempty"`
}

// Hint is what the worker that cut a batch knew, for one that has yet to learn it.
type Hint struct {
	Cost  float64 `msgpack:"cost"`  // seconds a job
	Fleet int     `msgpack:"fleet"` // see Claim.Fleet
}

// outcome is what became of a ticket: Children or Parts, never both. Its body
// is each part's outputs in turn.
type outcome struct {
	Children []store.Range   `msgpack:"children,omitempty"`
	Hint     Hint            `msgpack:"hint,omitempty"` // for the tickets of Children
	Parts    []part          `msgpack:"parts,omitempty"`
	Worker   string          `msgpack:"worker,omitempty"`
	Device   string          `msgpack:"device,omitempty"`
	Printf   string          `msgpack:"printf,omitempty"`
	Notes    []string        `msgpack:"notes,omitempty"`
	Profile  *opencl.Profile `msgpack:"profile,omitempty"`
}

// part is consecutive jobs that failed alike, or whose outputs have the same shapes.
type part struct {
	Count   int64         `msgpack:"c"`
	Failure *fault        `msgpack:"f,omitempty"`
	Outputs []graph.Array `msgpack:"o,omitempty"`
}

// fault is a Failure. On a run's halt subject it is that of all unfinished jobs.
type fault struct {
	Code    string `msgpack:"code"`
	Message string `msgpack:"message"`
}

// hold is an unfinished run's claim on storage, and its writer's sign of life.
type hold struct {
	ID    string    `msgpack:"id"`
	Key   store.Key `msgpack:"key"`
	State holdState `msgpack:"state"`
	Need  int64     `msgpack:"need"` // bytes that are still to be written
}

type holdState string

const (
	writing holdState = "writing"
	stored  holdState = "stored"
	doomed  holdState = "doomed" // a tombstone: all records of the key are to go
)

// receipt says that a run's results were fetched, so that it may be deleted.
type receipt struct {
	ID    string    `msgpack:"id"`
	Key   store.Key `msgpack:"key"`
	Bytes int64     `msgpack:"bytes"`
}

// tally sums a run's outcomes up to a sequence. It is stored as a checkpoint.
type tally struct {
	Seq       uint64    `msgpack:"seq"`
	Covered   coverage  `msgpack:"covered"`
	Done      int64     `msgpack:"done"`
	Failed    int64     `msgpack:"failed"`
	Cancelled int64     `msgpack:"cancelled"`
	Bytes     int64     `msgpack:"bytes"` // of results
	Started   time.Time `msgpack:"started"`
	Updated   time.Time `msgpack:"updated"`
}
