package records

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// Lane is the tickets of one queue and priority, of one run, or of Any or AnyTransient.
type Lane struct {
	Queue, Priority string
	// Reroute names the classes of device that have passed these tickets on. It is empty for the main lane.
	Reroute string
	Key     Key
}

// Main is the lane in which tickets start.
func (l Lane) Main() Lane {
	l.Reroute = ""
	return l
}

// WithReroutes stands for the main lane and all of its reroutes in a filter.
func (l Lane) WithReroutes() Lane { return Lane{Queue: l.Queue, Priority: "*", Key: l.Key} }

func (l Lane) tokens() string {
	key := l.Key
	if key.IsAny() {
		key = Any
	}
	return l.Queue + "." + strings.TrimSuffix(l.Priority+"-"+l.Reroute, "-") + "." + string(key)
}

func (l Lane) subject() string { return pick(l.Key, ticketPrefix, memoryTicketPrefix) + l.tokens() }

func parseLane(tokens []string) (Lane, bool) {
	if len(tokens) < 3 {
		return Lane{}, false
	}
	l := Lane{Queue: tokens[0], Key: Key(tokens[2])}
	l.Priority, l.Reroute, _ = strings.Cut(tokens[1], "-")
	return l, ValidToken(l.Queue) && ValidToken(l.Priority) && ValidToken(string(l.Key)) && plain(l.Reroute)
}

// Tickets matches all of the lane's tickets.
func (l Lane) Tickets() string { return l.subject() + ".>" }

// Wake matches the hints that the lane has a new ticket.
func (l Lane) Wake() string { return pick(l.Key, wakePrefix, memoryWakePrefix) + l.tokens() + ".>" }

// Served is where one of the devices that take from the lane answers, at any priority.
func (l Lane) Served() string {
	if l.Key.IsAny() {
		return "clfleet.serves.queue." + l.Queue
	}
	return "clfleet.serves.run." + string(l.Key)
}

// ServedByAll is where each of them answers.
func (l Lane) ServedByAll() string { return l.Served() + ".all" }

// RerouteRecord is the subject of the record that tells devices of a run's reroute.
func (l Lane) RerouteRecord() string { return reroutePrefix + l.tokens() }

// NewReroute is where the devices of the lane's queue hear that there is a new reroute.
func (l Lane) NewReroute() string { return "clfleet.detour." + l.Queue }

const reroutePrefix = controlPrefix + "detour."

// parseRerouteRecord is the inverse of RerouteRecord.
func parseRerouteRecord(subject string) (Lane, bool) {
	return parseLane(strings.Split(strings.TrimPrefix(subject, reroutePrefix), "."))
}

// Reroutes returns the lanes that have a RerouteRecord, in any queue. It does not wait for a broker that is down.
func (s *Streams) Reroutes(ctx context.Context) ([]Lane, error) {
	subjects, err := s.subjects(ctx, reroutePrefix+">")
	var lanes []Lane
	for _, subject := range subjects {
		if l, ok := parseRerouteRecord(subject); ok {
			lanes = append(lanes, l)
		}
	}
	return lanes, err
}

// Cut is the subject of a ticket for jobs whose values are stored elsewhere.
func (l Lane) Cut(r Range) string {
	return fmt.Sprintf("%s.cut.%d.%d", l.subject(), r.First, r.Last)
}

// Cuts matches every Cut.
func (l Lane) Cuts() string { return l.subject() + ".cut.>" }

// Add is the subject of the ticket that brings an open run's next jobs, or of
// the seal that ends it. Only one of the two can be stored, so no job can
// arrive after the seal.
func (l Lane) Add(first int64) string {
	return l.subject() + ".add." + strconv.FormatInt(first, 10)
}

// Adds matches every Add.
func (l Lane) Adds() string { return l.subject() + ".add.*" }

// HeaderJobs gives the number of jobs of an Add, which is 0 for a seal, or of the whole run on Sealed.
const HeaderJobs = "Clfleet-Jobs"

// JobsHeader returns a HeaderJobs.
func JobsHeader(n int64) nats.Header { return nats.Header{HeaderJobs: {strconv.FormatInt(n, 10)}} }

// Address is what a ticket's subject and headers say, which can be read even
// where its content cannot.
type Address struct {
	Lane  Lane
	Jobs  Range
	Added bool // from Add; the range of a seal is empty
}

// Subject is the inverse of ParseAddress.
func (a Address) Subject() string {
	if a.Added {
		return a.Lane.Add(a.Jobs.First)
	}
	return a.Lane.Cut(a.Jobs)
}

// ParseAddress reads a ticket's address.
func ParseAddress(r *Record) (Address, error) {
	tokens := strings.Split(strings.TrimPrefix(strings.TrimPrefix(r.Subject, ticketPrefix), memoryTicketPrefix), ".")
	lane, ok := parseLane(tokens)
	if !ok || len(tokens) < 5 {
		return Address{}, fmt.Errorf("%w: subject %q", ErrMalformed, r.Subject)
	}
	jobs, err := parseRange(tokens[4], tokens[len(tokens)-1])
	a := Address{Lane: lane, Jobs: jobs, Added: tokens[3] == "add"}
	if err != nil || !a.Added {
		return a, err
	}
	count, err := strconv.ParseUint(r.Header.Get(HeaderJobs), 10, 32)
	if err != nil {
		return a, fmt.Errorf("%w: %s: %w", ErrMalformed, HeaderJobs, err)
	}
	a.Jobs.Last = a.Jobs.First + int64(count) - 1
	return a, nil
}
