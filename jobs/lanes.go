package jobs

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// A pull that stays open on every lane would take more than a device can
// start, so there is one pull at a time, on a lane that may have work.
const (
	// pullAlone is how long a pull waits when no other lane may have work.
	pullAlone = 50 * time.Millisecond
	// pullAmongOthers covers the moment between a hint and its ticket being ready.
	pullAmongOthers = 2 * time.Millisecond
	// pollEvery finds what brings no hint: redeliveries, and tickets stored while disconnected.
	pollEvery = time.Second
)

// lanes pulls from the lanes of an intake. It is for one goroutine.
type lanes struct {
	client *Client
	all    []*lane // by priority
	wake   chan struct{}
	poll   time.Time
}

type lane struct {
	store.Lane
	queue *store.Queue
	ready atomic.Bool // it may have a ticket
	// hint is a subscription to one hint. A busy fleet has none, and is spared them all.
	hint *nats.Subscription
}

func newLanes(c *Client, all []store.Lane) *lanes {
	ls := &lanes{client: c, wake: make(chan struct{}, 1)}
	for _, l := range all {
		ls.all = append(ls.all, &lane{Lane: l, queue: c.store.Queue(l)})
	}
	return ls
}

func (ls *lanes) take(ctx context.Context) (*store.Delivery, error) {
	isReady := func(l *lane) bool { return l.ready.Load() }
	for ctx.Err() == nil {
		if time.Now().After(ls.poll) {
			ls.poll = time.Now().Add(pollEvery/2 + rand.N(pollEvery/2))
			for _, l := range ls.all {
				l.ready.Store(true)
			}
		}
		i := slices.IndexFunc(ls.all, isReady)
		if i < 0 {
			select {
			case <-ls.wake:
			case <-time.After(time.Until(ls.poll)):
			case <-ctx.Done():
			}
			continue
		}
		// A lane counts as empty only after a pull that began with its hint in place, and could not expire.
		l, wait := ls.all[i], time.Duration(0)
		l.ready.Store(false)
		listening := l.hint.IsValid()
		if !listening {
			l.ready.Store(true)
			if wait = pullAlone; slices.ContainsFunc(ls.all[i+1:], isReady) {
				wait = pullAmongOthers
			}
		}
		d, err := l.queue.Take(ctx, wait)
		switch {
		case err == nil:
			l.ready.Store(true)
			ls.rotate(i)
			return d, nil
		case !errors.Is(err, store.ErrIdle):
			l.ready.Store(false) // until the next poll, so that it cannot starve the others
			return nil, err
		case !listening:
			if err := ls.listen(l); err != nil {
				return nil, err
			}
		}
	}
	return nil, context.Cause(ctx)
}

// rotate moves a lane behind the others of its priority, so that queues take turns.
func (ls *lanes) rotate(i int) {
	for ; i+1 < len(ls.all) && ls.all[i+1].Priority == ls.all[i].Priority; i++ {
		ls.all[i], ls.all[i+1] = ls.all[i+1], ls.all[i]
	}
}

func (ls *lanes) listen(l *lane) (err error) {
	l.hint, err = ls.client.conn.NATS.Subscribe(l.Wake(), func(m *nats.Msg) {
		_ = m.Sub.Unsubscribe() // fails only where it is gone already
		l.ready.Store(true)
		select {
		case ls.wake <- struct{}{}:
		default:
		}
	})
	return err
}

func (ls *lanes) close() {
	for _, l := range ls.all {
		_ = l.hint.Unsubscribe()
	}
}
