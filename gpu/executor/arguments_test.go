package executor

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

const typed = `
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef float real;
typedef real real_too;
typedef float4 quad;
typedef struct { char tag; double weight; } item;
enum colour { RED, GREEN };
#define WIDE double

kernel void scalars(global double *out, float a, double b, real_too c, WIDE d, enum colour e, ulong seed, global ulong *bits) {
	out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e;
	bits[0] = seed;
}
kernel void vectors(global quad *out, quad v, int3 w, global const real *maybe, constant real *k) {
	out[0] = v * k[1] + (float4)(convert_float3(w), maybe ? 1 : 0);
}
kernel void structs(global double *out, item one, global const item *many) { out[0] = one.tag * one.weight + many[1].weight; }
kernel void triples(global float3 *p, global const void *any) { p[0] = 1; }
kernel void locals(local real *scratch) { scratch[0] = 0; }
kernel void tiny(global float *x, float v) { x[0] = v * 0.5f; x[1] = (v * 1e30f + 1e10f) - 1e10f; }
`

func floats(values ...float64) (column []graph.Value) {
	for _, v := range values {
		column = append(column, graph.Float(v))
	}
	return column
}

// typedPlan calls every kernel that takes a typedef, so that all such plans share one probe.
func typedPlan(t *testing.T, step graph.Step, declare func(*graph.Builder)) *graph.Plan {
	if acc, err := accelerator(); err == nil && !slices.Contains(acc.Info().Extensions, "cl_khr_fp64") {
		t.Skip("the device has no double")
	}
	b := graph.New("typed").Code(typed).Buffer("d", "double[5]").Buffer("f", "float[4]").Buffer("u", "ulong[1]").Buffer("s", "char[16]").Param("a", "3.14")
	if declare != nil {
		declare(b)
	}
	return compile(t, b.Steps(
		graph.Kernel("scalars(d, 0, 0, 0, 0, 0, 0, u)", "0"), graph.Kernel("vectors(f, float4(0, 0, 0, 0), int3(0, 0, 0), f, f)", "0"),
		graph.Kernel("structs(d, s, s)", "0"), step,
	).Output("d", "f", "u"))
}

// fusedAndAlone runs a request both ways.
func fusedAndAlone(t *testing.T, e *Executor, req Request, check func(*Result)) {
	t.Helper()
	for _, req.Alone = range []bool{false, true} {
		result := mustRun(t, e, req)
		if check(result); result.Fused == req.Alone {
			t.Errorf("Fused is %v with Alone %v", result.Fused, req.Alone)
		}
	}
}

func TestScalarsTakeTheKernelsTypes(t *testing.T) {
	plan := typedPlan(t, graph.Kernel("scalars(d, a, a, a, 3.14, 1, seed, u)", "1"), func(b *graph.Builder) { b.Param("seed", "") })
	req := request(plan, 2, params{"a": floats(3.14, 2), "seed": {graph.Uint(math.MaxUint64), graph.Int(1)}}, nil)
	fusedAndAlone(t, open(t, Config{}), req, func(result *Result) {
		narrow := float64(float32(3.14))
		wantOutput(t, result, 0, narrow, 3.14, narrow, 3.14, 1, 2, 2, 2, 3.14, 1)
		wantOutput[uint64](t, result, 2, math.MaxUint64, 1)
	})
}

func TestVectorsNullAndConstantPointers(t *testing.T) {
	plan := typedPlan(t, graph.Kernel("vectors(f, float4(1, a, 3, 4), int3(10, 20, 30), null, k)", "1"), func(b *graph.Builder) { b.Input("k", "float[3]") })
	const jobs = 6000 // more than fit in a GPU's constant memory at once
	k, want := make([]float32, 3*jobs), []float32{}
	for job := range jobs {
		s := float32(job % 100)
		k[3*job+1], want = s, append(want, s+10, float32(job)*s+20, 3*s+30, 4*s)
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		req := request(plan, jobs, params{"a": ints(series[int](jobs)...)}, inputs{"k": graph.ArrayOf(k, 3)})
		fusedAndAlone(t, e, req, func(result *Result) { wantOutput(t, result, 1, want...) })
	})
}

