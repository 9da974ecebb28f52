package executor

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/streams"
)

// These mix their arguments alike, and differ in how their jobs can share a launch.
const mixers = `
#define MIX(name, more) kernel void name(global uint *dst, global const uint *a, global const uint *b, uint k more)
#define AND_LOCAL , local uint *held
#define SUM(first) dst[get_global_id(0)] = first + a[get_global_id(0)] * 5 + b[get_global_id(0)] + k
MIX(blind, ) { SUM(dst[get_global_id(0)] * 3); }
MIX(sized, ) { SUM(dst[get_global_id(0)] * 3 + get_global_size(0)); }
MIX(grouped, AND_LOCAL) {
	held[get_local_id(0)] = dst[get_global_id(0)] * 3;
	barrier(CLK_LOCAL_MEM_FENCE);
	SUM(held[1 - get_local_id(0)] + get_group_id(0));
}
MIX(scoped, ) {
	volatile local uint held[2];
	held[get_local_id(0)] = dst[get_global_id(0)] * 3;
	barrier(CLK_LOCAL_MEM_FENCE);
	SUM(held[1 - get_local_id(0)] + get_group_id(0));
}`

// A model is one job's state, for running steps from top to bottom in Go.
type model struct {
	arrays map[string][]uint32
	k, m   uint32 // params; m is 1 to 4
	pass   uint32
}

var modelNames = []string{"own", "common", "a", "b", "c", "d"}

// A term is an expression, and what it means.
type term struct {
	text  string
	value func(*model) uint32
}

func constant(v uint32) term { return term{fmt.Sprint(v), func(*model) uint32 { return v }} }

// drawSmall returns a number from 1 to 4, which may differ by job or come from an array.
func drawSmall(t *rapid.T) term {
	z := rapid.SampledFrom(modelNames).Draw(t, "array")
	return rapid.SampledFrom([]term{
		constant(4),
		constant(1),
		{"m", func(m *model) uint32 { return m.m }},
		{"5 - m", func(m *model) uint32 { return 5 - m.m }},
		{fmt.Sprintf("1 + %s[m] %% 4", z), func(m *model) uint32 { return 1 + m.arrays[z][m.m]%4 }},
	}).Draw(t, "small")
}

func drawValue(t *rapid.T, depth int) term {
	z := rapid.SampledFrom(modelNames).Draw(t, "array")
	terms := []term{
		constant(7),
		{"k", func(m *model) uint32 { return m.k }},
		{fmt.Sprintf("%s[%[1]s[3] %% 8] %% 100", z), func(m *model) uint32 { return m.arrays[z][m.arrays[z][3]%8] % 100 }},
	}
	if depth > 0 {
		terms = append(terms, term{fmt.Sprint("k + t", depth), func(m *model) uint32 { return m.k + m.pass }})
	}
	return rapid.SampledFrom(terms).Draw(t, "value")
}

func drawKernel(t *rapid.T, x, y, z string, value, size term) (graph.Step, func(*model)) {
	kernel := rapid.SampledFrom([]string{"blind", "blind", "sized", "grouped", "scoped"}).Draw(t, "kernel")
	more := map[string]string{"grouped": ", local(uint[1 + m])"}[kernel]
	step := graph.Kernel(fmt.Sprintf("%s(%s, %s, %s, %s%s)", kernel, x, y, z, value.text, more), "2 * ("+size.text+")")
	paired := kernel == "grouped" || kernel == "scoped"
	if paired {
		step = step.WithLocal("2")
	}
	return step, func(m *model) {
		k, n, before := value.value(m), 2*size.value(m), slices.Clone(m.arrays[x])
		for i := range n {
			first := before[i] * 3
			if kernel == "sized" {
				first += n
			} else if paired {
				first = before[i^1]*3 + i/2
			}
			m.arrays[x][i] = first + m.arrays[y][i]*5 + m.arrays[z][i] + k
		}
	}
}

func drawLoop(t *rapid.T, depth int, z string, passes term) (graph.Step, func(*model)) {
	body, effect := drawSteps(t, depth+1)
	step, until := graph.For(fmt.Sprintf("t%d in range(1, %s)", depth+1, passes.text), body...), rapid.Bool().Draw(t, "until")
	if until {
		step = step.WithUntil(z + "[1] % 3 == 1")
	}
	return step, func(m *model) {
		outer, stop := m.pass, passes.value(m)
		for pass := uint32(1); pass < stop; pass++ {
			m.pass = pass
			effect(m)
			if until && m.arrays[z][1]%3 == 1 {
				break
			}
		}
		m.pass = outer
	}
}

