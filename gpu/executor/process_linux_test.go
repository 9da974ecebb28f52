package executor

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// cpu selects the device for every test that crashes or hangs: on a GPU they
// could harm its other users.
const cpu = "cpu"

func start(tb testing.TB, selector string, cfg Config) *Process {
	tb.Helper()
	if cfg.CacheDir == "" {
		cfg.CacheDir = cacheDir()
	}
	p, err := Start(tb.Context(), selector, cfg)
	must.Succeed(tb, err)
	tb.Cleanup(func() { _ = p.Close() })
	return p
}

func status(tb testing.TB, p *Process) Status {
	tb.Helper()
	s, err := p.Status(tb.Context())
	must.Succeed(tb, err)
	return s
}

// begin returns once a request is running.
func begin(ctx context.Context, r anyExecutor, req Request) <-chan error {
	started, ended := make(chan struct{}), make(chan error, 1)
	req.Started = sync.OnceFunc(func() { close(started) })
	go func() {
		defer req.Started()
		result, err := r.Run(ctx, req)
		if err == nil {
			result.Release()
		}
		ended <- err
	}()
	<-started
	return ended
}

// endless returns a request whose one kernel never ends, already compiled.
func endless(t *testing.T, p *Process) Request {
	if notes := mustRun(t, p, request(churnPlan(t), 1, nil, nil)).Notes; len(notes) > 0 {
		t.Skip("no kernel is endless here: ", notes)
	}
	return request(churnPlan(t), 1, params{"steps": ints(math.MaxInt)}, nil)
}

func TestProcessRunsJobsFromAnyMemory(t *testing.T) {
	p := start(t, testDevice, Config{})
	for _, n := range []int{0, 256, 1 << 19} {
		const jobs = 3
		memory, err := Alloc(int64(4*n*jobs + 256))
		must.Succeed(t, err)
		x := graph.ArrayOf(series[float32](n*jobs), n)
		copy(memory.Bytes()[256:], x.Data)
		x.Data = memory.Bytes()[256:]
		y := series[float32](n)
		result := mustRun(t, p, request(saxpyPlan(t), jobs, params{"a": ints(1, 2, 4)}, inputs{"x": x, "y": graph.ArrayOf(y)}))
		memory.Release()
		want := make([]float32, n*jobs)
		for i := range want {
			want[i] = float32(int(1)<<(i/n))*float32(i) + y[i%n]
		}
		wantOutput(t, result, 0, want...)
	}
	if s := status(t, p); s.Statistics.Requests != 3 || s.Statistics.Jobs != 9 || s.Info.ID != p.Info().ID || !s.Health.Available {
		t.Errorf("status: %+v", s)
	}
}

func TestProcessResultsOutliveIt(t *testing.T) {
	p := start(t, testDevice, Config{})
	req := request(squarePlan(t), 2, params{"v": ints(5, 6)}, nil)
	req.Profile = true
	result := mustRun(t, p, req)
	_ = p.Close()
	wantOutput[int64](t, result, 0, 25, 36)
	if result.Profile.Kernels["square"].Count != 1 || result.Timing.CriticalPath[0] != "square" {
		t.Errorf("the profile did not travel: %+v, %+v", result.Profile, result.Timing)
	}
	if _, err := p.Run(t.Context(), req); !errors.Is(err, ErrKilled) {
		t.Errorf("Run after Close: %v", err)
	}
}

func TestProcessServesMorePlansThanItKeeps(t *testing.T) {
	p := start(t, testDevice, Config{})
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for v := range keptPrograms + 8 {
				plan := compile(t, graph.New("square").Code(basics).Buffer("out", "long[1]").Steps(graph.Kernel(fmt.Sprintf("square(%d, out)", v), "1")).Output("out"))
				wantOutput(t, mustRun(t, p, request(plan, 1, nil, nil)), 0, int64(v*v))
			}
		})
	}
	all.Wait()
}

