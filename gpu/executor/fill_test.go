package executor

import (
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

func TestJoinedStepsKeepEachJobsOwnRanges(t *testing.T) {
	const n = 12
	ends := []int{3, 7, 11, 5} // none leaves a range empty, which would set its job apart
	plan := compile(t, graph.New("joined").Param("p", "").Input("from", "int[12]").
		Buffer("filled", "int[12]").Buffer("copied", "int[12]").Buffer("late", "int[12]").Steps(
		graph.Fill("filled[0:1] = 1"), graph.Fill("filled[1:2] = 1"), graph.Fill("filled[2:p] = 1"),
		graph.Copy("copied[0:2] = from[0:2]"), graph.Copy("copied[2:p] = from[2:p]"),
		graph.Fill("late[p - 1:11] = 1"), graph.Fill("late[11:] = 1"),
	).Output("filled", "copied", "late"))
	filled, copied, late := make([]int32, n*len(ends)), make([]int32, n*len(ends)), make([]int32, n*len(ends))
	for job, end := range ends {
		for i := range end {
			filled[job*n+i], copied[job*n+i] = 1, int32(i)
		}
		for i := end - 1; i < n; i++ {
			late[job*n+i] = 1
		}
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, request(plan, len(ends), params{"p": ints(ends...)}, inputs{"from": graph.ArrayOf(series[int32](n))}))
		wantOutput(t, result, 0, filled...)
		wantOutput(t, result, 1, copied...)
		wantOutput(t, result, 2, late...)
	})
}

func TestAFillReadsItsArrayAsItWas(t *testing.T) {
	const part = threshold.FillPartBytes / 4
	// The second job swaps, so what the first reads of y lies where the second has x.
	plan := compile(t, graph.New("shift").Param("n", "").Param("by", "").Param("swaps", "").Buffer("x", "int[n]").Buffer("y", "int[n]").Steps(
		graph.For("t in range(swaps)", graph.Swap("x", "y")),
		graph.Fill("x[i] = i + 1 for i"),
		graph.Fill("x[i] = where(i < by, 0, y[0] + x[i - by]) for i"),
	).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, size := range [][2]int{{0, 0}, {1000, 500}, {part, part - 1}, {part + 1, part}, {2*part + 3, part + 1}} {
			n, by := size[0], size[1]
			want := slices.Concat(make([]int32, by), series[int32](n - by + 1)[1:])
			result := mustRun(t, e, request(plan, 2, params{"n": ints(n), "by": ints(by), "swaps": ints(0, 1)}, nil))
			wantOutput(t, result, 0, slices.Repeat(want, 2)...)
		}
	})
}

func TestEachJobsTailIsCheckedAgainstItsOwnArray(t *testing.T) {
	// The jobs take the same memory, and with an until no check before the run sees the second pass.
	plan := compile(t, graph.New("tails").Code(basics).Param("n", "").Buffer("x", "int[n]").Buffer("rest", "int[8 - n]").
		Steps(graph.For("t in range(2)", graph.Kernel("add(x[4 * t:], 0)", "1")).WithUntil("t == 1")).Output("x", "rest"))
	if got := summary(mustRun(t, open(t, Config{}), request(plan, 2, params{"n": ints(6, 2)}, nil))); got != "0+1 ok, 1+1 invalid" {
		t.Errorf("got %s", got)
	}
}

func TestSharedInputsThatStartAlikeAreKeptApart(t *testing.T) {
	const short, long = threshold.SharedInputBytes, 2 * threshold.SharedInputBytes
	plan := compile(t, graph.New("prefix").Input("x", "int[n]").Buffer("rest", "int[65536 - n]").Buffer("last", "int[1]").
		Steps(graph.Copy("last = x[n - 1:]")).Output("last"))
	data := series[int32](long)
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, Request{Plan: plan, Batches: []graph.Batch{
			{Count: 2, Inputs: inputs{"x": graph.ArrayOf(data[:short])}},
			{Count: 2, Inputs: inputs{"x": graph.ArrayOf(data)}},
		}})
		wantOutput[int32](t, result, 0, short-1, short-1, long-1, long-1)
	})
}
