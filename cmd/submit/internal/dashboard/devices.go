package dashboard

import (
	"context"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/jobs"
)

// device is the part of a worker's report that the page shows. It has no Name if its worker has no device.
type device struct {
	Worker      string         `json:"worker"`
	Queues      []string       `json:"queues"`
	Shares      []string       `json:"shares"`
	Draining    bool           `json:"draining"`
	Lost        bool           `json:"lost"`
	Heard       time.Time      `json:"heard"`
	Name        string         `json:"name"`
	Available   bool           `json:"available"`
	Error       string         `json:"error"`
	Restarts    int64          `json:"restarts"`
	Batches     int            `json:"batches"`
	Pool        streams.Stats  `json:"pool"`
	Memory      int64          `json:"memory"` // of the jobs in flight
	MemoryLimit int64          `json:"memory_limit"`
	Sensors     opencl.Sensors `json:"sensors"`
	Refusals    []jobs.Refusal `json:"refusals"`
}

func (p *poller) readDevices(ctx context.Context) error {
	workers, lost, err := p.client.Fleet(ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	devices := []device{}
	for _, w := range workers {
		devices = append(devices, devicesOf(w)...)
	}
	for _, w := range lost {
		for _, earlier := range p.devices { // the poller asks more often than a worker writes
			if earlier.Worker == w.ID && earlier.Heard.After(w.Heard) {
				w.Heard = earlier.Heard
			}
		}
		for _, name := range w.Devices {
			devices = append(devices, device{Worker: w.ID, Queues: w.Queues, Name: name, Lost: true, Heard: w.Heard})
		}
	}
	p.devices = devices
	return nil
}

func devicesOf(w jobs.WorkerInfo) (devices []device) {
	if len(w.Devices) == 0 {
		return []device{{Worker: w.ID, Shares: w.Shares, Available: true}}
	}
	for _, d := range w.Devices {
		devices = append(devices, device{
			Worker: w.ID, Queues: w.Queues, Shares: w.Shares, Draining: w.Draining, Heard: time.Now(),
			Name: d.Info.Name, Available: d.Health.Available, Error: d.Error, Restarts: d.Restarts, Batches: d.Batches,
			Pool: d.Pool, Memory: d.Statistics.Memory, MemoryLimit: d.Statistics.MemoryLimit, Sensors: d.Sensors, Refusals: d.Refusals,
		})
	}
	return devices
}