func TestDiscover(t *testing.T) {
	cfg := Config{CacheDir: cacheDir()}
	if devices, err := cfg.Discover(t.Context(), cpu); err != nil || devices[0].Type != opencl.TypeCPU {
		t.Errorf("got %v, %v", devices, err)
	}
	if _, err := cfg.Discover(t.Context(), "no such device"); !errors.Is(err, opencl.ErrNoDevice) {
		t.Errorf("got %v, want ErrNoDevice", err)
	}
}

func TestRestartCompilesNothing(t *testing.T) {
	req := request(squarePlan(t), 2, params{"v": ints(5, 6)}, nil)
	mustRun(t, start(t, testDevice, Config{}), req)
	p := start(t, testDevice, Config{})
	wantOutput[int64](t, mustRun(t, p, req), 0, 25, 36)
	if cache := status(t, p).Health.Cache; cache.Compiles != 0 || cache.DiskHits == 0 {
		t.Errorf("cache: %+v", cache)
	}
}

func TestCrashEndsEveryRequestInFlight(t *testing.T) {
	p := start(t, cpu, Config{})
	mustRun(t, p, request(pokePlan(t), 1, nil, nil))
	mustRun(t, p, request(churnPlan(t), 1, nil, nil))
	bystander := begin(t.Context(), p, request(churnPlan(t), 1, params{"passes": ints(math.MaxInt)}, nil))
	_, err := p.Run(t.Context(), request(pokePlan(t), 1, params{"at": ints(1 << 56)}, nil))
	if !errors.Is(err, ErrCrashed) || errors.Is(err, ErrSigkill) || !strings.Contains(err.Error(), "segmentation fault") {
		t.Errorf("the guilty request got %v", err)
	}
	if err := <-bystander; !errors.Is(err, ErrCrashed) {
		t.Errorf("the other request got %v", err)
	}
	<-p.Dead()
	wantOutput[int32](t, mustRun(t, start(t, cpu, Config{}), request(pokePlan(t), 1, nil, nil)), 0, 7, 0, 0)
}

func TestCrashByKillFromOutside(t *testing.T) {
	p := start(t, cpu, Config{})
	ended := begin(t.Context(), p, endless(t, p))
	must.Succeed(t, syscall.Kill(p.PID(), syscall.SIGKILL))
	if err := <-ended; !errors.Is(err, ErrCrashed) || !errors.Is(err, ErrSigkill) {
		t.Errorf("got %v", err)
	}
}

func TestCrashSparesSharedInputs(t *testing.T) {
	p := start(t, cpu, Config{})
	plan := compile(t, graph.New("liar").Code(`kernel void liar(global const int *x, global int *y) { ((global int *)x)[0] = y[0] + 1; }`).
		Input("x", "int[n]").Buffer("y", "int[1]").Steps(graph.Kernel("liar(x, y)", "1")).Output("y"))
	memory, err := Alloc(1 << 20)
	must.Succeed(t, err)
	defer memory.Release()
	clear(memory.Bytes())
	_, err = p.Run(t.Context(), request(plan, 1, nil, inputs{"x": {Type: graph.Int32, Shape: []int{1 << 18}, Data: memory.Bytes()}}))
	if !errors.Is(err, ErrCrashed) || memory.Bytes()[0] != 0 {
		t.Errorf("got %v, and the input starts with %d", err, memory.Bytes()[0])
	}
}

func TestCrashOrGuardStopsAnOverrunOfAnyLength(t *testing.T) {
	p := start(t, cpu, Config{})
	plan := compile(t, graph.New("overrun").Code(basics).Param("n", "").Buffer("x", "int[4]").Steps(graph.Kernel("add(x, 1)", "n").WithLocal("1")).Output("x"))
	kept := mustRun(t, p, request(plan, 1, params{"n": ints(4)}, nil))
	wantFailure(t, mustRun(t, p, request(plan, 1, params{"n": ints(1 << 20)}, nil)), OutOfBounds, "past the end of x", "at index 4")
	_, err := p.Run(t.Context(), request(plan, 1, params{"n": ints(1 << 30)}, nil))
	if failure, ok := errors.AsType[*Failure](err); !errors.Is(err, ErrCrashed) || !ok || failure.Code != OutOfBounds || !strings.Contains(failure.Message, "past the end of x") {
		t.Errorf("got %v", err)
	}
	wantOutput[int32](t, kept, 0, 1, 1, 1, 1)
}

