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

// roster keeps a device on the fleet's list of those that serve, and reads that list.
type roster struct {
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

func newRoster(store *runstore.Store, device Device, main []records.Lane) *roster {
	own := runstore.Device{Class: device.Kind, Key: main[0].Key, Worker: device.Worker, Name: device.Info.Name}
	for _, lane := range main {
		if !slices.Contains(own.Queues, lane.Queue) {
			own.Queues = append(own.Queues, lane.Queue)
		}
	}
	return &roster{store: store, subject: records.NewDevice(), own: own, renewed: time.Now(), changed: make(chan struct{}, 1)}
}

func (r *roster) setListed(listed bool) {
	if r.unlisted.Swap(!listed) == listed {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
}

// keep renews the device's record until ctx ends, and then removes it.
func (r *roster) keep(ctx context.Context) {
	defer r.remove(ctx)
	tick := time.NewTicker(runstore.DeviceRenewal)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-r.changed:
		}
		if r.unlisted.Load() {
			r.remove(ctx)
		} else {
			r.renew(ctx)
		}
	}
}

func (r *roster) remove(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = r.store.Records.Purge(ctx, r.subject) // else it grows stale
}

func (r *roster) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, runstore.DeviceRenewal)
	defer cancel()
	if records.Put(ctx, r.store.Records, records.Draft[runstore.Device]{Subject: r.subject, Head: r.own}) != nil {
		return // the next renewal may do better
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.renewed) > renewalGap {
		r.recovered = time.Now()
	}
	r.renewed = time.Now()
}

// renewalGap is longer than any wait between two renewals that both succeed.
const renewalGap = 2 * runstore.DeviceRenewal

// kinds returns the kinds of device that serve a run's lane, as they were at most maxAge ago.
func (r *roster) kinds(ctx context.Context, lane records.Lane, maxAge time.Duration) (kinds []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) > maxAge {
		silence := runstore.DeviceSilence
		// What kept this device from writing, such as an outage, may have kept the others too.
		if time.Since(r.renewed) > renewalGap || time.Since(r.recovered) < renewalGap {
			silence = 24 * time.Hour
		}
		began := time.Now()
		devices, err := r.store.Devices(ctx, silence)
		if err != nil {
			return nil, err
		}
		r.devices, r.read = devices, began
	}
	for _, d := range r.devices {
		if slices.Contains(d.Queues, lane.Queue) && (d.Key == records.Any || d.Key == lane.Key) {
			kinds = append(kinds, d.Class)
		}
	}
	return kinds, nil
}
