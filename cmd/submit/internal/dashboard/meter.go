package dashboard

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// history is how far back the throughput chart goes.
const history = 10 * time.Minute

// sample is the jobs that succeeded in the Seconds before At.
type sample struct {
	At      int64   `json:"at"` // Unix milliseconds
	Seconds float64 `json:"seconds"`
	Jobs    int64   `json:"jobs"`
}

// meter adds up the progress that workers tell of. So it also counts runs that come and go between two polls.
type meter struct {
	unsampled atomic.Int64

	mu      sync.Mutex
	samples []sample
}

// run takes a sample every second, until ctx ends.
func (m *meter) run(ctx context.Context, nc *nats.Conn) {
	sub, _ := nc.Subscribe(records.Progress, func(msg *nats.Msg) { // fails only on a closed connection, which the poller reports
		jobs, _ := strconv.ParseUint(string(msg.Data), 10, 40)
		m.unsampled.Add(int64(jobs))
	})
	defer sub.Unsubscribe()
	from := time.Now()
	for broker.Sleep(ctx, time.Second) == nil {
		to := time.Now()
		m.sample(from, to)
		from = to
	}
}

func (m *meter) sample(from, to time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samples = slices.DeleteFunc(m.samples, func(s sample) bool { return s.At < to.Add(-history).UnixMilli() })
	m.samples = append(m.samples, sample{to.UnixMilli(), to.Sub(from).Seconds(), m.unsampled.Swap(0)})
}

// until returns the samples up to a time.
func (m *meter) until(end time.Time) []sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.samples), func(s sample) bool { return s.At > end.UnixMilli() })
}
