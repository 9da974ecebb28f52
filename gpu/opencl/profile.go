package opencl

import (
	"cmp"
	"slices"
	"time"
)

// Direction is the kind of a transfer.
type Direction string

// The kinds of transfer.
const (
	ToDevice   Direction = "write"
	FromDevice Direction = "read"
	OnDevice   Direction = "copy"
	Filling    Direction = "fill"
)

// Command is one command as the device timed it: a kernel or a transfer.
type Command struct {
	Step      string // a label, or ""
	Kernel    string
	Direction Direction
	Bytes     int64
	Times
}

// Request is one piece of work, such as a batch of jobs.
type Request struct {
	End       time.Time
	Latency   time.Duration // from asking to results
	LeaseWait time.Duration // the part of it spent waiting for a queue
	Jobs      int64
	Commands  []Command // empty if the request ran without profiling
}

// Transfers sums up the transfers of one direction.
type Transfers struct {
	Bytes int64 `json:"bytes"`
	Time  Stat  `json:"time"`
}

// Bandwidth returns bytes a second while the transfers ran.
func (t Transfers) Bandwidth() float64 { return float64(t.Bytes) / max(t.Time.Total, 1).Seconds() }

// Objective asks that a share of requests, such as 0.99, end within a time.
type Objective struct {
	Within time.Duration `json:"within_ns"`
	Share  float64       `json:"share"`
	Met    int64         `json:"met"`
	Missed int64         `json:"missed"`
}

// Holds reports whether enough requests ended in time.
func (o Objective) Holds() bool { return float64(o.Met) >= o.Share*float64(o.Met+o.Missed) }

func ratio[T ~int64](part, whole T) float64 { return float64(part) / float64(max(whole, 1)) }

// Period is the requests that ended in one interval of time.
type Period struct {
	Start   int64         `json:"start_ms"` // Unix time, a multiple of Profile.PeriodMillis
	Jobs    int64         `json:"jobs"`
	Latency time.Duration `json:"latency_ns"`
}

const (
	maxNames   = 256 // steps, and kernels; further ones are counted as otherName
	otherName  = "(other)"
	maxPeriods = 32
)

// Profile is statistics of the work on one or more devices. It is plain data of
// bounded size whose zero value is ready, and is not safe for concurrent use.
type Profile struct {
	Steps     map[string]Stat         `json:"steps,omitempty"`
	Kernels   map[string]Stat         `json:"kernels,omitempty"`
	Transfers map[Direction]Transfers `json:"transfers,omitempty"`

	SubmitLatency Stat `json:"submit_latency"` // from enqueuing a command until the driver submits it
	QueueWait     Stat `json:"queue_wait"`     // from then until it starts
	LeaseWait     Stat `json:"lease_wait"`     // of requests
	Latency       Stat `json:"latency"`        // of requests

	// Profiled is the latency of the requests that came with commands. Of that,
	// some command ran during Busy, a kernel during Computing, and the request
	// had no queue during Starved.
	Profiled  time.Duration `json:"profiled_ns"`
	Busy      time.Duration `json:"busy_ns"`
	Computing time.Duration `json:"computing_ns"`
	Starved   time.Duration `json:"starved_ns"`

	// Periods is the history, oldest first. They lengthen to stay few.
	Periods      []Period `json:"periods,omitempty"`
	PeriodMillis int64    `json:"period_ms,omitempty"`

	// Objectives are counted for every request added after they are set.
	Objectives []Objective `json:"objectives,omitempty"`
}

// Add counts a request.
func (p *Profile) Add(r Request) {
	p.Latency.Add(r.Latency)
	p.LeaseWait.Add(r.LeaseWait)
	p.addPeriod(Period{Start: r.End.UnixMilli(), Jobs: r.Jobs, Latency: r.Latency})
	for i := range p.Objectives {
		o := &p.Objectives[i]
		if r.Latency <= o.Within {
			o.Met++
		} else {
			o.Missed++
		}
	}
	if len(r.Commands) == 0 {
		return
	}
	p.Profiled += r.Latency
	p.Starved += r.LeaseWait
	p.AddCommands(r.Commands)
}

// AddCommands counts early commands of a request that has too many to keep until Add.
func (p *Profile) AddCommands(commands []Command) {
	for _, c := range commands {
		p.addCommand(c)
	}
	commands = slices.SortedFunc(slices.Values(commands), func(a, b Command) int { return cmp.Compare(a.Started, b.Started) })
	p.Busy += covered(commands)
	p.Computing += covered(slices.DeleteFunc(commands, func(c Command) bool { return c.Kernel == "" }))
}