func items(size, each int, weights ...float64) graph.Array {
	a := graph.Array{Type: graph.Record, ItemSize: size, Shape: []int{each}}
	for _, w := range weights {
		a.Data = binary.LittleEndian.AppendUint64(append(a.Data, slices.Repeat([]byte{2}, size-8)...), math.Float64bits(w))
	}
	return a
}

func TestStructsByValueAndByPointer(t *testing.T) {
	plan := typedPlan(t, graph.Kernel("structs(d, one, many)", "1"), func(b *graph.Builder) { b.Input("one", "record[1]").Input("many", "record[n]") })
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		fusedAndAlone(t, e, request(plan, 2, nil, inputs{"one": items(16, 1, 1, 2), "many": items(16, 3, 0, 10, 0, 0, 20, 0)}), func(result *Result) {
			wantOutput[float64](t, result, 0, 12, 0, 0, 0, 0, 24, 0, 0, 0, 0)
		})
		for _, in := range []inputs{{"one": items(9, 1, 1), "many": items(16, 2, 1, 2)}, {"one": items(16, 1, 1), "many": items(9, 2, 1, 2)}} {
			wantFailure(t, mustRun(t, e, request(plan, 1, nil, in)), Invalid, "has 9 bytes", "sizeof is 16", "align=True")
		}
	})
}

func TestStructByValueSeesEarlierSteps(t *testing.T) {
	plan := typedPlan(t, graph.For("t in range(1)", graph.Fill("w[0] = 0.0"), graph.Fill("w[1] = a"), graph.Kernel("structs(d, w, pair)", "1"), graph.Copy("d[1:3] = w")),
		func(b *graph.Builder) { b.Buffer("w", "double[2]").Input("pair", "double[4]") })
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		// A tag of 0 times an infinite weight shows that the weight arrived.
		got := outputOf[float64](t, mustRun(t, e, request(plan, 2, params{"a": floats(math.Inf(1), 1)}, inputs{"pair": graph.ArrayOf([]float64{0, 0, 0, 5})})), 0)
		if !math.IsNaN(got[0]) || got[5] != 5 {
			t.Errorf("got %v", got)
		}
	})
}

func TestWrongArgumentsNameTheParameter(t *testing.T) {
	e := open(t, Config{})
	for _, c := range []struct {
		call    string
		static  bool
		phrases []string
	}{
		{"scalars(d, 1)", true, []string{"scalars takes 8 arguments, got 2: (out, a, b, c, d, e, seed, bits)"}},
		{"scalar(d)", true, []string{`no kernel "scalar"`, "scalars"}},
		{"scalars(f, 1, 1, 1, 1, 1, 1, u)", true, []string{"parameter out", "double*", "f holds float", "bytes(f)"}},
		{"scalars(d, f, 1, 1, 1, 1, 1, u)", true, []string{"parameter a", "f[0]"}},
		{"scalars(1, 1, 1, 1, 1, 1, 1, u)", true, []string{"parameter out", "an array or null"}},
		{"vectors(d, float4(1, 2, 3, 4), int3(1, 2, 3), null, f)", true, []string{"parameter out", "quad (float4)*"}},
		{"vectors(f, 1, int3(1, 2, 3), null, f)", true, []string{"parameter v", "float4(...)"}},
		{"vectors(f, int4(1, 2, 3, 4), int3(1, 2, 3), null, f)", true, []string{"parameter v"}},
		{"structs(d, 1, s)", true, []string{"parameter one", "its bytes"}},
		{"locals(f)", true, []string{"parameter scratch", "local("}},
		{"locals(local(double[4]))", true, []string{"parameter scratch", "holds double"}},
		{"scalars(d, 1, 1, 1, 1, 1, 2.5, u)", false, []string{"parameter seed", "2.5"}},
		{"scalars(d, 1, 1, 1, 1, 1, -1, u)", false, []string{"parameter seed", "-1 does not fit"}},
		{"scalars(d, 1, 1, 1 / 3, 1, 1, 1, u)", false, []string{"parameter c", "real_too (float)"}},
		{"structs(d, u, s)", false, []string{"parameter one", "8 bytes", "sizeof is 16"}},
		{"triples(p, d)", false, []string{"parameter p", "float3 takes four elements"}},
	} {
		plan := typedPlan(t, graph.Kernel(c.call, "1"), func(b *graph.Builder) { b.Buffer("p", "float[4, 3]") })
		for _, checkOnly := range []bool{true, false} {
			req := request(plan, 1, nil, nil)
			req.CheckOnly = checkOnly
			if part := wantFailure(t, mustRun(t, e, req), Invalid, c.phrases...); part.Static != c.static {
				t.Errorf("%s: Static is %v", c.call, part.Static)
			}
		}
	}
	plan := typedPlan(t, graph.Kernel("scalars(bytes(w), 0, 0, 0, 0, 0, 7, u)", "1"), func(b *graph.Builder) { b.Buffer("w", "float[10]") })
	wantOutput[uint64](t, mustRun(t, e, request(plan, 1, nil, nil)), 2, 7)
}

