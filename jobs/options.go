package jobs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Priority orders the runs of a queue. Runs of one priority share the fleet.
type Priority string

// The priorities.
const (
	High   Priority = "high"
	Normal Priority = "normal"
	Low    Priority = "low"
)

// What the zero Options stand for.
const (
	DefaultQueue   = "default"
	DefaultTimeout = time.Hour
)

// SanitizeQueue holds the runs that are for Oclgrind. No worker serves it, so
// such a run is done by the program that waits for it, and by nobody else.
const SanitizeQueue = "clfleet-sanitize"

// Options say how a run is to be run.
type Options struct {
	ID       string // made up when empty; the same id and content twice make one run
	Queue    string
	Priority Priority
	Timeout  time.Duration // for each job, without compiling
	Profile  bool          // time every step on the device
	Alone    bool          // give each job launches and arrays of its own
	Meta     []byte        // the caller's own, stored with the run
	// Tile has the size of a tile, without its halo, along some of the dimensions that the graph lets be cut.
	// The others stay whole. Without any, the sizes follow from the arrays' shapes and chunks.
	Tile map[string]int

	// Transient keeps the run's jobs and results in memory. Jobs still run again when
	// a worker dies, but the run ends with its Client or the broker. Each result can
	// be read once, through the Run that was returned, and there is no replay.
	Transient bool
	// Placement is for inputs from Files or a PartedSource, and for results.
	Placement Placement
	// Folder is where a run in place has its large results. Without one they go to the store.
	Folder string
	// Detached says that nobody will wait for a run in place. Submit then waits until its files are 2.5 s old,
	// so that workers whose mounts keep times to a second can trust them without asking this program.
	Detached bool
	// ForFiles says that results are to become files. Workers then store a large .png or .zarr
	// output compressed, as Output.PNG and Output.Chunk give it. Its elements take longer to read.
	ForFiles bool
}

func (o Options) withDefaults() Options {
	if o.ID == "" {
		o.ID = NewID()
	}
	o.Queue, o.Priority, o.Timeout = cmp.Or(o.Queue, DefaultQueue), cmp.Or(o.Priority, Normal), cmp.Or(o.Timeout, DefaultTimeout)
	return o
}

func (o Options) check() error {
	if !slices.Contains(runstore.Priorities, string(o.Priority)) {
		return &InvalidError{fmt.Errorf("the priority %q is not high, normal or low", o.Priority)}
	}
	if o.Timeout <= 0 {
		return &InvalidError{errors.New("the timeout must be positive")}
	}
	if o.Placement < Copy || o.Placement > InPlaceIfReached {
		return &InvalidError{fmt.Errorf("%d is not a placement", o.Placement)}
	}
	if o.Folder != "" && (o.Placement == Copy || o.Transient) {
		return &InvalidError{errors.New("only a stored run in place has a Folder for its results")}
	}
	return errors.Join(ValidID(o.ID), ValidQueue(o.Queue))
}

// NewID returns a run id that sorts by time.
func NewID() string {
	return time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:6])
}

// ValidID returns an error unless id can name a run, and so a subject and a folder.
func ValidID(id string) error {
	if err := runstore.CheckID(id); err != nil {
		return &InvalidError{err}
	}
	return nil
}

// ValidQueue returns an error unless name can name a queue.
func ValidQueue(name string) error {
	if !records.ValidToken(name) {
		return &InvalidError{fmt.Errorf("the queue name %q must be 1 to 64 letters, digits, '_' or '-'", name)}
	}
	return nil
}
