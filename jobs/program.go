package jobs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
)

// A Program is a graph with the values and options that all of its calls share. A call leaves no run
// behind. It is added to an open run that stays for a moment after its last result, since making
// a run takes longer than a small call does. A Program is safe for concurrent use.
//
// Transient calls outlive their runs: the jobs that are lost with the broker's memory run again,
// and there may be more of them than fit in memory. Short ones go straight to a worker of the same Client.
type Program struct {
	// Attend, if set before the first call, hears of each such run, as worker.Assist must. stop is called at its end.
	Attend func(context.Context, *Run) (stop func(), err error)

	client *Client
	shared Spec
	plan   func() (*graph.Plan, error)
	latest atomic.Pointer[Run] // the transient run that a call joined last, by which a worker knows the program
}

// Program returns the Program of a spec without Each or Grid. It needs no closing: the client's Close ends its calls.
func (c *Client) Program(shared Spec) *Program {
	plan := sync.OnceValues(func() (*graph.Plan, error) { return c.store.Plans.Compile(shared.Graph) })
	return &Program{client: c, shared: shared, plan: plan}
}

// Options are those of all its calls.
func (p *Program) Options() Options { return p.shared.Options }

// Submit stores the run of With.
func (p *Program) Submit(ctx context.Context, own Spec) (*Run, error) {
	return p.client.Submit(ctx, p.With(own))
}

// With returns the program's spec with the Set, Each and Grid of another.
func (p *Program) With(own Spec) Spec {
	own.Graph, own.Options, own.Set = p.shared.Graph, p.shared.Options, slices.Concat(p.shared.Set, own.Set)
	return own
}

// follow shows a run's outcomes to visit, while Attend looks after it.
func (p *Program) follow(ctx context.Context, run *Run, visit func(*Outcome) error) (err error) {
	defer panics.Recover(&err)
	if p.Attend != nil {
		stop, err := p.Attend(ctx, run)
		if err != nil {
			return err
		}
		defer stop()
	}
	for o, err := range run.Outcomes(ctx) {
		if err != nil {
			return err
		}
		if err := visit(o); err != nil {
			return err
		}
	}
	return nil
}

// end deletes or seals a run that no call needs any more.
func (p *Program) end(run *Run, end func(context.Context) error) {
	ctx, cancel := runstore.Detach(context.Background())
	defer cancel()
	if err := panics.Catch(func() error { return end(ctx) }); err != nil && !errors.Is(err, ErrDeleted) {
		p.client.Conn().Logger().Warn("a run is left in the store", "run", run.ID(), "error", err)
	}
}

// A Future is a job whose result is yet to come.
type Future struct {
	done   chan struct{}
	result Result
	err    error
}

// Future starts one job, and returns once its values have been taken. Futures that are made
// close together share launches. The job is given up when ctx ends. It gives no reductions or tables.
func (p *Program) Future(ctx context.Context, args ...Arg) *Future {
	f := &Future{done: make(chan struct{})}
	call, err := p.Call(Spec{Set: args})
	if err != nil {
		f.err = err
		close(f.done)
		return f
	}
	taken := make(chan struct{})
	take := sync.OnceFunc(func() { close(taken) })
	call.Taken = take
	p.client.streams.tasks.Go(func() {
		defer close(f.done)
		defer take()
		joiner := call.Space.NewJoiner()
		f.err = call.Run(ctx, func(o *Outcome) error {
			whole, err := joiner.load(ctx, o)
			if whole != nil {
				f.result = Result{Failure: whole[0].Failure, batch: whole[0]}
			}
			return err
		})
	})
	<-taken
	return f
}

// Done is closed once Wait would not have to.
func (f *Future) Done() <-chan struct{} { return f.done }

// Wait returns what became of the job.
func (f *Future) Wait(ctx context.Context) (Result, error) {
	select {
	case <-f.done:
		return f.result, f.err
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	}
}

// A BatchSource is a Source whose arrays have one shape, and can be had side by side, some at a time.
type BatchSource interface {
	Source
	// Batch returns the data of count arrays from first on, which lasts until release.
	Batch(first, count int64) (data []byte, release func(), err error)
	// RoundUp returns how many arrays cost no more to read than so many.
	RoundUp(count int64) int64
}

// oneArray is the BatchSource of an Input with one array.
type oneArray struct{ arrays }

func (a oneArray) Batch(_, _ int64) ([]byte, func(), error) { return a.arrays[0].Data, func() {}, nil }
func (oneArray) RoundUp(count int64) int64                  { return count }

// batchOf returns count jobs of a layout from first on, with only the columns from the nth on. Its arrays last until release.
func (l *layout) batchOf(ctx context.Context, nth int, first, count int64) (b graph.Batch, release func(), err error) {
	b = graph.Batch{Count: int(count), Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	var releases []func()
	release = func() {
		for _, own := range releases {
			own()
		}
	}
	for ; nth < len(l.sources) && err == nil; nth++ {
		c, some := &l.root.Columns[nth], span(first, count)
		if !c.Swept {
			some = span(0, 1)
		}
		if !c.IsInput() {
			b.Params[c.Name], err = l.table.Values(ctx, c.Name, some)
			continue
		}
		a := c.Stacks[0].Like
		var own func()
		if a.Data, own, err = l.sources[nth].(BatchSource).Batch(some.First, some.Count()); err == nil {
			b.Inputs[c.Name], releases = a, append(releases, own)
		}
	}
	if err != nil {
		release()
		return graph.Batch{}, nil, &InvalidError{err}
	}
	return b, release, nil
}
