package system

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// bench is one worker with default settings on the embedded broker, with its kernel compiled.
type bench struct {
	*machine
	b      *testing.B
	client *jobs.Client
	w      standing
	runs   int
}

func newBench(b *testing.B) *bench {
	m := newMachine(b)
	f := &bench{machine: m, b: b, w: m.worker(), client: m.connect("")}
	f.submit(0, f.command(f.named(load{jobs: 100_000}))...)
	return f
}

func (f *bench) named(l load) load {
	f.runs++
	l.id, l.in, l.out = fmt.Sprint("run", f.runs), 1, 1
	return l
}

func (f *bench) detach(l load, args ...string) *jobs.Run {
	l = f.named(l)
	f.submit(0, f.command(l, append(args, "--detach")...)...)
	return must.Get(f.client.Run(f.Context(), l.id))
}

// worst reports the longest time that a trial gives, since promises are about the worst case.
func (f *bench) worst(trial func() time.Duration) {
	var worst time.Duration
	for f.b.Loop() {
		worst = max(worst, trial())
	}
	f.b.ReportMetric(0, "ns/op")
	f.b.ReportMetric(worst.Seconds(), "s")
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// first waits for a run's first outcome.
func first(r *jobs.Run) {
	for _, err := range r.Outcomes(context.Background()) {
		must.Do(err)
		return
	}
}

func BenchmarkDeadWorkersJobRestarts(b *testing.B) {
	f := newBench(b)
	f.worst(func() time.Duration {
		r, doomed := f.detach(endless("")), f.w
		defer func() { must.Succeed(f, r.Delete(b.Context())) }()
		doomed.awaitKernel()
		f.w = f.worker()
		time.Sleep(2 * time.Second) // until it has renewed its claim
		return timed(func() { doomed.kill(); f.w.awaitKernel() })
	})
}

// The device is free when the job that waited for it has its result.
func BenchmarkCancelFreesTheDevice(b *testing.B) {
	f := newBench(b)
	f.worst(func() time.Duration {
		r := f.detach(endless(""))
		f.w.awaitKernel()
		next := f.detach(load{jobs: 1})
		return timed(func() { must.Do(r.Cancel(b.Context())); first(next) })
	})
}

func BenchmarkTimeoutFreesTheDevice(b *testing.B) {
	f := newBench(b)
	f.worst(func() time.Duration {
		f.detach(endless(""), "--timeout", "2s")
		f.w.awaitKernel()
		return timed(func() { first(f.detach(load{jobs: 1})) }) - 2*time.Second
	})
}

func BenchmarkOneBadJobInAMillion(b *testing.B) {
	for how, name := range []string{"none", "crash", "hang", "overrun"} {
		b.Run(name, func(b *testing.B) {
			f := newBench(b)
			f.worst(func() time.Duration {
				l := f.named(load{jobs: 1_000_000, how: how, from: 777_777, to: 777_777})
				defer func() { must.Succeed(f, f.verifyFiles(l)) }()
				return timed(func() { f.submit(min(how, 1), f.command(l, "--timeout", "1s")...) })
			})
		})
	}
}

func BenchmarkEveryJobCrashes(b *testing.B) {
	f := newBench(b)
	f.worst(func() time.Duration {
		l := f.named(load{jobs: 1e9, how: crash, to: 1e9})
		took := timed(func() { f.submit(1, f.command(l)...) })
		s := must.Get(must.Get(f.client.Run(b.Context(), l.id)).Status(b.Context()))
		if b.ReportMetric(float64(s.Failed), "crashed"); !strings.Contains(s.Reason, "none succeeded") {
			b.Errorf("status %+v", s)
		}
		return took
	})
}

func BenchmarkHighPriorityResultBehindABillionJobs(b *testing.B) {
	f := newBench(b)
	f.detach(load{jobs: 1e9, spins: 10_000})
	f.worst(func() time.Duration {
		time.Sleep(time.Second)
		r := f.detach(load{jobs: 1}, "--priority", "high")
		first(r)
		return must.Get(r.Status(b.Context())).Updated.Sub(r.Created())
	})
}

// The jobs of one run are a hundred times as long as the other's. Shares are of the work done.
func BenchmarkTwoRunsShareTwoWorkers(b *testing.B) {
	f := newBench(b)
	f.worker()
	short, long := f.detach(load{jobs: 1e9, spins: 10_000}), f.detach(load{jobs: 1e9, spins: 1_000_000})
	for b.Loop() {
		time.Sleep(5 * time.Second)
	}
	done := func(r *jobs.Run) float64 { return float64(must.Get(r.Status(b.Context())).Done) }
	a, c := done(short), 100*done(long)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*a/(a+c), "%short")
}

// It is the time from a run's submission to its result, on a worker whose idle executor was stopped.
func BenchmarkHungDriver(b *testing.B) {
	f := newBench(b)
	f.worst(func() time.Duration {
		freeze(f.w.executors()[0])
		return timed(func() { first(f.detach(load{jobs: 1})) })
	})
}

// Runs of one good worker take turns with and without a second that can run none of their jobs.
// On one machine the two also share the cores. "Starved" is only the added time in which the good device had no batch.
func BenchmarkAnUnfitWorkersDrag(b *testing.B) {
	for name, start := range map[string]func(*machine) standing{
		"small":        func(m *machine) standing { return m.worker("--device-memory", "32KiB") },
		"cannot build": func(m *machine) standing { return m.with(cannotBuild).worker() },
		"broken":       func(m *machine) standing { return m.with(brokenCompiler).worker() },
	} {
		b.Run(name, func(b *testing.B) {
			f := newBench(b)
			var alone, beside struct{ took, idle float64 }
			run := func(sum *struct{ took, idle float64 }) {
				l := f.named(load{jobs: 1000, spins: 20_000_000})
				l.out = 16384
				before := f.w.scrape().sum("clfleet_device_busy_seconds")
				took := timed(func() { f.submit(0, f.command(l)...) }).Seconds()
				sum.took += took
				sum.idle += took - (f.w.scrape().sum("clfleet_device_busy_seconds") - before)
			}
			run(new(alone)) // to compile
			for b.Loop() {
				run(&alone)
				unfit := start(f.machine)
				run(&beside)
				unfit.signal(syscall.SIGTERM)
				unfit.exits(0)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(beside.took/alone.took-1), "%slower")
			b.ReportMetric(100*(beside.idle-alone.idle)/alone.took, "%starved")
		})
	}
}
