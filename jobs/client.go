package jobs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/telemetry"
)

var (
	// ErrUnavailable means that the broker could not be reached, or refused.
	ErrUnavailable = broker.ErrUnavailable
	// ErrFull means that the store has no room for a run.
	ErrFull = records.ErrFull
	// ErrNotFound means that there is no such run or worker.
	ErrNotFound = runstore.ErrNotFound
	// ErrConflict means that a run with this id has other content.
	ErrConflict = errors.New("a run with this id and other content exists")
	// ErrDeleted means that the run was deleted while it was in use.
	ErrDeleted = runstore.ErrDeleted
	// ErrSealed means that the run takes no more jobs.
	ErrSealed = runstore.ErrSealed
	// ErrTransient means that a transient run was read twice at once or from elsewhere, or replayed.
	ErrTransient = runstore.ErrTransient
	// ErrChanged means that a file with a run's inputs or results has changed or gone.
	ErrChanged = files.ErrChanged
	// ErrOutOfReach means that no process on the broker can read a file with a run's inputs or results.
	ErrOutOfReach = files.ErrOutOfReach
)

// An InvalidError says what is wrong with a run's graph, options or values.
// Nothing was stored.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

// Size is a number of bytes, which settings write as 500MB or 2GiB.
type Size = broker.Size

// Config says where the broker is. Server comes first, then Join, then NATS_URL,
// then CLFLEET_JOIN; with none of them the broker is the embedded one in Home.
// Credentials come from the variables of the nats command, such as NATS_CREDS.
type Config struct {
	Server     string `desc:"NATS server URLs, separated by commas (default $NATS_URL, else the embedded broker)"`
	Home       string `desc:"folder for the embedded broker's data and for caches (default: the user's state folder)"`
	Join       string `desc:"join file written by worker --listen on another machine"`
	TLSFirst   bool   `split_words:"true" desc:"start TLS before the server's greeting, for a server with handshake_first"`
	Replicas   int    `desc:"copies of each new stream (default 3 on a cluster, else 1)"`
	StoreLimit Size   `split_words:"true" desc:"most that the store may hold, such as 50GiB (default: what the disk or server allows)"`
	Spool      string `desc:"folder for large inputs and results that the fleet's machines share (default: the embedded broker's own, else none)"`

	// Logger hears of lost connections, refused requests and evicted runs. Nil is silent.
	Logger *slog.Logger `ignored:"true"`
}

// filePatience is how long a client waits for a result whose file nobody can reach. It outlasts a worker's restart.
const filePatience = 20 * time.Second

// Client is a connection to a fleet. It is safe for concurrent use.
type Client struct {
	store      *runstore.Store
	tracing    *telemetry.Tracing
	transients owned[records.Key, *runstore.Lease]
	memories   owned[*Memory, *files.Shared]
	streams    *streams
	workers    ownWorkers
}

// Connect finds the broker, starting the embedded one if need be, and creates
// the streams that are missing.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	conn, err := broker.Connect(ctx, broker.Config(cfg))
	if err != nil {
		return nil, err
	}
	c := &Client{streams: newStreams()}
	c.store, err = runstore.Open(ctx, conn)
	if err == nil {
		c.store.Owner, c.store.Records.Patience = true, filePatience
		c.tracing, err = telemetry.Start(ctx, conn, "clfleet")
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the client's calls, deletes its transient runs, frees its Memory, sends the spans that are still in memory, and disconnects. Stored runs go on.
func (c *Client) Close() error {
	c.EndCalls()
	ctx, cancel := runstore.Detach(context.Background())
	defer cancel()
	for _, key := range c.transients.keys() {
		if lease, found := c.transients.take(key); found {
			_ = lease.End(ctx) // else the fleet deletes it, once its reservation is stale
		}
	}
	for _, m := range c.memories.keys() {
		m.Release()
	}
	_ = c.tracing.Shutdown(context.Background()) // lost spans fail nothing
	c.store.Conn.Close()
	return nil
}

// EndCalls ends the calls and futures of all its Programs, and any later ones, and waits until their runs are gone.
func (c *Client) EndCalls() { c.streams.close() }

// Embedded reports whether the broker is the embedded one.
func (c *Client) Embedded() bool { return c.store.Conn.Embedded }

// Spool is the folder for large inputs and results, if there is one.
func (c *Client) Spool() string { return c.store.Records.Access.Disk.Dir }

// Conn is the connection to the broker, as package telemetry takes it.
func (c *Client) Conn() *broker.Conn { return c.store.Conn }

// Tracing publishes spans to the fleet's trace stream.
func (c *Client) Tracing() *telemetry.Tracing { return c.tracing }
