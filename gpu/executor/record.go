package executor

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	maxNotes       = 16
	maxStageSpans  = 32
	maxDeviceSpans = 256
	// commandsAtOnce bounds the commands kept before they are summed up.
	commandsAtOnce = 1 << 14
)

// A recorder gathers what a run reports beside its outputs.
type recorder struct {
	clock     clock
	profiling bool
	begun     time.Time
	leaseWait time.Duration

	mu                      sync.Mutex // guards the rest
	result                  Result
	stageSpans, deviceSpans int
	tracks                  []bool // which numbers are in use
	fusedJobs               int64

	// Commands' times count from begun. skew takes the device's clock there.
	skew     time.Duration
	synced   bool
	commands []opencl.Command
	profile  opencl.Profile
	working  time.Duration // the sum of all commands' times
	nodes    []NodeTime    // by index
}

func (r *recorder) begin(req *Request, profiling bool) {
	r.begun, r.profiling = time.Now(), profiling
	r.clock.started, r.clock.paused = req.Started, req.Paused
	if profiling {
		r.nodes = make([]NodeTime, len(req.Plan.Nodes()))
	}
}

// now is the time if anything will ask for it.
func (r *recorder) now() (t time.Time) {
	if r.profiling {
		t = time.Now()
	}
	return t
}

func (r *recorder) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.result.Notes) == maxNotes {
		return
	}
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.result.Notes, text) {
		r.result.Notes = append(r.result.Notes, text)
	}
}

// span records a stage that ends now, and returns that time.
func (r *recorder) span(name string, start time.Time, jobs int) time.Time {
	end := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stageSpans < maxStageSpans {
		r.stageSpans++
		r.result.Spans = append(r.result.Spans, Span{Name: name, Start: start, End: end, Jobs: jobs})
	}
	return end
}

func (r *recorder) compiled(start time.Time) {
	r.span("compile", start, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Compiled = true
}

func (r *recorder) leased(asked time.Time) {
	r.leaseWait = r.span("lease", asked, 0).Sub(asked)
	r.clock.start()
}

// takeTrack numbers a queue for as long as the request holds it.
func (r *recorder) takeTrack() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	track := slices.Index(r.tracks, false)
	if track < 0 {
		track, r.tracks = len(r.tracks), append(r.tracks, false)
	}
	r.tracks[track], r.result.Queues = true, len(r.tracks)
	return track
}

func (r *recorder) returnTrack(track int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tracks[track] = false
}

func (r *recorder) ran(jobs int, launches int64, fused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Launches += launches
	if fused {
		r.result.Fused = true
		r.fusedJobs += int64(jobs)
	}
}

// copied records a transfer that the host made itself, from start until now.
func (r *run) copied(direction opencl.Direction, bytes int64, start time.Time) {
	if !r.profiling || !r.inHost {
		return
	}
	at := start.Sub(r.begun)
	times := opencl.Times{Queued: at, Submitted: at, Started: at, Ended: time.Since(r.begun)}
	r.recorder.mu.Lock()
	defer r.recorder.mu.Unlock()
	r.add(command{direction: direction, bytes: bytes}, times)
}

// harvest records finished commands and releases their events.
func (r *recorder) harvest(commands []timedCommand) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range commands {
		t, err := c.event.Times()
		if c.event.Release(); err != nil {
			continue // it failed, and so does the request
		}
		if !r.synced {
			r.skew, r.synced = c.enqueued.Sub(r.begun)-t.Queued, true
		}
		t = opencl.Times{Queued: t.Queued + r.skew, Submitted: t.Submitted + r.skew, Started: t.Started + r.skew, Ended: t.Ended + r.skew}
		if name := r.add(c.command, t); name != "" && r.deviceSpans < maxDeviceSpans {
			r.deviceSpans++
			r.result.Spans = append(r.result.Spans, Span{name, r.begun.Add(t.Started), r.begun.Add(t.Ended), true, c.track, c.jobs})
		}
	}
}