func (p *Profile) addCommand(c Command) {
	var one Stat
	one.Add(c.Duration())
	p.SubmitLatency.Add(c.Submitted - c.Queued)
	p.QueueWait.Add(c.Started - c.Submitted)
	mergeNamed(&p.Steps, c.Step, one)
	mergeNamed(&p.Kernels, c.Kernel, one)
	if c.Direction != "" {
		p.mergeTransfers(c.Direction, Transfers{Bytes: c.Bytes, Time: one})
	}
}

// covered returns the time during which any of the sorted commands ran.
func covered(commands []Command) (total time.Duration) {
	var until time.Duration
	for _, c := range commands {
		total += max(c.Ended-max(c.Started, until), 0)
		until = max(until, c.Ended)
	}
	return total
}

func mergeNamed(stats *map[string]Stat, name string, other Stat) {
	if name == "" {
		return
	}
	if *stats == nil {
		*stats = map[string]Stat{}
	}
	if _, known := (*stats)[name]; !known && len(*stats) >= maxNames {
		name = otherName
	}
	s := (*stats)[name]
	s.Merge(other)
	(*stats)[name] = s
}

func (p *Profile) mergeTransfers(d Direction, other Transfers) {
	if p.Transfers == nil {
		p.Transfers = map[Direction]Transfers{}
	}
	t := p.Transfers[d]
	t.Bytes += other.Bytes
	t.Time.Merge(other.Time)
	p.Transfers[d] = t
}

func (p *Profile) addPeriod(add Period) {
	p.PeriodMillis = max(p.PeriodMillis, 1)
	add.Start -= add.Start % p.PeriodMillis
	i, found := slices.BinarySearchFunc(p.Periods, add.Start, func(p Period, start int64) int { return cmp.Compare(p.Start, start) })
	if !found {
		p.Periods = slices.Insert(p.Periods, i, Period{Start: add.Start})
	}
	p.Periods[i].Jobs += add.Jobs
	p.Periods[i].Latency += add.Latency
	if len(p.Periods) > maxPeriods {
		p.lengthenPeriods(2 * p.PeriodMillis)
	}
}

func (p *Profile) lengthenPeriods(millis int64) {
	old := p.Periods
	p.Periods, p.PeriodMillis = nil, millis
	for _, period := range old {
		p.addPeriod(period)
	}
}

// Merge adds all that other has counted, and shares no memory with it. A nil other adds nothing.
func (p *Profile) Merge(other *Profile) {
	if other == nil {
		return
	}
	for name, s := range other.Steps {
		mergeNamed(&p.Steps, name, s)
	}
	for name, s := range other.Kernels {
		mergeNamed(&p.Kernels, name, s)
	}
	for d, t := range other.Transfers {
		p.mergeTransfers(d, t)
	}
	p.SubmitLatency.Merge(other.SubmitLatency)
	p.QueueWait.Merge(other.QueueWait)
	p.LeaseWait.Merge(other.LeaseWait)
	p.Latency.Merge(other.Latency)
	p.Profiled += other.Profiled
	p.Busy += other.Busy
	p.Computing += other.Computing
	p.Starved += other.Starved
	if other.PeriodMillis > p.PeriodMillis {
		p.lengthenPeriods(other.PeriodMillis)
	}
	for _, period := range other.Periods {
		p.addPeriod(period)
	}
	for _, o := range other.Objectives {
		same := func(own Objective) bool { return own.Within == o.Within && own.Share == o.Share }
		if i := slices.IndexFunc(p.Objectives, same); i >= 0 {
			p.Objectives[i].Met += o.Met
			p.Objectives[i].Missed += o.Missed
		} else {
			p.Objectives = append(p.Objectives, o)
		}
	}
}

// Clone returns a copy that shares no memory with p.
func (p *Profile) Clone() *Profile {
	clone := new(Profile)
	clone.Merge(p)
	return clone
}

// Utilisation returns the share of the profiled requests' time in which the device worked on them.
func (p *Profile) Utilisation() float64 { return min(ratio(p.Busy, p.Profiled), 1) }

// Trend returns the time a job took in the later half of the history, relative
// to the earlier half: 1.2 is 20% slower. It is 0 while the history is too short.
func (p *Profile) Trend() float64 {
	if len(p.Periods) < 4 {
		return 0
	}
	var halves [2]Period
	for i, period := range p.Periods {
		half := &halves[2*i/len(p.Periods)]
		half.Jobs += period.Jobs
		half.Latency += period.Latency
	}
	return ratio(halves[1].Latency, halves[0].Latency) * ratio(halves[0].Jobs, halves[1].Jobs)
}
