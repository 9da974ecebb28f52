package executor

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
)

func TestLargeOutputsStartAsZerosAndOutlastLaterJobs(t *testing.T) {
	p := start(t, testDevice, Config{})
	plan := compile(t, graph.New("large").Code(basics).Param("n", "").Param("v", "").Param("at", "0").
		Buffer("x", "int[n]").Buffer("y", "int[n + 1]").
		Steps(graph.Kernel("add(x, v)", "n"), graph.Kernel("add(y, -v)", "n + 1"), graph.Kernel("poke(x, at, v)", "1")).
		Output("x", "y", "again = x"))
	const mebibyte = 1 << 18 // of ints
	size := rapid.SampledFrom([]int{mebibyte - 1, mebibyte, mebibyte + 1, mebibyte + 1024, 2*mebibyte + 777})
	rapid.Check(t, func(t *rapid.T) {
		n, v := rapid.SliceOfN(size, 2, 2).Draw(t, "sizes"), rapid.IntRange(1, 99).Draw(t, "v")
		result := mustRun(t, p, request(plan, 2, params{"n": ints(n...), "v": ints(v)}, nil))
		at := rapid.SampledFrom([]int{-1, n[0], n[0] + 1024}).Draw(t, "outside")
		wantFailure(t, mustRun(t, p, request(plan, 1, params{"n": ints(n[0]), "v": ints(100), "at": ints(at)}, nil)), OutOfBounds, fmt.Sprint("at index ", at))
		for output, want := range []int{v, -v, v} {
			for i, got := range outputOf[int32](t, result, output) {
				if int(got) != want {
					t.Fatalf("output %d has %d at %d, want %d", output, got, i, want)
				}
			}
		}
	})
}