func drawStep(t *rapid.T, depth int) (graph.Step, func(*model)) {
	name := rapid.SampledFrom(modelNames)
	x, y, z := name.Draw(t, "x"), name.Draw(t, "y"), name.Draw(t, "z")
	value, small := drawValue(t, depth), drawSmall(t)
	switch kind := rapid.SampledFrom([]string{"kernel", "kernel", "kernel", "for", "for", "swap", "fill", "clear", "index", "copy", "part", "barrier"}).Draw(t, "kind"); {
	case kind == "kernel":
		return drawKernel(t, x, y, z, value, small)
	case kind == "for" && depth < 2:
		return drawLoop(t, depth, z, small)
	case kind == "swap" && x != y:
		return graph.Swap(x, y), func(m *model) { m.arrays[x], m.arrays[y] = m.arrays[y], m.arrays[x] }
	case kind == "fill":
		return graph.Fill(fmt.Sprintf("%s[%s:%[2]s + 3] = %s", x, small.text, value.text)), func(m *model) {
			copy(m.arrays[x][small.value(m):], slices.Repeat([]uint32{value.value(m)}, 3))
		}
	case kind == "clear":
		return graph.Fill(x + " = " + value.text), func(m *model) { m.arrays[x] = slices.Repeat([]uint32{value.value(m)}, len(m.arrays[x])) }
	case kind == "index":
		return graph.Fill(fmt.Sprintf("%s[i] = i * (%s) for i", x, value.text)), func(m *model) {
			k := value.value(m)
			for i := range m.arrays[x] {
				m.arrays[x][i] = uint32(i) * k
			}
		}
	case kind == "copy" && x != y:
		return graph.Copy(x + " = " + y), func(m *model) { copy(m.arrays[x], m.arrays[y]) }
	case kind == "part" && x != y:
		return graph.Copy(fmt.Sprintf("%s[%s:%[2]s + 3] = %s[1:4]", x, small.text, y)), func(m *model) { copy(m.arrays[x][small.value(m):], m.arrays[y][1:4]) }
	default:
		return graph.Barrier(), func(*model) {}
	}
}

// drawSteps returns random steps and what they mean.
func drawSteps(t *rapid.T, depth int) (steps []graph.Step, effect func(*model)) {
	var effects []func(*model)
	for range rapid.IntRange(1, 10-4*depth).Draw(t, "steps") {
		step, effect := drawStep(t, depth)
		steps, effects = append(steps, step), append(effects, effect)
	}
	return steps, func(m *model) {
		for _, effect := range effects {
			effect(m)
		}
	}
}

// drawBatch returns jobs whose arrays have some length, and their models.
func drawBatch(t *rapid.T) (graph.Batch, []*model) {
	jobs, n := rapid.IntRange(1, 6).Draw(t, "jobs"), rapid.SampledFrom([]int{8, 8, 9, 13, 1200}).Draw(t, "length")
	k := rapid.SliceOfN(rapid.IntRange(0, 99), jobs, jobs).Draw(t, "k")
	m := rapid.SliceOfN(rapid.IntRange(1, 4), jobs, jobs).Draw(t, "m")
	own, common := series[uint32](n*jobs), series[uint32](n + 5)[5:]
	models := make([]*model, jobs)
	for job := range models {
		models[job] = &model{k: uint32(k[job]), m: uint32(m[job]), arrays: map[string][]uint32{"own": slices.Clone(own[n*job:][:n]), "common": slices.Clone(common)}}
		for _, name := range modelNames[2:] {
			models[job].arrays[name] = make([]uint32, n)
		}
	}
	return graph.Batch{Count: jobs, Params: params{"k": ints(k...), "m": ints(m...)}, Inputs: inputs{"own": graph.ArrayOf(own, n), "common": graph.ArrayOf(common)}}, models
}

// The jobs differ in their arrays' lengths, launch sizes, passes, ranges and swaps.
func TestRandomGraphsFusedEqualAloneEqualTopToBottom(t *testing.T) {
	configs := map[string]Config{"one queue": {Pool: streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1}}}
	for _, name := range []string{"default", "high-throughput", "low-latency"} {
		configs[name] = preset(t, name)
	}
	for name, cfg := range configs {
		t.Run(name, func(t *testing.T) {
			onEveryPath(t, cfg, func(t *testing.T, e *Executor) {
				rapid.Check(t, func(t *rapid.T) {
					for range 3 {
						checkRandomGraph(t, e)
					}
				})
			})
		})
	}
}

func checkRandomGraph(t *rapid.T, e *Executor) {
	steps, effect := drawSteps(t, 0)
	outputs := rapid.SliceOfNDistinct(rapid.SampledFrom(modelNames), 1, 4, rapid.ID).Draw(t, "outputs")
	b := graph.New("random").Code(mixers).Param("k", "").Param("m", "").Input("own", "uint[n]").Input("common", "uint[n]")
	for _, name := range modelNames[2:] {
		b.Buffer(name, "uint[n]")
	}
	// Every plan names every kernel, so that all of them have the same wrappers, which are built once.
	for _, call := range []string{"blind(a, a, a, 0)", "sized(a, a, a, 0)", "grouped(a, a, a, 0, local(uint[2]))", "scoped(a, a, a, 0)"} {
		steps = append(steps, graph.Kernel(call, "0"))
	}
	req := Request{Plan: compile(t, b.Steps(steps...).Output(outputs...)), Profile: rapid.Bool().Draw(t, "profile")}
	want := make([][]uint32, len(outputs))
	for range rapid.IntRange(1, 3).Draw(t, "batches") {
		batch, models := drawBatch(t)
		req.Batches = append(req.Batches, batch)
		for _, m := range models {
			effect(m)
			for i, name := range outputs {
				want[i] = append(want[i], m.arrays[name]...)
			}
		}
	}
	for _, alone := range []bool{false, true} {
		req.Alone = alone
		result := mustRun(t, e, req)
		for i := range outputs {
			wantOutput(t, result, i, want[i]...)
		}
	}
}
