package runstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/telemetry"
)

// Run is a handle on a stored run. It is safe for concurrent use.
type Run struct {
	Root    Root
	Created time.Time // by the broker's clock
	Plan    *graph.Plan
	Table   table.Table // the root's columns

	Access *files.Access // the files that this process may open for the run

	store     *Store
	leftovers *leftovers // of a transient run that this process submitted
	body      records.Body
	segments  *lru.Cache[int64, *Segment] // by first job

	mu       sync.Mutex // guards the rest, which is the latest that this process has seen
	jobs     int64
	sealed   bool
	progress Progress
	crashes  crashes
	evicted  []string
}

// Run returns the run with this id, or ErrNotFound.
func (s *Store) Run(ctx context.Context, id string) (*Run, error) {
	record, err := s.Records.Get(ctx, records.Root(id))
	if errors.Is(err, records.ErrMissing) {
		return nil, fmt.Errorf("run %s: %w", id, ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	r, err := s.decodeRun(ctx, record)
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", id, err)
	}
	_, _, err = r.Count(ctx)
	return r, err
}

// RunOf returns the run with this id if it still has this key, else ErrDeleted.
func (s *Store) RunOf(ctx context.Context, id string, key records.Key) (*Run, error) {
	if err := CheckID(id); err != nil {
		return nil, fmt.Errorf("%w: %w", records.ErrMalformed, err)
	}
	r, err := s.Run(ctx, id)
	if errors.Is(err, ErrNotFound) || err == nil && r.Root.Key != key {
		return nil, ErrDeleted
	}
	return r, err
}

// decodeRun takes a root that makes it panic for a malformed one, which those who look at all runs pass over.
func (s *Store) decodeRun(ctx context.Context, record *records.Record) (_ *Run, err error) {
	defer func() {
		if panics.Is(err) {
			panics.Log(s.Conn.Logger().With("subject", record.Subject), err)
			err = fmt.Errorf("%w: %w", records.ErrMalformed, err)
		}
	}()
	defer panics.Recover(&err)
	root, body, err := records.Decode[Root](ctx, record)
	if err != nil {
		return nil, err
	}
	if record.Format() <= 3 {
		root.Upgrade()
	}
	if !root.valid() || records.Root(root.ID) != record.Subject {
		return nil, fmt.Errorf("%w: its root is not valid", records.ErrMalformed)
	}
	return s.newRun(root, body, record.Time)
}

func (s *Store) newRun(root Root, body records.Body, created time.Time) (r *Run, err error) {
	r = &Run{Root: root, Created: created, store: s, jobs: root.Jobs, sealed: !root.Open()}
	r.Access = s.accessOf(&root, body)
	r.body = body.Through(r.Access)
	r.Plan, err = s.Plans.Compile(root.Graph)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", records.ErrMalformed, err)
	}
	r.Table, err = table.Table{Only: root.Only, Owner: string(root.Key), Tiles: root.Tiles}.With(root.Columns, r.body, body.Size(), 0)
	if err != nil {
		return nil, err
	}
	r.segments, err = lru.New[int64, *Segment](2)
	return r, err
}

// DropOrigins frees the names and versions of the run's files, which a worker has no use for.
func (r *Run) DropOrigins() {
	for i := range r.Root.Columns {
		r.Root.Columns[i].Origin = table.Origin{}
	}
	r.Table.DropOrigins()
}

func (r *Root) valid() bool {
	named := CheckID(r.ID) == nil && records.ValidToken(string(r.Key)) && records.ValidToken(r.Queue)
	numbered := r.Only.Fits(r.Jobs, r.CommandJobs) && (r.Only != nil || r.CommandJobs == 0) && r.CommandJobs <= records.MaxJobs
	carried := !slices.ContainsFunc(r.Carried, func(c table.Column) bool { return !c.IsCarried() })
	tiled := r.Tiles == nil || r.Tiles.Check() == nil && r.Graph != nil && len(r.Tiles.Dims) == len(r.Graph.Tiles) && r.Numbered()%r.Tiles.PerJob == 0
	grouped := !slices.ContainsFunc(r.Groups, func(g Groups) bool { return !g.Axis.Valid(r.Numbered()) })
	return named && numbered && carried && grouped && tiled && r.Transient == r.Key.Transient() && r.Graph != nil && r.Jobs >= 0 && r.Jobs <= records.MaxJobs && r.Timeout > 0 && slices.Contains(Priorities, r.Priority)
}

