package worker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// announce answers operators' requests, until the worker's subscriptions are ended.
func (w *Worker) announce(ctx context.Context) error {
	nc := w.store.Conn.NATS
	roll, rollErr := nc.Subscribe(records.RollCall, func(m *nats.Msg) { w.answerRollCall(ctx, m) })
	reset, resetErr := nc.Subscribe(records.Reset(w.id), func(m *nats.Msg) { w.answerReset(ctx, m) })
	w.subscriptions = []*nats.Subscription{roll, reset}
	return errors.Join(rollErr, resetErr)
}

// keepTelling tells of progress until the worker takes no more batches.
func (w *Worker) keepTelling() {
	for w.taking.Err() == nil {
		sleep(w.taking, 250*time.Millisecond)
		w.tellProgress()
	}
}

// tellProgress tells whoever listens how many more jobs have succeeded. Nothing stores it.
func (w *Worker) tellProgress() {
	if n := w.untold.Swap(0); n > 0 {
		_ = w.store.Conn.NATS.Publish(records.Progress, strconv.AppendInt(nil, n, 10)) // only a chart misses it
	}
}

func (w *Worker) answerRollCall(ctx context.Context, m *nats.Msg) {
	info := w.Info(ctx)
	if !errors.Is(respond(m, info), nats.ErrMaxPayload) {
		return
	}
	for i := range info.Devices {
		d := &info.Devices[i]
		d.Info.Extensions, d.Statistics = nil, executor.Statistics{}
	}
	if err := respond(m, info); err != nil {
		w.log.Warn("the worker cannot be listed", "error", err)
	}
}

func (w *Worker) answerReset(ctx context.Context, m *nats.Msg) {
	var answer runstore.ResetAnswer
	level, err := records.Unmarshal[opencl.ResetLevel](m.Data)
	if err == nil {
		answer.Reports, err = w.Reset(ctx, level)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = respond(m, answer) // the asker times out
}

func respond[T any](m *nats.Msg, answer T) error {
	data, err := records.Encode(answer)
	if err != nil {
		return err
	}
	return m.Respond(data)
}
