package jobs

import (
	"context"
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
