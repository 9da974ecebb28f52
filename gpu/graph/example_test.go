package graph_test

import (
	"fmt"
	"log"

	"github.com/clfleet/clfleet/gpu/graph"
)

// Two kernels that only read x run side by side, and a third waits for both.
func Example() {
	g, err := graph.New("edges").
		Code(`kernel void slope(global const float *x, global float *y, int axis) { /* ... */ }
		      kernel void norm(global const float *a, global const float *b, global float *y) { /* ... */ }`).
		Input("x", "float[h, w]").
		Buffer("dx", "float[h, w]").Buffer("dy", "float[h, w]").Buffer("y", "float[h, w]").
		Steps(
			graph.Kernel("slope(x, dx, 0)", "w, h"),
			graph.Kernel("slope(x, dy, 1)", "w, h"),
			graph.Kernel("norm(dx, dy, y)", "w * h"),
		).
		Output("y").
		Build()
	if err != nil {
		log.Fatal(err)
	}
	plan, err := graph.Compile(g)
	if err != nil {
		log.Fatal(err)
	}
	// An executor gets this from the kernels' signatures.
	readOnly := graph.Access{"slope": {true}, "norm": {true, true}}
	fmt.Print(plan.Schedule(graph.ScheduleOptions{ReadOnly: readOnly}).Text())
	// Output:
	// plan edges: 3 step(s) on 2 queue(s)
	// input   x: float[h, w]
	// buffer  dx: float[h, w]
	// buffer  dy: float[h, w]
	// buffer  y: float[h, w]
	// steps
	//   #0 kernel slope(x, dx, 0)  (global w, h; queue 0)
	//   #1 kernel slope(x, dy, 1)  (global w, h; queue 1)
	//   #2 kernel norm(dx, dy, y)  (global w * h; queue 0; after #0, #1)
	// output  y.npy
}

func ExamplePlan_Groups() {
	g, err := graph.New("ramp").Code("").Param("n", "").Require("n <= 100").
		Buffer("y", "int[n]").Steps(graph.Fill("y[i] = 2 * i for i")).Output("y").Build()
	if err != nil {
		log.Fatal(err)
	}
	plan, err := graph.Compile(g)
	if err != nil {
		log.Fatal(err)
	}
	sizes := []graph.Value{graph.Int(8), graph.Int(8), graph.Int(16), graph.Int(500)}
	for group := range plan.Groups(graph.Batch{Count: 4, Params: map[string][]graph.Value{"n": sizes}}) {
		fmt.Println(group.Count, group.OutputBytes, group.Err)
	}
	// Output:
	// 2 32 <nil>
	// 1 64 <nil>
	// 1 0 ramp: in "n <= 100": the job requires n <= 100, which is false for n = 500
}
