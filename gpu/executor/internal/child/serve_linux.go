package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A child is started as "clfleet-executor confine DIR READABLE...", and starts
// itself again, confined, as "clfleet-executor serve". The link is its file 3.
const (
	childName   = "clfleet-executor"
	modeConfine = "confine"
	modeServe   = "serve"
	linkFile    = 3
)

// Catch returns at once unless this process is a child, which it then runs to its end.
func Catch[C, R, S any](open Opener[C, R, S]) {
	if len(os.Args) < 2 || os.Args[0] != childName {
		return
	}
	// A service manager signals every process of a worker, which then drains through us.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	ended := make(chan error, 1)
	if os.Args[1] == modeConfine && len(os.Args) > 2 {
		ended <- sandbox.Enter(os.Args[2], os.Args[3:], []string{childName, modeServe})
	} else {
		// During init this goroutine is tied to its thread, which slows every wake-up.
		go func() { ended <- serve(open) }()
	}
	if err := <-ended; !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// A server is the child's side of a Process.
type server[C, R, S any] struct {
	link    *link[reply[R, S], call[C]]
	opener  Opener[C, R, S]
	backend Backend[R, S]

	// Only the receiving loop uses these.
	plans    map[string]*graph.Plan
	segments map[uint64]shm.Mapping

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

func serve[C, R, S any](open Opener[C, R, S]) error {
	conn, err := openLink[reply[R, S], call[C]](os.NewFile(linkFile, "link"))
	if err != nil {
		return err
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/self/task/%d/comm", os.Getpid()), []byte(childName), 0) // for ps, which would show "exe"
	s := &server[C, R, S]{link: conn, opener: open, plans: map[string]*graph.Plan{}, segments: map[uint64]shm.Mapping{}, cancels: map[uint64]context.CancelFunc{}}
	for {
		c, err := conn.Receive()
		if err != nil {
			return err
		}
		if err := s.handle(c); err != nil {
			return err
		}
	}
}

func (s *server[C, R, S]) handle(c *call[C]) error {
	switch c.Op {
	case opDiscover, opOpen:
		devices, err := s.open(c)
		s.send(&reply[R, S]{ID: c.ID, Devices: devices, Err: remote(err)})
	case opMapInput, opMapOutput:
		return s.mapSegment(c)
	case opUnmap:
		mapping := s.segments[c.ID]
		delete(s.segments, c.ID)
		go func() { // unpinning may wait for the device
			s.backend.Unshare(mapping.Bytes())
			mapping.Unmap()
		}()
	case opCancel:
		s.cancel(c.ID)
	case opRun:
		s.answer(c.ID, s.unpack(c.ID, c.Run))
	case opStatus:
		s.answer(c.ID, func(_ context.Context, r *reply[R, S]) error {
			r.Status = new(s.backend.Status())
			return nil
		})
	case opReset:
		s.answer(c.ID, func(ctx context.Context, r *reply[R, S]) error {
			report, err := s.backend.Reset(ctx, c.Level)
			r.Report = &report
			return err
		})
	}
	return nil
}

func (s *server[C, R, S]) mapSegment(c *call[C]) (err error) {
	file := s.link.File()
	defer file.Close()
	s.segments[c.ID], err = shm.Map(file, c.Op == opMapOutput || s.backend.WritesInputs())
	return err
}

func (s *server[C, R, S]) open(c *call[C]) ([]opencl.Info, error) {
	devices, err := opencl.Select(c.Selectors...)
	infos := make([]opencl.Info, len(devices))
	for i, d := range devices {
		infos[i] = d.Info
	}
	if err != nil || c.Op == opDiscover {
		return infos, err
	}
	s.backend, err = s.opener(devices[0], *c.Config, s.runaway)
	return infos[:1], err
}

func (s *server[C, R, S]) runaway(message string) {
	err := remote(fmt.Errorf("%w: %s", ErrCrashed, message))
	err.Runaway = &Runaway{message}
	s.send(&reply[R, S]{Err: err})
	select {} // until the parent kills us
}

// send has no one to report to: if the link is gone, so is the parent.
func (s *server[C, R, S]) send(r *reply[R, S]) {
	if err := s.link.Send(r, nil); err != nil && r.Err == nil {
		_ = s.link.Send(&reply[R, S]{ID: r.ID, Err: remote(err)}, nil)
	}
}

// answer does a call's work while the loop goes on receiving.
func (s *server[C, R, S]) answer(id uint64, work func(context.Context, *reply[R, S]) error) {
	ctx, cancel := context.WithCancel(context.Background())
	s.mu.Lock()
	s.cancels[id] = cancel
	s.mu.Unlock()
	go func() {
		r := &reply[R, S]{ID: id}
		r.Err = remote(work(ctx, r))
		s.send(r)
		s.cancel(id)
	}()
}

func (s *server[C, R, S]) cancel(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancels[id]; cancel != nil {
		cancel()
		delete(s.cancels, id)
	}
}

// unpack looks up all that a run refers to, before a later call can take it away.
func (s *server[C, R, S]) unpack(id uint64, c *runCall) func(context.Context, *reply[R, S]) error {
	delete(s.plans, c.Forget)
	var err error
	if c.Graph != nil {
		s.plans[c.Plan], err = graph.Compile(c.Graph)
	}
	req := Request{Plan: s.plans[c.Plan], Flags: c.Flags}
	var inputs [][]byte
	seen := map[uint64]bool{}
	data := func(p place) []byte {
		if p.Size == 0 {
			return nil
		}
		return s.segments[p.Segment].Bytes()[p.Offset:][:p.Size]
	}
	for _, b := range c.Batches {
		batch := graph.Batch{Count: b.Count, Repeats: b.Repeats, Params: make(map[string][]graph.Value, len(b.Params)), Inputs: make(map[string]graph.Array, len(b.Inputs))}
		for _, param := range b.Params {
			batch.Params[param.Name] = view[graph.Value](data(param.Data))
		}
		for _, in := range b.Inputs {
			in.Array.Data = data(in.Data)
			if in.Data.Size > 0 && !seen[in.Data.Segment] {
				seen[in.Data.Segment] = true
				inputs = append(inputs, s.segments[in.Data.Segment].Bytes())
			}
			batch.Inputs[in.Name] = in.Array
		}
		req.Batches = append(req.Batches, batch)
	}
	outputs := data(c.Outputs)
	return func(ctx context.Context, r *reply[R, S]) error {
		if err != nil {
			return err
		}
		c := &clockReporter{tell: func(state clockChange) { s.send(&reply[R, S]{ID: id, Clock: state}) }}
		defer c.set(0)
		req.Started, req.Paused = func() { c.set(clockStarted) }, func() { c.set(clockPaused) }
		r.Result, err = s.backend.Run(ctx, req, outputs, inputs)
		return err
	}
}
