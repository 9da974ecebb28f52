package records

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Format is the version of every record that this release writes. It also reads all earlier ones.
const Format = 4

// A message's data is the body, then the head; either may be a blob instead.
const (
	headerFormat = "Clfleet-Format"
	headerHead   = "Clfleet-Head"
	headerBody   = "Clfleet-Body"
	// headerStored is the room that a body takes, where that is not its size.
	headerStored = "Clfleet-Stored"

	// MaxHead bounds a head, which is decoded in memory.
	MaxHead = 256 << 20
)

// Record is a stored message.
type Record struct {
	Subject string
	Seq     uint64
	Time    time.Time
	Header  nats.Header

	streams *Streams
	data    []byte
}

func (s *Streams) record(msg jetstream.Msg) (*Record, *jetstream.MsgMetadata, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, nil, err
	}
	return &Record{msg.Subject(), meta.Sequence.Stream, meta.Timestamp, msg.Headers(), s, msg.Data()}, meta, nil
}

// Draft is a record to be written.
type Draft[H any] struct {
	Subject string
	Key     Key // owns the chunks of the head and of the body's list, should they need any
	Header  nats.Header
	Head    H
	Body    Body
}

// Create writes a record on a subject that has none, or returns ErrTaken. The
// other writer may be an attempt of this same call whose answer was lost.
func Create[H any](ctx context.Context, s *Streams, d Draft[H]) error {
	_, err := write(ctx, s, d, jetstream.WithExpectLastSequencePerSubject(0))
	return err
}

// Ensure is Create for a record that every writer would write alike.
func Ensure[H any](ctx context.Context, s *Streams, d Draft[H]) error {
	if err := Create(ctx, s, d); !errors.Is(err, ErrTaken) {
		return err
	}
	return nil
}

// Swap replaces the record whose sequence is seq and returns the new sequence, or ErrTaken.
func Swap[H any](ctx context.Context, s *Streams, d Draft[H], seq uint64) (uint64, error) {
	return write(ctx, s, d, jetstream.WithExpectLastSequencePerSubject(seq))
}

// Put writes a record whatever the subject has. A control record replaces the one before it.
func Put[H any](ctx context.Context, s *Streams, d Draft[H]) error {
	_, err := write(ctx, s, d)
	return err
}

// CopyTo writes the record again as it is, on another subject. It need not be readable.
func (r *Record) CopyTo(ctx context.Context, subject string) error {
	header := maps.Clone(r.Header)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
	_, err := r.streams.publish(ctx, &nats.Msg{Subject: subject, Header: header, Data: r.data})
	return err
}

func write[H any](ctx context.Context, s *Streams, d Draft[H], opts ...jetstream.PublishOpt) (uint64, error) {
	encoded, err := Encode(d.Head)
	if err != nil {
		return 0, err
	}
	bodyHeader, data, err := s.encodeBody(ctx, d.Key, d.Body)
	if err != nil {
		return 0, err
	}
	head, err := s.pack(ctx, d.Key, encoded, int64(s.maxData()-len(data)))
	if err != nil {
		return 0, err
	}
	headHeader, headData := head.plain()
	header := nats.Header{headerFormat: {strconv.Itoa(Format)}, headerHead: {headHeader}}
	if d.Body.Size() > 0 {
		header.Set(headerBody, bodyHeader)
	}
	if saved := d.Body.saved(); saved != 0 {
		header.Set(headerStored, strconv.FormatInt(d.Body.Size()-saved, 10))
	}
	maps.Copy(header, d.Header)
	return s.publish(ctx, &nats.Msg{Subject: d.Subject, Header: header, Data: append(data, headData...)}, opts...)
}

func (s *Streams) publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (seq uint64, err error) {
	s.noteUse(msg.Subject)
	err = s.retry(ctx, func(ctx context.Context) error {
		ack, err := s.conn.JS.PublishMsg(ctx, msg, opts...)
		if err == nil {
			seq = ack.Sequence
		}
		return err
	})
	return seq, err
}

// Format is the version that the record was written in, or 0.
func (r *Record) Format() int {
	format, _ := strconv.Atoi(r.Header.Get(headerFormat))
	return format
}

