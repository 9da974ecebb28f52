package telemetry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/clfleet/clfleet/internal/broker"
)

// StreamName is the JetStream stream that holds the spans. Each message is one
// OTLP TracesData, on the subject clfleet.traces.<trace id>.
const StreamName = "CLFLEET_TRACES"

const (
	subjectPrefix = "clfleet.traces."
	formatHeader  = "Clfleet-Format"
	format        = "1"

	// The stream takes this share of the store, up to maxStreamBytes.
	storeShare     = 32
	maxStreamBytes = 256 << 20
	maxAge         = 30 * 24 * time.Hour
)

// ErrNotFound means that the stream holds no span of a trace.
var ErrNotFound = errors.New("no spans are stored: tracing was off or did not sample it, or newer traces took its place")

func subject(id trace.TraceID) string { return subjectPrefix + id.String() }

// EnsureStream returns the trace stream, and creates it if it is missing.
func EnsureStream(ctx context.Context, conn *broker.Conn) (jetstream.Stream, error) {
	_, limit, err := conn.Capacity(ctx)
	if err != nil {
		return nil, err
	}
	return conn.EnsureStream(ctx, jetstream.StreamConfig{
		Name:        StreamName,
		Description: "OpenTelemetry spans of clfleet runs, as OTLP",
		Subjects:    []string{subjectPrefix + "*"},
		Discard:     jetstream.DiscardOld,
		MaxBytes:    min(max(limit/storeShare, maxMessage), maxStreamBytes),
		MaxAge:      maxAge,
		PersistMode: jetstream.AsyncPersistMode,
	}, 1.0/storeShare)
}

// Decode returns the spans in a message of the trace stream.
func Decode(header nats.Header, body []byte) (*tracepb.TracesData, error) {
	if got := header.Get(formatHeader); got != format {
		return nil, fmt.Errorf("a trace message has format %.20q, and this clfleet reads format %s", got, format)
	}
	data := new(tracepb.TracesData)
	// OTLP nests a few levels deep, and the default allows ten thousand.
	if err := (proto.UnmarshalOptions{RecursionLimit: 64}).Unmarshal(body, data); err != nil {
		return nil, fmt.Errorf("a trace message is not OTLP: %w", err)
	}
	return data, nil
}

// Trace is the stored spans of one trace, as they arrived.
type Trace struct {
	ID   trace.TraceID
	Data []*tracepb.TracesData
	// Unreadable counts the messages left out as damaged or of a newer format.
	Unreadable int
}

// Read returns what is stored of a trace now, or [ErrNotFound].
func Read(ctx context.Context, conn *broker.Conn, id trace.TraceID) (*Trace, error) {
	t := &Trace{ID: id}
	var unreadable error
	err := each(ctx, conn, subject(id), func(msg *jetstream.RawStreamMsg) {
		if data, err := Decode(msg.Header, msg.Data); err == nil {
			t.Data = append(t.Data, data)
		} else {
			t.Unreadable, unreadable = t.Unreadable+1, err
		}
	})
	switch {
	case err != nil && !errors.Is(err, jetstream.ErrStreamNotFound):
		err = fmt.Errorf("%w: %w", broker.ErrUnavailable, err)
	case len(t.Data) > 0:
		return t, nil
	case unreadable != nil:
		err = unreadable
	default:
		err = ErrNotFound
	}
	return nil, fmt.Errorf("trace %s: %w", id, err)
}

// each visits the messages that a subject holds now, in order. It asks for them
// one by one because, unlike a consumer, that reads from the stream's leader and
// can go on after any failure.
func each(ctx context.Context, conn *broker.Conn, subject string, visit func(*jetstream.RawStreamMsg)) error {
	stream, err := open(ctx, conn)
	if err != nil {
		return err
	}
	for next := uint64(1); next <= stream.CachedInfo().State.LastSeq; {
		msg, err := broker.Patiently(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(subject))
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		} else if err != nil {
			return err
		}
		visit(msg)
		next = msg.Sequence + 1
	}
	return nil
}

func open(ctx context.Context, conn *broker.Conn) (jetstream.Stream, error) {
	return broker.Patiently(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		return conn.JS.Stream(ctx, StreamName)
	})
}

// Purge deletes a trace's spans.
func Purge(ctx context.Context, conn *broker.Conn, id trace.TraceID) error {
	stream, err := open(ctx, conn)
	if err == nil {
		err = stream.Purge(ctx, jetstream.WithPurgeSubject(subject(id)))
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("deleting trace %s: %w", id, err)
	}
	return nil
}
