package worker

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// home is shared, so that the one program of these tests is compiled once.
var home string

func TestMain(m *testing.M) {
	home = must.Get(os.MkdirTemp("", "worker"))
	code := m.Run()
	_ = os.RemoveAll(home)
	os.Exit(code)
}

// What the jobs from `from` to `to` do.
const (
	behave = iota
	crash
	hang
	overrun
)

var square = must.Get(graph.New("square").Code(`
kernel void square(global long *y, long a, int how, long from, long to, long spins, ulong nowhere) {
	volatile long spun = 0;
	while (spun < spins) spun++;
	if (a >= from && a <= to) {
		if (how == 1) *(global volatile long *)nowhere = 1;
		if (how == 2) while (spun >= 0) spun &= 1;
		if (how == 3) y[1] = 7;
	}
	y[0] = a * a;
}`).Param("a", "0").Param("how", "0").Param("from", "0").Param("to", "0").Param("spins", "0").Param("n", "1").
	Buffer("y", "long[n]").Steps(graph.Kernel("square(y, a, how, from, to, spins, 8)", "1")).Output("y").Build())

func squares(n int64, how int, from, to int64) jobs.Spec {
	return jobs.Spec{
		Graph: square, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(n-1))},
		Set: []jobs.Arg{jobs.Param("how", graph.Int(int64(how))), jobs.Param("from", graph.Int(from)), jobs.Param("to", graph.Int(to))},
	}
}

func slow(n, spins int64) jobs.Spec {
	spec := squares(n, behave, 0, 0)
	spec.Set = append(spec.Set, jobs.Param("spins", graph.Int(spins)))
	return spec
}

type fleet struct {
	*testing.T
	*jobs.Client
}

func newFleet(t *testing.T, options ...brokertest.Option) fleet {
	cfg := jobs.Config(brokertest.Server(t, options...).Config())
	cfg.Home = home
	c := must.Get(jobs.Connect(t.Context(), cfg))
	t.Cleanup(func() { must.Succeed(t, c.Close()) })
	return fleet{t, c}
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (f fleet) worker(cfg Config) *Worker {
	if cfg.Device == nil {
		cfg.Device = []string{"cpu"}
	}
	w, err := Start(f.Context(), f.Client, cfg)
	must.Succeed(f.T, err)
	f.Cleanup(func() { must.Succeed(f.T, w.Drain(ended())) })
	return w
}

// intake is that of a worker that the test plays by hand.
func (f fleet) intake(shares ...string) *intake.Intake {
	store := must.Get(runstore.Open(f.Context(), f.Conn()))
	store.Records.Access.Shares = shares
	return must.Get(intake.Open(f.Context(), store, intake.Device{Worker: "worker", Label: "device", Class: "hand"}, intake.Lanes(jobs.DefaultQueue)))
}

func (f fleet) submit(spec jobs.Spec) *jobs.Run { return must.Get(f.Submit(f.Context(), spec)) }

// failures checks every result, and returns the outcomes of the jobs that have none.
func (f fleet) failures(r *jobs.Run) (failed []*jobs.Outcome) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), 3*time.Minute)
	defer cancel()
	var settled int64
	for o, err := range r.Outcomes(ctx) {
		must.Succeed(f.T, err)
		if settled += o.Count; o.Failure != nil {
			failed = append(failed, o)
			continue
		}
		var data bytes.Buffer
		must.Succeed(f.T, o.Outputs[0].Copy(ctx, &data))
		ys := must.Get(graph.Elements[int64](graph.Array{Type: graph.Long, Shape: []int{data.Len() / 8}, Data: data.Bytes()}))
		for i := range o.Count {
			if job, y := o.First+i, ys[i*o.Outputs[0].Len()]; y != job*job {
				f.Fatalf("job %d gave %d", job, y)
			}
		}
	}
	if n, _ := r.Jobs(); settled != n {
		f.Fatalf("%d outcomes for %d jobs", settled, n)
	}
	return failed
}

func (f fleet) succeeds(r *jobs.Run) {
	f.Helper()
	if failed := f.failures(r); failed != nil {
		f.Fatalf("job %d failed: %v", failed[0].First, failed[0].Failure)
	}
}

func (f fleet) failsOnly(r *jobs.Run, job int64, code executor.Code, text string) {
	f.Helper()
	failed := f.failures(r)
	if len(failed) != 1 {
		f.Fatalf("%d failures, want that of job %d", len(failed), job)
	}
	if o := failed[0]; o.First != job || o.Count != 1 || o.Failure.Code != code || !strings.Contains(o.Failure.Message, text) {
		f.Errorf("%d jobs from %d failed with %v, want job %d with %s and %q", o.Count, o.First, o.Failure, job, code, text)
	}
}

