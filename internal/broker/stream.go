package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Error codes of nats-server that nats.go has no name for.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeNoPeers         jetstream.ErrorCode = 10005
	codeNoLeader        jetstream.ErrorCode = 10008
	codeServerFull      jetstream.ErrorCode = 10023
	codeMemoryFull      jetstream.ErrorCode = 10028
	codeCannotReserve   jetstream.ErrorCode = 10047
	codeInvalidConfig   jetstream.ErrorCode = 10052
	codeNotClustered    jetstream.ErrorCode = 10074
	codeStoreFailed     jetstream.ErrorCode = 10077
	codeSizeRequired    jetstream.ErrorCode = 10113
	codeStreamIsOffline jetstream.ErrorCode = 10118
	codeWriteInFlight   jetstream.ErrorCode = 10164
)

// patience is how long a request is retried while a cluster elects its leaders
// or a server restarts.
const patience = 45 * time.Second

// EnsureStream returns the stream called cfg.Name, and creates it
// if it is missing. An existing stream is left as it is, so an
// operator's changes stand. Unless cfg or the settings say otherwise, it has
// three replicas on a cluster. Asynchronous persistence is dropped where the
// server does not offer it. In an account that makes every stream name its
// size, it gets this share of the store.
func (c *Conn) EnsureStream(ctx context.Context, cfg jetstream.StreamConfig, share float64) (jetstream.Stream, error) {
	start, warned := time.Now(), false
	stream, err := Patiently(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := c.JS.Stream(ctx, cfg.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = c.createStream(ctx, cfg)
		}
		if codeOf(err) == codeSizeRequired {
			stream, err = c.createSized(ctx, cfg, share)
		}
		if codeOf(err) != 0 && !warned && time.Since(start) > 3*time.Second {
			c.cfg.Logger.Warn("the broker does not give a stream; trying again", "stream", cfg.Name, "error", err)
			warned = true
		}
		if err == nil && leaderless(stream.CachedInfo()) {
			return nil, nats.ErrNoResponders
		}
		return stream, err
	})
	if codeOf(err) == codeNoPeers {
		err = fmt.Errorf("%w; on a cluster of fewer than three servers, set CLFLEET_REPLICAS", err)
	}
	if err != nil {
		return nil, unavailable(fmt.Errorf("stream %s: %w", cfg.Name, err))
	}
	return stream, nil
}

func (c *Conn) createStream(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	create := func() (jetstream.Stream, error) {
		cfg := cfg
		cfg.Replicas = cmp.Or(cfg.Replicas, c.replicas())
		if cfg.Replicas > 1 || !atLeast(c.NATS.ConnectedServerVersion(), "2.12") {
			cfg.PersistMode = jetstream.DefaultPersistMode
		}
		return c.JS.CreateStream(ctx, cfg)
	}
	stream, err := create()
	if codeOf(err) == codeNotClustered { // A lone server with leaf nodes has a cluster name too.
		c.lone.Store(true)
		return create()
	}
	return stream, err
}

// assumedStore stands in for the size of a store that must be shared out, and cannot be learned.
const assumedStore = 16 << 30

func (c *Conn) createSized(ctx context.Context, cfg jetstream.StreamConfig, share float64) (jetstream.Stream, error) {
	info, err := c.JS.AccountInfo(ctx)
	if err != nil {
		return nil, err
	}
	if cfg.Storage == jetstream.MemoryStorage {
		cfg.MaxBytes = int64(float64(max(info.Limits.MaxMemory, info.Tiers["R1"].Limits.MaxMemory)) * share)
		return c.createStream(ctx, cfg)
	}
	_, limit := accountCapacity(info, c.replicas())
	if limit == Unbounded {
		limit = cmp.Or(int64(c.cfg.StoreLimit), assumedStore)
	}
	cfg.MaxBytes = int64(float64(limit) * share)
	for _, most := range []int64{info.Limits.StoreMaxStreamBytes, info.Tiers[fmt.Sprint("R", c.replicas())].Limits.StoreMaxStreamBytes} {
		if most > 0 {
			cfg.MaxBytes = min(cfg.MaxBytes, most)
		}
	}
	return c.createStream(ctx, cfg)
}

// PullSize returns how many messages to ask a consumer for at once: as many as wanted, if its server allows that.
func PullSize(consumer jetstream.Consumer, wanted int) int {
	return min(wanted, cmp.Or(consumer.CachedInfo().Config.MaxRequestBatch, wanted))
}

// replicas returns how many copies a stream has unless its own settings say otherwise.
func (c *Conn) replicas() int {
	if c.NATS.ConnectedClusterName() == "" || c.lone.Load() {
		return cmp.Or(c.cfg.Replicas, 1)
	}
	return cmp.Or(c.cfg.Replicas, 3)
}

func leaderless(info *jetstream.StreamInfo) bool {
	return info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "")
}

// Patiently repeats a short request, which must be safe to repeat, for as long as
// an election or a restart may take.
func Patiently[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	deadline := time.Now().Add(patience)
	for attempt := 0; ; attempt++ {
		// A request sent during an election is dropped without an answer, so the
		// first tries are short.
		try, cancel := context.WithTimeout(ctx, time.Duration(attempt+1)*time.Second)
		result, err := request(try)
		cancel()
		// A stream's name is in use when another client has just created it.
		passing := Transient(err) || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
		if !passing || time.Now().After(deadline) {
			return result, err
		}
		if err := Sleep(ctx, backoff(attempt)); err != nil {
			return result, err
		}
	}
}

// Transient reports whether a request failed only because the broker was
// restarting, electing a leader or out of reach. It may have been carried out.
func Transient(err error) bool {
	switch codeOf(err) {
	case codeNoPeers, codeNoLeader, codeStreamIsOffline:
		return true
	}
	for _, passing := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrConnectionReconnecting, nats.ErrReconnectBufExceeded,
		jetstream.ErrNoStreamResponse, jetstream.ErrAsyncPublishTimeout, jetstream.ErrJetStreamNotEnabled,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}

// Full reports whether a write was refused because the stream, the account, the
// server or its disk has no room.
func Full(err error) bool {
	switch codeOf(err) {
	case codeAccountFull, codeServerFull, codeMemoryFull, codeCannotReserve:
		return true
	case codeStoreFailed: // It stands for any error of the file store, which only its text tells apart.
		return mentions(err, "maximum messages", "maximum bytes", "no space left", "quota exceeded")
	}
	return false
}

// Lasting reports whether the server refused a request, and would refuse it again.
func Lasting(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	switch {
	case !ok:
		return errors.Is(err, nats.ErrMaxPayload)
	case api.ErrorCode == codeStoreFailed:
		return mentions(err, "too large")
	}
	// A cluster has a code for "a write to this subject is in flight", and that write may yet fail.
	return api.Code == http.StatusBadRequest && api.ErrorCode != codeWriteInFlight && !Transient(err) &&
		!errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
}

func mentions(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// codeOf returns the server's code for err, or zero.
func codeOf(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}
