package executor

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/threshold"
)

// reducing returns a plan with every reduction of its input. With steps, a job fails if its divisor is 0.
func reducing(t tester, of graph.Type, over string, steps bool) *graph.Plan {
	b := graph.New("all").Param("divisor", "1").Input("x", of.String()+"[n]")
	if steps {
		b.Buffer("y", of.String()+"[n]").Buffer("one", "int[1]").Steps(graph.Copy("y = x"), graph.Let("late = one[0] / divisor"))
	}
	for _, op := range []string{"sum", "mean", "var", "std", "min", "max", "argmin", "argmax"} {
		b.Output(fmt.Sprintf("r%s = %[1]s(%s)%s", op, map[bool]string{true: "y", false: "x"}[steps], over))
	}
	return compile(t, b)
}

// randomElements has any bits, or few that vary, so that there are ties, zeros, and narrow ranges of exponents.
func randomElements(random *rand.Rand, of graph.Type, count int) []byte {
	data, mask, fixed := make([]byte, count*of.Size()), []byte{0xff, 0x81, 0x80, 0x03}[random.IntN(4)], []byte{0, 0x3c, 0x7f}[random.IntN(3)]
	for i := range data {
		data[i] = byte(random.Uint32())&mask | fixed&^mask
	}
	return data
}

func TestADeviceReducesToTheBitsOfTheHost(t *testing.T) {
	// With little memory the device declines some windows, and takes others.
	for _, limit := range []int64{0, 24 << 20} {
		onEveryPath(t, Config{MemoryLimit: limit}, func(t *testing.T, e *Executor) {
			// Such a driver is for processors, and cannot run the kernels that serve a GPU's memory.
			if !inHost(t, e) && !passes(t, e, drivertest.LongLoop) {
				return
			}
			rapid.Check(t, func(t *rapid.T) { checkReductions(t, e) })
		})
	}
}

func checkReductions(t *rapid.T, e anyExecutor) {
	of := graph.Type(rapid.IntRange(int(graph.Char), int(graph.Double)).Draw(t, "type"))
	length := rapid.SampledFrom([]int{1, 7, 1500, threshold.ReduceLaunchItems/2 + 1}).Draw(t, "length")
	if of == graph.Double { // which may have 200 digits
		length = min(length, 1500)
	}
	jobs := (threshold.DeviceReduceBytes/of.Size()+length-1)/length + rapid.IntRange(-1, 2).Draw(t, "more")
	jobs, windows := max(jobs, 2), rapid.IntRange(1, 3).Draw(t, "windows")
	first := rapid.Int64Range(0, 5).Draw(t, "first")
	all := first + int64(jobs*windows)
	groups := make([]uint32, all)
	for job := range groups {
		groups[job] = uint32(job * job / 3 % 3)
	}
	copy(groups, []uint32{0, 1, 2})
	axis := rapid.SampledFrom([]reduce.Axis{
		{},
		reduce.NewAxis(reduce.Distinct(2, 2*(all/3+1)), reduce.Distinct(2, 1)),
		reduce.NewAxis(reduce.Distinct(2, all/2+1)),
		reduce.NewAxis(reduce.Listed(groups, 1)),
	}).Draw(t, "axis")
	steps, over := length > 1 && rapid.Bool().Draw(t, "steps"), ""
	if axis.Rows > 0 {
		over = " over divisor"
	}
	plan, axes := reducing(t, of, over, steps), reduce.Axes{"divisor": axis}
	want, err := reduce.New(plan, axes)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	var list []Window
	for i := range windows {
		x := graph.Array{Type: of, Shape: []int{length}, Data: randomElements(random, of, jobs*length)}
		divisors, number := slices.Repeat([]int{1}, jobs), first+int64(i*jobs)
		if steps && jobs > 2 {
			divisors[random.IntN(jobs)] = 0
		}
		for job, divisor := range divisors {
			if one := (graph.Array{Type: of, Shape: x.Shape, Data: x.Data[int64(job)*x.Size():][:x.Size()]}); divisor != 0 {
				err = errors.Join(err, want.Add(0, number+int64(job), 1, one))
			}
		}
		list = append(list, Window{request(plan, jobs, params{"divisor": ints(divisors...)}, inputs{"x": x}).Batches, []int64{number}})
	}
	result := mustRun(t, e, Request{Plan: plan, Axes: axes, Windows: slices.Values(list), Jobs: int64(jobs * windows)})
	if err != nil || result.Jobs() != jobs*windows || result.Reduced == nil {
		t.Fatalf("got %s, %v", summary(result), err)
	}
	for i := range plan.Reductions() {
		got, gotErr := result.Reduced.Result(i)
		wanted, wantErr := want.Result(i)
		if fmt.Sprint(gotErr) != fmt.Sprint(wantErr) || got.Jobs != wanted.Jobs || wantErr == nil && !bytes.Equal(got.Data, wanted.Data) {
			t.Fatalf("%s differs: %v, %v", got.Name, gotErr, wantErr)
		}
	}
}

