package executor

import (
	"fmt"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

const faulty = `kernel void peek(global const int *x, int at, global int *y) {
	y[0] = x[at];
}
kernel void race(global int *y, int lanes) {
	if (get_global_id(0) < lanes) y[1] = get_global_id(0) + 1;
}
`

func TestOclgrindsReportsFailTheirJobs(t *testing.T) {
	p, err := Start(t.Context(), "", Config{CacheDir: t.TempDir(), Sanitize: true})
	must.Succeed(t, err)
	defer p.Close()
	plan := compile(t, graph.New("faulty").Code(faulty).Param("at", "0").Param("lanes", "1").Input("x", "int[n]").Buffer("y", "int[2]").
		Steps(graph.Kernel("peek(x[1:], at, y)", "1"), graph.Kernel("race(y, lanes)", "4")).Output("y", "total = sum(y)"))
	req := request(plan, 4, params{"at": ints(0, 2, 1, 1), "lanes": ints(1, 1, 1, 2)}, inputs{"x": graph.ArrayOf([]int32{5, 6, 7})})
	result := mustRun(t, p, req)
	if got := summary(result); got != "0+1 ok, 1+1 out_of_bounds, 2+1 ok, 3+1 invalid" {
		t.Fatalf("got %s", got)
	}
	wantFailure(t, &Result{Parts: result.Parts[1:2]}, OutOfBounds, "code1.cl:2:9: Oclgrind: Invalid read of size 4 at byte 12 of a global array, in work-item (0,0,0)")
	wantFailure(t, &Result{Parts: result.Parts[3:]}, Invalid, "code1.cl:5:37: ", "data race at byte 4", ", and at code1.cl:5:37")
	if got := reductionOf[int64](t, result, 0); got[0] != 13 || got[1] != 2 {
		t.Errorf("the sums are %v", got)
	}
}

func TestOclgrindSeesWhereEachArrayEnds(t *testing.T) {
	p := start(t, "", Config{CacheDir: t.TempDir(), Sanitize: true})
	plan := compile(t, graph.New("ends").Code(faulty).Param("n", "").Buffer("x", "int[n]").Buffer("y", "int[1]").
		Steps(graph.Kernel("peek(x, n, y)", "1")).Output("y"))
	sizes := []int{1, 9, 10, 250, 1001}
	result := mustRun(t, p, request(plan, len(sizes), params{"n": ints(sizes...)}, nil))
	for _, part := range result.Parts {
		wantFailure(t, &Result{Parts: []Part{part}}, OutOfBounds, fmt.Sprintf("Invalid read of size 4 at byte %d ", 4*sizes[part.First]))
	}
}

func TestOclgrindTakesConstantPointersAndUnusedArrays(t *testing.T) {
	plan := compile(t, graph.New("constant").Code("kernel void k(constant int *x, global int *y) { y[1] = x[0]; }").
		Buffer("unused", "int[1]").Buffer("x", "int[1]").Buffer("y", "int[3]").Steps(graph.Fill("x = 5"), graph.Kernel("k(x, y[1:])", "1")).Output("y"))
	wantOutput[int32](t, mustRun(t, start(t, "", Config{CacheDir: t.TempDir(), Sanitize: true}), request(plan, 1, nil, nil)), 0, 0, 0, 5)
}
