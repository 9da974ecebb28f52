package intake

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// deviceList keeps a device on the fleet's list of those that serve, and reads that list.
type deviceList struct {
	store   *runstore.Store
	subject string
	own     runstore.Device
	// A device that cannot heal stays listed if it has worked before, so that the
	// jobs which only it can run wait for it. One that never has may never do.
	worked, unlisted atomic.Bool
	changed          chan struct{}

	mu        sync.Mutex
	renewed   time.Time
	recovered time.Time // from a gap in the renewals
	devices   []runstore.Device
	read      time.Time
}

func newDeviceList(store *runstore.Store, device Device, main []records.Lane) *deviceList {
	own := runstore.Device{Class: device.Class, Key: main[0].Key, Worker: device.Worker, Name: device.Info.Name}
	for _, lane := range main {
		if !slices.Contains(own.Queues, lane.Queue) {
			own.Queues = append(own.Queues, lane.Queue)
		}
	}
	return &deviceList{store: store, subject: records.NewDevice(), own: own, renewed: time.Now(), changed: make(chan struct{}, 1)}
}

func (l *deviceList) setListed(listed bool) {
	if l.unlisted.Swap(!listed) == listed {
		select {
		case l.changed <- struct{}{}:
		default:
		}
	}
}

// keep renews the device's record until ctx ends, and then removes it.
func (l *deviceList) keep(ctx context.Context) {
	defer l.remove(ctx)
	tick := time.NewTicker(runstore.DeviceRenewal)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-l.changed:
		}
		if l.unlisted.Load() {
			l.remove(ctx)
		} else {
			l.renew(ctx)
		}
	}
}

func (l *deviceList) remove(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = l.store.Records.Purge(ctx, l.subject) // else it grows stale
}

func (l *deviceList) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, runstore.DeviceRenewal)
	defer cancel()
	if records.Put(ctx, l.store.Records, records.Draft[runstore.Device]{Subject: l.subject, Head: l.own}) != nil {
		return // the next renewal may do better
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.renewed) > renewalGap {
		l.recovered = time.Now()
	}
	l.renewed = time.Now()
}

// renewalGap is longer than any wait between two renewals that both succeed.
const renewalGap = 2 * runstore.DeviceRenewal

// classes returns the classes of device that serve a run's lane, as they were at most maxAge ago.
func (l *deviceList) classes(ctx context.Context, lane records.Lane, maxAge time.Duration) (classes []string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.read) > maxAge {
		silence := runstore.DeviceSilence
		// What kept this device from writing, such as an outage, may have kept the others too.
		if time.Since(l.renewed) > renewalGap || time.Since(l.recovered) < renewalGap {
			silence = 24 * time.Hour
		}
		began := time.Now()
		devices, err := l.store.Devices(ctx, silence)
		if err != nil {
			return nil, err
		}
		l.devices, l.read = devices, began
	}
	for _, d := range l.devices {
		if slices.Contains(d.Queues, lane.Queue) && (d.Key == records.Any || d.Key == lane.Key) {
			classes = append(classes, d.Class)
		}
	}
	return classes, nil
}
