package broker

import (
	"context"
	"fmt"
	"math"

	"github.com/nats-io/nats.go/jetstream"
)

// Unbounded is the limit of a store whose size cannot be learned. It is 1 PiB,
// which leaves room for arithmetic.
const Unbounded = 1 << 50

// Capacity returns the bytes in the store and the most that it can hold now,
// both for one replica. The limit is the least of the StoreLimit setting and the
// account's limit or, without one, a lone server's. The embedded broker keeps
// its account's limit in step with the disk's free space. A cluster does not
// tell an ordinary account its servers' limits.
func (c *Conn) Capacity(ctx context.Context) (used, limit int64, err error) {
	info, err := Patiently(ctx, c.JS.AccountInfo)
	if err != nil {
		return 0, 0, unavailable(fmt.Errorf("reading the store's size: %w", err))
	}
	used, limit = accountCapacity(info, c.replicas())
	if limit == Unbounded {
		limit = c.serverLimit(ctx, int64(info.ReservedStore))
	}
	return used, min(limit, c.StoreLimit()), nil
}

// accountCapacity undoes the server's ways of counting replicas: use always
// includes them, and a limit does unless it is a tier's.
func accountCapacity(info *jetstream.AccountInfo, replicas int) (used, limit int64) {
	n := int64(replicas)
	used, limit = int64(info.Store)/n, info.Limits.MaxStore/n
	if tier, ok := info.Tiers[fmt.Sprint("R", replicas)]; ok {
		used, limit = int64(tier.Store)/n, tier.Limits.MaxStore
	}
	if limit <= 0 {
		return used, Unbounded
	}
	return used, min(limit, Unbounded)
}

// serverLimit finds a lone server's max_file_store, to one percent, or returns
// Unbounded. Only the system account may ask for it. But a server checks whether
// a new stream's size fits before it checks the rest of the request, so an
// invalid request learns that much and creates nothing.
func (c *Conn) serverLimit(ctx context.Context, reserved int64) int64 {
	if limit := c.probed.Load(); limit != 0 {
		return limit
	}
	fits, tooBig := 1.0, float64(Unbounded)
	for size := tooBig; tooBig > fits*1.01; size = math.Sqrt(fits * tooBig) {
		_, err := c.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "CLFLEET_PROBE", MaxBytes: int64(size), MaxAge: -1})
		switch codeOf(err) {
		case codeCannotReserve:
			tooBig = size
		case codeInvalidConfig:
			fits = size
		default:
			return Unbounded
		}
	}
	limit := min(int64(fits)+reserved, Unbounded)
	c.probed.Store(limit)
	return limit
}
