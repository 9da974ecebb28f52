package executor

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
)

// The kernel is given one array twice, and arrays of sizes that are copied in each of the three units.
const tinyKernels = `
kernel void mix(int v, global uchar *odd, global float *from, global float *to, global float *again,
                constant int *own, global const int *given, global int4 *wide, long outside) {
	odd[v % 3] += v;
	to[v % 3] = from[(v + 1) % 3] + own[0] + given[0];
	again[0] += 1;
	wide[v % 2] += (int4)(v, 1, odd[0], to[0]);
	if (outside) odd[outside] = 1;
}`

func tinyRequest(t tester, prefix string, v, outside []int) Request {
	plan := compile(t, graph.New("tiny").Code(prefix+tinyKernels).Param("v", "").Param("outside", "").Input("a", "float[3]").Input("given", "int[1]").
		Buffer("b", "float[3]").Buffer("odd", "uchar[3]").Buffer("own", "int[1]").Buffer("wide", "int[8]").
		Steps(graph.Fill("own = 7"), graph.For("pass in range(v % 4)",
			graph.Kernel("mix(v + pass, odd, a, b, b, own, given, wide, outside)", "1"), graph.Swap("a", "b"))).
		Output("a", "odd", "wide", "total = sum(wide)"))
	a, readOnly := make([]float32, 3*len(v)), make([]int32, len(v))
	for job, value := range v {
		a[3*job+1], readOnly[job] = float32(value), int32(value%11)
	}
	return request(plan, len(v), params{"v": ints(v...), "outside": ints(outside...)}, inputs{
		"a":     {Type: graph.Float32, Shape: []int{3}, Data: graph.ArrayOf(a).Data},
		"given": {Type: graph.Int32, Shape: []int{1}, Data: graph.ArrayOf(readOnly).Data},
	})
}

func TestTinyJobsThatTakeTurnsGetWhatTheyWouldAlone(t *testing.T) {
	const kinds = 24
	e := open(t, Config{})
	req := tinyRequest(t, "", series[int](kinds), []int{0})
	req.Alone = true
	alone := mustRun(t, e, req)
	hasScratchSlots := inHost(t, e) && passes(t, e, drivertest.LongLoop)
	// With a name of the wrapper's, the driver refuses it, and each job needs slots of its own.
	for name, prefix := range map[string]string{"in scratch slots": "", "refused": "typedef int clfleet_16;"} {
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				v := rapid.SliceOfN(rapid.IntRange(0, kinds-1), 2, 50).Draw(t, "values")
				v = slices.Repeat(v, rapid.SampledFrom([]int{1, 7, 200}).Draw(t, "times"))
				req := tinyRequest(t, prefix, v, []int{0})
				result := mustRun(t, e, req)
				var a []float32
				var odd []uint8
				var wide []int32
				total := make([]int64, 8)
				for _, kind := range v {
					a = append(a, outputOf[float32](t, alone, 0)[3*kind:][:3]...)
					odd = append(odd, outputOf[uint8](t, alone, 1)[3*kind:][:3]...)
					wide = append(wide, outputOf[int32](t, alone, 2)[8*kind:][:8]...)
				}
				for i, value := range wide {
					total[i%8] += int64(value)
				}
				wantOutput(t, result, 0, a...)
				wantOutput(t, result, 1, odd...)
				wantOutput(t, result, 2, wide...)
				if got := reductionOf[int64](t, result, 0); !slices.Equal(got, total) {
					t.Fatalf("the sum is %v, want %v", got, total)
				}
				if most := int64(3 * (len(v)/4096 + 1)); prefix == "" && hasScratchSlots && result.Launches > most {
					t.Fatalf("%d jobs took %d launches", len(v), result.Launches)
				}
			})
		})
	}
}

func TestAnOutOfBoundsWriteInAScratchSlotIsCaught(t *testing.T) {
	e := open(t, Config{})
	distances := []int{-1, 3, 2000}
	if inHost(t, e) {
		distances = append(distances, -1<<31, 1<<32-1)
	}
	const jobs, guilty = 3000, 1234
	for _, distance := range distances {
		outside := make([]int, jobs)
		outside[guilty] = distance
		for _, part := range mustRun(t, e, tinyRequest(t, "", slices.Repeat([]int{1}, jobs), outside)).Parts {
			caught := part.Failure != nil && part.Failure.Code == OutOfBounds && strings.Contains(part.Failure.Message, "jobs")
			if part.First <= guilty && guilty < part.First+part.Count && !caught {
				t.Errorf("at index %d, the guilty job has %v", distance, part.Failure)
			}
		}
	}
}
