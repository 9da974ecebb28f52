package intake

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// Device is whom an Intake takes batches for.
type Device struct {
	Worker, Label string // as outcomes name them
	Info          opencl.Info
	// Class is the same for devices that can run the same jobs. It is letters and digits.
	Class string
}

// Lanes returns the main lanes of some queues, highest priority first.
func Lanes(queues ...string) (lanes []records.Lane) {
	for _, priority := range runstore.Priorities {
		for _, queue := range queues {
			for _, key := range []records.Key{records.Any, records.AnyTransient} {
				lanes = append(lanes, records.Lane{Queue: queue, Priority: priority, Key: key})
			}
		}
	}
	return lanes
}

// An Intake takes batches for one device, highest priority first, and only when
// asked for one. It keeps its claims alive, and stops them when their run is aborted.
type Intake struct {
	store      *runstore.Store
	device     Device
	key        records.Key // of the one run that it serves, or records.Any
	lanes      *lanes
	deviceList *deviceList
	runs       *lru.Cache[records.Key, *run]
	piles      *lru.Cache[records.Key, *pile]
	// passed has why the device passed on a run's jobs, until it completes some.
	passed   *lru.Cache[records.Key, string]
	awaited  *lru.Cache[records.Key, string]  // the file that a run waits for
	refusals *lru.Cache[string, jobs.Refusal] // by run, for people
	illness  atomic.Pointer[string]
	blocked  atomic.Int32 // claims whose outcome waits for room

	hints, answers []*nats.Subscription
	stop           context.CancelFunc
	duties         sync.WaitGroup

	// These belong to the caller of Next.
	reconnects uint64
	connected  time.Time

	mu     sync.Mutex
	claims map[*Claim]*run // the run is nil until it has been read
}

// Open begins to serve main lanes: those of Lanes, or that of one run.
func Open(ctx context.Context, store *runstore.Store, device Device, main []records.Lane) (*Intake, error) {
	in := &Intake{store: store, device: device, key: main[0].Key, connected: time.Now(), claims: map[*Claim]*run{}}
	in.runs, _ = lru.New[records.Key, *run](64) // fails only for a size below 1
	in.piles, _ = lru.New[records.Key, *pile](256)
	in.passed, _ = lru.New[records.Key, string](256)
	in.awaited, _ = lru.New[records.Key, string](256)
	in.refusals, _ = lru.New[string, jobs.Refusal](5)
	in.deviceList = newDeviceList(store, device, main)
	in.lanes = newLanes(store, main, in.reroutes)
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	in.stop = stop
	aborts := make(chan *nats.Msg, 64)
	if err := in.subscribe(main, aborts); err != nil {
		in.Close()
		return nil, err
	}
	in.deviceList.renew(ctx)
	in.duties.Go(func() { in.deviceList.keep(serving) })
	in.duties.Go(func() { in.keep(serving, aborts) })
	return in, nil
}

func (in *Intake) subscribe(main []records.Lane, aborts chan *nats.Msg) error {
	nc := in.store.Conn.NATS
	aborted, err := nc.ChanSubscribe(records.Aborted, aborts)
	in.hints = append(in.hints, aborted)
	for _, lane := range main {
		if err != nil || lane.Priority != main[0].Priority {
			break
		}
		if lane.Key != in.key { // the same subjects serve transient runs
			continue
		}
		reroutes, reroutesErr := nc.Subscribe(lane.NewReroute(), func(*nats.Msg) { in.lanes.lookForReroutes() })
		one, oneErr := nc.QueueSubscribe(lane.Served(), "workers", in.answer)
		all, allErr := nc.Subscribe(lane.ServedByAll(), in.answer)
		in.hints, in.answers = append(in.hints, reroutes), append(in.answers, one, all)
		err = errors.Join(reroutesErr, oneErr, allErr)
	}
	return err
}

// SetIllness says why the device takes no batches, or with nil that it does again.
func (in *Intake) SetIllness(err error) {
	if err == nil {
		in.illness.Store(nil)
		in.deviceList.setListed(true)
	} else {
		in.illness.Store(new(err.Error()))
	}
}

// NoteChronic says that the device has failed to heal. Unless it has worked before, no job waits for it then.
func (in *Intake) NoteChronic() { in.deviceList.setListed(in.deviceList.worked.Load()) }

// Close ends the intake, after its claims have been ended.
func (in *Intake) Close() {
	broker.Unsubscribe(in.answers...)
	in.stop()
	in.duties.Wait()
	in.lanes.close()
	broker.Unsubscribe(in.hints...)
}

// Next waits for a batch that needs running, and deals with all others itself.
// The claim's context, a child of running, ends when the run is aborted or deleted.
// After an error that is not the end of ctx, call it again. It is for one goroutine.
func (in *Intake) Next(ctx, running context.Context) (_ *Claim, _ context.Context, err error) {
	defer panics.Recover(&err)
	for {
		d, err := in.lanes.take(ctx)
		if err != nil {
			return nil, nil, err
		}
		claimed, stop := context.WithCancelCause(running)
		c := &Claim{intake: in, delivery: d, stop: stop, Taken: time.Now(), Redelivered: d.Redelivered}
		in.track(c, nil)
		needed, err := in.triage(running, c)
		if panics.Is(err) {
			err = errors.Join(err, c.failOfPanic(running, err))
		}
		switch {
		case needed:
			return c, claimed, nil
		case err != nil:
			return nil, nil, fmt.Errorf("batch %q: %w", d.Subject, err)
		}
	}
}
