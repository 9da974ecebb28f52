package runstore

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

const (
	// DeviceRenewal is how often a device writes its record.
	DeviceRenewal = 15 * time.Second
	// DeviceSilence is how long a device counts as serving after that. It outlasts a restart or a short freeze.
	DeviceSilence = time.Minute
	// DeviceRetention is when its record is removed.
	DeviceRetention = 10 * time.Minute
)

// Devices returns the records of the devices that have written theirs within a time.
func (s *Store) Devices(ctx context.Context, within time.Duration) (devices []Device, err error) {
	now, err := s.Records.Now(ctx)
	if err != nil {
		return nil, err
	}
	for d, err := range scan[Device](ctx, s, records.Devices) {
		if err != nil {
			return nil, err
		}
		if now.Sub(d.record.Time) <= within {
			d.head.Renewed = d.record.Time
			devices = append(devices, d.head)
		}
	}
	return devices, nil
}

func (s *Store) forgetDevices(ctx context.Context, now time.Time) error {
	for d, err := range scan[Device](ctx, s, records.Devices) {
		if err != nil || now.Sub(d.record.Time) <= DeviceRetention {
			return err
		}
		if err := s.Records.Remove(ctx, d.record); err != nil {
			return err
		}
	}
	return nil
}

// A device that serves a run answers nothing at all, and any other says why it does not.
const (
	// AnswerFull says that it serves the run, but cannot store its results.
	AnswerFull = "full"
	// AnswerFile is followed by the file that it waits for.
	AnswerFile = "waits for a file that nobody can reach: "
)

// Service is what the devices of a lane say of a run.
type Service struct {
	Served bool
	Full   bool   // a device's results wait for room
	Silent bool   // devices are connected, and none answers
	Excuse string // of one of them, where none serves it
	File   string // that one of them waits for, and why it cannot reach it
}

const (
	// firstAnswer is how long one device has to answer before all are asked.
	firstAnswer = 300 * time.Millisecond
	// anyAnswer is how long they all have. One that takes longer is frozen, or as good as.
	anyAnswer = time.Second
)

// Ask asks the devices that take from a lane whether they would take this run's batches.
func (r *Run) Ask(ctx context.Context, lane records.Lane) (service Service) {
	hear := func(m *nats.Msg) time.Duration {
		answer := string(m.Data)
		if answer == "" || answer == AnswerFull {
			service = Service{Served: true, Full: answer == AnswerFull}
			return 0
		}
		if file, ok := strings.CutPrefix(answer, AnswerFile); ok {
			service.File = file
		}
		service.Excuse = answer
		return firstAnswer / 3
	}
	// One device is enough when all is well, and a large fleet is spared the rest.
	err := r.store.Records.Ask(ctx, lane.Served(), []byte(r.Root.Key), firstAnswer, hear)
	if err == nil && !service.Served {
		err = r.store.Records.Ask(ctx, lane.ServedByAll(), []byte(r.Root.Key), anyAnswer, hear)
	}
	if service == (Service{}) && !errors.Is(err, nats.ErrNoResponders) && !r.store.Conn.NATS.IsClosed() {
		return Service{Silent: true, Excuse: "a worker is connected, and does not answer"}
	}
	return service
}
