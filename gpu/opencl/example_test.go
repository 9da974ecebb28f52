package opencl_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

func Example() {
	if err := scaleOnTheBestDevice(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: [2.5 5 7.5]
}

func scaleOnTheBestDevice(ctx context.Context) error {
	acc, err := opencl.OpenBest(opencl.Options{})
	if err != nil {
		return err
	}
	defer acc.Close() // releases all that follows

	program, err := acc.Build(ctx, opencl.Source{
		Code: `kernel void scale(global float *x, float a) { x[get_global_id(0)] *= a; }`,
	})
	if err != nil {
		return err
	}
	scale, err := program.Kernel("scale")
	if err != nil {
		return err
	}
	queue, err := acc.NewQueue(opencl.QueueProperties{})
	if err != nil {
		return err
	}
	x, err := opencl.AllocFrom(ctx, queue, []float32{1, 2, 3}, opencl.MemOptions{})
	if err != nil {
		return err
	}
	args := []opencl.Arg{x.Arg(), opencl.Scalar[float32](2.5)}
	if err := queue.Launch(scale, opencl.Global(x.Len()), args, opencl.Sync{}); err != nil {
		return err
	}
	values, err := x.Read(ctx, queue)
	fmt.Println(values)
	return err
}

func ExampleAccelerator_Reset() {
	acc, err := opencl.OpenBest(opencl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer acc.Close()

	report, err := acc.Reset(context.Background(), opencl.ResetHard)
	fmt.Println(report.Actions[len(report.Actions)-1], err)
	health := acc.Health()
	fmt.Println(health.Available, health.Resets)
	// Output:
	// created a new context <nil>
	// true 1
}

func ExampleProfile() {
	profile := opencl.Profile{Objectives: []opencl.Objective{{Within: 5 * time.Millisecond, Share: 0.99}}}
	profile.Add(opencl.Request{
		End: time.Now(), Latency: 4 * time.Millisecond, Jobs: 1,
		// Event.Times gives the times of a command on a profiling queue.
		Commands: []opencl.Command{{Kernel: "blur", Times: opencl.Times{Ended: 3 * time.Millisecond}}},
	})
	fmt.Println(profile.Objectives[0].Holds())
	fmt.Println(profile.Bottleneck())
	// Output:
	// true
	// Kernels take 75% of the time, and blur takes the most. Make that kernel faster, or add devices.
}
