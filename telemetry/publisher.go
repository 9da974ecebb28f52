package telemetry

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/clfleet/clfleet/internal/broker"
)

const (
	// maxMessage keeps messages far below a stock server's max_payload, and
	// small enough that the stream discards old spans in fine steps.
	maxMessage = 256 << 10
	// headerRoom is left for headers, which count towards max_payload.
	headerRoom = 256
)

// publisher is the otlptrace.Client that writes to the trace stream. The batch
// processor calls it from one goroutine at a time.
type publisher struct {
	conn    *broker.Conn
	ensured bool // the stream existed at the last upload
	failing bool // the last upload failed, and the log has said so
}

func (*publisher) Start(context.Context) error { return nil }
func (*publisher) Stop(context.Context) error  { return nil }

// UploadTraces reports a failure to the connection's log, once, and not to the
// SDK, which would print every one on the program's standard error.
func (p *publisher) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	err := p.upload(ctx, spans)
	if errors.Is(err, jetstream.ErrNoStreamResponse) { // The stream was deleted, or has no leader.
		err = p.upload(ctx, spans)
	}
	if err != nil && !p.failing {
		p.conn.Logger().Warn("dropping spans until the broker takes them again", "error", err)
	}
	p.failing = err != nil
	return nil
}

func (p *publisher) upload(ctx context.Context, spans []*tracepb.ResourceSpans) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	defer func() { p.ensured = err == nil }()
	if !p.ensured {
		if _, err := EnsureStream(ctx, p.conn); err != nil {
			return err
		}
	}
	limit := min(maxMessage, int(p.conn.NATS.MaxPayload())-headerRoom)
	var acks []jetstream.PubAckFuture
	for _, part := range partition(spans, limit) {
		data, err := proto.Marshal(part.data)
		if err != nil {
			return err
		}
		ack, err := p.conn.JS.PublishMsgAsync(&nats.Msg{
			Subject: subject(part.trace), Header: nats.Header{formatHeader: {format}}, Data: data,
		})
		if err != nil {
			return err
		}
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// part is the content of one message: spans of one trace, resource and scope.
type part struct {
	trace trace.TraceID
	data  *tracepb.TracesData
	scope *tracepb.ScopeSpans // the only one in data
	size  int
}

// partition sorts spans into parts that encode to at most limit bytes. Only a
// span that is too large even when trimmed is left out.
func partition(resources []*tracepb.ResourceSpans, limit int) []*part {
	const framing = 8 // at least a field's tag and length
	var parts []*part
	for _, res := range resources {
		for _, scope := range res.GetScopeSpans() {
			empty := func(id trace.TraceID) *part {
				p := &part{trace: id, scope: &tracepb.ScopeSpans{Scope: scope.GetScope(), SchemaUrl: scope.GetSchemaUrl()}}
				p.data = &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{
					{Resource: res.GetResource(), SchemaUrl: res.GetSchemaUrl(), ScopeSpans: []*tracepb.ScopeSpans{p.scope}},
				}}
				return p
			}
			room := limit - proto.Size(empty(trace.TraceID{}).data) - 2*framing
			open := map[trace.TraceID]*part{}
			for _, span := range scope.GetSpans() {
				size := trim(span, room-framing) + framing
				if size > room {
					continue
				}
				id := trace.TraceID(span.GetTraceId())
				p := open[id]
				if p == nil || p.size+size > room {
					p = empty(id)
					open[id], parts = p, append(parts, p)
				}
				p.scope.Spans, p.size = append(p.scope.Spans, span), p.size+size
			}
		}
	}
	return parts
}
