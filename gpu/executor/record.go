package executor

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	maxNotes       = 16
	maxHostSpans   = 32
	maxDeviceSpans = 256
	// commandsAtOnce bounds the commands kept before they are summed up.
	commandsAtOnce = 1 << 14
)

// A recorder gathers what a run reports beside its outputs.
type recorder struct {
	clock     clock
	profiling bool // the queues time their commands
	wanted    bool // and the request has asked for the times
	begun     time.Time
	leaseWait time.Duration

	mu                     sync.Mutex // guards the rest
	result                 Result
	hostSpans, deviceSpans int
	sums                   map[spanName]int // where result.Spans has the sum of those past the limit
	tracks                 []bool           // which numbers are in use
	fusedJobs              int64

	// Commands' times count from begun. skew takes the device's clock there.
	skew     time.Duration
	synced   bool
	commands []opencl.Command
	profile  opencl.Profile
	working  time.Duration // the sum of all commands' times
	nodes    []NodeTime    // by index
}

func newRecorder(req *Request, profiling bool) *recorder {
	r := &recorder{begun: time.Now(), profiling: profiling, wanted: req.Profile}
	r.clock.started, r.clock.paused = req.Started, req.Paused
	if profiling {
		r.nodes = make([]NodeTime, len(req.Plan.Nodes()))
	}
	return r
}

// addNote keeps the first few notes, once each.
func addNote(notes []string, text string) []string {
	if len(notes) == maxNotes || slices.Contains(notes, text) {
		return notes
	}
	return append(notes, text)
}

func (r *recorder) note(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Notes = addNote(r.result.Notes, text)
}

func (r *recorder) notef(format string, args ...any) { r.note(fmt.Sprintf(format, args...)) }

// addSpan records a phase that ends now, and returns that time.
func (r *recorder) addSpan(name string, start time.Time, jobs int) time.Time {
	end := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hostSpans++
	r.keep(Span{Name: name, Start: start, End: end, Jobs: jobs}, r.hostSpans > maxHostSpans)
	return end
}

type spanName struct {
	name   string
	device bool
}

// keep adds a span to the result, or past the limit to the sum of its name. The caller holds r.mu.
func (r *recorder) keep(s Span, pastLimit bool) {
	name := spanName{s.Name, s.Device}
	if i, ok := r.sums[name]; ok {
		sum := &r.result.Spans[i]
		sum.End = sum.End.Add(s.End.Sub(s.Start))
		sum.Jobs += s.Jobs
		sum.More++
		return
	}
	if pastLimit {
		if r.sums == nil {
			r.sums = map[spanName]int{}
		}
		r.sums[name] = len(r.result.Spans)
	}
	r.result.Spans = append(r.result.Spans, s)
}

func (r *recorder) compiled(start time.Time) {
	r.addSpan("compile", start, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Compiled = true
}

// Compiling implements queues.Observer.
func (r *recorder) Compiling() (ended func()) {
	start := time.Now()
	r.clock.pause()
	return func() {
		r.compiled(start)
		r.clock.resume()
	}
}

func (r *recorder) leased(asked time.Time) {
	r.leaseWait = r.addSpan("lease", asked, 0).Sub(asked)
	r.clock.start()
}

// TakeTrack implements queues.Observer.
func (r *recorder) TakeTrack() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	track := slices.Index(r.tracks, false)
	if track < 0 {
		track = len(r.tracks)
		r.tracks = append(r.tracks, false)
	}
	r.tracks[track] = true
	r.result.Queues = len(r.tracks)
	return track
}

// ReturnTrack implements queues.Observer.
func (r *recorder) ReturnTrack(track int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tracks[track] = false
}

func (r *recorder) ran(launches int64, fusedJobs int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Launches += launches
	r.result.Fused = r.result.Fused || fusedJobs > 0
	r.fusedJobs += int64(fusedJobs)
}

// Done implements queues.Observer.
func (r *recorder) Done(what queues.Command, start time.Time) {
	at := start.Sub(r.begun)
	times := opencl.Times{Queued: at, Submitted: at, Started: at, Ended: time.Since(r.begun)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(what, times)
}

// Harvest implements queues.Observer.
func (r *recorder) Harvest(commands []queues.Timed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range commands {
		t, err := c.Event.Times()
		c.Event.Release()
		if err != nil {
			continue // it failed, and so does the request
		}
		if !r.synced {
			r.skew = c.Enqueued.Sub(r.begun) - t.Queued
			r.synced = true
		}
		t = opencl.Times{Queued: t.Queued + r.skew, Submitted: t.Submitted + r.skew, Started: t.Started + r.skew, Ended: t.Ended + r.skew}
		if name := r.add(c.Command, t); name != "" {
			r.deviceSpans++
			span := Span{Name: name, Start: r.begun.Add(t.Started), End: r.begun.Add(t.Ended), Device: true, Queue: c.Track, Jobs: c.Command.Jobs}
			r.keep(span, r.deviceSpans > maxDeviceSpans)
		}
	}
}

func (r *recorder) add(what queues.Command, t opencl.Times) (name string) {
	c := opencl.Command{Direction: what.Direction, Bytes: what.Bytes, Times: t}
	name = string(what.Direction)
	if n := what.Node; n != nil {
		c.Step, c.Kernel = n.Label, n.Kernel
		name = n.Label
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
func (r *recorder) report(e *Executor, jobs int, schedule *graph.Schedule) {
	r.result.Busy = r.clock.elapsed()
	request := opencl.Request{End: time.Now(), Jobs: int64(jobs), Latency: r.leaseWait + r.result.Busy, LeaseWait: r.leaseWait, Commands: r.commands}
	if r.profiling {
		r.profile.Objectives = slices.Clone(e.cfg.Objectives)
		r.profile.Add(request)
	}
	e.withStatistics(func(stats *Statistics) {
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
	if !r.wanted {
		return
	}
	timing := &Timing{Parallelism: float64(r.working) / float64(max(r.profile.Busy, 1))}
	timing.CriticalPath, timing.Critical = criticalPath(schedule.Tasks, r.nodes)
	timing.Nodes = slices.DeleteFunc(r.nodes, func(n NodeTime) bool { return n.Commands == 0 })
	r.result.Profile, r.result.Timing = r.profile.Clone(), timing
	r.result.Profile.Objectives = nil
}