func TestLaunchesPastTheDevicesLimitsAreInvalid(t *testing.T) {
	e := open(t, Config{})
	for step, phrase := range map[*graph.Step]string{
		new(graph.Kernel("passed(x, 1, x, local(float[1 << 28]))", "1")): "bytes of local memory",
		new(graph.Kernel("twice(x)", "1 << 20").WithLocal("1 << 20")):    "over the device's limit",
	} {
		plan := compile(t, graph.New("limits").Code(reductions).Buffer("x", "float[1]").Steps(*step).Output("x"))
		wantFailure(t, mustRun(t, e, request(plan, 1, nil, nil)), Invalid, phrase)
	}
}

func TestOnlyJobsWhoseValuesDoNotFitFail(t *testing.T) {
	plan := compile(t, graph.New("narrow").Code(basics).Param("v", "").Buffer("out", "int[1]").Require("v != 13").Steps(graph.Kernel("narrow(v, out)", "1")).Output("out"))
	result := mustRun(t, open(t, Config{}), request(plan, 8, params{"v": ints(1, 2, 300, 301, 3, -1, 13, 4)}, nil))
	if got, want := summary(result), "0+2 ok, 2+2 invalid, 4+1 ok, 5+1 invalid, 6+1 invalid, 7+1 ok"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	wantFailure(t, &Result{Parts: result.Parts[1:2]}, Invalid, "parameter v", "300 does not fit uchar")
	result.Parts = slices.DeleteFunc(result.Parts, func(p Part) bool { return p.Failure != nil })
	wantOutput[int32](t, result, 0, 1, 2, 3, 4)
}

func TestNoFastMathIsAdded(t *testing.T) {
	plan := typedPlan(t, graph.Kernel("tiny(f, a)", "1"), nil)
	fusedAndAlone(t, open(t, Config{}), request(plan, 2, params{"a": floats(0x1p-140, 0x1p-130)}, nil), func(result *Result) {
		wantOutput[float32](t, result, 1, 0x1p-141, 0, 0, 0, 0x1p-131, 0, 0, 0)
	})
}

func TestPointerToAnIncompleteType(t *testing.T) {
	plan := compile(t, graph.New("opaque").Code("struct hidden; typedef short level;\nkernel void k(global struct hidden *p, level v) { *(global int *)p = v; }").
		Buffer("x", "int[1]").Steps(graph.Kernel("k(x, -3)", "1")).Output("x"))
	wantOutput[int32](t, mustRun(t, open(t, Config{}), request(plan, 1, nil, nil)), 0, -3)
}

const imaging = `
kernel void sample(read_only image2d_t in, sampler_t s, float x, global float *out) { out[0] = read_imagef(in, s, (float2)(x, 0.5f)).x; }
kernel void flip(read_only image2d_t in, write_only image2d_t out) {
	int2 at = (int2)(get_global_id(0), get_global_id(1));
	write_imageui(out, at, read_imageui(in, at).wzyx);
}
kernel void deep(read_only image3d_t in, global float *out) { out[0] = read_imagef(in, (int4)(1, 0, 1, 0)).x; }
`

