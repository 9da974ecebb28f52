package runstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/tiling"
)

// These are the heads of all stored records. They are a stored format: a
// change that an older release would misread needs a new records.Format.

// Root makes a run exist. Its body holds the data of Columns.
type Root struct {
	ID      string         `msgpack:"id"`
	Key     records.Key    `msgpack:"key"`
	Graph   *graph.Graph   `msgpack:"graph"`
	Jobs    int64          `msgpack:"jobs"` // 0 for an open run, whose jobs come in segments
	Columns []table.Column `msgpack:"columns"`
	Carried []table.Column `msgpack:"carried,omitempty"`
	Groups  []Groups       `msgpack:"groups,omitempty"`
	Base    string         `msgpack:"base,omitempty"` // the real path of the folder where files were named
	// An update runs Only some of its CommandJobs. Columns have the values of all, and Jobs counts the former.
	Only        *table.Subset `msgpack:"only,omitempty"`
	CommandJobs int64         `msgpack:"command_jobs,omitempty"`
	// With Tiles, the jobs are those. Only also leaves out the numbers that no tile has.
	Tiles *tiling.Tiling `msgpack:"tiles,omitempty"`

	Queue    string        `msgpack:"queue"`
	Priority string        `msgpack:"priority"`
	Timeout  time.Duration `msgpack:"timeout"`
	Profile  bool          `msgpack:"profile,omitempty"`
	Alone    bool          `msgpack:"alone,omitempty"`
	Meta     []byte        `msgpack:"meta,omitempty"`
	// Format3Origins is read only by Upgrade.
	Format3Origins map[string]string `msgpack:"origins,omitempty"`

	Hash        string `msgpack:"hash"` // of the content, to tell a repeated submit from a conflict
	Trace       string `msgpack:"trace,omitempty"`
	ReplayOf    string `msgpack:"replay_of,omitempty"`
	Merged      bool   `msgpack:"merged,omitempty"`       // began with the original's results
	OwnTrace    bool   `msgpack:"own_trace,omitempty"`    // the trace has no parent, and goes with the run
	OutputBytes int64  `msgpack:"output_bytes,omitempty"` // expected

	// Fed is only in format 3: see fed.go.
	Fed bool `msgpack:"fed,omitempty"`
	// ForFiles asks workers to store outputs as PNG files and Zarr chunks. It is no part of Hash.
	ForFiles bool `msgpack:"for_files,omitempty"`

	// Spooled says that the run was given its room in the spool, and not in the broker. It is no part of Hash.
	Spooled bool `msgpack:"spooled,omitempty"`

	Transient bool  `msgpack:"transient,omitempty"` // as its key says too
	Place     Place `msgpack:"place,omitempty"`
}

// Groups is the rows of the reductions whose graph.Grouping has By, and this Key.
type Groups struct {
	Key  string      `msgpack:"key"`
	Axis reduce.Axis `msgpack:"axis"`
}

// Place is what a run in place has beyond the ranges of files in its body.
type Place struct {
	Folder string `msgpack:"folder,omitempty"` // the output folder, where workers write results
	// With these, a later command of the same user knows that it gave the paths itself.
	FolderProof string `msgpack:"folder_proof,omitempty"`
	InputsProof string `msgpack:"inputs_proof,omitempty"`
}

// IsZero lets a root that is not in place be stored without a Place.
func (p Place) IsZero() bool { return p == Place{} }

// Lane is where the run's tickets start.
func (r *Root) Lane() records.Lane {
	return records.Lane{Queue: r.Queue, Priority: r.Priority, Key: r.Key}
}

// Numbered is how many jobs the run's command has.
func (r *Root) Numbered() int64 { return cmp.Or(r.CommandJobs, r.Jobs) }

// Axes has the rows of its Groups, and of a reduction over each name that the run sweeps by itself.
func (r *Root) Axes() reduce.Axes { return AxesOf(r.Columns, r.Groups, r.Numbered()) }

// AxesOf is Root.Axes for the columns and groups of so many jobs.
func AxesOf(columns []table.Column, groups []Groups, jobs int64) reduce.Axes {
	axes := reduce.Axes{}
	for _, g := range groups {
		axes[g.Key] = g.Axis
	}
	swept := slices.DeleteFunc(slices.Clone(columns), func(c table.Column) bool { return !c.Swept || c.Len < 1 })
	tiles := jobs // so many in a row have the same values
	for _, c := range swept {
		tiles = min(tiles, c.Repeat)
	}
	for _, c := range swept {
		alongside := func(other table.Column) bool {
			return other.Name != c.Name && other.Repeat == c.Repeat && other.Len == c.Len && c.Len > 1
		}
		if period := c.Repeat * c.Len; tiles > 0 && !slices.ContainsFunc(swept, alongside) {
			axes[c.Name] = reduce.NewAxis(reduce.Distinct(jobs/period, period), reduce.Distinct(c.Repeat/tiles, tiles))
		}
	}
	return axes
}

// Ticket asks a worker for the outcome of the jobs that its subject names. One
// that adds a segment to an open run has Columns, and their data as its body.
type Ticket struct {
	Run      string         `msgpack:"run"`
	Segment  int64          `msgpack:"segment,omitempty"` // in an open run, the first job of the segment with the values
	Columns  []table.Column `msgpack:"columns,omitempty"`
	Hint     Hint           `msgpack:"hint,omitempty"`
	Refusals []Refusal      `msgpack:"refusals,omitempty"` // on a reroute
}

