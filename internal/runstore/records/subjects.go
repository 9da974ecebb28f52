package records

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	controlPrefix = "clfleet.ctl."
	ticketPrefix  = "clfleet.job."
	dataPrefix    = "clfleet.data."
	wakePrefix    = "clfleet.wake."
	abortedPrefix = "clfleet.halted."

	// A transient run has its tickets and data in memory, and only its control records on disk.
	memoryPrefix       = "clfleet.memory."
	memoryTicketPrefix = memoryPrefix + "job."
	memoryDataPrefix   = memoryPrefix + "data."
	memoryWakePrefix   = memoryPrefix + "wake."
)

// All streams keep a message until it is purged: replay needs what has been acked.
var (
	// Control records are small, and apart from bulk data so that they can be written when it is full.
	controlStream = jetstream.StreamConfig{
		Name: "CLFLEET_RUNS", Description: "clfleet: runs, and their state",
		Subjects: []string{controlPrefix + ">"}, MaxMsgsPerSubject: 1,
		RePublish: &jetstream.RePublish{Source: controlPrefix + "state.*.halt", Destination: abortedPrefix + "{{wildcard(1)}}", HeadersOnly: true},
	}
	ticketStream = jetstream.StreamConfig{
		Name: "CLFLEET_JOBS", Description: "clfleet: batches for workers",
		Subjects: []string{ticketPrefix + ">"}, AllowDirect: true,
		RePublish: &jetstream.RePublish{Source: ticketPrefix + ">", Destination: wakePrefix + ">", HeadersOnly: true},
	}
	dataStream = jetstream.StreamConfig{
		Name: "CLFLEET_DATA", Description: "clfleet: outcomes, and chunks of large inputs and results",
		Subjects: []string{dataPrefix + ">"}, AllowDirect: true,
	}
	memoryTicketStream = jetstream.StreamConfig{
		Name: "CLFLEET_TRANSIENT_JOBS", Description: "clfleet: batches of transient runs",
		Subjects: []string{memoryTicketPrefix + ">"}, AllowDirect: true, Storage: jetstream.MemoryStorage, Replicas: 1,
		RePublish: &jetstream.RePublish{Source: memoryTicketPrefix + ">", Destination: memoryWakePrefix + ">", HeadersOnly: true},
	}
	memoryDataStream = jetstream.StreamConfig{
		Name: "CLFLEET_TRANSIENT_DATA", Description: "clfleet: outcomes and chunks of transient runs",
		Subjects: []string{memoryDataPrefix + ">"}, AllowDirect: true, Storage: jetstream.MemoryStorage, Replicas: 1,
	}
)

// Key names one run's records. An id is the user's and can be used again after
// a delete; a key never is, so a late worker cannot write into the newer run.
type Key string

const (
	// Any stands for every run in a filter, and in a lane for every stored one.
	Any Key = "*"
	// AnyTransient stands for every transient run in a lane.
	AnyTransient = transientPrefix + Any

	transientPrefix = "t-"
)

// NewKey returns a key that no run has had.
func NewKey() Key { return Key(randomToken()) }

// NewTransientKey is NewKey for a run that is kept in memory.
func NewTransientKey() Key { return transientPrefix + NewKey() }

// Transient reports whether the key's run is kept in memory.
func (k Key) Transient() bool { return strings.HasPrefix(string(k), transientPrefix) }

// Any returns what stands for all runs of this key's kind in a lane.
func (k Key) Any() Key { return pick(k, Any, AnyTransient) }

// IsAny reports whether the key stands for many runs.
func (k Key) IsAny() bool { return k == k.Any() }

func pick[T ~string](k Key, stored, transient T) T {
	if k.Transient() {
		return transient
	}
	return stored
}

func (k Key) data(rest string) string {
	return pick(k, dataPrefix, memoryDataPrefix) + string(k) + "." + rest
}

func randomToken() string { return rand.Text()[:16] }

// ValidToken reports whether s can only be one literal token of a subject.
func ValidToken(s string) bool { return s != "" && len(s) <= 64 && plain(s) }

func plain(s string) bool {
	return strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-") == ""
}

// Range is the jobs from First to Last, both included.
type Range struct {
	First int64 `msgpack:"f"`
	Last  int64 `msgpack:"l"`
}

// Count is the number of jobs in r.
func (r Range) Count() int64 { return r.Last - r.First + 1 }

// Contains reports whether inner is a range, and lies within r.
func (r Range) Contains(inner Range) bool {
	return r.First <= inner.First && inner.First <= inner.Last && inner.Last <= r.Last
}