// Open reports whether the run's jobs come in segments. That stays so after its seal.
func (r *Root) Open() bool { return r.Jobs == 0 }

// SpanContext is the parent of the spans of the run's batches.
func (r *Root) SpanContext() trace.SpanContext {
	return trace.SpanContextFromContext(telemetry.Extract(context.Background(), r.Trace))
}

// Attributes describe the run on the span of a messaging operation.
func (r *Root) Attributes(operation string) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingSystemNameKey.String("nats"),
		semconv.MessagingOperationName(operation),
		semconv.MessagingOperationTypeKey.String(operation),
		semconv.MessagingDestinationName(r.Queue),
		semconv.MessagingMessageConversationID(r.ID),
		telemetry.RunKey.String(r.ID),
	}
}

// Jobs returns the number of jobs last seen, and whether no more can come.
func (r *Run) Jobs() (n int64, sealed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.jobs, r.sealed
}

func (r *Run) grow(jobs int64, sealed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs, r.sealed = max(r.jobs, jobs), r.sealed || sealed
}

// Count is Jobs, after asking the broker.
func (r *Run) Count(ctx context.Context) (n int64, sealed bool, err error) {
	if n, sealed := r.Jobs(); sealed {
		return n, true, nil
	}
	last, err := r.store.Records.Get(ctx, r.Root.Lane().Adds())
	if err == nil {
		at, malformed := records.ParseAddress(last)
		r.grow(at.Jobs.Last+1, malformed == nil && at.Jobs.Count() == 0)
	} else if !errors.Is(err, records.ErrMissing) {
		return 0, false, err
	}
	n, sealed = r.Jobs()
	return n, sealed, nil
}

// Newest returns the ids of the runs stored since a time, newest first. A limit of 0 is none.
func (s *Store) Newest(ctx context.Context, limit int, since time.Time) ([]string, error) {
	newest, err := s.Records.Get(ctx, records.Roots)
	if errors.Is(err, records.ErrMissing) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// A stream is read forwards, so look at a tail that grows until it has enough runs.
	most := newest.Seq
	if limit > 0 {
		most = min(most, uint64(limit))
	}
	for tail := 16 * most; ; tail *= 8 {
		var ids []string
		for record, err := range s.Records.Scan(ctx, records.Query{Filter: records.Roots, After: newest.Seq - min(tail, newest.Seq), HeadersOnly: true}) {
			if err != nil {
				return nil, err
			}
			if id := records.ParseRoot(record.Subject); !record.Time.Before(since) && CheckID(id) == nil {
				ids = append(ids, id)
			}
		}
		if uint64(len(ids)) >= most || tail >= newest.Seq {
			slices.Reverse(ids)
			return ids[:min(most, uint64(len(ids)))], nil
		}
	}
}

// Reserved returns the ids of the runs that may be unfinished, in order.
func (s *Store) Reserved(ctx context.Context) ([]string, error) {
	reservations, err := s.reservations(ctx)
	var ids []string
	for _, res := range reservations {
		if res.head.State != tombstone {
			ids = append(ids, res.head.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// Gone reports whether an error of opening or reading a run means that a list of runs should leave it out.
func Gone(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDeleted) || beyondUs(err)
}

// beyondUs reports whether an error is of a record that this release cannot read.
func beyondUs(err error) bool { return records.Unreadable(err) || errors.Is(err, records.ErrTooNew) }
