package executor

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A reducer is the host's side of a request's reductions. It adds the windows
// that the device has not taken, and in the end what that has made of the others.
type reducer struct {
	runner  runner
	plan    *graph.Plan
	call    totals.Call
	partial *reduce.Partial
	held    []totals.Held // as in Plan.Reduced
	lengths []int64       // the same: elements of a slot
	any     bool          // some job has succeeded
	mayHold bool          // some window may have made a total
}

var lastTotals atomic.Uint64

var errTotalsLost = fmt.Errorf("%w: a reset has dropped the reductions on the device", ErrKilled)

func newReducer(runner runner, req *Request) (*reducer, error) {
	partial, err := reduce.New(req.Plan, req.Axes)
	count := len(req.Plan.Reduced())
	return &reducer{
		runner: runner, plan: req.Plan, partial: partial, held: make([]totals.Held, count), lengths: make([]int64, count),
		call: totals.Call{Request: lastTotals.Add(1), Jobs: req.Jobs, Axes: req.Axes},
	}, err
}

// callFor returns what the device needs to know of a window.
func (d *reducer) callFor(s *resultLayout) totals.Call {
	call := d.call
	call.Jobs, call.Firsts = max(call.Jobs, int64(s.jobs)), s.req.Firsts
	next := s.req.First
	for _, b := range s.req.Batches[len(call.Firsts):] {
		call.Firsts = append(call.Firsts, next)
		next += int64(b.Count)
	}
	first, last := int64(math.MaxInt64), int64(0)
	for i, b := range s.req.Batches {
		first, last = min(first, call.Firsts[i]), max(last, call.Firsts[i]+int64(b.Count)-1)
	}
	call.Axes = reduce.Axes{}
	for _, r := range d.plan.Reduced() {
		call.Axes[r.Key()] = d.call.Axes[r.Key()].Between(min(first, last), last)
	}
	d.mayHold = d.mayHold || s.reducedBytes >= threshold.DeviceReduceBytes
	return call
}

// add takes the jobs of a window that have succeeded.
func (d *reducer) add(req *Request, block []byte, succeeded []jobRange, held []totals.Held) error {
	if len(held) != len(d.held) {
		return senseless(0)
	}
	var jobs int64
	for _, s := range succeeded {
		jobs += int64(s.count)
	}
	d.any = d.any || jobs > 0
	for index, r := range d.plan.Reduced() {
		taken, more := held[index].Took, held[index].Jobs-d.held[index].Jobs
		if taken && more != jobs || !taken && more != 0 {
			return errTotalsLost
		}
		for _, s := range succeeded {
			array, first := s.group.checked.Arrays[r.Array], s.number(req.totals.Firsts)
			var err error
			switch {
			case taken:
				d.lengths[index] = array.Len()
				err = d.partial.Count(index, first, int64(s.count), array.Shape)
			case req.isGiven(s.group, r.Array):
				array.Data = req.source(s, r.Array)
				err = d.partial.Add(index, first, int64(s.count), array)
			default:
				array.Data = s.reduced(block, index, r.Array)
				err = d.partial.Add(index, first, int64(s.count), array)
			}
			if err != nil {
				return err
			}
		}
	}
	d.held = held
	return nil
}

// finish returns the reductions of all jobs that have succeeded, or nil if none has.
func (d *reducer) finish(ctx context.Context) (*reduce.Partial, error) {
	if !d.any {
		return nil, nil
	}
	for index, held := range d.held {
		elements := int64(len(held.Rows)) * d.lengths[index]
		for _, span := range held.Spans {
			most := threshold.FetchDigitsBytes / 8 / int64(max(span.Digits, 1))
			for first := int64(0); first < elements; first += most {
				if err := d.fetch(ctx, &totals.Fetch{Reduced: index, Span: span, First: first, Count: min(most, elements-first)}); err != nil {
					return nil, err
				}
			}
		}
	}
	return d.partial, nil
}

func (d *reducer) fetch(ctx context.Context, f *totals.Fetch) error {
	block, err := d.runner.outputs.Get(8 * f.Count * int64(f.Span.Digits))
	if err != nil {
		return err
	}
	defer block.Release()
	req := &Request{Plan: d.plan, totals: totals.Call{Request: d.call.Request, Fetch: f}}
	reply, err := d.runner.window(ctx, req, &resultLayout{req: req}, block)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(reply.Held, d.held, func(a, b totals.Held) bool { return a.Jobs == b.Jobs }) {
		return errTotalsLost
	}
	values, length := longs(block.Bytes()), d.lengths[f.Reduced]
	for at := f.First; at < f.First+f.Count; {
		count := min(f.First+f.Count-at, length-at%length)
		digits := reduce.Digits{Kind: f.Span.Kind, Lowest: f.Span.Lowest}
		for i := range int64(f.Span.Digits) {
			digits.Values = append(digits.Values, values[i*f.Count+at-f.First:][:count])
		}
		if err := d.partial.AddDigits(f.Reduced, d.held[f.Reduced].Rows[at/length]*length+at%length, digits); err != nil {
			return err
		}
		at += count
	}
	return nil
}

// close frees what the device has. If that fails, the executor has gone and its totals with it.
func (d *reducer) close(ctx context.Context) {
	if !d.mayHold {
		return
	}
	if block, err := d.runner.outputs.Get(0); err == nil {
		defer block.Release()
		req := &Request{Plan: d.plan, totals: totals.Call{Request: d.call.Request, Drop: true}}
		_, _ = d.runner.window(context.WithoutCancel(ctx), req, &resultLayout{req: req}, block)
	}
}