// Overlap returns the jobs that both ranges have. Its Count is below 1 where there are none.
func (r Range) Overlap(other Range) Range {
	return Range{max(r.First, other.First), min(r.Last, other.Last)}
}

// MaxJobs bounds job numbers, far enough below overflow to compute with them.
const MaxJobs = 1 << 40

func parseRange(first, last string) (Range, error) {
	f, err1 := strconv.ParseInt(first, 10, 64)
	l, err2 := strconv.ParseInt(last, 10, 64)
	if r := (Range{f, l}); err1 == nil && err2 == nil && (Range{0, MaxJobs}).Contains(r) {
		return r, nil
	}
	return Range{}, fmt.Errorf("%w: jobs %q to %q", ErrMalformed, first, last)
}

// Subjects without a key.
const (
	// Roots matches every run's root.
	Roots = controlPrefix + "root.*"
	// Reconciled is written by whichever worker takes the next turn at reconciling.
	Reconciled = controlPrefix + "tidied"
	// Aborted matches the hints that a run was aborted. The last token is its key.
	Aborted = abortedPrefix + "*"
	// Devices matches every NewDevice.
	Devices = controlPrefix + "device.*"
	// RollCall is where every worker gives its account of itself. Like Reset, it is not stored.
	RollCall = "clfleet.workers"
	// Progress is where workers say how many more jobs have succeeded. It is not stored either.
	Progress = "clfleet.progress"
)

// Shared is the subject that says which runs use the shared input with this hash. A hash of * matches all.
func Shared(hash string) string { return controlPrefix + "shared." + hash }

// NewDevice returns a subject for one device to say on that it serves.
func NewDevice() string { return controlPrefix + "device." + randomToken() }

// Reset is where a worker is told to reset its devices.
func Reset(worker string) string { return "clfleet.reset." + worker }

// Slurm is where a worker that asks Slurm for workers of a queue says how that stands.
func Slurm(queue string) string { return "clfleet.slurm." + queue }

// Root is the subject of the run with this id. A dot would start a new token.
func Root(id string) string { return controlPrefix + "root." + strings.ReplaceAll(id, ".", "~") }

// ParseRoot is the inverse of Root.
func ParseRoot(subject string) string {
	return strings.ReplaceAll(strings.TrimPrefix(subject, controlPrefix+"root."), "~", ".")
}

// Interrupt hints to workers that a run has gone. One that misses the hint finds out within a second.
func (s *Streams) Interrupt(k Key) { _ = s.conn.NATS.Publish(abortedPrefix+string(k), nil) }

// Reservation is the subject of an unfinished run's claim on storage.
func (k Key) Reservation() string { return controlPrefix + "hold." + string(k) }

// Fetched is the subject that starts a run's retention.
func (k Key) Fetched() string { return controlPrefix + "fetched." + string(k) }

// State matches Abort, Checkpoint, Fed and Attempts.
func (k Key) State() string { return k.state(">") }

func (k Key) state(name string) string { return controlPrefix + "state." + string(k) + "." + name }

// Abort is the subject of the failure that all of a run's unfinished jobs get.
func (k Key) Abort() string { return k.state("halt") }

// Checkpoint is the subject of a run's latest progress.
func (k Key) Checkpoint() string { return k.state("tally") }

// Fed is the subject of the hash of a fed run of format 3, which was stored after the last of its inputs.
func (k Key) Fed() string { return k.state("fed") }

// Attempts is the subject that counts how often a job was started again.
func (k Key) Attempts(job int64) string { return k.state("tries." + strconv.FormatInt(job, 10)) }

// Data matches a run's outcomes and chunks.
func (k Key) Data() string { return k.data(">") }

// Outcomes matches a run's outcomes.
func (k Key) Outcomes() string { return k.data("out.>") }

// Outcome is the write-once subject of what became of a batch.
func (k Key) Outcome(r Range) string {
	return k.data(fmt.Sprintf("out.%d.%d", r.First, r.Last))
}

// Sealed is among a run's outcomes, to tell those who wait there that it was sealed.
func (k Key) Sealed() string { return k.data("out.sealed") }

// Alive is the subject whose absence shows that the broker has lost a transient run.
func (k Key) Alive() string { return k.data("alive") }

// SharedBody is the subject of a shared input's data, under the key that owns it.
func (k Key) SharedBody() string { return k.data("shared") }

// ParseOutcome is the inverse of Outcome.
func ParseOutcome(subject string) (Range, error) {
	_, jobs, _ := strings.Cut(subject, ".out.")
	first, last, _ := strings.Cut(jobs, ".")
	return parseRange(first, last)
}

func (k Key) chunk(blob, n string) string { return k.data("blob." + blob + "." + n) }
