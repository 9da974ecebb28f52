package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/jobs"
)

// The bare measurements use the same broker with none of clfleet: they are what it cannot beat.

var bareJobs, bareResults = jetstream.StreamConfig{Name: "BARE_JOBS", Subjects: []string{"bare.job.>"}, AllowDirect: true},
	jetstream.StreamConfig{Name: "BARE_RESULTS", Subjects: []string{"bare.result.>"}, AllowDirect: true}

// withBareStreams makes the streams of jobs and results for use, and deletes them afterwards.
func withBareStreams(ctx context.Context, js jetstream.JetStream, use func(results jetstream.Stream) error) error {
	_, err := js.CreateStream(ctx, bareJobs)
	if err != nil {
		return err
	}
	out, err := js.CreateStream(ctx, bareResults)
	if err != nil {
		return err
	}
	return errors.Join(use(out), js.DeleteStream(ctx, bareJobs.Name), js.DeleteStream(ctx, bareResults.Name))
}

func follow(ctx context.Context, s jetstream.Stream, ack jetstream.AckPolicy) (jetstream.MessagesContext, error) {
	consumer, err := s.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: ack, MemoryStorage: ack == jetstream.AckNonePolicy})
	if err != nil {
		return nil, err
	}
	return consumer.Messages()
}

// bareWorker answers each job with a result of half its size, and then acks.
func bareWorker(ctx context.Context) error {
	c, err := jobs.Connect(ctx, jobs.Config{})
	if err != nil {
		return err
	}
	js := c.Conn().JS
	stream, err := js.Stream(ctx, bareJobs.Name)
	if err != nil {
		return err
	}
	messages, err := follow(ctx, stream, jetstream.AckExplicitPolicy)
	for err == nil {
		var m jetstream.Msg
		m, err = messages.Next(jetstream.NextContext(ctx))
		if err == nil {
			_, err = js.Publish(ctx, "bare.result.0", m.Data()[:len(m.Data())/2])
			err = errors.Join(err, m.Ack())
		}
	}
	if ctx.Err() != nil {
		return c.Close()
	}
	return err
}

// bareLatency is the round trip of a tiny job's bytes through another process.
func (b *bench) bareLatency(ctx context.Context, js jetstream.JetStream) (ms float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	err = withBareStreams(ctx, js, func(out jetstream.Stream) error {
		stop, err := background(b.command(ctx, self, "bare-worker"))
		if err != nil {
			return err
		}
		defer stop()
		results, err := follow(ctx, out, jetstream.AckNonePolicy)
		if err != nil {
			return err
		}
		defer results.Stop()
		job := make([]byte, 2*4*tinySize)
		ms, err = b.warmMedian("bare latency", func(d time.Duration) (float64, error) {
			return latency(d, func() error {
				if _, err := js.Publish(ctx, "bare.job.0", job); err != nil {
					return err
				}
				_, err := results.Next(jetstream.NextContext(ctx))
				return err
			})
		})
		return err
	})
	return ms, err
}
