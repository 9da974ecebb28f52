package jobs

import (
	"context"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// askSlurm returns how the requests to Slurm for a queue stand, or nothing if no worker makes any.
func (c *Client) askSlurm(ctx context.Context, queue string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	m, err := c.Conn().NATS.RequestWithContext(ctx, records.Slurm(queue), nil)
	if err != nil {
		return ""
	}
	return string(m.Data)
}

// askSlurmOnce is askSlurm for many runs, and asks once for each queue.
func (c *Client) askSlurmOnce(ctx context.Context) func(queue string) string {
	var mu sync.Mutex
	answers := map[string]string{}
	return func(queue string) string {
		mu.Lock()
		defer mu.Unlock()
		if _, asked := answers[queue]; !asked {
			answers[queue] = c.askSlurm(ctx, queue)
		}
		return answers[queue]
	}
}
