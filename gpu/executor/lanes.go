package executor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// The host waits for the device after a window of commands, so that a long loop
// takes constant memory and can be cancelled. The window adapts to last about
// windowTime, beside which the wait costs little.
const (
	firstWindow = 32
	maxWindow   = 1024
	windowTime  = 20 * time.Millisecond
)

// lanes are the queues of one runner.
type lanes struct {
	owner   *run
	all     []*lane
	signals []milestone // by task
	timed   []timedCommand

	window, enqueued int
	windowStart      time.Time
}

// A lane is a leased queue that runs commands in order, whatever its properties.
type lane struct {
	set   *lanes
	lease streams.Lease
	queue *opencl.Queue
	track int // its number in the request's spans

	busy      bool // it has commands that may not be done
	unfenced  bool // it is out of order, and the next command could overtake the last
	unordered bool // the next commands may overtake each other
	event     *opencl.Event
}

// A milestone is the end of a task that other lanes wait for.
type milestone struct {
	event *opencl.Event
	lane  *lane
}

// A command says what a command is for, to a profile.
type command struct {
	node      *graph.Node
	direction opencl.Direction // empty for a kernel
	bytes     int64
	jobs      int
}

type timedCommand struct {
	command
	track    int
	event    *opencl.Event
	enqueued time.Time
}

func (ls *lanes) open(r *run, lease streams.Lease) {
	ls.owner, ls.window = r, firstWindow
	ls.add(lease)
}

func (ls *lanes) add(lease streams.Lease) {
	ls.all = append(ls.all, &lane{set: ls, lease: lease, queue: lease.Queue(), track: ls.owner.takeTrack()})
}

func (ls *lanes) main() *lane { return ls.all[0] }

// lane folds a schedule's queues onto those that could be had.
func (ls *lanes) lane(queue int) *lane { return ls.all[queue%len(ls.all)] }

// grow takes free queues until there are want.
func (ls *lanes) grow(want, tasks int) {
	for len(ls.all) < want {
		lease, err := ls.owner.pool.TryAcquire(ls.owner.props)
		if err != nil {
			break
		}
		ls.add(lease)
	}
	if len(ls.all) > 1 {
		ls.signals = make([]milestone, tasks)
	}
	ls.windowStart = time.Now()
}

func (ls *lanes) shrink(keep int) {
	for _, s := range ls.signals {
		s.event.Release()
	}
	for _, l := range ls.all[keep:] {
		l.lease.Release()
		ls.owner.returnTrack(l.track)
	}
	ls.all, ls.signals = ls.all[:keep], nil
}

// do enqueues one command.
func (l *lane) do(what command, enqueue func(*opencl.Queue, opencl.Sync) error) error {
	if l.unfenced && !l.unordered {
		if err := l.await(nil); err != nil {
			return err
		}
	}
	var sync opencl.Sync
	r := l.set.owner
	if r.props.Profiling {
		sync.Event = &l.event
	}
	now := r.now()
	if err := enqueue(l.queue, sync); err != nil {
		return err
	}
	l.busy, l.unfenced = true, r.props.OutOfOrder
	l.set.enqueued++
	if r.props.Profiling {
		l.set.timed = append(l.set.timed, timedCommand{what, l.track, l.event, now})
	}
	return nil
}

// await holds later commands back until the earlier ones, and event unless it is nil, are done.
func (l *lane) await(event *opencl.Event) error {
	var sync opencl.Sync
	if event != nil {
		sync.After = []*opencl.Event{event}
	} else {
		l.unfenced = false
	}
	l.busy = true
	return l.queue.Barrier(sync)
}

// mark returns an event for all that the lane has been given.
func (l *lane) mark() (*opencl.Event, error) {
	l.busy = true
	if err := l.queue.Marker(opencl.Sync{Event: &l.event}); err != nil {
		return nil, err
	}
	return l.event, nil
}

// before makes others wait for what l has been given so far.
func (l *lane) before(others ...*lane) error {
	if !l.busy || len(others) == 1 && others[0] == l {
		return nil
	}
	event, err := l.mark()
	defer event.Release()
	for _, other := range others {
		if other != l && err == nil {
			err = other.await(event)
		}
	}
	return err
}

// fork makes every lane wait for l, and join makes l wait for every lane.
func (ls *lanes) fork(l *lane) error { return l.before(ls.all...) }