func TestImagesAndSamplers(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		plan := compile(t, graph.New("sample").Code(imaging).Param("x", "0.0").Input("in", "image2d(float[h, w])").Buffer("out", "float[1]").
			Steps(graph.Kernel("sample(in, sampler(clamp_to_edge, linear), x, out)", "1")).Output("out"))
		fusedAndAlone(t, e, request(plan, 3, params{"x": floats(0.5, 1, 9)}, inputs{"in": graph.ArrayOf([]float32{2, 4}, 1, 2)}), func(result *Result) {
			wantOutput[float32](t, result, 0, 2, 3, 4)
		})

		plan = compile(t, graph.New("flip").Code(imaging).Input("in", "image2d(uchar[h, w, 4])").
			Buffer("out", "image2d(uchar[h, w, 4])").Buffer("flat", "uchar[h, w, 4]").Buffer("sevens", "image2d(uchar[h, w, 4])").
			Steps(graph.Kernel("flip(in, out)", "1, h"), graph.Copy("flat = out"), graph.Fill("sevens = 7")).Output("out", "flat", "sevens"))
		result := mustRun(t, e, request(plan, 2, nil, inputs{"in": graph.ArrayOf(series[uint8](16), 1, 2, 4)}))
		want := []uint8{3, 2, 1, 0, 0, 0, 0, 0, 11, 10, 9, 8, 0, 0, 0, 0}
		wantOutput(t, result, 0, want...)
		wantOutput(t, result, 1, want...)
		wantOutput(t, result, 2, slices.Repeat([]uint8{7}, 16)...)

		plan = compile(t, graph.New("deep").Code(imaging).Input("in", "image3d(unorm8[d, h, w])").Buffer("out", "float[1]").Steps(graph.Kernel("deep(in, out)", "1")).Output("out"))
		wantOutput[float32](t, mustRun(t, e, request(plan, 1, nil, inputs{"in": graph.ArrayOf([]uint8{0, 0, 0, 255}, 2, 1, 2)})), 0, 1)
	})
}

func TestBuildErrorIsAtTheUsersLineAndCompiledOnce(t *testing.T) {
	g, err := graph.New("broken").Param("size", "4").Options("-DSIZE=${size}").Code("\n\nkernel void k(global int *x) { x[0] = nonesuch; }").
		Buffer("x", "int[1]").Steps(graph.Kernel("k(x)", "1")).Output("x").Build()
	must.Succeed(t, err)
	g.Sources[0].Name = "my kernels/heat.cl"
	plan, err := graph.Compile(g)
	must.Succeed(t, err)
	e := open(t, Config{})
	for i := range 2 {
		result := mustRun(t, e, request(plan, 1000, nil, nil))
		part := wantFailure(t, result, Build, "my kernels/heat.cl:3:", ": error: ", "nonesuch")
		if !part.Static || !slices.Equal(part.DependsOn, []string{"size"}) || result.Compiled != (i == 0) {
			t.Errorf("try %d: %+v, Compiled %v", i, part, result.Compiled)
		}
	}
}

func TestBuildErrorInAHeader(t *testing.T) {
	files := fstest.MapFS{"k.cl": {Data: []byte("#include \"lib/a.h\"\nkernel void k(global int *x) {}")}, "lib/a.h": {Data: []byte("\nint f(void) { return nonesuch; }")}}
	plan := compile(t, graph.New("broken").FS(files).Source("k.cl").Buffer("x", "int[1]").Steps(graph.Kernel("k(x)", "1")).Output("x"))
	wantFailure(t, mustRun(t, open(t, Config{}), request(plan, 1, nil, nil)), Build, "lib/a.h:2:22: error: ")
}

func TestCheckOnlyNeedsNoDataAndLaunchesNothing(t *testing.T) {
	shape := graph.Array{Type: graph.Float32, Shape: []int{1000}}
	req := request(saxpyPlan(t), 1, nil, inputs{"x": shape, "y": shape})
	req.CheckOnly = true
	result := mustRun(t, open(t, Config{}), req)
	if summary(result) != "0+1 ok" || result.Launches != 0 || !slices.Equal(result.ReadOnly["saxpy"], []bool{true, true, true, false}) {
		t.Errorf("got %+v", result)
	}
}

func TestInputOfTheWrongLengthIsInvalid(t *testing.T) {
	x := graph.ArrayOf(series[float32](6), 3)
	wantFailure(t, mustRun(t, open(t, Config{}), request(saxpyPlan(t), 3, nil, inputs{"x": x, "y": x})), Invalid, "x has 24 bytes", "3 jobs")
}
