package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// WorkerInfo is a worker's own account of itself.
type WorkerInfo struct {
	ID       string       `json:"id"`
	Host     string       `json:"host"`
	Version  string       `json:"version"`
	Started  time.Time    `json:"started"`
	Queues   []string     `json:"queues"`
	Draining bool         `json:"draining,omitempty"`
	Devices  []DeviceInfo `json:"devices"`
}

// DeviceInfo is one device of a worker.
type DeviceInfo struct {
	executor.Status
	Batches  int           `json:"batches"`         // in hand now
	Busy     time.Duration `json:"busy_ns"`         // with at least one batch in its executor
	Restarts int64         `json:"restarts"`        // of its executor process
	Error    string        `json:"error,omitempty"` // why the executor did not answer
}

// Operable is a worker as operators see it.
type Operable interface {
	Info(context.Context) WorkerInfo
	Reset(context.Context, opencl.ResetLevel) ([]opencl.ResetReport, error)
}

// Requests to workers are core NATS messages, and are not stored.
const (
	subjectWorkers = "clfleet.workers"
	subjectReset   = "clfleet.reset."

	// A roll call has no list to check against, so it ends when answers stop coming.
	rollCallFirst = 2 * time.Second
	rollCallNext  = 300 * time.Millisecond
)

type resetAnswer struct {
	Reports []opencl.ResetReport `msgpack:"reports"`
	Error   string               `msgpack:"error,omitempty"`
}

// Announce answers operators' requests to a worker, until withdraw is called.
func (c *Client) Announce(ctx context.Context, id string, w Operable) (withdraw func(), err error) {
	if !store.ValidToken(id) {
		return nil, &InvalidError{fmt.Errorf("%q cannot name a worker", id)}
	}
	roll, err := c.conn.NATS.Subscribe(subjectWorkers, func(m *nats.Msg) { respond(m, w.Info(ctx)) })
	if err != nil {
		return nil, err
	}
	reset, err := c.conn.NATS.Subscribe(subjectReset+id, func(m *nats.Msg) {
		var answer resetAnswer
		level, err := store.Unmarshal[opencl.ResetLevel](m.Data)
		if err == nil {
			answer.Reports, err = w.Reset(ctx, level)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		respond(m, answer)
	})
	// Unsubscribing fails only where the subscription is gone already.
	withdraw = func() { _, _ = roll.Unsubscribe(), reset.Unsubscribe() }
	if err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

func respond[T any](m *nats.Msg, answer T) {
	if data, err := store.Encode(answer); err == nil {
		_ = m.Respond(data) // the asker times out
	}
}

// Workers returns the workers that are connected now, by id.
func (c *Client) Workers(ctx context.Context) ([]WorkerInfo, error) {
	nc := c.conn.NATS
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err == nil {
		defer func() { _ = sub.Unsubscribe() }()
		err = nc.PublishRequest(subjectWorkers, sub.Subject, nil)
	}
	workers := []WorkerInfo{}
	for wait := rollCallFirst; err == nil; wait = rollCallNext {
		var m *nats.Msg
		waiting, cancel := context.WithTimeout(ctx, wait)
		m, err = sub.NextMsgWithContext(waiting)
		if cancel(); err != nil {
			break
		}
		if info, err := store.Unmarshal[WorkerInfo](m.Data); err == nil {
			workers = append(workers, info)
		}
	}
	if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrNoResponders) {
		return nil, err
	}
	slices.SortFunc(workers, func(a, b WorkerInfo) int { return strings.Compare(a.ID, b.ID) })
	return workers, nil
}

// Reset resets each device of a worker. No job is lost: the first three levels
// wait for the batches on the device, and a full reset runs them again.
func (c *Client) Reset(ctx context.Context, worker string, level opencl.ResetLevel) ([]opencl.ResetReport, error) {
	notFound := fmt.Errorf("worker %q: %w", worker, ErrNotFound)
	if !store.ValidToken(worker) {
		return nil, notFound
	}
	request, err := store.Encode(level)
	if err != nil {
		return nil, err
	}
	m, err := c.conn.NATS.RequestWithContext(ctx, subjectReset+worker, request)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, notFound
	}
	if err != nil {
		return nil, err
	}
	answer, err := store.Unmarshal[resetAnswer](m.Data)
	if err == nil && answer.Error != "" {
		err = fmt.Errorf("worker %s: %s", worker, answer.Error)
	}
	return answer.Reports, err
}
