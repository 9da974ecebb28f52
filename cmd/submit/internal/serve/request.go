package serve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// request is an order that is being carried out.
type request struct {
	server   *server
	order    *order
	body     []byte
	program  *program // nil unless the order names one
	memories map[int64]*memory

	ctx  context.Context
	stop context.CancelFunc

	asking  sync.Mutex // is held from a question to its answer
	answers chan []byte
	copied  chan struct{}

	settled atomic.Int64 // jobs
	total   atomic.Int64 // of them, once their tiles are known
}

func (r *request) send(to reply, body ...[]byte) {
	to.ID = r.order.ID
	r.server.link.send(to, body...)
}

func (r *request) hold(to reply, body ...[]byte) {
	to.ID = r.order.ID
	r.server.link.hold(to, body...)
}

func (r *request) say(lines string) { r.server.link.say(r.order.ID, lines) }

// ask waits for the body of Python's answer.
func (r *request) ask(question reply) ([]byte, error) {
	r.asking.Lock()
	defer r.asking.Unlock()
	r.send(question)
	select {
	case body := <-r.answers:
		return body, nil
	case <-r.ctx.Done():
		return nil, context.Cause(r.ctx)
	}
}

// wait tells Python of a run that the request with an ID, or none, waits for.
func (s *server) wait(id int64) results.Wait {
	return results.Wait{
		Assist:  s.local.Assist,
		Note:    func(text string) { s.link.say(id, tell.Note(text)) },
		Waiting: func(reason string) { s.link.say(0, tell.Line("waiting: %s", reason)) },
	}
}

func (r *request) wait() results.Wait {
	wait, remarks := r.server.wait(r.order.ID), tell.Remarks{}
	if r.program != nil {
		remarks.Notes = &r.program.notes
	}
	wait.Seen = func(o *jobs.Outcome) {
		r.say(remarks.Of(o))
		r.settled.Add(o.Count)
	}
	return wait
}

const (
	firstProgress = 500 * time.Millisecond
	nextProgress  = 100 * time.Millisecond
)

// showProgress reports on so many jobs until stop is called, if that takes a while. Until then it costs no goroutine.
func (r *request) showProgress(jobs int64) (stop func()) {
	if !r.order.Progress {
		return func() {}
	}
	ctx, cancel := context.WithCancel(r.ctx)
	ended := make(chan struct{})
	timer := time.AfterFunc(firstProgress, func() {
		defer close(ended)
		for err := ctx.Err(); err == nil; err = broker.Sleep(ctx, nextProgress) {
			r.send(reply{Op: "progress", Count: r.settled.Load(), Jobs: max(jobs, r.total.Load())})
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-ended
		}
	}
}