// Decode decodes a record's head and returns its body. It trusts nothing in the message.
func Decode[H any](ctx context.Context, r *Record) (head H, body Body, err error) {
	switch format := r.Format(); {
	case format > Format:
		return head, body, fmt.Errorf("%w, in format %d, and this one reads up to format %d", ErrTooNew, format, Format)
	case format < 1:
		return head, body, fmt.Errorf("%w: it has format %q", ErrMalformed, r.Header.Get(headerFormat))
	}
	rest := r.data
	if text := r.Header.Get(headerBody); text != "" {
		body, rest, err = r.streams.decodeBody(ctx, text, rest)
		if err != nil {
			return head, body, err
		}
	}
	encoded, rest, err := r.streams.unpack(ctx, strings.Fields(r.Header.Get(headerHead)), rest)
	if err != nil {
		return head, body, err
	}
	if len(rest) > 0 {
		return head, body, fmt.Errorf("%w: a head of %d bytes in a message of %d", ErrMalformed, len(encoded), len(r.data))
	}
	head, err = Unmarshal[H](encoded)
	return head, body, err
}

// Unreadable reports whether an error is the fault of what is stored, so that no other process would do better.
func Unreadable(err error) bool { return errors.Is(err, ErrMalformed) || errors.Is(err, ErrMissing) }

// Get returns the last record that matches a subject, or ErrMissing. On a
// cluster, a ticket or outcome that was just stored may still be missing.
func (s *Streams) Get(ctx context.Context, subject string) (*Record, error) {
	if streamOf(subject) == controlStream.Name {
		return s.get(ctx, subject, s.fromLeader)
	}
	return s.get(ctx, subject, s.fromReplica)
}

// Await is Get for a record that is known to have been stored. The nearest
// replica may lag for any time, so only the leader can say that it is gone; and
// a leader that has just lost its place gets a few seconds to notice.
func (s *Streams) Await(ctx context.Context, subject string) (*Record, error) {
	r, err := s.Get(ctx, subject)
	for pause := 2 * time.Millisecond; errors.Is(err, ErrMissing) && pause < 4*time.Second; pause *= 2 {
		if err := Sleep(ctx, pause); err != nil {
			return nil, err
		}
		r, err = s.get(ctx, subject, s.fromLeader)
	}
	return r, err
}

func (s *Streams) get(ctx context.Context, subject string, from func(context.Context, string) (*Record, error)) (r *Record, err error) {
	s.noteUse(subject)
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		r, err = from(ctx, subject)
		return err
	})
	return r, err
}

func (s *Streams) fromLeader(ctx context.Context, subject string) (*Record, error) {
	stream, err := s.handle(ctx, subject)
	if err != nil {
		return nil, err
	}
	msg, err := stream.GetLastMsgForSubject(ctx, subject)
	if err != nil {
		return nil, err
	}
	return &Record{msg.Subject, msg.Sequence, msg.Time, msg.Header, s, msg.Data}, nil
}

// fromReplica spares the data the leader's base64.
func (s *Streams) fromReplica(ctx context.Context, subject string) (*Record, error) {
	// The library's direct get puts the subject in the request's own, where a wildcard cannot stand.
	request, err := json.Marshal(map[string]string{"last_by_subj": subject})
	if err != nil {
		return nil, err
	}
	msg, err := s.conn.NATS.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"DIRECT.GET."+streamOf(subject), request)
	if err != nil {
		return nil, err
	}
	switch status := msg.Header.Get("Status"); status {
	case "":
		return &Record{Subject: msg.Header.Get(jetstream.SubjectHeader), Header: msg.Header, streams: s, data: msg.Data}, nil
	case "404":
		return nil, ErrMissing
	default:
		return nil, fmt.Errorf("reading %s: %s %s", subject, status, msg.Header.Get("Description"))
	}
}

// Read is Get and Decode for a record without a body.
func Read[H any](ctx context.Context, s *Streams, subject string) (head H, r *Record, err error) {
	r, err = s.Get(ctx, subject)
	if err != nil {
		return head, r, err
	}
	head, _, err = Decode[H](ctx, r)
	return head, r, err
}
