// Package jobs submits runs to a fleet and reads their results.
//
// A run is many jobs of one graph. [Client.Submit] stores a run whose jobs are
// all known; [Client.Open] starts one that takes jobs a call at a time. Once
// stored, every job gets exactly one stored result or failure, whatever dies
// when. [Intake] and [Claim] are the other end of the wire, for workers.
package jobs

import (
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/jobs/internal/store"
	"github.com/clfleet/clfleet/telemetry"
)

var (
	// ErrUnavailable means that the broker could not be reached, or refused.
	ErrUnavailable = broker.ErrUnavailable
	// ErrFull means that the store has no room for a run.
	ErrFull = store.ErrFull
	// ErrNotFound means that there is no such run or worker.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a run with this id has other content.
	ErrConflict = errors.New("a run with this id and other content exists")
	// ErrDeleted means that the run was deleted while it was in use.
	ErrDeleted = errors.New("the run was deleted")
	// ErrSealed means that the run takes no more jobs.
	ErrSealed = errors.New("the run is sealed")
)

// An InvalidError says what is wrong with a run's graph, options or values.
// Nothing was stored.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

// Config says where the broker is. The zero value follows the environment,
// and uses the embedded broker where that names none.
type Config = broker.Config

// Client is a connection to a fleet. It is safe for concurrent use.
type Client struct {
	conn    *broker.Conn
	store   *store.Store
	tracing *telemetry.Tracing
	plans   *graph.Cache
	// claimed holds the runs that this client's workers have met.
	claimed *lru.Cache[store.Key, *Run]
	ages    ages
}

// cleanupTimeout bounds work that goes on after its caller gave up.
const cleanupTimeout = 5 * time.Second

func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// Connect finds the broker, starting the embedded one if need be, and creates
// the streams that are missing.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	claimed, err := lru.New[store.Key, *Run](64)
	if err != nil {
		return nil, err
	}
	conn, err := broker.Connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, plans: graph.NewCache(64), claimed: claimed, ages: defaultAges}
	if c.store, err = store.Open(ctx, conn); err == nil {
		c.tracing, err = telemetry.Start(ctx, conn, "clfleet")
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Close sends the spans that are still in memory, and disconnects. Stored runs go on.
func (c *Client) Close() error {
	ctx, cancel := detach(context.Background())
	defer cancel()
	_ = c.tracing.Shutdown(ctx) // lost spans fail nothing
	c.conn.Close()
	return nil
}

// Embedded reports whether the broker is the embedded one.
func (c *Client) Embedded() bool { return c.conn.Embedded }

// Conn is the connection to the broker.
func (c *Client) Conn() *broker.Conn { return c.conn }

// Tracing publishes spans to the fleet's trace stream.
func (c *Client) Tracing() *telemetry.Tracing { return c.tracing }
