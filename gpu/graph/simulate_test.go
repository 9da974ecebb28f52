package graph_test

import (
	"math/rand/v2"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// access describes the kernels that a machine knows: each mixes all its
// arguments into those that it may write.
var access = graph.Access{"one": {false}, "two": {true, false}, "three": {true, true, false}, "both": {false, false}}

// A machine runs a schedule over long arrays, on queues that advance in a random
// order, so that a missing dependency changes the result.
type machine struct {
	env     *graph.Env
	random  *rand.Rand
	memory  [][]int64
	queues  [][]command
	events  map[int]*bool
	current int
}

type command struct {
	waits []*bool
	do    func()
}

// simulate returns the outputs of one job whose arrays have n elements.
func simulate(p *graph.Plan, s *graph.Schedule, b graph.Batch, n int, seed uint64) (outputs [][]int64) {
	m := &machine{env: p.NewEnv(), random: rand.New(rand.NewPCG(seed, 0)), queues: make([][]command, s.Queues), events: map[int]*bool{}}
	m.env.Bind([]graph.Job{{Group: new(firstGroup(p, b))}})
	m.memory = make([][]int64, len(s.Arrays))
	for i, place := range s.Arrays {
		switch info := p.Arrays()[i]; {
		case !place.Used || place.Owner != i:
		case info.Input:
			m.memory[i] = slices.Clone(must.Get(graph.Elements[int64](b.Inputs[info.Name])))
		case place.Zero:
			m.memory[i] = make([]int64, n)
		default:
			m.memory[i] = slices.Repeat([]int64{-99}, n)
		}
	}
	for i, place := range s.Arrays {
		m.memory[i] = m.memory[place.Owner]
	}
	m.env.Read = func(array int, index int64) (graph.Value, error) {
		m.finish(m.current)
		return graph.Int(m.memory[array][index]), nil
	}
	m.run(s.Tasks)
	for _, queue := range m.random.Perm(s.Queues) {
		m.finish(queue)
	}
	for _, out := range p.Outputs() {
		outputs = append(outputs, m.array(out.Array))
	}
	return outputs
}

// topToBottom is the schedule that defines what a plan means.
func topToBottom(p *graph.Plan) *graph.Schedule {
	s := &graph.Schedule{Queues: 1}
	for i := range p.Arrays() {
		s.Arrays = append(s.Arrays, graph.Placement{Used: true, Owner: i, Zero: true})
	}
	nested := map[*graph.Node]bool{}
	var task func(*graph.Node) graph.Task
	task = func(n *graph.Node) graph.Task {
		t := graph.Task{Node: n}
		for _, inner := range n.Body {
			nested[inner], t.Body = true, append(t.Body, task(inner))
		}
		return t
	}
	for _, n := range p.Nodes() {
		if !nested[n] {
			s.Tasks = append(s.Tasks, task(n))
		}
	}
	return s
}

func (m *machine) array(name int) []int64 { return m.memory[m.env.Storage(0, name)] }

func (m *machine) enqueue(do func(), waits ...*bool) {
	m.queues[m.current] = append(m.queues[m.current], command{waits, do})
}

func (m *machine) finish(queue int) {
	for len(m.queues[queue]) > 0 {
		q := &m.queues[m.random.IntN(len(m.queues))]
		if len(*q) > 0 && !slices.ContainsFunc((*q)[0].waits, func(done *bool) bool { return !*done }) {
			(*q)[0].do()
			*q = (*q)[1:]
		}
	}
}

func (m *machine) run(tasks []graph.Task) {
	for _, t := range tasks {
		m.current = t.Queue
		for _, id := range t.Waits {
			m.enqueue(func() {}, m.events[id])
		}
		for _, array := range t.Clear {
			m.enqueue(func() { clear(m.memory[array]) })
		}
		if t.Node != nil {
			m.step(t)
		}
		m.current = t.Queue
		if t.Signal {
			done := new(bool)
			m.events[t.ID] = done
			m.enqueue(func() { *done = true })
		}
	}
}

func (m *machine) step(t graph.Task) {
	switch n := t.Node; n.Kind {
	case graph.StepKernel:
		m.kernel(n)
	case graph.StepFill:
		first, count, err := m.env.Range(n.Dst)
		must.Do(err)
		values, dst := make([]int64, count), m.array(n.Dst.Array)
		must.Do(m.env.Fill(n, first, graph.ArrayOf(values).Data))
		m.enqueue(func() { copy(dst[first:], values) })
	case graph.StepCopy, graph.StepWrite, graph.StepRead:
		to, from, count, err := m.env.Copy(n)
		must.Do(err)
		dst, src := m.array(n.Dst.Array), m.array(n.Src.Array)
		m.enqueue(func() { copy(dst[to:to+count], src[from:]) })
	case graph.StepSwap:
		m.env.Swap(0, n)
	case graph.StepLet:
		must.Do(m.env.Let(n))
	case graph.StepFor:
		loop := must.Get(m.env.Loop(n))
		for pass := range loop.Passes {
			m.env.Pass(n, loop, pass)
			m.run(t.Body)
			m.current = t.Queue
			if must.Get(m.env.Until(n)) {
				break
			}
		}
	default:
	}
}

func (m *machine) kernel(n *graph.Node) {
	if must.Get(m.env.Launch(n)).Empty() {
		return
	}
	var all, written [][]int64
	mix := int64(n.Index)
	for i, a := range n.Args {
		if a.Kind == graph.ArgScalar {
			mix += int64(must.Get(m.env.Eval(a.Values[0])).Bits)
			continue
		}
		all = append(all, m.array(a.Array))
		if !access[n.Kernel][i] {
			written = append(written, m.array(a.Array))
		}
	}
	m.enqueue(func() {
		for _, v := range slices.Concat(all...) {
			mix = (mix*31 + v) % 1_000_003
		}
		for _, array := range written {
			array[mix%2] = mix // only in part, so that stale storage shows
		}
	})
}
