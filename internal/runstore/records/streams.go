package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

var (
	// ErrFull means that the broker has no room for a write.
	ErrFull = errors.New("the store is full")
	// ErrMissing means that no record has the subject asked for.
	ErrMissing = errors.New("no such record")
	// ErrTaken means that a conditional write lost to another.
	ErrTaken = errors.New("another writer came first")
	// ErrMalformed means that a stored message cannot be read.
	ErrMalformed = errors.New("malformed message")
	// ErrTooNew means that only a later release can read a stored message.
	ErrTooNew = errors.New("it was written by a newer clfleet")
)

// Streams is the streams that hold runs, and the files that their records name.
type Streams struct {
	// Access is the files that this process may open for any record. It is set before any other use.
	Access *files.Access
	// Patience is how long a read waits for a file that nobody can reach.
	Patience time.Duration

	conn *broker.Conn
	born time.Time // of the store
	// chunks spares neighbouring batches from each fetching a chunk that they share.
	chunks   *lru.Cache[string, []byte]
	promised *lru.Cache[promise, Body]
	decoded  *lru.Cache[*encodedArray, []byte] // those that are not yet read to their end
	// By folder: who last served its files, and when nobody had one unchanged.
	servers  *lru.Cache[string, string]
	verdicts *lru.Cache[string, time.Time]

	usesMemory atomic.Bool // the streams of transient runs are wanted

	mu      sync.Mutex
	handles map[string]jetstream.Stream
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *broker.Conn) (*Streams, error) {
	s := &Streams{conn: conn, Access: &files.Access{Disk: files.OnDisk(conn.Spool), Memory: files.InMemory()}, handles: map[string]jetstream.Stream{}}
	s.chunks, _ = lru.New[string, []byte](16) // fails only for a size below 1
	s.promised, _ = lru.New[promise, Body](32)
	s.decoded, _ = lru.New[*encodedArray, []byte](4)
	s.servers, _ = lru.New[string, string](256)
	s.verdicts, _ = lru.New[string, time.Time](256)
	if err := s.ensure(ctx, onDisk); err != nil {
		return nil, err
	}
	s.born = s.handles[controlStream.Name].CachedInfo().Created
	return s, nil
}

// Identity tells this store from any other that uses the same spool.
func (s *Streams) Identity() string { return strconv.FormatInt(s.born.UnixMicro(), 10) }

// A sharedStream has a share of an account that makes every stream name its size.
type sharedStream struct {
	config jetstream.StreamConfig
	share  float64
}

var (
	onDisk = []sharedStream{{controlStream, 1.0 / 16}, {ticketStream, 1.0 / 4}, {dataStream, 5.0 / 8}} // traces take the rest
	// These are made for the first transient run, so a fleet without any needs no room for them.
	inMemory = []sharedStream{{memoryTicketStream, 1.0 / 3}, {memoryDataStream, 1.0 / 2}}
)

// OpenMemory creates the streams of transient runs, unless this process has done so.
func (s *Streams) OpenMemory(ctx context.Context) error {
	if s.usesMemory.Load() {
		return nil
	}
	err := s.ensure(ctx, inMemory)
	s.usesMemory.Store(err == nil)
	return err
}

func (s *Streams) ensure(ctx context.Context, streams []sharedStream) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, stream := range streams {
		g.Go(func() error {
			stream.config.Discard = jetstream.DiscardNew
			handle, err := s.conn.EnsureStream(ctx, stream.config, stream.share)
			if err == nil {
				s.keep(handle)
			}
			return err
		})
	}
	return g.Wait()
}

func (s *Streams) keep(handle jetstream.Stream) {
	config := &handle.CachedInfo().Config
	config.AllowDirect = false // so that the handle's own gets go to the leader
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles[config.Name] = handle
}

// handle returns the stream of a subject.
func (s *Streams) handle(ctx context.Context, subject string) (jetstream.Stream, error) {
	s.mu.Lock()
	handle := s.handles[streamOf(subject)]
	s.mu.Unlock()
	if handle != nil {
		return handle, nil
	}
	handle, err := s.conn.JS.Stream(ctx, streamOf(subject))
	if err == nil {
		s.keep(handle)
	}
	return handle, err
}

