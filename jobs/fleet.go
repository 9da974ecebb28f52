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
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// WorkerInfo is a worker's own account of itself.
type WorkerInfo struct {
	ID       string       `json:"id"`
	Host     string       `json:"host"`
	Version  string       `json:"version"`
	Started  time.Time    `json:"started"`
	Queues   []string     `json:"queues"`
	Shares   []string     `json:"shares,omitempty"`  // the folders that it reaches in place
	Assists  bool         `json:"assists,omitempty"` // it serves one run, for a program that waits
	Draining bool         `json:"draining,omitempty"`
	Devices  []DeviceInfo `json:"devices"`
}

// DeviceInfo is one device of a worker.
type DeviceInfo struct {
	executor.Status
	Batches  int           `json:"batches"`         // in hand now
	Busy     time.Duration `json:"busy_ns"`         // with at least one batch in its executor
	Restarts int64         `json:"restarts"`        // of its executor process
	Error    string        `json:"error,omitempty"` // why it is unwell, or its executor did not answer
}

// A roll call has no list to check against, so it ends when answers stop coming.
const (
	rollCallFirst = 2 * time.Second
	rollCallNext  = 300 * time.Millisecond
)

// Workers returns the workers that are connected now, by id.
func (c *Client) Workers(ctx context.Context) ([]WorkerInfo, error) {
	nc := c.Conn().NATS
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err == nil {
		defer func() { _ = sub.Unsubscribe() }()
		err = nc.PublishRequest(records.RollCall, sub.Subject, nil)
	}
	workers := []WorkerInfo{}
	for wait := rollCallFirst; err == nil; wait = rollCallNext {
		var m *nats.Msg
		m, err = records.NextMsg(ctx, sub, wait)
		if err != nil {
			break
		}
		if info, err := records.Unmarshal[WorkerInfo](m.Data); err == nil {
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
	if !records.ValidToken(worker) {
		return nil, notFound
	}
	request, err := records.Encode(level)
	if err != nil {
		return nil, err
	}
	m, err := c.Conn().NATS.RequestWithContext(ctx, records.Reset(worker), request)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, notFound
	}
	if err != nil {
		return nil, err
	}
	answer, err := records.Unmarshal[runstore.ResetAnswer](m.Data)
	if err == nil && answer.Error != "" {
		err = fmt.Errorf("worker %s: %s", worker, answer.Error)
	}
	return answer.Reports, err
}