// Refusal is why one class of device cannot run a ticket's jobs.
type Refusal struct {
	Class  string `msgpack:"kind"`
	Device string `msgpack:"device"`
	Fault  Fault  `msgpack:"fault"`
	// Through is the last job that it holds for: records.MaxJobs for every job of the run.
	Through int64 `msgpack:"through"`
}

// Hint is what the worker that cut a batch knew, for one that has yet to learn it.
type Hint struct {
	Cost  float64 `msgpack:"cost"`  // seconds a job
	Fleet int     `msgpack:"fleet"` // the batches that workers held or asked for
	// Suspect says that some job beside its own has broken a batch. It runs alone, so that no other is split for its fault.
	Suspect bool `msgpack:"suspect,omitempty"`
}

// Outcome is what became of a ticket: Children or Parts, never both. Its body
// is each part's outputs in turn, and then the reductions of all that succeeded.
type Outcome struct {
	Children []records.Range `msgpack:"children,omitempty"`
	Hint     Hint            `msgpack:"hint,omitempty"` // for the tickets of Children
	Parts    []Part          `msgpack:"parts,omitempty"`
	Reduced  int64           `msgpack:"reduced,omitempty"` // bytes
	// Partial names reductions that lie apart. They are deleted once a later outcome Replaces them with
	// its own, which then have their jobs too. Freed is the bytes that go so.
	Partial  string          `msgpack:"partial,omitempty"`
	Replaces []string        `msgpack:"replaces,omitempty"`
	Freed    int64           `msgpack:"freed,omitempty"`
	Worker   string          `msgpack:"worker,omitempty"`
	Device   string          `msgpack:"device,omitempty"`
	Printf   string          `msgpack:"printf,omitempty"`
	Notes    []string        `msgpack:"notes,omitempty"`
	Profile  *opencl.Profile `msgpack:"profile,omitempty"`
}

// Part is consecutive jobs that failed alike, or whose outputs have the same shapes.
type Part struct {
	Count   int64         `msgpack:"c"`
	Failure *Fault        `msgpack:"f,omitempty"`
	Outputs []graph.Array `msgpack:"o,omitempty"`
}

// Fault is a failure. On a run's abort subject it is that of all unfinished jobs.
type Fault struct {
	Code    string `msgpack:"code"`
	Message string `msgpack:"message"`
}

// FaultOf returns a failure as it is stored, or nil for nil.
func FaultOf(f *executor.Failure) *Fault {
	if f == nil {
		return nil
	}
	return &Fault{string(f.Code), f.Message}
}

// Failure is the inverse of FaultOf.
func (f *Fault) Failure() *executor.Failure {
	if f == nil {
		return nil
	}
	return &executor.Failure{Code: executor.Code(f.Code), Message: f.Message}
}

// reservation is an unfinished run's claim on storage, and its writer's sign of life.
type reservation struct {
	ID    string           `msgpack:"id"`
	Key   records.Key      `msgpack:"key"`
	State reservationState `msgpack:"state"`
	Need  int64            `msgpack:"need"`            // bytes that are still to be written
	Trace string           `msgpack:"trace,omitempty"` // on a tombstone, the run's own trace, which late spans add to
}

type reservationState string

const (
	writing   reservationState = "writing"
	stored    reservationState = "stored"
	tombstone reservationState = "doomed" // all records of the key are to go
)

// fetchedMarker says that a run's results were fetched, so that it may be deleted.
type fetchedMarker struct {
	ID    string      `msgpack:"id"`
	Key   records.Key `msgpack:"key"`
	Bytes int64       `msgpack:"bytes"`
}

// sharedInput says which runs use one stored copy of an input, which has a key of its own.
type sharedInput struct {
	Key   records.Key   `msgpack:"key"`
	Users []records.Key `msgpack:"users"` // with none left, the copy is being removed
}

// Progress sums a run's outcomes up to a sequence. It is stored as a checkpoint.
type Progress struct {
	Seq       uint64       `msgpack:"seq"`
	SeqTime   time.Time    `msgpack:"seq_time,omitempty"` // of the record at Seq
	Records   int64        `msgpack:"records,omitempty"`  // counted so far
	Covered   Coverage     `msgpack:"covered"`
	Done      int64        `msgpack:"done"`
	Failed    int64        `msgpack:"failed"`
	Cancelled int64        `msgpack:"cancelled"`
	Bytes     int64        `msgpack:"bytes"` // of results
	Started   time.Time    `msgpack:"started"`
	Updated   time.Time    `msgpack:"updated"`
	Samples   []RateSample `msgpack:"marks,omitempty"` // the latest, oldest first
}

// RateSample is how many of a run's jobs had run by a time.
type RateSample struct {
	Time time.Time `msgpack:"t"`
	Jobs int64     `msgpack:"j"`
}

// Device says that a device serves, for as long as it is written again.
type Device struct {
	Class  string      `msgpack:"kind"`
	Queues []string    `msgpack:"queues"`
	Key    records.Key `msgpack:"key"` // of the one run that it serves, or records.Any

	// These name it once it is lost.
	Worker string `msgpack:"worker,omitempty"`
	Name   string `msgpack:"name,omitempty"`
	// Renewed is when the record was written, by the broker's clock.
	Renewed time.Time `msgpack:"-"`
}

// ResetAnswer is a worker's answer on records.Reset.
type ResetAnswer struct {
	Reports []opencl.ResetReport `msgpack:"reports"`
	Error   string               `msgpack:"error,omitempty"`
}