func (ls *lanes) join(l *lane) error {
	for _, other := range ls.all {
		if err := other.before(l); err != nil {
			return err
		}
	}
	return nil
}

func (ls *lanes) wait(l *lane, tasks []int) error {
	for i := 0; i < len(tasks) && ls.signals != nil; i++ {
		if s := ls.signals[tasks[i]]; s.lane != l && s.event != nil {
			if err := l.await(s.event); err != nil {
				return err
			}
		}
	}
	return nil
}

func (ls *lanes) signal(l *lane, task int) (err error) {
	if ls.signals == nil {
		return nil
	}
	s := &ls.signals[task]
	s.event.Release()
	s.lane = l
	s.event, err = l.mark()
	return err
}

// pace is called between commands. It waits when a window is full.
func (ls *lanes) pace() error {
	if ls.enqueued >= ls.window*len(ls.all) {
		start := ls.windowStart
		if err := ls.finish(); err != nil {
			return err
		}
		if took := time.Since(start); took < windowTime {
			ls.window = min(ls.window*4, maxWindow)
		} else if took > 4*windowTime {
			ls.window = max(ls.window/4, 2)
		}
	}
	if ctx := ls.owner.ctx; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// finish waits until the device has done all that it was given.
func (ls *lanes) finish() (err error) {
	for _, l := range ls.all {
		if l.busy && len(ls.all) > 1 {
			_, _ = l.queue.Done() // sets the work going; finish gets any error again
		}
	}
	for _, l := range ls.all {
		err = cmp.Or(err, l.finish())
	}
	if len(ls.timed) > 0 {
		ls.owner.harvest(ls.timed)
		ls.timed = ls.timed[:0]
	}
	ls.enqueued, ls.windowStart = 0, time.Now()
	return err
}

func (l *lane) finish() error {
	if !l.busy {
		return nil
	}
	l.busy, l.unfenced = false, false
	if err := l.queue.Finish(background); err != nil {
		return fmt.Errorf("%w: a kernel faulted on the device: %w", ErrCrashed, err)
	}
	return nil
}

func (l *lane) write(n *graph.Node, dst *opencl.Buffer, offset int64, data []byte) error {
	return l.do(command{node: n, direction: opencl.ToDevice, bytes: int64(len(data))}, func(q *opencl.Queue, s opencl.Sync) error {
		return q.Write(dst, offset, data, s)
	})
}

func (l *lane) read(src *opencl.Buffer, offset int64, data []byte) error {
	return l.do(command{direction: opencl.FromDevice, bytes: int64(len(data))}, func(q *opencl.Queue, s opencl.Sync) error {
		return q.Read(src, offset, data, s)
	})
}

// writeImage writes zeros if data is nil.
func (l *lane) writeImage(n *graph.Node, dst *opencl.Image, data []byte) error {
	return l.do(command{node: n, direction: opencl.ToDevice, bytes: dst.Desc().Size()}, func(q *opencl.Queue, s opencl.Sync) error {
		if data == nil {
			return q.ClearImage(dst, s)
		}
		return q.WriteImage(dst, data, s)
	})
}

func (l *lane) readImage(src *opencl.Image, data []byte) error {
	return l.do(command{direction: opencl.FromDevice, bytes: int64(len(data))}, func(q *opencl.Queue, s opencl.Sync) error {
		return q.ReadImage(src, data, s)
	})
}

func (l *lane) fill(n *graph.Node, dst *opencl.Buffer, element []byte, offset, size int64) error {
	// Drivers fill a pattern at a time, so a longer one is faster.
	var wide [16]byte
	pattern := wide[:max(min((offset|size)&-(offset|size), 16), int64(len(element)))]
	for i := range pattern {
		pattern[i] = element[i%len(element)]
	}
	return l.do(command{node: n, direction: opencl.Filling, bytes: size}, func(q *opencl.Queue, s opencl.Sync) error {
		return q.Fill(dst, pattern, offset, size, s)
	})
}

func (l *lane) copy(n *graph.Node, dst, src *opencl.Buffer, r opencl.Rect) error {
	return l.do(command{node: n, direction: opencl.OnDevice, bytes: r.Width * r.Rows}, func(q *opencl.Queue, s opencl.Sync) error {
		if r.Rows == 1 {
			return q.Copy(dst, r.DstOffset, src, r.SrcOffset, r.Width, s)
		}
		return q.CopyRect(dst, src, r, s)
	})
}
