package executor

import (
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/threshold"
)

func TestAnImageIsCopiedToOneOfItsShape(t *testing.T) {
	plan := compile(t, graph.New("copy").Param("rows", "").Input("in", "image2d(uchar[2, 3])").Buffer("out", "image2d(uchar[rows, 6 / rows])").
		Steps(graph.Copy("out = in")).Output("out"))
	in := inputs{"in": graph.ArrayOf(series[uint8](6), 2, 3)}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput(t, mustRun(t, e, request(plan, 1, params{"rows": ints(2)}, in)), 0, series[uint8](6)...)
		wantFailure(t, mustRun(t, e, request(plan, 1, params{"rows": ints(3)}, in)), Invalid, "the two images differ in shape")
	})
}

// The last job upsets a workspace that has earlier chunks' results, which have yet to count.
func TestAnImageThatTheDeviceCannotMakeFailsOnlyItsJob(t *testing.T) {
	const good = 2 * threshold.OwnObjectJobs
	plan := compile(t, graph.New("wide").Param("h", "").Param("w", "").Buffer("image", "image2d(uchar[h, w])").Buffer("flat", "uchar[h * w]").Buffer("ran", "uchar[1]").
		Steps(graph.Fill("image = 1"), graph.Copy("flat = image"), graph.Copy("ran = flat[0:1]")).Output("jobs = sum(ran)"))
	onEveryPath(t, Config{Pool: streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1}}, func(t *testing.T, e *Executor) {
		widest := e.info.MaxImage2D[0]
		req := request(plan, good+1, params{
			"h": ints(append(slices.Repeat([]int{2}, good), 1)...),
			"w": ints(append(slices.Repeat([]int{widest/2 + 1}, good), widest+1)...),
		}, nil)
		result := mustRun(t, e, req)
		last := wantFailure(t, &Result{Parts: result.Parts[len(result.Parts)-1:]}, Invalid, "cannot make an image")
		if jobs := reductionOf[uint64](t, result, 0)[0]; last.First != good || last.Failure.Scope != ScopeDevice || jobs != good {
			t.Errorf("got %s, and a sum of %d jobs", summary(result), jobs)
		}
	})
}
