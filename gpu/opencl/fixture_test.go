package opencl_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/opencl/opencltest"
	"github.com/clfleet/clfleet/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var source = opencl.Source{Code: `
kernel void scale(global int *y, global const int *x, int a) { y[get_global_id(0)] = a * x[get_global_id(0)]; }
kernel void divide(global int *y, int a, int b) { y[0] = a / b; }
kernel void outside(global int *y, long i) { y[i] = 1; }
kernel void spin(global uint *y, uint n) { uint s = y[0]; while (n--) s = s * s + n; y[0] = s; }
kernel void sizes(global int *y) { y[0] = get_local_size(0); y[1] = get_local_size(1); y[2] = get_global_offset(1); }
kernel __attribute__((reqd_work_group_size(4, 1, 1)))
void mixed(global float *y, constant float *maybe, local float *scratch, float4 v) {
	local float own[4];
	size_t i = get_local_id(0);
	own[i] = v.w; scratch[i] = i;
	barrier(CLK_LOCAL_MEM_FENCE);
	y[i] = own[3 - i] + scratch[3 - i] + (maybe ? maybe[0] : 0);
}
kernel void sample(global float *y, read_only image2d_t flat, read_only image3d_t deep, sampler_t s) {
	y[0] = read_imagef(flat, s, (float2)(1.0f, 0.5f)).x;
	y[1] = read_imagef(deep, s, (float4)(0.5f, 0.5f, 9.0f, 0)).x;
}`}

// rig is an accelerator with a queue.
type rig struct {
	*opencl.Accelerator
	tb  testing.TB
	ctx context.Context
	q   *opencl.Queue
}

func newRig(tb testing.TB, opts opencl.Options) *rig {
	a := opencltest.Open(tb, opts)
	return &rig{a, tb, tb.Context(), must.Get(a.NewQueue(opencl.QueueProperties{}))}
}

func (r *rig) kernel(name string) *opencl.Kernel {
	return must.Get(must.Get(r.Build(r.ctx, source)).Kernel(name))
}

func upload[T opencl.Element](r *rig, values ...T) opencl.Array[T] {
	return must.Get(opencl.AllocFrom(r.ctx, r.q, values, opencl.MemOptions{}))
}

func expect[T opencl.Element](r *rig, a opencl.Array[T], want ...T) {
	r.tb.Helper()
	if got := must.Get(a.Read(r.ctx, r.q)); !slices.Equal(got, want) {
		r.tb.Errorf("got %v, want %v", got, want)
	}
}

func (r *rig) launch(k *opencl.Kernel, items int, args ...opencl.Arg) error {
	return r.q.Launch(k, opencl.Global(items), args, opencl.Sync{})
}

// stall holds back the queue's later commands until the event is completed.
func (r *rig) stall(q *opencl.Queue) *opencl.UserEvent {
	gate := must.Get(r.NewUserEvent())
	must.Do(q.Barrier(opencl.Sync{After: []*opencl.Event{gate.Event}}))
	return gate
}

func wantText(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			tb.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func wantError(tb testing.TB, err, target error) {
	tb.Helper()
	if !errors.Is(err, target) {
		tb.Errorf("got error %v, want %v", err, target)
	}
}

const childVariable = "OPENCL_TEST_CHILD"

// child returns the calling test as a new process, since a driver reads its environment once.
func child(t *testing.T, value string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), childVariable+"="+value), env...)
	return cmd
}

// inChild reports whether this is the new process. If not, it runs one.
func inChild(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(childVariable) != "" {
		return true
	}
	if out, err := child(t, "1", env...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}
