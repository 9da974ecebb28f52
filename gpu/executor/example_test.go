package executor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func scalePlan() *graph.Plan {
	return must(graph.Compile(must(graph.New("scale").
		Code(`kernel void scale(global float *x, float a) { x[get_global_id(0)] *= a; }`).
		Param("a", "1.0").Param("extra", "0").
		Input("x", "float[n]").
		Steps(graph.Kernel("scale(x, a)", "n + extra")).
		Output("x").
		Build())))
}

// Three jobs share one launch, and each starts from the original input.
func ExampleExecutor() {
	acc := must(opencl.OpenBest(opencl.Options{}))
	defer acc.Close()
	e := must(executor.New(acc, executor.Config{}))
	defer e.Close()

	result := must(e.Run(context.Background(), executor.Request{Plan: scalePlan(), Batches: []graph.Batch{{
		Count:  3,
		Params: map[string][]graph.Value{"a": {graph.Int(1), graph.Int(10), graph.Int(100)}},
		Inputs: map[string]graph.Array{"x": graph.ArrayOf([]float32{1, 2})},
	}}}))
	defer result.Release()
	fmt.Println(must(graph.Elements[float32](result.Parts[0].Outputs[0])), "in", result.Launches, "launch")
	// Output: [1 2 10 20 100 200] in 1 launch
}

// The second job launches one work-item too many.
func ExampleProcess() {
	ctx := context.Background()
	p := must(executor.Start(ctx, "", executor.Config{}))
	defer p.Close()

	result := must(p.Run(ctx, executor.Request{Plan: scalePlan(), Batches: []graph.Batch{{
		Count:  2,
		Params: map[string][]graph.Value{"a": {graph.Int(3)}, "extra": {graph.Int(0), graph.Int(1)}},
		Inputs: map[string]graph.Array{"x": graph.ArrayOf([]float32{1, 2})},
	}}}))
	defer result.Release()
	for _, part := range result.Parts {
		if part.Failure != nil {
			fmt.Println("job", part.First, "is", part.Failure.Code)
		} else {
			fmt.Println("job", part.First, "gave", must(graph.Elements[float32](part.Outputs[0])))
		}
	}
	// Output:
	// job 0 gave [3 6]
	// job 1 is out_of_bounds
}
