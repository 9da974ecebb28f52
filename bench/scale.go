package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// simulated is a device that runs one job at a time, by sleeping for as many
// microseconds as the job's param says, and returns that number.
type simulated struct {
	mu    sync.Mutex
	dead  chan struct{}
	first atomic.Pointer[time.Time] // when it was first given a job
}

func (*simulated) Info() opencl.Info {
	return opencl.Info{ID: "simulated", Name: "simulated", GlobalMemory: 1 << 30}
}

func (s *simulated) Status(context.Context) (executor.Status, error) {
	return executor.Status{Info: s.Info()}, nil
}

func (*simulated) Reset(context.Context, opencl.ResetLevel) (opencl.ResetReport, error) {
	return opencl.ResetReport{}, errors.ErrUnsupported
}
func (s *simulated) Dead() <-chan struct{} { return s.dead }
func (*simulated) Close() error            { return nil }

func (s *simulated) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	start := time.Now()
	s.first.CompareAndSwap(nil, &start)
	req.Started()
	var y []uint32
	var work time.Duration
	for _, b := range req.Batches {
		for i := range b.Count {
			micros := b.Value("a", i).Bits
			y, work = append(y, uint32(micros)), work+time.Duration(micros)*time.Microsecond
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-time.After(work):
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	out := graph.ArrayOf(y)
	out.Shape = []int{1}
	return &executor.Result{Parts: []executor.Part{{Count: len(y), Outputs: []graph.Array{out}}}, Busy: time.Since(start)}, nil
}

// simulate runs a real worker, with a connection of its own, on a simulated device until ctx ends.
func (b *bench) simulate(ctx context.Context, device *simulated, started func()) error {
	return b.withClient(ctx, func(c *jobs.Client) error {
		w, err := worker.Start(ctx, c, worker.Config{
			Device: []string{"simulated"}, Launch: func(context.Context, string) (worker.Executor, error) { return device, nil },
		})
		if started(); err != nil {
			return err
		}
		<-ctx.Done()
		return w.Drain(ctx)
	})
}

const scaleWorkers = 200

func (b *bench) scaleSuite(ctx context.Context) error {
	b.heading("Jobs", "Mean job", "Time", "Of the ideal rate", "A late worker's first job", "Messages a job", "Bytes a job", "Messages a second")
	return b.withClient(ctx, func(c *jobs.Client) error {
		serving, stop := context.WithCancel(ctx)
		workers, serving := errgroup.WithContext(serving)
		defer stop()
		for range scaleWorkers {
			started := make(chan struct{})
			workers.Go(func() error { return b.simulate(serving, &simulated{}, func() { close(started) }) })
			select {
			case <-started:
			case <-serving.Done():
			}
		}
		var err error
		for _, mean := range []time.Duration{5 * time.Millisecond, 200 * time.Millisecond} {
			err = errors.Join(err, b.scaleRun(serving, c, mean))
		}
		stop()
		return errors.Join(err, workers.Wait())
	})
}

// scaleRun gives each worker about ten times the benchmark's duration of work.
// Job times are exponential, around a mean that grows fourfold through the run.
func (b *bench) scaleRun(ctx context.Context, c *jobs.Client, mean time.Duration) error {
	source := rand.New(rand.NewPCG(1, 0))
	micros := make([]graph.Value, scaleWorkers*10*b.duration/mean)
	var work time.Duration
	for i := range micros {
		us := int64(source.ExpFloat64() * float64(mean.Microseconds()) * (0.4 + 1.2*float64(i)/float64(len(micros))))
		micros[i], work = graph.Int(us), work+time.Duration(us)*time.Microsecond
	}
	g, err := graph.New("uneven").Code("kernel void wait(global uint *y, uint a);").Param("a", "").Buffer("y", "uint[1]").
		Steps(graph.Kernel("wait(y, a)", "1")).Output("y").Build()
	if err != nil {
		return err
	}
	messages, bytes, err := stored(ctx, c)
	if err != nil {
		return err
	}
	start := time.Now()
	run, err := c.Submit(ctx, jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Param("a", micros...)}})
	if err != nil {
		return err
	}

	// One more worker joins in the middle, and leaves when it has been given a job.
	var late simulated
	var joined time.Time
	var joining errgroup.Group
	lateCtx, leave := context.WithCancel(ctx)
	defer leave()
	done := 0
	for result, err := range run.Results(ctx) {
		if err != nil {
			return err
		}
		if result.Failure != nil {
			return result.Failure
		}
		if graph.UInt32.Get(result.Output("y").Data) != micros[result.Job] {
			return fmt.Errorf("job %d is wrong", result.Job)
		}
		done++
		if done == len(micros)/2 {
			joined = time.Now()
			joining.Go(func() error { return b.simulate(lateCtx, &late, func() {}) })
		}
		if late.first.Load() != nil {
			leave()
		}
	}
	took := time.Since(start)
	if leave(); late.first.Load() == nil {
		return errors.Join(errors.New("the late worker got no job"), joining.Wait())
	}
	messagesAfter, bytesAfter, err := stored(ctx, c)
	n := float64(len(micros))
	b.row(figure(n), mean.String(), took.Round(100*time.Millisecond).String(), fmt.Sprintf("%.1f%%", 100*work.Seconds()/scaleWorkers/took.Seconds()),
		late.first.Load().Sub(joined).Round(time.Millisecond).String(),
		figure((messagesAfter-messages)/n), figure((bytesAfter-bytes)/n), figure((messagesAfter-messages)/took.Seconds()))
	return errors.Join(err, joining.Wait(), run.Delete(ctx))
}

// stored returns how many messages the broker has ever stored, and the bytes that it holds.
func stored(ctx context.Context, c *jobs.Client) (messages, bytes float64, err error) {
	streams := c.Conn().JS.ListStreams(ctx)
	for info := range streams.Info() {
		messages, bytes = messages+float64(info.State.LastSeq), bytes+float64(info.State.Bytes)
	}
	return messages, bytes, streams.Err()
}
