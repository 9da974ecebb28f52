package opencl

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
	"github.com/clfleet/clfleet/gpu/opencl/internal/native"
)

// Event is the completion of one command.
type Event struct {
	acc     *Accelerator
	object  object
	queue   *Queue // nil for a user event
	command uint64
	// firstPart is the driver's event for the first part of a command that has several, or 0.
	firstPart uintptr
}

// Times are a command's moments on the device's clock, whose zero is arbitrary.
type Times struct {
	Queued, Submitted, Started, Ended time.Duration
}

// Duration is how long the command ran.
func (t Times) Duration() time.Duration { return t.Ended - t.Started }

// flush makes sure that the command is on its way to the device.
func (e *Event) flush() error {
	if e.queue == nil || e.queue.flushed.Load() >= e.command {
		return nil
	}
	// Releasing a queue flushes it.
	if err := e.queue.Flush(); !errors.Is(err, ErrReleased) {
		return err
	}
	return nil
}

// Done reports, without waiting, whether the command is complete.
func (e *Event) Done() (bool, error) {
	if err := e.flush(); err != nil {
		return false, err
	}
	var done bool
	err := e.object.with(func(handle uintptr) (err error) {
		done, err = e.acc.eventDone(handle)
		return err
	})
	if q := e.queue; done && q != nil && q.finished.Load() < e.command {
		first := uint64(0)
		if q.properties.OutOfOrder {
			first = e.command
		}
		q.object.mu.Lock()
		defer q.object.mu.Unlock()
		q.completed(first, e.command)
	}
	return done, err
}

// Running reports whether the command has left its queue: it runs, is complete or has failed.
func (e *Event) Running() bool {
	const running = 1 // statuses count down to 0 for complete, and errors are negative
	if e.flush() != nil {
		return true
	}
	var status uint64
	err := e.object.with(func(uintptr) (err error) {
		status, err = cl.GetEventInfo.Query(e.start(), cl.EventStatus, 4)
		return err
	})
	return err != nil || int32(status) <= running
}

func (a *Accelerator) eventDone(event uintptr) (bool, error) {
	status, err := cl.GetEventInfo.Query(event, cl.EventStatus, 4)
	switch code := cl.Code(status); {
	case err != nil:
	case code == -1: // PoCL's status for any failure, which is not the error of that number
		err = errors.New("a command failed on the device")
	case code < 0:
		err = &Error{Call: "a command on the device", Code: code}
	}
	return err == nil && status == 0, a.commandFailed(err)
}

// Wait waits for the command. When ctx ends it returns the cause, and the command goes on.
func (e *Event) Wait(ctx context.Context) error {
	return e.acc.wait(ctx, e.Done, func() uintptr {
		e.object.mu.Lock()
		defer e.object.mu.Unlock()
		return retainEvent(e.object.handle)
	})
}

// Times returns when a complete command of a profiling queue ran.
func (e *Event) Times() (Times, error) {
	var t Times
	err := e.object.with(func(handle uintptr) (err error) {
		moment := func(event, name uintptr) time.Duration {
			ns, failure := cl.GetEventProfilingInfo.Query(event, name, 8)
			err = cmp.Or(err, failure)
			return time.Duration(ns)
		}
		t.Queued = moment(e.start(), cl.ProfilingQueued)
		t.Submitted = moment(e.start(), cl.ProfilingSubmitted)
		t.Started = moment(e.start(), cl.ProfilingStarted)
		t.Ended = moment(handle, cl.ProfilingEnded)
		return err
	})
	return t, err
}

// start returns the driver's event that tells when the command began.
func (e *Event) start() uintptr { return cmp.Or(e.firstPart, e.object.handle) }

// Release frees the event. The command is not affected. A nil event is ignored.
func (e *Event) Release() {
	if e != nil {
		e.destroy()
	}
}

func (e *Event) destroy() {
	if e.object.free() {
		releaseEvent(e.firstPart)
	}
}

// UserEvent is an event that the host completes, to hold commands back until then.
type UserEvent struct {
	*Event
	set atomic.Bool
}

// NewUserEvent makes an incomplete event.
func (a *Accelerator) NewUserEvent() (*UserEvent, error) {
	handle, err := a.create(cl.CreateUserEvent)
	if err != nil {
		return nil, err
	}
	a.hadUserEvent.Store(true)
	u := &UserEvent{Event: &Event{acc: a}}
	a.adopt(&u.object, kindEvent, handle, u)
	return u, nil
}

// Complete lets the waiting commands run. Calling it again does nothing.
func (u *UserEvent) Complete() error {
	if u.set.Swap(true) {
		return nil
	}
	return u.object.with(func(handle uintptr) error {
		return u.acc.failed(cl.SetUserEventStatus.Call(handle, 0))
	})
}

// Release completes the event, so that no command waits for ever, and frees it.
// Failing it instead would abort the process on PoCL.
func (u *UserEvent) Release() {
	_ = u.Complete() // Health counts the error
	u.object.free()
}

func (a *Accelerator) releaseUserEvents() {
	for _, e := range a.registry.list(kindEvent) {
		if u, ok := e.(*UserEvent); ok {
			u.Release()
		}
	}
}

func releaseEvent(handle uintptr) { release(cl.ReleaseEvent, handle) }

func retainEvent(handle uintptr) uintptr {
	if handle == 0 || cl.RetainEvent.Call(handle) != nil {
		return 0
	}
	return handle
}

// wait returns once done does. It polls briefly, since short commands end
// before a sleeping thread would wake. Then it blocks in the driver on the
// event that retain gives or, where that would burn a core, polls between sleeps.
func (a *Accelerator) wait(ctx context.Context, done func() (bool, error), retain func() uintptr) error {
	var start time.Time
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if start.IsZero() {
			start = time.Now()
		}
		switch waited := time.Since(start); {
		case waited < a.adapter.Spin:
			runtime.Gosched()
		case a.adapter.BlockingWait:
			a.waitInDriver(ctx, retain())
		default:
			sleep(ctx, pollInterval(waited))
		}
	}
}

// pollInterval grows with the time waited, as each poll costs a wake-up. A wait
// of some milliseconds ends at most half a millisecond late, and a longer one 3%.
func pollInterval(waited time.Duration) time.Duration {
	return min(waited/6, max(waited/32, 500*time.Microsecond), 20*time.Millisecond)
}

func sleep(ctx context.Context, d time.Duration) {
	if d < time.Millisecond {
		native.Nap(d)
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// waitInDriver waits for a retained event, and releases it.
func (a *Accelerator) waitInDriver(ctx context.Context, event uintptr) {
	if event == 0 {
		return
	}
	ended := make(chan struct{})
	wait := func() {
		_ = cl.WaitForEvents.Call(1, uintptr(unsafe.Pointer(&event))) // the next poll reports the status
		releaseEvent(event)
		close(ended)
	}
	if ctx.Done() == nil {
		wait()
		return
	}
	a.background.Go(wait)
	select {
	case <-ctx.Done():
	case <-ended:
	}
}
