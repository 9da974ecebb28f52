package results

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

const dividingJob = `{params: {a: 1}, inputs: {x: "int[2]"}, buffers: {y: "int[1]"}, steps: ["fill": "y = x[1] / a"], outputs: [y, %s]}`

func TestFuturesShareARunAndLeaveNone(t *testing.T) {
	client, dir, ctx := newFleet(t), t.TempDir(), t.Context()
	put(filepath.Join(dir, "job.yaml"), fmt.Sprintf(dividingJob, "x"))
	runs := 0
	p := client.Program(specIn(dir, ""))
	p.Attend = func(context.Context, *jobs.Run) (func(), error) {
		runs++
		return func() {}, nil
	}
	x := graph.ArrayOf([]int32{0, 0})
	var futures []*jobs.Future
	for i := range 100 {
		x.Data[4] = byte(2 * i) // a future has taken its values by the time that it returns
		futures = append(futures, p.Future(ctx, jobs.Input("x", x), jobs.Param("a", graph.Int(2))))
	}
	for i, f := range futures {
		if got := must.Get(graph.Elements[int32](must.Get(f.Wait(ctx)).Output("y"))); got[0] != int32(i) {
			t.Errorf("future %d gave %v", i, got)
		}
	}
	if failure := must.Get(p.Future(ctx, jobs.Input("x", x), jobs.Param("a", graph.Int(0))).Wait(ctx)).Failure; failure == nil || failure.Code != executor.Invalid {
		t.Errorf("a division by zero gave %v", failure)
	}
	_, err := p.Future(ctx, jobs.Param("b", graph.Int(0))).Wait(ctx)
	if _, invalid := errors.AsType[*jobs.InvalidError](err); !invalid {
		t.Errorf("an unknown name gave %v", err)
	}
	client.EndCalls()
	if left := must.Get(client.Runs(ctx, jobs.RunFilter{})); len(left) > 0 || runs > 10 {
		t.Errorf("%d runs were opened, and %d are left", runs, len(left))
	}
	if _, err := p.Future(ctx, jobs.Input("x", x)).Wait(ctx); err == nil {
		t.Error("a call came after the end")
	}
}

func TestACallMakesTablesInMemory(t *testing.T) {
	client, dir, ctx := newFleet(t), t.TempDir(), t.Context()
	put(filepath.Join(dir, "job.yaml"), fmt.Sprintf(dividingJob, `"t.csv = y", "total = sum(y)"`))
	put(filepath.Join(dir, "x.npy"), npy([]int32{0, 12}))
	put(filepath.Join(dir, "rows.csv"), "a,name,dose\n2,u,1.5\n0,v,2\n4,007,\n")
	var tables Tables
	r := must.Get(Call(ctx, client.Program(specIn(dir, "x=x.npy")), specIn(dir, "--rows rows.csv"), &tables, Wait{}))
	if f := must.Get(r.Named(ctx, r.Failures[0])); r.Done != 2 || f.Values.String() != "a=0" {
		t.Errorf("got %+v", r)
	}
	var got string
	for _, c := range must.Get(tables.Table(ctx, "t")) {
		got += fmt.Sprint(c.Name, c.Texts)
		for i := range c.Numbers.Len() * min(1, int64(len(c.Numbers.Data))) {
			got += " " + c.Numbers.Type.Get(c.Numbers.Data[int(i)*c.Numbers.Type.Size():]).String()
		}
		got += "; "
	}
	if want := "job[] 0 2; a[] 2 4; name[u 007]; dose[] 1.5 nan; y[] 6 3; "; got != want || tables.Reductions[0].Data[0] != 9 {
		t.Errorf("got %s and %v", got, tables.Reductions)
	}
	if _, err := tables.Table(ctx, "u"); err == nil || len(must.Get(client.Runs(ctx, jobs.RunFilter{}))) > 0 {
		t.Errorf("got %v, or a run is left", err)
	}
}
