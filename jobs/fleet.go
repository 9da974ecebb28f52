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
	SlurmJob string       `json:"slurm_job,omitempty"` // the id of the one that it runs in
}

// DeviceInfo is one device of a worker.
type DeviceInfo struct {
	executor.Status
	Batches  int           `json:"batches"`            // in hand now
	Busy     time.Duration `json:"busy_ns"`            // with at least one batch in its executor
	Restarts int64         `json:"restarts"`           // of its executor process
	Error    string        `json:"error,omitempty"`    // why it is unwell, or its executor did not answer
	Refusals []Refusal     `json:"refusals,omitempty"` // the latest few, newest first
}

// A Refusal is why a device would not run some jobs of a run.
type Refusal struct {
	Run    string    `json:"run"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// A LostWorker stopped without leaving the fleet, or is frozen or cut off.
type LostWorker struct {
	ID      string   `json:"id"`
	Queues  []string `json:"queues"`
	Devices []string `json:"devices"` // their names
	// Heard is its last sign of life in the store. A worker gives one every 15 s.
	Heard time.Time `json:"heard"`
}

// A roll call ends when answers stop coming, and waits longer while one that it expects is missing.
const (
	rollCallFirst = 2 * time.Second
	rollCallNext  = 300 * time.Millisecond
)

// Workers returns the workers that are connected now, by id.
func (c *Client) Workers(ctx context.Context) ([]WorkerInfo, error) {
	return c.rollCall(ctx, func(heard []WorkerInfo) time.Duration { return nextAnswer(heard, nil) })
}

// knownWorkers is Workers without the wait for stragglers, once those that have records have answered.
func (c *Client) knownWorkers(ctx context.Context) ([]WorkerInfo, error) {
	expected, err := c.store.Devices(ctx, 2*runstore.DeviceRenewal)
	if err != nil {
		return nil, err
	}
	return c.rollCall(ctx, func(heard []WorkerInfo) time.Duration {
		if len(heard) > 0 && allHeard(expected, heard) {
			return 0
		}
		return nextAnswer(heard, nil)
	})
}

// Fleet is Workers, and also returns those that were lost in the last ten minutes.
func (c *Client) Fleet(ctx context.Context) ([]WorkerInfo, []LostWorker, error) {
	workers, lost, err := c.takeRoll(ctx)
	if err != nil || lost == nil {
		return workers, nil, err
	}
	now, err := c.store.Records.Now(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !slices.ContainsFunc(lost, func(w LostWorker) bool { return now.Sub(w.Heard) < rollCallFirst }) {
		return workers, lost, nil
	}
	// One that has just written its record is starting, or has just connected again.
	if err := records.Sleep(ctx, time.Second); err != nil {
		return nil, nil, err
	}
	return c.takeRoll(ctx)
}

// takeRoll checks a roll call against the devices' records.
func (c *Client) takeRoll(ctx context.Context) ([]WorkerInfo, []LostWorker, error) {
	expected, err := c.store.Devices(ctx, 2*runstore.DeviceRenewal)
	if err != nil {
		return nil, nil, err
	}
	workers, err := c.rollCall(ctx, func(heard []WorkerInfo) time.Duration { return nextAnswer(heard, expected) })
	if err != nil {
		return nil, nil, err
	}
	// By now, a worker that was leaving has removed its records.
	listed, err := c.store.Devices(ctx, runstore.DeviceRetention)
	return workers, absent(listed, workers), err
}

// absent returns the standing workers that have some of these devices, and are not among those present.
func absent(devices []runstore.Device, present []WorkerInfo) (lost []LostWorker) {
	for _, d := range devices {
		if d.Worker == "" || !d.Key.IsAny() || slices.ContainsFunc(present, func(w WorkerInfo) bool { return w.ID == d.Worker }) {
			continue
		}
		i := slices.IndexFunc(lost, func(w LostWorker) bool { return w.ID == d.Worker })
		if i < 0 {
			i = len(lost)
			lost = append(lost, LostWorker{ID: d.Worker, Queues: d.Queues})
		}
		lost[i].Devices = append(lost[i].Devices, d.Name)
		lost[i].Heard = d.Renewed // the oldest came first
	}
	return lost
}

func allHeard(expected []runstore.Device, heard []WorkerInfo) bool {
	ids := map[string]bool{"": true}
	for _, w := range heard {
		ids[w.ID] = true
	}
	return !slices.ContainsFunc(expected, func(d runstore.Device) bool { return !ids[d.Worker] })
}

// nextAnswer is how long a roll call waits for one more worker.
func nextAnswer(heard []WorkerInfo, expected []runstore.Device) time.Duration {
	if len(heard) == 0 || !allHeard(expected, heard) {
		return rollCallFirst
	}
	return rollCallNext
}

// rollCall ends when no worker answers for as long as patience gives.
func (c *Client) rollCall(ctx context.Context, patience func(heard []WorkerInfo) time.Duration) ([]WorkerInfo, error) {
	workers := []WorkerInfo{}
	err := c.store.Records.Ask(ctx, records.RollCall, nil, rollCallFirst, func(m *nats.Msg) time.Duration {
		if info, err := records.Unmarshal[WorkerInfo](m.Data); err == nil {
			workers = append(workers, info)
		}
		return patience(workers)
	})
	if err != nil && !errors.Is(err, nats.ErrNoResponders) {
		return nil, err
	}
	// The silence may be the broker's.
	if err := c.Conn().NATS.FlushTimeout(5 * time.Second); err != nil {
		return nil, fmt.Errorf("%w: it does not answer: %w", ErrUnavailable, err)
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