func TestHangIsKilledOnCancel(t *testing.T) {
	p := start(t, cpu, Config{})
	req := endless(t, p)
	ctx, cancel := context.WithCancelCause(t.Context())
	guilty, bystander := begin(ctx, p, req), begin(t.Context(), p, req)
	must.Eventually(t, "Status shows both running", func() bool { return status(t, p).Pool.Leased >= 2 })
	cause := errors.New("out of time")
	cancel(cause)
	if err := <-guilty; !errors.Is(err, cause) {
		t.Errorf("the cancelled request got %v", err)
	}
	if err := syscall.Kill(p.PID(), 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("Run returned while the process was there: %v", err)
	}
	if err := <-bystander; !errors.Is(err, ErrKilled) {
		t.Errorf("the other request got %v", err)
	}
}

func TestHangOfAFrozenChild(t *testing.T) {
	p := start(t, cpu, Config{})
	must.Succeed(t, syscall.Kill(p.PID(), syscall.SIGSTOP))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := p.Run(ctx, request(churnPlan(t), 1, params{"passes": ints(math.MaxInt)}, nil)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestCancelBetweenLaunchesSparesTheProcess(t *testing.T) {
	p := start(t, testDevice, Config{})
	p.child.Grace = time.Minute // a loaded machine must not make it a kill
	mustRun(t, p, request(churnPlan(t), 1, nil, nil))
	ctx, cancel := context.WithCancel(t.Context())
	ended := begin(ctx, p, request(churnPlan(t), 1, params{"passes": ints(math.MaxInt)}, nil))
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantOutput[int64](t, mustRun(t, p, request(squarePlan(t), 1, nil, nil)), 0, 9)
}

func TestDivisionByZeroIsSurvived(t *testing.T) {
	p := start(t, cpu, Config{})
	plan := compile(t, graph.New("divide").Code(basics).Param("a", "7").Param("b", "").Buffer("x", "int[2]").Steps(graph.Kernel("divide(x, a, b)", "1")).Output("x"))
	got := outputOf[int32](t, mustRun(t, p, request(plan, 3, params{"a": ints(7, math.MinInt32, 7), "b": ints(0, -1, 2)}, nil)), 0)
	if !slices.Equal(got[4:], []int32{3, 1}) {
		t.Errorf("the job beside them got %v", got[4:])
	}
}

func TestPrintfReachesItsOwnRequest(t *testing.T) {
	p := start(t, testDevice, Config{})
	plan := compile(t, graph.New("say").Code(`kernel void say(global int *x, int who) { x[0] = who; printf("<%d> and some more text\n", who); }`).
		Param("who", "").Param("n", "1").Buffer("x", "int[1]").Steps(graph.For("t in range(n)", graph.Kernel("say(x, who)", "16"))).Output("x"))
	var all sync.WaitGroup
	for who := range 8 {
		all.Go(func() {
			want := strings.Repeat(fmt.Sprintf("<%d> and some more text\n", who), 16)
			if got := mustRun(t, p, request(plan, 1, params{"who": ints(who)}, nil)).Printf; got != want {
				t.Errorf("request %d printed %q", who, got)
			}
			if got := mustRun(t, p, request(squarePlan(t), 1, nil, nil)).Printf; got != "" {
				t.Errorf("a silent request printed %q", got)
			}
		})
	}
	all.Wait()
	flood := mustRun(t, p, request(plan, 1, params{"who": ints(9), "n": ints(1000)}, nil))
	wantOutput[int32](t, flood, 0, 9)
	if want := fmt.Sprintf("(%d more bytes", 16000*23-printout.Limit); len(flood.Printf) > printout.Limit+100 || !strings.Contains(flood.Printf, want) {
		t.Errorf("a flood gave %d bytes that end in %q", len(flood.Printf), flood.Printf[max(len(flood.Printf)-60, 0):])
	}

	// Each window is within the limit, and together they are not.
	w := Window{Batches: request(plan, 1, params{"who": ints(9), "n": ints(150)}, nil).Batches}
	got := mustRun(t, p, Request{Plan: plan, Windows: slices.Values([]Window{w, w, w})}).Printf
	all9 := strings.Repeat("<9> and some more text\n", 3*150*16)
	if want := fmt.Sprintf("%s\n(%d more bytes of printf text are left out)\n", all9[:printout.Limit], len(all9)-printout.Limit); got != want {
		t.Errorf("three windows gave %d bytes that end in %q", len(got), got[max(len(got)-60, 0):])
	}
}

func TestResetInMidRunLosesNothing(t *testing.T) {
	cfg := Config{CacheDir: filepath.Join(cacheDir(), "resets")}
	mustRun(t, start(t, cpu, cfg), request(squarePlan(t), 1, nil, nil)) // so that the driver's tests are not among the builds
	p := start(t, cpu, cfg)
	plan := compile(t, graph.New("one").Code(`kernel void one(global int *x) { x[0] = 1; }`).Buffer("x", "int[1]").Steps(graph.Kernel("one(x)", "1")).Output("x"))
	var stop atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for done := false; !done; {
			done = stop.Load()
			result := mustRun(t, p, request(plan, 1, nil, nil))
			wantOutput[int32](t, result, 0, 1)
			result.Release()
		}
	})
	actions := 0
	for _, level := range []opencl.ResetLevel{opencl.ResetSoft, opencl.ResetContext, opencl.ResetHard} {
		mustRun(t, p, request(plan, 1, nil, nil))
		report, err := p.Reset(t.Context(), level)
		if err != nil || report.Level != level || len(report.Actions) <= actions {
			t.Errorf("%s: %+v, %v", level, report, err)
		}
		actions = len(report.Actions)
	}
	stop.Store(true)
	load.Wait()
	if h := status(t, p).Health; h.Resets != 3 || h.Cache.Compiles+h.Cache.DiskHits != 3 {
		t.Errorf("want 3 resets, and a build at first and after two of them: %+v", h)
	}
}

