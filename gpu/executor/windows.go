package executor

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/internal/panics"
)

// A runner takes a request to an executor, in this process or a child, a window at a time.
type runner struct {
	memory  int64 // that jobs may use on the device
	outputs *shm.Pool
	// window puts outputs in the block.
	window func(ctx context.Context, req *Request, s *resultLayout, block *shm.Segment) (*windowReply, error)
}

// A windowReply is what an executor says of a window.
type windowReply struct {
	Result  *Result // with the failed Parts only
	Held    []totals.Held
	Printed printout.Text
}

func (r runner) run(ctx context.Context, req Request) (*Result, error) {
	if req.Plan == nil {
		return nil, errNoPlan
	}
	if req.Windows == nil && (req.Plan.Reduced() == nil || req.CheckOnly) {
		return r.runWindow(ctx, &req, nil)
	}
	all := &Result{}
	if err := panics.Catch(func() error { return r.runWindows(ctx, req, all) }); err != nil {
		all.Release()
		return nil, err
	}
	return all, nil
}

func (r runner) runWindows(ctx context.Context, req Request, all *Result) error {
	reducer, err := newReducer(r, &req)
	if err != nil {
		return err
	}
	defer reducer.close(ctx)
	windows := req.Windows
	if windows == nil {
		windows = slices.Values([]Window{{req.Batches, req.Firsts}})
	}
	req.Outputs = nil
	waiting := time.Now()
	for w := range windows {
		waited := time.Since(waiting)
		req.Batches, req.Firsts = w.Batches, w.Firsts
		result, err := r.runWindow(ctx, &req, reducer)
		if err != nil {
			return err
		}
		if all.Parts != nil { // the wait for the first is no part of a job's cost
			result.Busy += waited
		}
		all.append(result)
		req.First += int64(result.Jobs())
		if req.Paused != nil {
			req.Paused()
		}
		waiting = time.Now()
	}
	all.Reduced, err = reducer.finish(ctx)
	return err
}

// runWindow runs the request's Batches. The reducer may be nil.
func (r runner) runWindow(ctx context.Context, req *Request, reducer *reducer) (*Result, error) {
	s, err := layOutResults(req, r.memory)
	if err != nil {
		return nil, err
	}
	block, err := req.outputsIn(r.outputs, s.bytes)
	if err != nil {
		return nil, err
	}
	if reducer != nil {
		req.totals = reducer.callFor(&s)
	}
	reply, err := r.window(ctx, req, &s, block)
	if err != nil {
		block.Release()
		return nil, err
	}
	if err := panics.Catch(func() error { return s.assemble(reply, block.Bytes(), reducer) }); err != nil {
		block.Release()
		return nil, err
	}
	result := reply.Result
	result.addPrinted(reply.Printed)
	if reducer == nil || s.outputBytes > s.bytes/2 {
		result.memory = []*shm.Segment{block}
		return result, nil
	}
	// Most of the block is free for the next window.
	defer block.Release()
	for _, p := range result.Parts {
		for i := range p.Outputs {
			p.Outputs[i].Data = bytes.Clone(p.Outputs[i].Data)
		}
	}
	return result, nil
}

func (r *Result) addPrinted(text printout.Text) {
	r.printed.Append(text)
	r.Printf = r.printed.String()
}

// append takes over the result of the next window.
func (r *Result) append(next *Result) {
	jobs := r.Jobs()
	for _, p := range next.Parts {
		p.First += jobs
		if last := len(r.Parts) - 1; last >= 0 && len(p.Outputs) == 0 && p.Failure == nil && r.Parts[last].Failure == nil {
			r.Parts[last].Count += p.Count
		} else {
			r.Parts = append(r.Parts, p)
		}
	}
	r.memory = append(r.memory, next.memory...)
	r.ReadOnly, r.Sharing = next.ReadOnly, next.Sharing
	r.addPrinted(next.printed)
	for _, note := range next.Notes {
		r.Notes = addNote(r.Notes, note)
	}
	if len(r.Spans) < maxHostSpans+maxDeviceSpans {
		r.Spans = append(r.Spans, next.Spans...)
	}
	r.Busy += next.Busy
	r.Launches += next.Launches
	r.Compiled, r.Fused, r.Queues = r.Compiled || next.Compiled, r.Fused || next.Fused, max(r.Queues, next.Queues)
	if r.Profile == nil {
		r.Profile, r.Timing = next.Profile, next.Timing
	} else {
		r.Profile.Merge(next.Profile)
	}
}
