package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// Config is what the command line gave.
type Config struct {
	Broker jobs.Config
	Worker worker.Config
	// ExitCode sorts errors, so that Python's exceptions follow the command's exit codes.
	ExitCode func(error) int
}

var (
	errFrame = errors.New("a frame is not from this version of the Python client")
	// These two end a server.
	errClosed = errors.New("the connection was closed")
	errGone   = fmt.Errorf("the Python process has gone: %w", jobs.ErrDetached)
)

// connecting is the ID of the request that the start of the process stands for.
const connecting = 1

type server struct {
	ctx      context.Context
	link     *link
	exitCode func(error) int
	client   *jobs.Client
	local    *local.Worker
	pullPool pullPool
	tasks    sync.WaitGroup

	mu         sync.Mutex
	requests   map[int64]*request
	programs   map[int64]*program // by the ID of the request that loaded it
	memories   map[int64]*memory  // likewise
	transients map[string]*transient
}

// Serve answers requests until Python closes the connection or dies, or ctx ends.
func Serve(parent context.Context, conn io.ReadWriteCloser, cfg Config) error {
	ctx, end := context.WithCancelCause(context.WithoutCancel(parent))
	defer end(nil)
	defer context.AfterFunc(parent, func() { end(errGone) })()
	defer conn.Close()
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // which ends any wait on it
	s := &server{
		ctx: ctx, link: newLink(conn, func() { end(errGone) }), exitCode: cfg.ExitCode,
		requests: map[int64]*request{}, programs: map[int64]*program{}, memories: map[int64]*memory{}, transients: map[string]*transient{},
	}
	s.link.send(reply{Op: "hello", ID: connecting, Protocol: protocol, MemoryLimit: hostmemory.Limit(), Text: version.String()})
	cfg.Broker.Logger, cfg.Worker.Logger = s.logger(slog.LevelWarn), s.logger(slog.LevelError)
	var err error
	s.client, err = jobs.Connect(ctx, cfg.Broker)
	if err != nil {
		s.finish(connecting, reply{}, err)
		return nil
	}
	s.local = &local.Worker{Config: cfg.Worker}
	s.pullPool = pullPool{client: s.client, link: s.link}
	s.finish(connecting, reply{}, nil)
	s.tasks.Go(func() { s.local.Prepare(ctx, s.client) })

	err = s.listen()
	if errors.Is(err, errClosed) {
		end(errClosed)
	}
	end(errGone)
	s.tasks.Wait()
	s.pullPool.close()
	if !errors.Is(err, errFrame) {
		err = nil
	}
	s.client.EndCalls() // before their worker
	return errors.Join(err, s.local.Stop(), s.client.Close())
}

func (s *server) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(s.link, &slog.HandlerOptions{Level: level}))
}

// abandoned reports whether the server ends without Python's word. Stored runs then go on.
func (s *server) abandoned() bool {
	return errors.Is(context.Cause(s.ctx), errGone)
}

var handlers = map[string]func(*request) (reply, error){
	"load": (*request).load, "pickle": (*request).pickle, "empty": (*request).empty,
	"call": (*request).call, "calls": (*request).call, "map": (*request).call, "submit": (*request).submit, "update": (*request).update, "watch": (*request).watch,
	"status": onRun(status), "cancel": onRun(cancel), "delete": onRun(deleteRun), "replay": onRun(replay),
	"result": onResults(result), "iterate": onResults(iterate), "save": onRun(save),
}

func (s *server) listen() error {
	for {
		o, body, err := s.link.receive()
		if err != nil {
			return err
		}
		switch {
		case o.Op == "close":
			return errClosed
		case o.Op == "stop" || o.Op == "answer" || o.Op == "copied" || o.Op == "free":
			s.amend(o, body)
		case handlers[o.Op] == nil:
			return fmt.Errorf("%w: it asks for %q", errFrame, o.Op)
		default:
			s.start(o, body)
		}
	}
}

// amend acts on an order about an earlier request, which may have ended.
func (s *server) amend(o *order, body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.requests[o.ID]; {
	case o.Op == "free":
		s.memories[o.ID].release()
		delete(s.memories, o.ID)
		delete(s.programs, o.ID)
	case r == nil:
	case o.Op == "stop":
		r.stop()
	case o.Op == "copied" && len(r.copied) == 0:
		r.copied <- struct{}{}
	case o.Op == "answer" && len(r.answers) == 0:
		r.answers <- body
	}
}

// start takes hold of what a request names before the next order can free it.
func (s *server) start(o *order, body []byte) {
	r := &request{server: s, order: o, body: body, answers: make(chan []byte, 1), copied: make(chan struct{}, 1), memories: map[int64]*memory{}}
	r.ctx, r.stop = context.WithCancel(s.ctx)
	s.mu.Lock()
	s.requests[o.ID], r.program = r, s.programs[o.Program]
	for _, v := range o.Values {
		if a := v.Array; a != nil && a.Memory != 0 && r.memories[a.Memory] == nil {
			r.memories[a.Memory] = s.memories[a.Memory].retain()
		}
	}
	s.mu.Unlock()
	s.tasks.Go(func() {
		var done reply
		err := panics.Catch(func() (err error) {
			done, err = handlers[o.Op](r)
			return err
		})
		s.finish(o.ID, done, err)
		r.stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.requests, o.ID)
		for _, m := range r.memories {
			m.release()
		}
	})
}

func (s *server) finish(id int64, done reply, err error) {
	if s.ctx.Err() != nil {
		return // Python says why the connection has ended
	}
	done.Op, done.ID = "done", id
	if err != nil {
		panics.Log(s.logger(slog.LevelError), err)
		done = reply{Op: "error", ID: id, Text: err.Error(), Exit: s.exitCode(err)}
	}
	s.link.send(done)
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return &jobs.InvalidError{Err: err}
}