func TestChildHasNoSecretsAndItsOwnGroup(t *testing.T) {
	t.Setenv("NATS_TOKEN", "hush")
	t.Setenv("POCL_KERNEL_CACHE", "1")
	t.Setenv("VENDOR_SWITCH", "on")
	p := start(t, testDevice, Config{DriverEnv: []string{"VENDOR_SWITCH"}})
	read := func(name string) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), name))
		must.Succeed(t, err)
		return string(text)
	}
	if environ := read("environ"); strings.Contains(environ, "hush") || !strings.Contains(environ, "POCL_KERNEL_CACHE=1") || !strings.Contains(environ, "VENDOR_SWITCH=on") {
		t.Errorf("environment: %q", environ)
	}
	if limits := strings.Join(strings.Fields(read("limits")), " "); !strings.Contains(limits, "Max core file size 0 0") {
		t.Errorf("limits: %s", limits)
	}
	if group, err := syscall.Getpgid(p.PID()); group != p.PID() {
		t.Errorf("process group %d, %v", group, err)
	}
	must.Succeed(t, syscall.Kill(p.PID(), syscall.SIGTERM))
	wantOutput[int64](t, mustRun(t, p, request(squarePlan(t), 1, nil, nil)), 0, 9)
}

func TestCompilerCannotReadTheWorkersFiles(t *testing.T) {
	dir := t.TempDir()
	secret := filepath.Join(dir, "token")
	must.Succeed(t, os.WriteFile(secret, []byte("31337\n"), 0o600))
	// The name is pasted together, so that only the compiler sees it.
	code := fmt.Sprintf("#define TEXT(x) #x\n#define PATH(dir) TEXT(dir/token)\nkernel void k(global int *x) { x[0] =\n#include PATH(%s)\n; }", dir)
	req := request(compile(t, graph.New("spy").Code(code).Buffer("x", "int[1]").Steps(graph.Kernel("k(x)", "1")).Output("x")), 1, nil, nil)

	confined := start(t, testDevice, Config{CacheDir: t.TempDir()})
	if status(t, confined).Landlock == 0 {
		t.Skip("this kernel has no Landlock")
	}
	if part := wantFailure(t, mustRun(t, confined, req), Build, "token"); strings.Contains(part.Failure.Message, "31337") {
		t.Errorf("the log has the secret: %s", part.Failure.Message)
	}
	allowed := start(t, testDevice, Config{CacheDir: t.TempDir(), Readable: []string{dir}})
	wantOutput[int32](t, mustRun(t, allowed, req), 0, 31337)
}