// awaitKernel returns when a batch is on the worker's device.
func (f fleet) awaitKernel(w *Worker) {
	must.Eventually(f, "a batch runs", func() bool { return w.Info(f.Context()).Devices[0].Pool.Leased > 0 })
}

func TestOneBadJobHarmsNoOther(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	for how, want := range map[int]jobs.Failure{
		crash: {Code: executor.Crashed}, hang: {Code: executor.Timeout, Message: "500ms"}, overrun: {Code: executor.OutOfBounds, Message: "y"},
	} {
		spec := squares(100_000, how, 77_777, 77_777)
		if how == hang {
			spec.Timeout = 500 * time.Millisecond
		}
		bad, bystander := f.submit(spec), f.submit(slow(300, 100_000))
		f.failsOnly(bad, 77_777, want.Code, want.Message)
		f.succeeds(bystander)
	}
}

func TestAnOverrunThatEndsTheExecutorIsOutOfBounds(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	g := must.Get(graph.New("runaway").Code("kernel void k(global int *x) { x[get_global_id(0)] += 1; }").
		Buffer("x", "int[4]").Steps(graph.Kernel("k(x)", "1073741824")).Output("x").Build())
	f.failsOnly(f.submit(jobs.Spec{Graph: g}), 0, executor.OutOfBounds, "x")
}

func TestDriverSettingsReachTheExecutor(t *testing.T) {
	t.Setenv("MY_DRIVER_MODE", "careful")
	cfg := Config{DriverEnv: []string{"MY_DRIVER_"}, NoWorkarounds: true}
	pid := newFleet(t).worker(cfg).devices[0].process.Load().executor.(*executor.Process).PID()
	if environment := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))); !bytes.Contains(environment, []byte("MY_DRIVER_MODE=careful")) {
		t.Error("the executor lacks the variable")
	}
	if !must.Get(cfg.executor(home)).NoWorkarounds {
		t.Error("the executor would use workarounds")
	}
}

func TestARunWhoseEveryJobIsBadIsGivenUp(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	r := f.submit(squares(1e9, overrun, 0, 1e9))
	f.failures(r)
	if s := must.Get(r.Status(t.Context())); s.Failed < 100 || s.Failed > 200 || s.Failed+s.Cancelled != 1e9 || !strings.Contains(s.Reason, "none succeeded") {
		t.Errorf("status %+v", s)
	}
	// One that only starts badly is not.
	if failed := f.failures(f.submit(squares(1000, overrun, 0, 149))); len(failed) != 150 {
		t.Errorf("%d jobs failed, want 150", len(failed))
	}
}

func TestABuildErrorEndsABillionJobsInAFewRecords(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	for code, source := range map[executor.Code]string{executor.Build: "kernel void k(global int *y, long a) { oops; }", executor.Invalid: "kernel void k(global int *y) {}"} {
		g := must.Get(graph.New("bad").Code(source).Param("a", "").Buffer("y", "int[1]").Steps(graph.Kernel("k(y, a)", "1")).Output("y").Build())
		r := f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(1e9))}})
		failed := f.failures(r)
		if s := must.Get(r.Status(t.Context())); s.Failed != 1e9 || len(failed) > 10 || failed[len(failed)-1].Failure.Code != code {
			t.Errorf("status %+v in %d records, want %s", s, len(failed), code)
		}
	}
}

func TestOnlyAJobThatCannotFitAloneRunsOutOfMemory(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{DeviceMemory: 4 << 20})
	spec := squares(40, behave, 0, 0)
	sizes := slices.Repeat([]graph.Value{graph.Int(100_000)}, 40)
	sizes[20] = graph.Int(1 << 20)
	spec.Each = append(spec.Each, jobs.Param("n", sizes...))
	f.failsOnly(f.submit(spec), 20, executor.OutOfMemory, "4.0 MiB")
}

func TestCancelFreesTheDeviceOfAnEndlessKernel(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	endless := f.submit(squares(1, hang, 0, 0))
	f.awaitKernel(w)
	next := f.submit(squares(10, behave, 0, 0))
	must.Succeed(t, endless.Cancel(t.Context()))
	f.failsOnly(endless, 0, executor.Cancelled, "cancelled")
	f.succeeds(next)
}

func TestRunsShareAWorkerAndHighPriorityOvertakes(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	long := f.submit(slow(1e9, 100_000))
	f.awaitKernel(w)
	urgent := squares(1, behave, 0, 0)
	urgent.Priority = jobs.High
	f.succeeds(f.submit(urgent))
	f.succeeds(f.submit(squares(1000, behave, 0, 0)))
	if s := must.Get(long.Status(t.Context())); s.State != jobs.Running {
		t.Errorf("the long run: %+v", s)
	}
}

