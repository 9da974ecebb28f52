// Package forward pumps the trace stream to an OTLP backend. It is apart from
// package telemetry so that only the programs that forward link gRPC.
package forward

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/telemetry"
)

// Consumer is the durable consumer that remembers what has been forwarded.
// Several forwarders share it, and so share the work.
const Consumer = "forward"

const (
	// Each message is a request of its own, so one that the backend will never
	// take holds up no other.
	inFlight = 16
	ackWait  = time.Minute
	fetchFor = 2 * time.Second
	// deletionTime is left to the broker after a consumer is lost. It says so before it has
	// removed the stream's folder, and a stream that is made again by then stores nothing.
	deletionTime = time.Second
	// longestThrottle bounds how long a backend can ask to be left alone.
	longestThrottle = time.Hour
)

// Run forwards spans until ctx ends, and then returns nil. The standard
// OTEL_EXPORTER_OTLP_* variables name the backend. It returns an error only for
// bad settings or a broker that refuses at the start. Later outages of either
// side are logged to the connection's logger and waited out: a message is
// acknowledged only once the backend has taken it, or refused it for good.
func Run(ctx context.Context, conn *broker.Conn) error {
	client, err := clientFromEnv()
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return fmt.Errorf("starting the OTLP client: %w", err)
	}
	defer client.Stop(context.WithoutCancel(ctx)) //nolint:errcheck // No upload is left to fail.

	p := pump{conn: conn, client: client}
	if err := p.subscribe(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	for failures := uint64(0); ctx.Err() == nil; {
		taken, err := p.round(ctx)
		if wait := time.Until(p.quietUntil); wait > 0 {
			conn.Logger().Warn("the backend asks for a pause; the spans stay in the stream", "error", err, "retry_in", wait)
			_ = broker.Sleep(ctx, wait) // the loop ends with ctx
			continue
		}
		switch {
		case taken > 0 && failures > 0:
			conn.Logger().Info("forwarding again")
			failures = 0
		case taken == 0 && err != nil && ctx.Err() == nil:
			failures++
			wait := backoff(failures, 10*time.Second)
			conn.Logger().Warn("cannot forward; the spans stay in the stream", "error", err, "retry_in", wait)
			_ = broker.Sleep(ctx, wait) // the loop ends with ctx
		}
	}
	return nil
}

type pump struct {
	conn       *broker.Conn
	client     otlptrace.Client
	consumer   jetstream.Consumer // nil after a round in which it may have been deleted
	quietUntil time.Time          // as the backend asked
}

func (p *pump) subscribe(ctx context.Context) error {
	stream, err := telemetry.EnsureStream(ctx, p.conn)
	if err != nil {
		return err
	}
	p.consumer, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: Consumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: -1,
	})
	if err != nil {
		return fmt.Errorf("%w: consumer of the trace stream: %w", broker.ErrUnavailable, err)
	}
	return nil
}

// round sends the messages of one fetch side by side. It returns how many the
// backend took, and one of the failures.
func (p *pump) round(ctx context.Context) (taken int, failure error) {
	if p.consumer == nil {
		if err := p.subscribe(ctx); err != nil {
			return 0, err
		}
	}
	fetch, cancel := context.WithTimeout(ctx, fetchFor)
	defer cancel()
	batch, err := p.consumer.Fetch(broker.PullSize(p.consumer, inFlight), jetstream.FetchContext(fetch))
	if err != nil {
		return 0, err
	}
	var mu sync.Mutex
	var sends sync.WaitGroup
	for msg := range batch.Messages() {
		sends.Go(func() {
			throttle, err := p.send(ctx, msg)
			mu.Lock()
			defer mu.Unlock()
			if until := time.Now().Add(throttle); throttle > 0 && until.After(p.quietUntil) {
				p.quietUntil = until
				cancel() // no more of this fetch goes out
			}
			if err == nil {
				taken++
			} else {
				failure = err
			}
		})
	}
	sends.Wait()
	if err := batch.Error(); err != nil && fetch.Err() == nil {
		p.consumer = nil
		_ = broker.Sleep(ctx, deletionTime) // the loop ends with ctx
		return taken, err
	}
	return taken, failure
}

// send uploads one message, and acknowledges it or asks for it again later.
func (p *pump) send(ctx context.Context, msg jetstream.Msg) (throttle time.Duration, err error) {
	data, err := telemetry.Decode(msg.Headers(), msg.Data())
	if err != nil {
		p.conn.Logger().Warn("leaving a message for a newer forwarder", "error", err)
		return 0, msg.NakWithDelay(10 * time.Minute)
	}
	upload, cancel := context.WithTimeout(ctx, ackWait/2)
	defer cancel()
	err = p.client.UploadTraces(upload, data.GetResourceSpans())
	if err == nil {
		return 0, msg.Ack()
	}
	throttle, allowed := retryAfter(err)
	if !allowed { // that includes a partial success
		p.conn.Logger().Warn("the backend rejected spans for good", "error", err)
		return 0, msg.Ack()
	}
	meta, metaErr := msg.Metadata()
	if metaErr != nil {
		return 0, metaErr
	}
	throttle = min(throttle, longestThrottle)
	return throttle, errors.Join(err, msg.NakWithDelay(max(throttle, backoff(meta.NumDelivered, 30*time.Second))))
}

func backoff(failures uint64, most time.Duration) time.Duration {
	return min(50*time.Millisecond<<min(failures, 16), most)
}
