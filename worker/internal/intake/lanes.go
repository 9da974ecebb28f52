package intake

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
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
	// reroutesEvery finds the reroutes whose hint was missed, and those that others have left.
	reroutesEvery = 5 * time.Second
)

// lanes pulls from the lanes of an intake. It is for one goroutine.
type lanes struct {
	store    *runstore.Store
	main     []records.Lane
	reroutes func(ctx context.Context, main []records.Lane) ([]records.Lane, error)
	all      []*lane // by priority
	wake     chan struct{}
	poll     time.Time
	look     time.Time   // for reroutes
	lookNow  atomic.Bool // set from any goroutine
}

type lane struct {
	name  records.Lane
	queue *records.Queue
	ready atomic.Bool // it may have a ticket
	// hint is a subscription to one hint. A busy fleet has none, and is spared them all.
	hint *nats.Subscription
}

func newLanes(store *runstore.Store, main []records.Lane, reroutes func(context.Context, []records.Lane) ([]records.Lane, error)) *lanes {
	ls := &lanes{store: store, main: main, reroutes: reroutes, wake: make(chan struct{}, 1)}
	ls.set(main)
	return ls
}

// set makes these the lanes, and keeps the state of those that were so before.
func (ls *lanes) set(names []records.Lane) {
	ls.all = slices.DeleteFunc(ls.all, func(l *lane) bool {
		dropped := !slices.Contains(names, l.name)
		if dropped {
			l.queue.Close()
			_ = l.hint.Unsubscribe() // fails only where there is none
		}
		return dropped
	})
	for _, name := range names {
		if !slices.ContainsFunc(ls.all, func(l *lane) bool { return l.name == name }) {
			l := &lane{name: name, queue: ls.store.Records.Queue(name)}
			l.ready.Store(true)
			ls.all = append(ls.all, l)
		}
	}
	rank := func(l *lane) int { return slices.Index(runstore.Priorities, l.name.Priority) }
	slices.SortStableFunc(ls.all, func(a, b *lane) int { return rank(a) - rank(b) })
}

func (ls *lanes) lookForReroutes() {
	ls.lookNow.Store(true)
	ls.wakeUp()
}

func (ls *lanes) wakeUp() {
	select {
	case ls.wake <- struct{}{}:
	default:
	}
}

// refresh does what is due by now.
func (ls *lanes) refresh(ctx context.Context) error {
	now := time.Now()
	if now.After(ls.poll) {
		ls.poll = now.Add(pollEvery/2 + rand.N(pollEvery/2))
		for _, l := range ls.all {
			l.ready.Store(true)
		}
	}
	if !ls.lookNow.Swap(false) && now.Before(ls.look) {
		return nil
	}
	ls.look = now.Add(reroutesEvery)
	reroutes, err := ls.reroutes(ctx, ls.main)
	if err != nil {
		return err
	}
	ls.set(slices.Concat(ls.main, reroutes))
	return nil
}

func (ls *lanes) take(ctx context.Context) (*records.Delivery, error) {
	isReady := func(l *lane) bool { return l.ready.Load() }
	for ctx.Err() == nil {
		if err := ls.refresh(ctx); err != nil {
			return nil, err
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
			wait = pullAlone
			if slices.ContainsFunc(ls.all[i+1:], isReady) {
				wait = pullAmongOthers
			}
		}
		d, err := l.queue.Take(ctx, wait)
		switch {
		case err == nil:
			l.ready.Store(true)
			ls.rotate(i)
			return d, nil
		case !errors.Is(err, records.ErrIdle):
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
	for ; i+1 < len(ls.all) && ls.all[i+1].name.Priority == ls.all[i].name.Priority; i++ {
		ls.all[i], ls.all[i+1] = ls.all[i+1], ls.all[i]
	}
}

func (ls *lanes) listen(l *lane) (err error) {
	l.hint, err = ls.store.Conn.NATS.Subscribe(l.name.Wake(), func(m *nats.Msg) {
		_ = m.Sub.Unsubscribe() // fails only where it is gone already
		l.ready.Store(true)
		ls.wakeUp()
	})
	return err
}

func (ls *lanes) close() { ls.set(nil) }
