package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/link"
	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A child is started as "clfleet-executor confine DIR READABLE...", and starts
// itself again, confined, as "clfleet-executor serve". The link is its file 3.
const (
	childName    = "clfleet-executor"
	stageConfine = "confine"
	stageServe   = "serve"
	linkFile     = 3
)

// Catching the child here lets any program that imports this package have one.
func init() {
	if len(os.Args) < 2 || os.Args[0] != childName {
		return
	}
	// A service manager signals every process of a worker, which then drains through us.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	ended := make(chan error, 1)
	if os.Args[1] == stageConfine && len(os.Args) > 2 {
		ended <- sandbox.Enter(os.Args[2], os.Args[3:], []string{childName, stageServe})
	} else {
		// During init this goroutine is tied to its thread, which slows every wake-up.
		go func() { ended <- serve() }()
	}
	if err := <-ended; !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// A server is the child's side of a Process.
type server struct {
	conn     *link.Conn[reply, call]
	executor *Executor

	// Only the receiving loop uses these.
	plans    map[string]*graph.Plan
	segments map[uint64]shm.Mapping

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

func serve() error {
	conn, err := link.Open[reply, call](os.NewFile(linkFile, "link"))
	if err != nil {
		return err
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/self/task/%d/comm", os.Getpid()), []byte(childName), 0) // for ps, which would show "exe"
	s := &server{conn: conn, plans: map[string]*graph.Plan{}, segments: map[uint64]shm.Mapping{}, cancels: map[uint64]context.CancelFunc{}}
	for {
		c, err := conn.Receive()
		if err == nil {
			err = s.handle(c)
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) handle(c *call) error {
	switch c.Op {
	case opDiscover, opOpen:
		devices, err := s.open(c)
		s.send(&reply{ID: c.ID, Devices: devices, Err: remote(err)})
	case opMapInput, opMapOutput:
		file := s.conn.File()
		defer file.Close()
		// Other devices only copy from inputs, and pin them, which takes write access.
		mapping, err := shm.Map(file, c.Op == opMapOutput || !s.executor.inHost)
		s.segments[c.ID] = mapping
		return err
	case opUnmap:
		mapping := s.segments[c.ID]
		delete(s.segments, c.ID)
		go func() { // unpinning may wait for the device
			s.executor.pins.remove(mapping.Bytes())
			mapping.Unmap()
		}()
	case opCancel:
		s.cancel(c.ID)
	case opRun:
		s.answer(c.ID, s.unpack(c.ID, c.Run))
	case opStatus:
		s.answer(c.ID, func(_ context.Context, r *reply) error {
			status := s.executor.Status()
			status.Landlock, r.Status = sandbox.Version(), &status
			return nil
		})
	case opReset:
		s.answer(c.ID, func(ctx context.Context, r *reply) error {
			report, err := s.executor.Reset(ctx, c.Level)
			r.Report = &report
			return err
		})
	}
	return nil
}

func (s *server) open(c *call) ([]opencl.Info, error) {
	devices, err := opencl.Select(c.Selectors...)
	infos := make([]opencl.Info, len(devices))
	for i, d := range devices {
		infos[i] = d.Info
	}
	if err != nil || c.Op == opDiscover {
		return infos, err
	}
	options := opencl.Options{CacheDir: filepath.Join(c.Config.CacheDir, "programs"), MemoryLimit: c.Config.memoryOf(infos[0])}
	acc, err := opencl.Open(devices[0], options)
	if err != nil {
		return nil, err
	}
	if s.executor, err = New(acc, *c.Config); err != nil {
		return nil, err
	}
	s.executor.printout, err = printout.Start()
	return infos[:1], err
}

// send has no one to report to: if the link is gone, so is the parent.
func (s *server) send(r *reply) {
	if err := s.conn.Send(r, nil); err != nil && r.Err == nil {
		_ = s.conn.Send(&reply{ID: r.ID, Err: remote(err)}, nil)
	}
}

// answer does a call's work while the loop goes on receiving.
func (s *server) answer(id uint64, work func(context.Context, *reply) error) {
	ctx, cancel := context.WithCancel(context.Background())
	s.mu.Lock()
	s.cancels[id] = cancel
	s.mu.Unlock()
	go func() {
		r := &reply{ID: id}
		r.Err = remote(work(ctx, r))
		s.send(r)
		s.cancel(id)
	}()
}

func (s *server) cancel(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancels[id]; cancel != nil {
		cancel()
		delete(s.cancels, id)
	}
}

// unpack looks up all that a run refers to, before a later call can take it away.
func (s *server) unpack(id uint64, c *runCall) func(context.Context, *reply) error {
	delete(s.plans, c.Forget)
	var err error
	if c.Graph != nil {
		s.plans[c.Plan], err = graph.Compile(c.Graph)
	}
	req := &Request{Plan: s.plans[c.Plan], Alone: c.Alone, Profile: c.Profile, CheckOnly: c.CheckOnly, Owner: c.Owner}
	var inputs [][]byte
	data := func(p place) []byte {
		if p.Size == 0 {
			return nil
		}
		return s.segments[p.Segment].Bytes()[p.Offset:][:p.Size]
	}
	for _, b := range c.Batches {
		batch := graph.Batch{Count: b.Count, Params: make(map[string][]graph.Value, len(b.Params)), Inputs: make(map[string]graph.Array, len(b.Inputs))}
		for _, param := range b.Params {
			batch.Params[param.Name] = view[graph.Value](data(param.Data))
		}
		for _, in := range b.Inputs {
			if in.Array.Data = data(in.Data); in.Data.Size > 0 {
				inputs = append(inputs, s.segments[in.Data.Segment].Bytes())
			}
			batch.Inputs[in.Name] = in.Array
		}
		req.Batches = append(req.Batches, batch)
	}
	outputs := data(c.Outputs)
	return func(ctx context.Context, r *reply) error {
		if err != nil {
			return err
		}
		survey, err := surveyOf(req, s.executor.limit)
		if err != nil {
			return err
		}
		c := &clockReporter{server: s, id: id}
		defer c.set(0)
		req.Started, req.Paused = func() { c.set(clockStarted) }, func() { c.set(clockPaused) }
		r.Result, err = s.executor.run(ctx, req, &survey, outputs, inputs)
		return err
	}
}

// A clockReporter tells the parent that a request has started only once it has
// run for a while, which spares quick requests a message.
type clockReporter struct {
	server *server
	id     uint64

	mu            sync.Mutex
	state, theirs clockChange // 0 before the start and after the end
	timer         *time.Timer
}

func (c *clockReporter) set(state clockChange) {
	const delay = 5 * time.Millisecond
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state = state; c.timer != nil {
		c.timer.Stop()
	}
	if state == clockStarted {
		c.timer = time.AfterFunc(delay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.tell()
		})
	} else {
		c.tell()
	}
}

func (c *clockReporter) tell() {
	if c.state == clockStarted && c.theirs != clockStarted || c.state == clockPaused && c.theirs == clockStarted {
		c.theirs = c.state
		c.server.send(&reply{ID: c.id, Clock: c.state})
	}
}
