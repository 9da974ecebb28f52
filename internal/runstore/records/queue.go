package records

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
)

// AckWait is how long a worker may be silent before its tickets go to another.
const AckWait = 10 * time.Second

// Queue hands out the tickets of a lane, each to one worker at a time.
type Queue struct {
	streams *Streams
	lane    Lane
	pulls   string    // the subject of its consumer's requests
	checked time.Time // when the consumer was last known to exist
	// inbox lasts for as long as each pull gets a ticket, so no answer to an earlier pull can be in it.
	inbox   *nats.Subscription
	answers chan *nats.Msg
}

// Queue returns a lane's queue, which is for one goroutine and must be closed.
func (s *Streams) Queue(l Lane) *Queue {
	return &Queue{streams: s, lane: l, pulls: jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + l.stream() + "." + l.consumer().Durable}
}

// Close frees the queue's inbox. The next Take makes another.
func (q *Queue) Close() {
	_ = q.inbox.Unsubscribe() // fails only where there is none
	q.inbox = nil
}

func (l Lane) stream() string { return streamOf(l.Tickets()) }

func (l Lane) consumer() jetstream.ConsumerConfig {
	cfg := jetstream.ConsumerConfig{
		Durable: l.Queue + "_" + l.Priority, FilterSubject: l.Tickets(),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: AckWait,
		// The defaults of these are shared by the whole fleet, or silently strand a message.
		MaxAckPending: -1, MaxWaiting: 1 << 16, MaxDeliver: -1,
	}
	if !l.Key.IsAny() {
		cfg.Durable, cfg.MemoryStorage, cfg.InactiveThreshold = "run_"+string(l.Key), true, time.Hour
	}
	if l.Reroute != "" {
		cfg.Durable = fmt.Sprintf("detour_%.12x", sha256.Sum256([]byte(l.tokens())))
		cfg.InactiveThreshold = 5 * time.Minute
	}
	return cfg
}

// Delivery is a ticket that this worker holds.
type Delivery struct {
	*Record
	Msg         *nats.Msg
	Redelivered bool
	Behind      uint64 // tickets that wait in the lane
}

// Take returns the lane's next ticket, or ErrIdle when none came within wait. A
// busy broker may let a short wait pass with tickets in the lane; one of 0 cannot.
func (q *Queue) Take(ctx context.Context, wait time.Duration) (*Delivery, error) {
	if err := q.ensure(ctx); err != nil {
		return nil, err
	}
	msg, err := q.pull(ctx, wait)
	if err != nil {
		q.Close()
		return nil, err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return nil, err
	}
	q.checked = time.Now()
	r := &Record{msg.Subject, meta.Sequence.Stream, meta.Timestamp, msg.Header, q.streams, msg.Data}
	return &Delivery{r, msg, meta.NumDelivered > 1, meta.NumPending}, nil
}

// pull asks for one ticket. The library's Fetch would make a subscription and a goroutine for each.
func (q *Queue) pull(ctx context.Context, wait time.Duration) (_ *nats.Msg, err error) {
	nc := q.streams.conn.NATS
	if q.inbox == nil {
		q.answers = make(chan *nats.Msg, 2)
		q.inbox, err = nc.ChanSubscribe(nc.NewInbox(), q.answers)
		if err != nil {
			return nil, err
		}
	}
	request := fmt.Appendf(nil, `{"batch":1,"expires":%d,"no_wait":%t}`, wait, wait == 0)
	if err := nc.PublishRequest(q.pulls, q.inbox.Subject, request); err != nil {
		return nil, err
	}
	// A ticket that meets an abandoned pull waits out AckWait. That is no loss
	// for a run's own lane, which is left when the run is over.
	var leave <-chan struct{}
	if !q.lane.Key.IsAny() {
		leave = ctx.Done()
	}
	select {
	case <-leave:
		return nil, context.Cause(ctx)
	case <-time.After(wait + time.Second):
		return nil, ErrIdle
	case msg := <-q.answers:
		if msg.Reply != "" { // which only a ticket has
			return msg, nil
		}
		return nil, q.whyNone(msg.Header)
	}
}