func TestEveryDeviceWorks(t *testing.T) {
	t.Setenv("POCL_DEVICES", "pthread pthread")
	f := newFleet(t)
	f.worker(Config{})
	r := f.submit(slow(1e9, 1_000_000))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	devices := map[string]bool{}
	for result, err := range r.Results(ctx) {
		if err != nil || result.Failure != nil {
			t.Fatalf("after jobs on %v: %v, %v", devices, err, result.Failure)
		}
		if devices[result.Device()] = true; len(devices) == 2 {
			break
		}
	}
	must.Succeed(t, r.Cancel(t.Context()))
	f.failures(r) // checks the results
}

func TestDrainFinishesAndAStopHandsBack(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	r := f.submit(slow(1, 300_000_000))
	f.awaitKernel(w)
	drained := make(chan error)
	go func() { drained <- w.Drain(t.Context()) }()
	must.Eventually(f, "it drains", func() bool { return !r.Served(t.Context()) })
	if s := must.Get(r.Status(t.Context())); s.State == jobs.Waiting && s.Done == 0 && w.Info(t.Context()).Devices[0].Batches > 0 {
		t.Errorf("while its job runs: %+v", s)
	}
	must.Succeed(t, <-drained)
	if s := must.Get(r.Status(t.Context())); s.Done != 1 {
		t.Fatalf("after a drain: %+v", s)
	}

	r = f.submit(slow(1, 1_000_000_000))
	for range maxAttempts + 2 { // none of these counts against the job
		w = f.worker(Config{})
		must.Eventually(f, "it is taken", func() bool { return w.Info(t.Context()).Devices[0].Batches > 0 })
		must.Succeed(t, w.Drain(ended()))
	}
	f.worker(Config{})
	f.succeeds(r)
}

func TestResetsInMidRunLoseNoJob(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	r := must.Get(f.Open(t.Context(), jobs.Spec{Graph: square, Set: []jobs.Arg{jobs.Param("spins", graph.Int(1_000_000))}}))
	var job int64
	for _, level := range []opencl.ResetLevel{opencl.ResetSoft, opencl.ResetContext, opencl.ResetHard, opencl.ResetFull} {
		for range 200 {
			job = must.Get(r.Add(t.Context(), jobs.Param("a", graph.Int(job)))) + 1
		}
		f.awaitKernel(w)
		if reports := must.Get(f.Reset(t.Context(), w.ID(), level)); len(reports) != 1 || reports[0].Level != level || len(reports[0].Actions) == 0 {
			t.Errorf("%s: %+v", level, reports)
		}
	}
	must.Succeed(t, r.Seal(t.Context()))
	f.succeeds(r.Run)
	if all := must.Get(f.Workers(t.Context())); len(all) != 1 || all[0].ID != w.ID() || all[0].Devices[0].Restarts != 1 {
		t.Errorf("workers: %+v", all)
	}
}

func TestAnExecutorThatHasLoadedManyKernelsIsReplaced(t *testing.T) {
	f := newFleet(t)
	d := f.worker(Config{}).devices[0]
	d.process.Load().compiled.Store(maxCompiled - 1)
	// Its batches are short, so there is always a second beside the one that ends.
	r := must.Get(f.Open(t.Context(), jobs.Spec{Graph: square, Set: []jobs.Arg{jobs.Param("spins", graph.Int(1_000_000))}}))
	var job int64
	must.Eventually(f, "it is replaced", func() bool {
		for range 20 {
			job = must.Get(r.Add(t.Context(), jobs.Param("a", graph.Int(job)))) + 1
		}
		return d.restarts.Load() > 0
	})
	must.Succeed(t, r.Seal(t.Context()))
	f.succeeds(r.Run)
	if n := d.restarts.Load(); n != 1 {
		t.Errorf("%d restarts", n)
	}
}

func TestALocalWorkerWorksOnItsOwnRunUntilAnotherComes(t *testing.T) {
	f := newFleet(t)
	foreign, own := f.submit(squares(5, behave, 0, 0)), f.submit(squares(5, behave, 0, 0))
	stop := must.Get(Assist(t.Context(), own, Config{Device: []string{"cpu"}}))
	defer stop()
	f.succeeds(own)
	if s := must.Get(foreign.Status(t.Context())); s.State != jobs.Queued {
		t.Errorf("another run: %+v", s)
	}
	f.worker(Config{})
	f.succeeds(foreign)
	must.Eventually(f, "the local worker leaves", func() bool { return len(must.Get(f.Workers(t.Context()))) == 1 })
}