func (r *recorder) add(what command, t opencl.Times) (name string) {
	c := opencl.Command{Direction: what.direction, Bytes: what.bytes, Times: t}
	name = string(what.direction)
	if n := what.node; n != nil {
		c.Step, c.Kernel, name = n.Label, n.Kernel, n.Label
		sum := &r.nodes[n.Index]
		*sum = NodeTime{n.Index, n.Label, sum.Commands + 1, sum.Total + t.Duration()}
	}
	r.working += t.Duration()
	if len(r.commands) == commandsAtOnce {
		r.profile.AddCommands(r.commands)
		r.commands = r.commands[:0]
	}
	r.commands = append(r.commands, c)
	return name
}

// report completes the result and adds the request to the executor's statistics.
func (r *run) report(s *survey) {
	r.result.Busy = r.clock.elapsed()
	request := opencl.Request{End: time.Now(), Latency: r.leaseWait + r.result.Busy, LeaseWait: r.leaseWait, Commands: r.commands}
	for i := range s.groups {
		request.Jobs += int64(s.groups[i].Count)
	}
	if r.profiling {
		r.profile.Objectives = slices.Clone(r.cfg.Objectives)
		r.profile.Add(request)
	}
	r.tally(func(stats *Statistics) {
		stats.Requests++
		stats.Jobs += request.Jobs
		stats.Launches += r.result.Launches
		stats.FusedJobs += r.fusedJobs
		if r.profiling {
			stats.Profile.Merge(&r.profile)
		} else {
			stats.Profile.Add(request)
		}
	})
	if !r.req.Profile {
		return
	}
	timing := &Timing{Parallelism: float64(r.working) / float64(max(r.profile.Busy, 1))}
	if i := slices.IndexFunc(s.groups, func(g group) bool { return g.schedule != nil }); i >= 0 {
		timing.CriticalPath, timing.Critical = criticalPath(s.groups[i].schedule.Tasks, r.nodes)
	}
	timing.Nodes = slices.DeleteFunc(r.nodes, func(n NodeTime) bool { return n.Commands == 0 })
	r.result.Profile, r.result.Timing = r.profile.Clone(), timing
	r.result.Profile.Objectives = nil
}

// criticalPath returns the labels and time of the longest chain of dependent tasks.
func criticalPath(tasks []graph.Task, nodes []NodeTime) (path []string, total time.Duration) {
	type chain struct {
		previous *chain
		labels   []string
		total    time.Duration
	}
	chains, longest := map[int]*chain{}, &chain{}
	for _, t := range tasks {
		c := &chain{previous: &chain{}}
		for _, id := range t.After {
			if before := chains[id]; before != nil && before.total >= c.previous.total {
				c.previous = before
			}
		}
		if t.Body != nil {
			c.labels, c.total = criticalPath(t.Body, nodes)
		} else if t.Node != nil && nodes[t.Node.Index].Commands > 0 {
			c.labels, c.total = []string{t.Node.Label}, nodes[t.Node.Index].Total
		}
		c.total += c.previous.total
		if chains[t.ID] = c; c.total >= longest.total {
			longest = c
		}
	}
	for c := longest; c != nil; c = c.previous {
		for _, label := range slices.Backward(c.labels) {
			path = append(path, label)
		}
	}
	slices.Reverse(path)
	return path, longest.total
}

// A clock measures a request's time without its compiling, and tells the caller.
type clock struct {
	started, paused func()

	mu     sync.Mutex
	pauses int // runners that wait for the compiler
	since  time.Time
	before time.Duration
}

func (c *clock) start() {
	if c.since = time.Now(); c.started != nil {
		c.started()
	}
}

func (c *clock) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses++; c.pauses == 1 {
		if c.before = c.elapsed(); c.paused != nil {
			c.paused()
		}
	}
}

func (c *clock) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses--; c.pauses == 0 {
		c.start()
	}
}

func (c *clock) elapsed() time.Duration { return c.before + time.Since(c.since) }
