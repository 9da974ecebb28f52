package graph

import (
	"cmp"
	"slices"

	"github.com/clfleet/clfleet/internal/threshold"
)

// Access says, by kernel name, which arguments a kernel only reads. Only the
// kernel's signature can tell; an argument that is missing here may be written.
type Access map[string][]bool

// ScheduleOptions says what is known of the device.
type ScheduleOptions struct {
	ReadOnly Access
	Queues   int  // the most to use; 0 means 16
	NoReuse  bool // give each array storage of its own, so that a guard names one array
}

// A Schedule is the live steps of a plan, placed on in-order queues.
//
// To run it, prepare Arrays so that all queues see them, walk Tasks in order,
// wait for all queues, and read the outputs.
type Schedule struct {
	Tasks  []Task
	Arrays []Placement // by index in Plan.Arrays
	Queues int         // Task.Queue is below this; folding them onto fewer stays correct
	Events int         // Task.ID is below this
	Dead   []*Node     // steps that reach no output

	plan *Plan
}

// A Placement says what storage an array needs.
type Placement struct {
	Used    bool // else it needs no storage, and an input no upload
	Owner   int  // itself, or the array of the same type and shape whose storage it takes over
	Zero    bool // its storage must be zeroed before the first task
	Written bool // a task may change its storage, also under a swapped name
}

// A Task is a node on a queue. To run it, make Queue wait for the events of
// Waits, zero the arrays of Clear, do the node in the jobs for which its If holds,
// and if Signal keep an event
// under ID. A buffer[i] is a blocking read on Queue.
//
// A let, swap, barrier or marker enqueues nothing of its own, but still waits and
// signals. A loop runs Body once a pass. Body starts and ends on the loop's
// Queue, where Until is read.
type Task struct {
	Node   *Node // nil for the fork and the join of a loop body with several queues
	ID     int
	Queue  int
	After  []int // IDs of the tasks of this block that it depends on
	Waits  []int // IDs of the tasks on other queues that it must wait for
	Signal bool
	Clear  []int
	Body   []Task
}

const maxQueues = 64

// Schedule drops dead steps, joins adjacent transfers, spreads independent
// branches over queues and lets buffers share storage. The result means what the
// steps mean from top to bottom.
func (p *Plan) Schedule(opts ScheduleOptions) *Schedule {
	opts.Queues = min(max(cmp.Or(opts.Queues, threshold.ScheduleQueues), 1), maxQueues)
	live, dead := p.prune(opts.ReadOnly)
	s := &Schedule{plan: p, Queues: 1, Dead: dead}
	top := s.place(live, 0, opts)
	s.Tasks = top.tasks
	s.placeArrays(top, opts)
	return s
}

// A queueLayout is one block's tasks on its queues. It numbers them from 0 for the
// queue that the block starts on, whichever Task.Queue that is.
type queueLayout struct {
	tasks []Task
	queue []int   // by task, or noQueue
	clock []clock // by task
	tails []int   // by queue: its last task
}

// noQueue marks a task that the host does on its way.
const noQueue = -1

// A clock says, for each queue, that its tasks before this position have ended.
type clock []int32

// follows reports whether task i cannot start before task j ends.
func (l *queueLayout) follows(i, j int) bool { return i != j && l.clock[i].covers(l.queue[j], j) }

func (c clock) covers(queue, task int) bool { return int(c[queue]) > task }

func (c clock) merge(other clock) {
	for queue := range c {
		c[queue] = max(c[queue], other[queue])
	}
}

// waitFor makes t wait for other.
func (t *Task) waitFor(other *Task) {
	t.Waits = append(t.Waits, other.ID)
	other.Signal = true
}

// hostOnly reports whether n neither touches the device nor is ordered by an id.
func (n *Node) hostOnly() bool {
	return n.Kind == StepLet && len(n.scalarReads) == 0 && len(n.after) == 0 && !n.awaited
}

// place lays a block out on the queues from base on.
func (s *Schedule) place(block []*Node, base int, opts ScheduleOptions) *queueLayout {
	l := &queueLayout{tasks: make([]Task, len(block)), queue: make([]int, len(block)), clock: make([]clock, len(block))}
	for i, deps := range dependencies(block, opts.ReadOnly) {
		t := &l.tasks[i]
		*t = Task{Node: block[i], ID: s.newID(), Queue: base}
		if t.Node.hostOnly() {
			l.queue[i] = noQueue
			continue
		}
		deps = slices.DeleteFunc(deps, func(j int) bool { return l.queue[j] == noQueue })
		l.enqueue(i, deps, opts.Queues)
		t.Queue = (base + l.queue[i]) % opts.Queues
		s.Queues = max(s.Queues, t.Queue+1)
		if t.Node.Kind == StepFor {
			body := s.place(t.Node.Body, t.Queue, opts)
			t.Body = s.enclose(body, t.Queue)
		}
	}
	return l
}

// enqueue puts task i on one of the queues, and has it wait for those of deps
// that it would not follow anyway.
func (l *queueLayout) enqueue(i int, deps []int, queues int) {
	queue := l.choose(deps, queues)
	now := make(clock, queues)
	if queue < len(l.tails) {
		now.merge(l.clock[l.tails[queue]])
		l.tails[queue] = i
	} else {
		l.tails = append(l.tails, i)
	}
	t := &l.tasks[i]
	// Latest first, since waiting for a late task often covers the early ones.
	for _, j := range slices.Backward(deps) {
		t.After = append(t.After, l.tasks[j].ID)
		if !now.covers(l.queue[j], j) {
			now.merge(l.clock[j])
			t.waitFor(&l.tasks[j])
		}
	}
	now[queue] = int32(i + 1)
	l.queue[i], l.clock[i] = queue, now
}

func (s *Schedule) newID() int {
	s.Events++
	return s.Events - 1
}

// choose picks a queue on which a task waits for nothing that it does not need
// anyway, else a new one, else the one that was used longest ago.
func (l *queueLayout) choose(deps []int, queues int) int {
	needs := make(clock, queues)
	for _, j := range deps {
		needs.merge(l.clock[j])
	}
	for queue, tail := range l.tails {
		if needs.covers(queue, tail) {
			return queue
		}
	}
	if len(l.tails) < queues {
		return len(l.tails)
	}
	return slices.Index(l.tails, slices.Min(l.tails))
}

// enclose makes a loop's body start and end on the loop's queue, so that one
// pass ends before the next begins.
func (s *Schedule) enclose(l *queueLayout, loopQueue int) []Task {
	if len(l.tails) < 2 {
		return l.tasks
	}
	fork := Task{ID: s.newID(), Queue: loopQueue}
	join := Task{ID: s.newID(), Queue: loopQueue}
	for queue := 1; queue < len(l.tails); queue++ {
		if first := &l.tasks[slices.Index(l.queue, queue)]; len(first.Waits) == 0 {
			first.waitFor(&fork)
		}
		if tail := l.tails[queue]; !l.follows(l.tails[0], tail) {
			join.waitFor(&l.tasks[tail])
		}
	}
	if fork.Signal {
		l.tasks = slices.Insert(l.tasks, 0, fork)
	}
	if len(join.Waits) > 0 {
		l.tasks = append(l.tasks, join)
	}
	return l.tasks
}
