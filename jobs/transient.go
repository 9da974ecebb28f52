package jobs

import (
	"context"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// transients is the transient runs that a client keeps alive.
type transients struct {
	mu     sync.Mutex
	leases map[records.Key]*runstore.Lease
}

func (t *transients) add(lease *runstore.Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leases == nil {
		t.leases = map[records.Key]*runstore.Lease{}
	}
	t.leases[lease.Run.Root.Key] = lease
}

// take returns nil for a run that is not among them.
func (t *transients) take(key records.Key) *runstore.Lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	lease := t.leases[key]
	delete(t.leases, key)
	return lease
}

func (t *transients) endAll() {
	t.mu.Lock()
	leases := t.leases
	t.leases = nil
	t.mu.Unlock()
	ctx, cancel := runstore.Detach(context.Background())
	defer cancel()
	for _, lease := range leases {
		_ = lease.End(ctx) // else the fleet deletes it, once its reservation is stale
	}
}