func TestARunIsOneTraceUnderItsCallersSpan(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	ctx, span := f.Tracing().Tracer().Start(t.Context(), "caller")
	r := must.Get(f.Submit(ctx, squares(1000, overrun, 500, 500)))
	span.End()
	f.failures(r)
	replay := must.Get(r.Replay(t.Context(), jobs.ReplayOptions{Failed: true}))
	f.failures(replay)
	must.Succeed(t, w.Drain(t.Context()))
	must.Succeed(t, f.Tracing().Flush(t.Context()))

	tree := must.Get(telemetry.Read(t.Context(), f.Conn(), r.TraceID())).Tree()
	seen := map[string]bool{}
	var walk func(path string, spans []*telemetry.Span)
	walk = func(path string, spans []*telemetry.Span) {
		for _, s := range spans {
			seen[path+s.Name] = true
			seen[fmt.Sprint(s.Name, " failed=", s.Failed, " queue=", s.Queue != "")] = true
			walk(path+s.Name+"/", s.Children)
		}
	}
	walk("", tree.Roots)
	want := []string{"caller/send default/wait in queue", "process default failed=true queue=false", "square failed=false queue=true"}
	var otlp strings.Builder
	must.Succeed(t, telemetry.WriteOTLP(&otlp, must.Get(telemetry.Read(t.Context(), f.Conn(), r.TraceID()))))
	if strings.Contains(otlp.String(), "messaging.batch.message_count") {
		t.Error("a span of one message has a count of messages")
	}
	for _, name := range []string{"split", "fetch inputs", "compile", "lease", "upload", "read back", "store"} {
		want = append(want, "caller/send default/process default/"+name)
	}
	for _, name := range want {
		if !seen[name] {
			t.Errorf("no span %q in %v", name, seen)
		}
	}
	if links := must.Get(telemetry.Read(t.Context(), f.Conn(), replay.TraceID())).Tree().Roots[0].Links; !slices.Contains(links, r.TraceID().String()) {
		t.Errorf("the replay links to %v", links)
	}
}

// wrapped is a worker on a real device that is seen through wrap.
func wrapped(wrap func(Executor) Executor) Config {
	return Config{Launch: func(ctx context.Context, device string) (Executor, error) {
		p, err := executor.Start(ctx, device, must.Get(Config{}.executor(home)))
		return wrap(p), err
	}}
}

// stepped is a device whose batches each end when the test says so.
type stepped struct {
	Executor
	started chan<- string
	finish  <-chan struct{}
	name    string
}

func (s stepped) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	s.started <- s.name
	select {
	case <-s.finish:
	case <-ctx.Done():
	}
	result, err := s.Executor.Run(ctx, req)
	if err == nil {
		result.Busy = time.Second
	}
	return result, err
}

func TestTenSlowJobsAndTwoWorkersAreFiveEach(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	started, finish := make(chan string, 10), make(chan struct{})
	for _, name := range []string{"a", "b"} {
		f.worker(wrapped(func(e Executor) Executor { return stepped{e, started, finish, name} }))
	}
	r := f.submit(squares(10, behave, 0, 0))
	for round := range 5 {
		if first, second := <-started, <-started; first == second {
			t.Fatalf("in round %d, worker %s took a job that it could not start", round, first)
		}
		if round == 0 {
			time.Sleep(12 * time.Second) // past the ack wait, and yet they run once
		}
		finish <- struct{}{}
		finish <- struct{}{}
	}
	if f.succeeds(r); len(started) > 0 {
		t.Error("a job ran twice")
	}
}

func TestAJobThatKillsItsWorkersIsCharged(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	r := f.submit(squares(1, behave, 0, 0))
	// The workers before this one wrote their attempts, and died.
	in := f.intake()
	claim, _, err := in.Next(t.Context(), t.Context())
	must.Succeed(t, err)
	for range maxAttempts {
		must.Get(claim.Attempt(t.Context()))
	}
	in.Close()
	f.worker(Config{})
	f.failsOnly(r, 0, executor.Crashed, "5 workers died")
}

func TestASharedInputIsFetchedOnceAndThenGivesWay(t *testing.T) {
	inputs := &sharedInputs{limit: 1 << 20}
	use := func(hash string) (filled bool) {
		m := &batchMemory{inputs: inputs, device: 1 << 30}
		defer m.release()
		data := must.Get(m.Shared(hash, 400<<10, func(dst []byte) error { filled = true; copy(dst, hash); return nil }))
		if !strings.HasPrefix(string(data), hash) {
			t.Errorf("the data of %s is that of another", hash)
		}
		return filled
	}
	if !use("first") || use("first") {
		t.Error("an input was not fetched exactly once")
	}
	for i := range 8 {
		use(fmt.Sprint("other", i))
	}
	if !use("first") {
		t.Error("an old input outlived the limit")
	}
	if inputs.trim(0); len(inputs.entries) > 0 {
		t.Errorf("%d inputs are left", len(inputs.entries))
	}
}
