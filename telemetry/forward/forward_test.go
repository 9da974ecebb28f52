package forward_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/telemetry"
	"github.com/clfleet/clfleet/telemetry/forward"
)

// TestMain keeps the tests away from any backend that the developer's shell names.
func TestMain(m *testing.M) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// backend counts the spans that it takes, by name. It never takes "poison", and
// reports "partial" as rejected, "bad" as malformed and the first "hasty" as too soon.
type backend struct {
	collectorpb.UnimplementedTraceServiceServer
	down    atomic.Bool
	refused atomic.Int64

	mu    sync.Mutex
	taken map[string]int
	times map[string][]time.Time
}

func (b *backend) Export(ctx context.Context, req *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	name := req.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0].GetName()
	if b.down.Load() || name == "poison" || strings.Join(metadata.ValueFromIncomingContext(ctx, "key"), "") != "open sesame" {
		b.refused.Add(1)
		return nil, status.Error(codes.Unavailable, "refused")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken[name]++
	b.times[name] = append(b.times[name], time.Now())
	if name == "bad" {
		return nil, status.Error(codes.InvalidArgument, "bad")
	}
	if name == "hasty" && b.taken[name] == 1 {
		busy, _ := status.New(codes.ResourceExhausted, "busy").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(2 * time.Second)})
		return nil, busy.Err()
	}
	if name == "partial" {
		return &collectorpb.ExportTraceServiceResponse{PartialSuccess: &collectorpb.ExportTracePartialSuccess{RejectedSpans: 1}}, nil
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req collectorpb.ExportTraceServiceRequest
	if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &req) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	resp, err := b.Export(metadata.NewIncomingContext(r.Context(), metadata.Pairs("key", r.Header.Get("Key"))), &req)
	if err != nil {
		if status.Code(err) == codes.ResourceExhausted {
			w.Header().Set("Retry-After", "2")
		}
		w.WriteHeader(map[codes.Code]int{
			codes.Unavailable: http.StatusServiceUnavailable, codes.InvalidArgument: http.StatusBadRequest, codes.ResourceExhausted: http.StatusTooManyRequests,
		}[status.Code(err)])
		return
	}
	body, _ := proto.Marshal(resp)
	w.Header().Set("Content-Type", "application/x-protobuf")
	_, _ = w.Write(body)
}

func (b *backend) count(name string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken[name]
}

// serve starts a backend and points the environment at it.
func serve(t *testing.T, protocol string) *backend {
	b := &backend{taken: map[string]int{}, times: map[string][]time.Time{}}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=open%20sesame")
	if protocol != "grpc" {
		server := httptest.NewServer(b)
		t.Cleanup(server.Close)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
		return b
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	server := grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, b)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(server.Stop)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
	return b
}

func TestOnlyWhatTheBackendTookIsAcknowledged(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			b, node := serve(t, protocol), brokertest.Server(t)
			conn := node.Connect()
			tracing, err := telemetry.Start(t.Context(), conn, "test")
			must.Succeed(t, err)
			defer tracing.Shutdown(t.Context()) //nolint:errcheck // Nothing is left to flush.
			record := func(names ...string) {
				for _, name := range names {
					_, span := tracing.Tracer().Start(t.Context(), name)
					span.End()
				}
			}
			run := func() (stop func()) {
				ctx, cancel := context.WithCancel(t.Context())
				done := make(chan error, 1)
				go func() { done <- forward.Run(ctx, conn) }()
				return func() { cancel(); must.Succeed(t, <-done) }
			}
			onlyPoisonIsLeft := func() bool {
				consumer, err := conn.JS.Consumer(t.Context(), telemetry.StreamName, forward.Consumer)
				return err == nil && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 1
			}

			b.down.Store(true)
			record("poison", "partial", "early")
			stop := run()
			must.Eventually(t, "retries", func() bool { return b.refused.Load() >= 5 })
			b.down.Store(false)
			must.Eventually(t, "the outage's spans", func() bool { return b.count("early") > 0 && onlyPoisonIsLeft() })
			stop()

			record("later")
			defer run()()
			must.Eventually(t, "a second forwarder", func() bool { return b.count("later") > 0 })
			if b.count("early") != 1 || b.count("partial") != 1 {
				t.Errorf("early was sent %d times, partial %d", b.count("early"), b.count("partial"))
			}

			node.Restart()
			must.Eventually(t, "the broker", conn.NATS.IsConnected)
			record("after a restart")
			must.Eventually(t, "spans after a restart", func() bool { return b.count("after a restart") > 0 })

			must.Succeed(t, conn.JS.DeleteStream(t.Context(), telemetry.StreamName))
			record("in a new stream")
			must.Eventually(t, "spans in a new stream", func() bool { return b.count("in a new stream") > 0 })
		})
	}
}

func TestARejectionIsFinalAndAPauseIsKept(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			b := serve(t, protocol)
			conn := brokertest.Server(t, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 4 }).Connect()
			tracing, err := telemetry.Start(t.Context(), conn, "test")
			must.Succeed(t, err)
			for _, name := range []string{"bad", "hasty"} {
				_, span := tracing.Tracer().Start(t.Context(), name)
				span.End()
			}
			must.Succeed(t, tracing.Shutdown(t.Context()))
			ctx, stop := context.WithCancel(t.Context())
			done := make(chan error)
			go func() { done <- forward.Run(ctx, conn) }()
			must.Eventually(t, "the second try", func() bool { return b.count("hasty") == 2 })
			stop()
			must.Succeed(t, <-done)
			if pause := b.times["hasty"][1].Sub(b.times["hasty"][0]); pause < 2*time.Second || b.count("bad") != 1 {
				t.Errorf("the pause was %v, and the bad span was sent %d times", pause, b.count("bad"))
			}
		})
	}
}

func TestBadSettings(t *testing.T) {
	conn := brokertest.Server(t).Connect()
	for name, value := range map[string]string{"PROTOCOL": "pigeon", "ENDPOINT": "ada:s3cr3t@127.0.0.1"} {
		t.Run(name, func(t *testing.T) {
			serve(t, "grpc")
			t.Setenv("OTEL_EXPORTER_OTLP_TRACES_"+name, value)
			if err := forward.Run(t.Context(), conn); !errors.Is(err, forward.ErrSettings) || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "s3cr3t") {
				t.Errorf("got %v", err)
			}
		})
	}
}
