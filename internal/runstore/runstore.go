package runstore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

var (
	// ErrNotFound means that there is no such run.
	ErrNotFound = errors.New("not found")
	// ErrDeleted means that a run has left the store since it was opened.
	ErrDeleted = errors.New("the run was deleted, or the store was wiped")
	// ErrSealed means that a run takes no more jobs.
	ErrSealed = errors.New("the run is sealed")
)

// Store is the runs on one broker. It is safe for concurrent use.
type Store struct {
	Conn    *broker.Conn
	Records *records.Streams
	Plans   *graph.Cache
	Ages    Ages
	// MemoryLimit is the most inputs and unread results that a transient run may hold.
	MemoryLimit int64
	// Owner lets this process open the files of the runs that its own user submitted
	// in place. It is for clients: a standing worker opens only what was shared with it.
	Owner bool
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *broker.Conn) (*Store, error) {
	streams, err := records.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	return &Store{Conn: conn, Records: streams, Plans: graph.NewCache(64), Ages: defaultAges, MemoryLimit: hostmemory.Limit() / 3}, nil
}

// Detach bounds work that goes on after its caller gave up.
func Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
}

// Outage reports whether an error will pass when the broker is back.
func (s *Store) Outage(err error) bool {
	return errors.Is(err, broker.ErrUnavailable) && !errors.Is(err, broker.ErrRefused) && !s.Conn.NATS.IsClosed()
}

// Priorities are those that a run can have, highest first.
var Priorities = []string{"high", "normal", "low"}

var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// CheckID returns an error unless id can name a run, and so a subject and a folder.
func CheckID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("the run id %q must be 1 to 64 letters, digits, '.', '_' or '-', and start with a letter or digit", id)
	}
	return nil
}

// forAll writes a small record for each item, several at once.
func forAll[T any](ctx context.Context, items []T, write func(context.Context, T) error) error {
	return panics.Each(len(items), 16, func(i int) error { return write(ctx, items[i]) })
}