func frames(plan *graph.Plan, length, jobs int) Window {
	x := graph.ArrayOf(series[uint32](length*jobs), length)
	return Window{request(plan, jobs, nil, inputs{"x": x}).Batches, []int64{0}}
}

func TestDigitsAreFetchedInParts(t *testing.T) {
	const length = threshold.FetchDigitsBytes/8 + 3
	e := onDevice(open(t, Config{}))
	plan := compile(t, graph.New("long").Input("x", "uint[n]").Output("total = sum(x)"))
	req := Request{Plan: plan, Batches: frames(plan, length, 2).Batches}
	for i, total := range reductionOf[uint64](t, mustRun(t, e, req), 0) {
		if total != uint64(2*i+length) {
			t.Fatalf("element %d is %d", i, total)
		}
	}
}

func TestAResetBetweenWindowsGivesNoWrongSum(t *testing.T) {
	e := onDevice(open(t, Config{}))
	plan := compile(t, graph.New("lost").Input("x", "uint[n]").Output("total = sum(x)"))
	w := frames(plan, threshold.DeviceReduceBytes, 2)
	_, err := e.Run(t.Context(), Request{Plan: plan, Windows: func(yield func(Window) bool) {
		yield(w)
		if _, err := e.Reset(t.Context(), opencl.ResetHard); err != nil {
			t.Error(err)
		}
		yield(w)
	}})
	if !errors.Is(err, ErrKilled) {
		t.Errorf("got %v", err)
	}
}

func TestWindowsWithoutFirstsAreNumberedOn(t *testing.T) {
	plan := compile(t, graph.New("late").Input("x", "uint[n]").Output("job = argmax(x)"))
	window := func(values ...uint32) Window {
		return Window{Batches: request(plan, len(values), nil, inputs{"x": graph.ArrayOf(values, 1)}).Batches}
	}
	req := Request{Plan: plan, First: 10, Windows: slices.Values([]Window{window(1, 2), window(3, 9, 4)})}
	if got := reductionOf[int64](t, mustRun(t, open(t, Config{}), req), 0); !slices.Equal(got, []int64{13}) {
		t.Errorf("the greatest is in job %v, want 13", got)
	}
}

func TestWindowsCanBeOnlyChecked(t *testing.T) {
	plan := compile(t, graph.New("checked").Code(basics).Buffer("x", "int[4]").Steps(graph.Kernel("add(x, 1)", "4")).Output("total = sum(x)"))
	w := Window{Batches: request(plan, 2, nil, nil).Batches}
	result := mustRun(t, open(t, Config{}), Request{Plan: plan, Windows: slices.Values([]Window{w, w}), CheckOnly: true, Explain: true})
	if summary(result) != "0+4 ok" || result.Reduced != nil || result.ReadOnly["add"] == nil || len(result.Sharing) != 1 {
		t.Errorf("got %s, %+v", summary(result), result)
	}
}