// noteUse makes recreate look after the streams in memory too, once a subject of theirs is used.
func (s *Streams) noteUse(subject string) {
	if strings.HasPrefix(subject, memoryPrefix) {
		s.usesMemory.Store(true)
	}
}

// Check returns an error unless each stream exists and answers now.
func (s *Streams) Check(ctx context.Context) error {
	for _, stream := range onDisk {
		if _, err := s.conn.JS.Stream(ctx, stream.config.Name); err != nil {
			return fmt.Errorf("stream %s: %w", stream.config.Name, err)
		}
	}
	return nil
}

// recreate makes the streams again if the store was wiped. Its runs then read as deleted.
func (s *Streams) recreate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if s.usesMemory.Load() { // every restart of the broker loses these
		if err := s.ensure(ctx, inMemory); err != nil {
			return err
		}
	}
	gone := s.Check(ctx)
	if !errors.Is(gone, jetstream.ErrStreamNotFound) {
		return nil
	}
	s.conn.Logger().Warn("the broker has lost a stream, and the runs in it; creating it again", "error", gone)
	return s.ensure(ctx, onDisk)
}

// streamOf names the stream of a subject.
func streamOf(subject string) string {
	switch {
	case strings.HasPrefix(subject, ticketPrefix):
		return ticketStream.Name
	case strings.HasPrefix(subject, dataPrefix):
		return dataStream.Name
	case strings.HasPrefix(subject, memoryTicketPrefix):
		return memoryTicketStream.Name
	case strings.HasPrefix(subject, memoryDataPrefix):
		return memoryDataStream.Name
	}
	return controlStream.Name
}

// info asks a stream's leader for its state. It uses a handle of its own,
// because Info writes to the handle that it is called on.
func (s *Streams) info(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		stream, err := s.conn.JS.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}

// subjects returns those that match a filter and have records. It does not wait for a broker that is down.
func (s *Streams) subjects(ctx context.Context, filter string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	stream, err := s.conn.JS.Stream(ctx, streamOf(filter))
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(info.State.Subjects)), nil
}

// Now is the broker's clock, which dates every record.
func (s *Streams) Now(ctx context.Context) (time.Time, error) {
	info, err := s.info(ctx, controlStream.Name)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}

// Capacity returns the bytes used and allowed under whichever limit leaves the
// least room: the broker's, or a stream's own. That of the tickets counts only
// for an open run, whose values they hold.
func (s *Streams) Capacity(ctx context.Context, open bool) (used, limit int64, err error) {
	if err := s.retry(ctx, func(ctx context.Context) (err error) {
		used, limit, err = s.conn.Capacity(ctx)
		return err
	}); err != nil {
		return 0, 0, err
	}
	names := []string{dataStream.Name}
	if open {
		names = append(names, ticketStream.Name)
	}
	for _, name := range names {
		info, err := s.info(ctx, name)
		if err != nil {
			return 0, 0, err
		}
		if most, held := info.Config.MaxBytes, int64(info.State.Bytes); most > 0 && most-held < limit-used {
			used, limit = held, most
		}
	}
	return used, limit, nil
}

// Purge removes the records that match the filters.
func (s *Streams) Purge(ctx context.Context, filters ...string) error {
	for _, filter := range filters {
		if err := s.PurgeBefore(ctx, filter, 0); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes one record, and spares a later one on the same subject.
func (s *Streams) Remove(ctx context.Context, r *Record) error {
	return s.PurgeBefore(ctx, r.Subject, r.Seq+1)
}

// PurgeBefore removes the records that match a filter and lie before a sequence. With 0, that is all of them.
func (s *Streams) PurgeBefore(ctx context.Context, filter string, before uint64) error {
	s.noteUse(filter)
	return s.retry(ctx, func(ctx context.Context) error {
		stream, err := s.handle(ctx, filter)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(before))
	})
}
