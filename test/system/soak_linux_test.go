package system

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak goes on; without it, the load runs once and nothing is sampled")

// soak is a mixed load. Bad kernels go to a worker of their own: they restart
// its executor, which would hide that executor's leaks.
type soak struct {
	*machine
	client       *jobs.Client
	broker       *node
	profiler     string // the broker's address for that
	calm, rough  standing
	random       *rand.Rand
	runs, rounds int
	samples      map[string][]float64
}

func TestSoak(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	s := &soak{profiler: freeAddress(), random: rand.New(rand.NewPCG(1, 1)), samples: map[string][]float64{}}
	s.broker = m.node("broker", "prof_port: "+strings.TrimPrefix(s.profiler, "127.0.0.1:"))
	s.machine, s.client = m.with("NATS_URL="+s.broker.address), m.connect(s.broker.address)
	// Small caches fill early, so that the load shows whether they hold their bounds.
	s.calm, s.rough = s.worker("--input-cache", "16MiB"), s.worker("--input-cache", "16MiB", "--queue", "rough")
	start := time.Now()
	s.round()
	if *soakFor == 0 {
		return
	}
	for time.Since(start) < *soakFor {
		began := time.Now()
		s.round()
		time.Sleep(time.Since(began) / 2)
		s.sample()
	}
	t.Logf("%d runs in %d rounds, in %v", s.runs, s.rounds, time.Since(start).Round(time.Second))
	// A worker replaces its executor after a thousand compiles, which takes over a hundred rounds.
	if n := s.calm.scrape().sum("clfleet_executor_restarts"); n > float64(s.rounds/100) {
		t.Errorf("the executor that was to last was restarted %v times", n)
	}
	s.judge()
}

func (s *soak) load(jobs, in, out int) load {
	s.runs++
	return load{id: fmt.Sprint("run", s.runs), jobs: jobs/2 + s.random.IntN(jobs/2), in: in, out: out, seed: s.random.Uint32()}
}

// round does one of everything, and deletes it all again.
func (s *soak) round() {
	s.rounds++
	first := s.runs + 1
	sweep, files, blobs := s.load(200_000, 200_000, 1), s.load(2000, 500, 100), s.load(6, 1000, 400_000)
	files.own, blobs.own = true, true
	for i, l := range []load{sweep, files, blobs} {
		l.salt = 3*(s.rounds-1) + i // a program that no cache has
		s.submit(0, s.command(l)...)
		must.Succeed(s, s.verifyFiles(l))
	}
	open := s.load(5000, 16, 16)
	open.own = true
	_, err := runOpen(s.Context(), s.client, open, time.Millisecond)
	must.Succeed(s, err)

	// Jobs that fail without harm to the executor: a build error, and an overrun.
	broken, over := s.load(100_000, 1, 1), s.load(1000, 1, 1)
	source := strings.Replace(string(must.Get(os.ReadFile(s.path("mix.yaml")))), "SALT)", fmt.Sprint("oops", s.rounds, ")"), 1)
	must.Succeed(s, os.WriteFile(s.path("broken.yaml"), []byte(source), 0o600))
	s.submit(1, slices.Replace(s.command(broken), 1, 2, "broken.yaml")...)
	must.Succeed(s, os.RemoveAll(s.path(broken.id)))
	over.how, over.from, over.to = overrun, 7, 7
	s.submit(1, s.command(over)...)
	must.Succeed(s, s.verifyFiles(over))

	for _, stop := range []string{"cancel", "delete"} {
		endless := s.load(10_000_000, 1, 1)
		endless.spins = 100_000
		s.submit(0, s.command(endless, "--detach")...)
		s.calm.awaitKernel()
		s.submit(0, stop, endless.id)
	}

	bad := s.load(1000, 1, 1)
	bad.how, bad.from, bad.to = crash, 1, 1
	args := []string{"--queue", "rough"}
	if s.rounds%4 == 0 {
		bad.how, bad.jobs, args = hang, 2, append(args, "--timeout", "300ms")
	}
	s.submit(1, s.command(bad, args...)...)
	must.Succeed(s, s.verifyFiles(bad))

	for i := first; i <= s.runs; i++ {
		if r, err := s.client.Run(s.Context(), fmt.Sprint("run", i)); err == nil {
			must.Succeed(s, r.Delete(s.Context()))
		}
	}
}

func (s *soak) sample() {
	add := func(name string, value float64) { s.samples[name] = append(s.samples[name], value) }
	system := func(name string, pid int) {
		add(name+" MiB", (status(pid, "RssAnon")+status(pid, "RssShmem"))/1024)
		add(name+" descriptors", float64(len(must.Get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))))))
		add(name+" threads", status(pid, "Threads"))
	}
	for name, w := range map[string]standing{"worker": s.calm, "worker of bad kernels": s.rough} {
		system(name, w.Process.Pid)
		add(name+" goroutines", w.scrape().sum("go_goroutines"))
	}
	system("executor", s.calm.executors()[0].Pid)
	add("executor OpenCL handles", s.calm.scrape().sum("clfleet_opencl_handles"))
	for _, w := range must.Get(s.client.Workers(s.Context())) {
		if w.Queues[0] == jobs.DefaultQueue {
			add("executor goroutines", float64(w.Devices[0].Goroutines))
		}
	}
	system("broker", s.broker.Process.Pid)
	_, stacks := get(s.broker.monitor, "/stacksz")
	add("broker goroutines", float64(strings.Count(stacks, "\ngoroutine ")))
	info := must.Get(s.client.Conn().JS.AccountInfo(s.Context()))
	add("broker consumers", float64(info.Consumers))
	for stream := range s.client.Conn().JS.ListStreams(s.Context()).Info() {
		add(stream.Config.Name+" messages", float64(stream.State.Msgs))
	}
	add("store MiB", float64(info.Store)/(1<<20))
	// Two collections empty the server's pools of buffers, and leave what it really keeps.
	get(s.profiler, "/debug/pprof/heap?gc=1")
	_, heap := get(s.profiler, "/debug/pprof/heap?gc=1&debug=1")
	_, inUse, _ := strings.Cut(heap, "# HeapAlloc = ")
	var bytes float64
	must.Get(fmt.Sscan(inUse, &bytes))
	add("broker live heap MiB", bytes/(1<<20))
}

// judge compares the medians of the last two quarters of the load. The first two fill caches and pools.
func (s *soak) judge() {
	for _, name := range slices.Sorted(maps.Keys(s.samples)) {
		var medians [4]float64
		for i, all := 0, s.samples[name]; i < len(medians); i++ {
			quarter := slices.Sorted(slices.Values(all[i*len(all)/4 : (i+1)*len(all)/4]))
			medians[i] = quarter[len(quarter)/2]
		}
		s.Logf("%-34s %6.0f", name, medians)
		slack := 4.0
		switch {
		case strings.HasSuffix(name, "messages"): // those of the last minute's deleted runs, which vary with the pace
			slack = 40
		case strings.HasPrefix(name, "broker") && strings.HasSuffix(name, "MiB"): // it caches blocks of 8 MiB
			slack = 24
		}
		if medians[3] > 1.1*slices.Max(medians[:3])+slack {
			s.Errorf("%s grows", name)
		}
	}
}