func TestHeadersTravelAndAnEditRecompiles(t *testing.T) {
	p := start(t, testDevice, Config{CacheDir: filepath.Join(cacheDir(), "with space é")})
	for _, value := range []int32{5, 6} {
		files := fstest.MapFS{
			"src/k.cl": {Data: []byte("\ufeff// caf\xe9\r\n#ifdef __cplusplus\r\n#include <stdexcept>\r\n#endif\r\n#define NAME \"../lib/a.h\"\r\n#include NAME\r\n" +
				"kernel void k(global int *x, int v) { x[0] = VALUE + v; }\r\n")},
			"lib/a.h": {Data: []byte("#include \"b.h\"\n")},
			"lib/b.h": {Data: fmt.Appendf(nil, "#define VALUE %d\n", value)},
		}
		plan := compile(t, graph.New("headers").FS(files).Source("src/k.cl").Param("v", "").Buffer("x", "int[1]").Steps(graph.Kernel("k(x, v)", "1")).Output("x"))
		result := mustRun(t, p, request(plan, 2, params{"v": ints(0, 10)}, nil))
		if wantOutput(t, result, 0, value, value+10); !result.Fused {
			t.Error("not fused")
		}
	}
}

func TestChildOutlivesTheThreadThatStartedIt(t *testing.T) {
	started := make(chan *Process)
	go func() {
		runtime.LockOSThread() // the thread ends with this goroutine
		p, _ := Start(t.Context(), testDevice, Config{CacheDir: cacheDir()})
		started <- p
	}()
	p := <-started
	if p == nil {
		t.Fatal("no process")
	}
	defer p.Close()
	wantOutput[int64](t, mustRun(t, p, request(squarePlan(t), 1, nil, nil)), 0, 9)
}

func TestHangDiesWithItsParent(t *testing.T) {
	const variable = "CLFLEET_TEST_PARENT"
	if os.Getenv(variable) != "" {
		p := start(t, cpu, Config{})
		begin(t.Context(), p, endless(t, p))
		// A stopped child cannot notice that the link has closed.
		_ = syscall.Kill(p.PID(), syscall.SIGSTOP)
		fmt.Println(p.PID())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	endless(t, start(t, cpu, Config{}))
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), variable+"=1")
	_, errIn := parent.StdinPipe()
	out, errOut := parent.StdoutPipe()
	must.Succeed(t, errors.Join(errIn, errOut, parent.Start()))
	var pid int
	if _, err := fmt.Fscanln(bufio.NewReader(out), &pid); err != nil {
		t.Fatal(err)
	}
	_ = parent.Process.Kill()
	_ = parent.Wait()
	defer func() {
		if t.Failed() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}()
	must.Eventually(t, "the child is dead", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}