// whyNone returns the error for an answer that is no ticket.
func (q *Queue) whyNone(answer nats.Header) error {
	const none, expired, unanswered = "404", "408", "503"
	status := answer.Get("Status")
	if status == none || status == expired {
		return ErrIdle
	}
	q.checked = time.Time{}
	if status == unanswered {
		return nats.ErrNoResponders
	}
	return fmt.Errorf("asking for a ticket: %s %s", status, answer.Get("Description"))
}

// ensure creates the consumer, and again after a long silence: a pull from one
// that was deleted can look just like a pull from one that is empty.
func (q *Queue) ensure(ctx context.Context) error {
	if time.Since(q.checked) < AckWait {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	cfg := q.lane.consumer()
	_, err := q.streams.conn.JS.Consumer(ctx, q.lane.stream(), cfg.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		_, err = q.streams.conn.JS.CreateConsumer(ctx, q.lane.stream(), cfg)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) && q.lane.Key.Transient() {
		return ErrIdle // there has been no transient run
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return errors.Join(err, q.streams.recreate(ctx))
	}
	if broker.Lasting(err) && !errors.Is(err, jetstream.ErrConsumerExists) { // else another worker has just made it
		return fmt.Errorf("%w: %w", broker.ErrRefused, err)
	}
	if err == nil {
		q.checked = time.Now()
	}
	return err
}

// Acked returns a test for whether a worker had, by now, acknowledged a ticket of a run
// and all before it in its lane. No worker will then be given it again.
func (s *Streams) Acked(ctx context.Context, run Lane) (func(l Lane, seq uint64) bool, error) {
	floors := map[string]uint64{}
	err := s.retry(ctx, func(ctx context.Context) error {
		stream, err := s.handle(ctx, run.Tickets())
		if err != nil {
			return err
		}
		consumers := stream.ListConsumers(ctx)
		for info := range consumers.Info() {
			floors[info.Name] = info.AckFloor.Stream
		}
		return consumers.Err()
	})
	return func(own Lane, seq uint64) bool {
		shared := own
		shared.Key = own.Key.Any()
		return seq <= max(floors[own.consumer().Durable], floors[shared.consumer().Durable])
	}, err
}

// Taken reports whether a worker has been given a ticket of a run that has no outcome yet.
func (s *Streams) Taken(ctx context.Context, run Lane) (bool, error) {
	// Only the latest ticket for the same jobs counts, and an open run's first jobs go first.
	ticket, err := s.get(ctx, run.WithReroutes().Cuts(), s.fromLeader)
	if errors.Is(err, ErrMissing) {
		ticket, err = s.get(ctx, run.Tickets(), s.firstFromLeader)
	}
	if errors.Is(err, ErrMissing) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	at, _ := ParseAddress(ticket) // one that is malformed has no consumer
	shared := at.Lane
	shared.Key = run.Key.Any()
	return slices.ContainsFunc([]Lane{shared, at.Lane}, func(l Lane) bool {
		load, _ := s.Load(ctx, l) // fails for a lane that no worker has served
		return load.Held > 0 && load.delivered >= ticket.Seq
	}), nil
}

func (s *Streams) firstFromLeader(ctx context.Context, filter string) (*Record, error) {
	stream, err := s.handle(ctx, filter)
	if err != nil {
		return nil, err
	}
	m, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(filter))
	if err != nil {
		return nil, err
	}
	return &Record{m.Subject, m.Sequence, m.Time, m.Header, s, m.Data}, nil
}

// Load is how busy a lane is.
type Load struct {
	Held, Queued int // tickets
	Asking       int // workers

	delivered uint64 // the sequence of the last ticket that was given out
}

// Load returns a lane's load now.
func (s *Streams) Load(ctx context.Context, l Lane) (Load, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	consumer, err := s.conn.JS.Consumer(ctx, l.stream(), l.consumer().Durable)
	if err != nil {
		return Load{}, err
	}
	info := consumer.CachedInfo()
	return Load{info.NumAckPending, int(info.NumPending), info.NumWaiting, info.Delivered.Stream}, nil
}

// DropQueue removes the consumer of one run's lane.
func (s *Streams) DropQueue(ctx context.Context, l Lane) error {
	err := s.conn.JS.DeleteConsumer(ctx, l.stream(), l.consumer().Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}
