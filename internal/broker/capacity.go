package broker

import (
	"context"
	"fmt"
)

// Unbounded is the limit of a store whose size cannot be learned. It is 1 PiB,
// which leaves room for arithmetic.
const Unbounded = 1 << 50

// Capacity returns the bytes in the store and the most that it can hold now.
func (c *Conn) Capacity(ctx context.Context) (used, limit int64, err error) {
	info, err := patiently(ctx, c.JS.AccountInfo)
	if err != nil {
		return 0, 0, unavailable(fmt.Errorf("reading the store's size: %w", err))
	}
	used, limit = int64(info.Store), info.Limits.MaxStore
	if limit <= 0 {
		limit = Unbounded
	}
	if c.cfg.StoreLimit > 0 {
		limit = min(limit, int64(c.cfg.StoreLimit))
	}
	return used, limit, nil
}
