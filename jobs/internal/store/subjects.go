package store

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
	haltedPrefix  = "clfleet.halted."
)

// All streams keep a message until it is purged: replay needs what has been acked.
var (
	// Control records are small, and apart from bulk data so that they can be written when it is full.
	controlStream = jetstream.StreamConfig{
		Name: "CLFLEET_RUNS", Description: "clfleet: runs, and their state",
		Subjects: []string{controlPrefix + ">"}, MaxMsgsPerSubject: 1,
		RePublish: &jetstream.RePublish{Source: controlPrefix + "state.*.halt", Destination: haltedPrefix + "{{wildcard(1)}}", HeadersOnly: true},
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
)

// Key names one run's records. An id is the user's and can be used again after
// a delete; a key never is, so a late worker cannot write into the newer run.
type Key string

// Any stands for every run in a filter.
const Any Key = "*"

// NewKey returns a key that no run has had.
func NewKey() Key { return Key(randomToken()) }

func randomToken() string { return rand.Text()[:16] }

// ValidToken reports whether s can only be one literal token of a subject.
func ValidToken(s string) bool {
	return s != "" && len(s) <= 64 && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-") == ""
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
	// Tidied is written by whichever worker takes the next turn at tidying.
	Tidied = controlPrefix + "tidied"
	// Halted matches the hints that a run was halted. The last token is its key.
	Halted = haltedPrefix + "*"
)

// Root is the subject of the run with this id. A dot would start a new token.
func Root(id string) string { return controlPrefix + "root." + strings.ReplaceAll(id, ".", "~") }

// ParseRoot is the inverse of Root.
func ParseRoot(subject string) string {
	return strings.ReplaceAll(strings.TrimPrefix(subject, controlPrefix+"root."), "~", ".")
}

// Interrupt hints to workers that a run has gone. One that misses the hint finds out within a second.
func (s *Store) Interrupt(k Key) { _ = s.conn.NATS.Publish(haltedPrefix+string(k), nil) }

// Hold is the subject of an unfinished run's claim on storage.
func (k Key) Hold() string { return controlPrefix + "hold." + string(k) }

// Fetched is the subject that starts a run's retention.
func (k Key) Fetched() string { return controlPrefix + "fetched." + string(k) }

// State matches Halt, Checkpoint and Attempts.
func (k Key) State() string { return k.state(">") }

func (k Key) state(name string) string { return controlPrefix + "state." + string(k) + "." + name }

// Halt is the subject of the failure that all of a run's unfinished jobs get.
func (k Key) Halt() string { return k.state("halt") }

// Checkpoint is the subject of a run's latest tally.
func (k Key) Checkpoint() string { return k.state("tally") }

// Attempts is the subject that counts how often a job was started again.
func (k Key) Attempts(job int64) string { return k.state("tries." + strconv.FormatInt(job, 10)) }

// Data matches a run's outcomes and chunks.
func (k Key) Data() string { return dataPrefix + string(k) + ".>" }

// Outcomes matches a run's outcomes.
func (k Key) Outcomes() string { return dataPrefix + string(k) + ".out.>" }

// Outcome is the write-once subject of what became of a batch.
func (k Key) Outcome(r Range) string {
	return fmt.Sprintf("%s%s.out.%d.%d", dataPrefix, k, r.First, r.Last)
}

// Sealed is among a run's outcomes, to tell those who wait there that it was sealed.
func (k Key) Sealed() string { return dataPrefix + string(k) + ".out.sealed" }

// ParseOutcome is the inverse of Outcome.
func ParseOutcome(subject string) (Range, error) {
	_, jobs, _ := strings.Cut(subject, ".out.")
	first, last, _ := strings.Cut(jobs, ".")
	return parseRange(first, last)
}

func (k Key) chunk(blob, n string) string { return dataPrefix + string(k) + ".blob." + blob + "." + n }

// Lane is the tickets of one queue and priority, of one run or of Any.
type Lane struct {
	Queue, Priority string
	Key             Key
}

func (l Lane) tokens() string { return l.Queue + "." + l.Priority + "." + string(l.Key) + "." }

// Tickets matches all of the lane's tickets.
func (l Lane) Tickets() string { return ticketPrefix + l.tokens() + ">" }

// Wake matches the hints that the lane has a new ticket.
func (l Lane) Wake() string { return wakePrefix + l.tokens() + ">" }

// Served is where the workers that take from the lane answer, at any priority.
func (l Lane) Served() string {
	if l.Key == Any {
		return "clfleet.serves.queue." + l.Queue
	}
	return "clfleet.serves.run." + string(l.Key)
}

// Cut is the subject of a ticket for jobs whose values are stored elsewhere.
func (l Lane) Cut(r Range) string {
	return fmt.Sprintf("%s%scut.%d.%d", ticketPrefix, l.tokens(), r.First, r.Last)
}

// Cuts matches every Cut.
func (l Lane) Cuts() string { return ticketPrefix + l.tokens() + "cut.>" }

// Add is the subject of the ticket that brings an open run's next jobs, or of
// the seal that ends it. Only one of the two can be stored, so no job can
// arrive after the seal.
func (l Lane) Add(first int64) string {
	return ticketPrefix + l.tokens() + "add." + strconv.FormatInt(first, 10)
}

// Adds matches every Add.
func (l Lane) Adds() string { return ticketPrefix + l.tokens() + "add.*" }

// HeaderJobs gives the number of jobs of an Add, which is 0 for a seal, or of the whole run on Sealed.
const HeaderJobs = "Clfleet-Jobs"

// Ticket is what a ticket's subject and headers say, which can be read even
// where its content cannot.
type Ticket struct {
	Lane
	Range
	Added bool // from Add; the range of a seal is empty
}

// ParseTicket is the inverse of Cut and Add.
func ParseTicket(r *Record) (Ticket, error) {
	t := strings.Split(strings.TrimPrefix(r.Subject, ticketPrefix), ".")
	if len(t) < 5 || !ValidToken(t[0]) || !ValidToken(t[1]) || !ValidToken(t[2]) {
		return Ticket{}, fmt.Errorf("%w: subject %q", ErrMalformed, r.Subject)
	}
	ticket := Ticket{Lane: Lane{t[0], t[1], Key(t[2])}, Added: t[3] == "add"}
	var err error
	if ticket.Range, err = parseRange(t[4], t[len(t)-1]); err != nil || !ticket.Added {
		return ticket, err
	}
	jobs, err := strconv.ParseUint(r.Header.Get(HeaderJobs), 10, 32)
	if err != nil {
		return ticket, fmt.Errorf("%w: %s: %w", ErrMalformed, HeaderJobs, err)
	}
	ticket.Last = ticket.First + int64(jobs) - 1
	return ticket, nil
}
