// Package broker finds, starts and connects to the NATS JetStream server that
// holds a fleet's runs. That is an outside server or cluster, the embedded
// broker of this user and machine, or another machine's embedded broker reached
// through a join file.
//
// The embedded broker is a detached copy of the running program, caught in this
// package's init. The first client starts it, any client restarts it, and it
// exits shortly after the last one.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrUnavailable matches every error that means the broker could not be
// reached or would not serve.
var ErrUnavailable = errors.New("broker unavailable")

// ErrRefused is the ErrUnavailable that waiting does not cure.
var ErrRefused = fmt.Errorf("%w: it refused a request", ErrUnavailable)

// PublishTimeout is how long an asynchronous publish waits for its
// acknowledgement before it fails with [jetstream.ErrAsyncPublishTimeout].
const PublishTimeout = 20 * time.Second

const dialTimeout = 3 * time.Second

// Conn is a connection that is re-established for as long as it is open.
type Conn struct {
	NATS *nats.Conn
	JS   jetstream.JetStream
	// Embedded is true for this machine's embedded broker, not for a joined one.
	Embedded bool
	// Home is the absolute state folder, or empty if the user has none.
	Home string
	// Spool is the absolute folder for large bodies, or empty if this process has none.
	Spool string

	cfg    Config
	closed context.Context
	cancel context.CancelFunc
	duties sync.WaitGroup // the goroutines that Close waits for
	local  *folder        // nil unless Embedded
	probed atomic.Int64   // the server's limit; zero until asked for, and after a reconnect
	lone   atomic.Bool    // the server has refused replicas, though it has a cluster name
}

// Connect connects to the broker that cfg names, and starts the embedded one if
// need be. It fails at once where there is no server or no JetStream, with an
// error that matches [ErrUnavailable] and holds no secret.
//
// For an outside server it reads the variables of the nats command: NATS_USER,
// NATS_PASSWORD, NATS_TOKEN, NATS_CREDS, NATS_NKEY, NATS_CERT, NATS_KEY, NATS_CA
// and NATS_TIMEOUT.
func Connect(ctx context.Context, cfg Config) (*Conn, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, unavailable(err)
	}
	c := &Conn{Home: cfg.Home, Spool: cfg.Spool, cfg: cfg}
	c.closed, c.cancel = context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, c.cancel)

	switch {
	case cfg.Server != "":
		err = c.connectOutside(ctx)
	case cfg.Join != "":
		err = c.connectJoined(ctx)
	default:
		err = c.connectEmbedded(ctx)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.Close()
		return nil, unavailable(err)
	}
	return c, nil
}

// Close sends what is buffered and disconnects. It may be called twice.
func (c *Conn) Close() {
	c.cancel()
	if c.NATS != nil {
		c.NATS.Close()
	}
	if c.JS != nil {
		c.JS.CleanupPublisher()
	}
	c.duties.Wait()
	if c.local != nil {
		c.local.leave()
	}
}

// Logger returns the configured logger, or one that discards.
func (c *Conn) Logger() *slog.Logger { return c.cfg.Logger }

func (c *Conn) connectEmbedded(ctx context.Context) (err error) {
	c.local, err = enterFolder(ctx, c.Home, c.cfg.StoreLimit, c.cfg.Logger)
	if err != nil {
		return err
	}
	c.Embedded = true
	c.Spool = cmp.Or(c.Spool, c.ownSpool())
	if err := c.openThrough(ctx, c.local.dial); err != nil {
		return fmt.Errorf("embedded broker in %s: %w", c.Home, err)
	}
	return nil
}

// ownSpool lies in the embedded broker's folder, so that a store is copied or wiped with its spool.
func (c *Conn) ownSpool() string { return filepath.Join(c.Home, "broker", "spool") }

// HasOwnSpool reports whether the spool is the embedded broker's, and so shares its disk.
func (c *Conn) HasOwnSpool() bool { return c.Embedded && c.Spool == c.ownSpool() }

// StoreLimit is the user's bound on the store, or Unbounded.
func (c *Conn) StoreLimit() int64 { return cmp.Or(int64(c.cfg.StoreLimit), Unbounded) }

// open makes the connection, with the options that every kind of broker shares.
func (c *Conn) open(ctx context.Context, urls string, options ...nats.Option) error {
	log := c.cfg.Logger
	options = append([]nats.Option{
		nats.Name(filepath.Base(os.Args[0])),
		nats.Timeout(dialTimeout),
		nats.WriteBufferSize(1), // Messages are few, and each is waited for: its sender writes it.
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.CustomReconnectDelay(backoff),
		// A cut cable sends no reset, so only pings reveal it.
		nats.PingInterval(4 * time.Second),
		nats.MaxPingsOutstanding(3),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			log.Warn("lost the broker; reconnecting", "error", err)
		}),
		nats.ReconnectHandler(func(*nats.Conn) {
			c.probed.Store(0)
			log.Info("reconnected to the broker")
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn("broker reported an error", "error", err)
		}),
	}, options...)

	// nats.Connect takes no context, so a caller that gives up leaves it to
	// finish alone, which its timeout bounds.
	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := nats.Connect(urls, options...)
		select {
		case done <- result{nc, err}:
		case <-ctx.Done():
			nc.Close()
		}
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case r := <-done:
		if r.err != nil {
			return r.err
		}
		c.NATS = r.nc
	}
	var err error
	c.JS, err = jetstream.New(c.NATS, jetstream.WithPublishAsyncTimeout(PublishTimeout))
	return err
}

// A dialFunc reaches an embedded broker that has proved to be ours, and returns
// the token of its present life.
type dialFunc func(context.Context) (conn net.Conn, token string, err error)

// openThrough makes the connection, and every later one, with dial.
func (c *Conn) openThrough(ctx context.Context, dial dialFunc) error {
	d := &dialer{ctx: c.closed, dial: dial}
	for attempt := 0; ; attempt++ {
		err := c.open(ctx, "nats://clfleet", nats.SkipHostLookup(), nats.SetCustomDialer(d),
			nats.TokenHandler(func() string { return d.token }))
		switch {
		case err == nil || ctx.Err() != nil || attempt == 3:
			return err
		case d.err != nil:
			return d.err // nats.go hides a refused connection's own error.
		}
		// The broker answered and then died. The next dial starts another.
		if err := Sleep(ctx, backoff(attempt)); err != nil {
			return err
		}
	}
}

// dialer adapts a dialFunc to nats.go, which dials and then asks for the token
// under one lock.
type dialer struct {
	ctx   context.Context
	dial  dialFunc
	token string
	err   error
}

func (d *dialer) Dial(_, _ string) (conn net.Conn, _ error) {
	conn, d.token, d.err = d.dial(d.ctx)
	return conn, d.err
}

// backoff is the wait before a retry. It starts short because a broker restarts
// in milliseconds, and is jittered so that a fleet does not return as one.
func backoff(attempt int) time.Duration {
	d := 10 * time.Millisecond << min(attempt, 7)
	return d/2 + rand.N(d/2)
}

// Sleep waits for d, or returns an error as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Unsubscribe ends subscriptions, of which some may be nil or have ended.
func Unsubscribe(all ...*nats.Subscription) {
	for _, sub := range all {
		_ = sub.Unsubscribe() // fails only for those
	}
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }
