package results

import (
	"context"
	"errors"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func TestACallGetsTheReasonWhyNoWorkerStarts(t *testing.T) {
	client := must.Get(jobs.Connect(t.Context(), jobs.Config{Server: brokertest.Server(t).URL, Home: home}))
	t.Cleanup(func() { _ = client.Close() })
	g := must.Get(graph.New("one").Code("kernel void one(global int *y) { *y = 1; }").
		Buffer("y", "int[1]").Steps(graph.Kernel("one(y)", "1")).Output("y").Build())
	errNoDriver := errors.New("there is no driver")
	wait := Wait{Assist: func(context.Context, *jobs.Run) (func(), error) { return nil, errNoDriver }}
	for _, transient := range []bool{false, true} {
		program := client.Program(jobs.Spec{Graph: g, Options: jobs.Options{Transient: transient}})
		program.Attend = func(ctx context.Context, run *jobs.Run) (func(), error) {
			stop, err := wait.Attend(ctx, run)
			if _, err := run.Status(t.Context()); err != nil {
				t.Errorf("a call that is still writing to its run could hear this first: %v", err)
			}
			return stop, err
		}
		if _, err := program.Future(t.Context()).Wait(t.Context()); !errors.Is(err, errNoDriver) {
			t.Errorf("with transient %t, got %v", transient, err)
		}
	}
}
