package worker

import (
	"context"
	"sync"
)

// gate is a device's backpressure: it is open while the batches in hand take up less than the whole device.
type gate struct {
	mu     sync.Mutex
	shares map[*batch]float64
	opened chan struct{}
}

func newGate() *gate { return &gate{shares: map[*batch]float64{}, opened: make(chan struct{}, 1)} }

// enter gives a batch its share.
func (g *gate) enter(b *batch, share float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shares[b] = share
}

// occupy gives the whole device to a batch that has not left.
func (g *gate) occupy(b *batch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, in := g.shares[b]; in {
		g.shares[b] = 1
	}
}

// leave may be called twice.
func (g *gate) leave(b *batch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.shares, b)
	select {
	case g.opened <- struct{}{}:
	default:
	}
}

func (g *gate) load() (batches int, taken float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, share := range g.shares {
		taken += share
	}
	return len(g.shares), taken
}

// wait returns when the gate is open. It is for one goroutine.
func (g *gate) wait(ctx context.Context) error {
	for {
		if _, taken := g.load(); taken < 0.999 {
			return ctx.Err()
		}
		select {
		case <-g.opened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
