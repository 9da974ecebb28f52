package system

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// A fault strikes the nth of three victims, and returns what heals it, or nil if that victim is not there.
type fault struct {
	name   string
	weight int
	least  time.Duration // that it lasts
	strike func(s *storm, nth int) (heal func())
}

var faults = []fault{
	{"SIGKILL of a worker", 8, 0, func(s *storm, nth int) func() { return kill(s.workers[nth].Load().Process) }},
	{"SIGSTOP of a worker", 8, 0, func(s *storm, nth int) func() { return freeze(s.workers[nth].Load().Process) }},
	{"SIGKILL of an executor", 9, 0, func(s *storm, nth int) func() { return kill(s.executor(nth)) }},
	{"SIGSTOP of an executor", 8, 0, func(s *storm, nth int) func() { return freeze(s.executor(nth)) }},
	{"SIGKILL of a submitter", 8, 0, func(s *storm, nth int) func() { return kill(s.submitter(nth)) }},
	{"SIGSTOP of a submitter", 6, 0, func(s *storm, nth int) func() { return freeze(s.submitter(nth)) }},
	{"cut connections", 8, 0, func(s *storm, nth int) func() { s.proxies[nth].cut(); return func() {} }},
	{"stalled, then cut connections", 4, 0, func(s *storm, nth int) func() { return s.proxies[nth].stall() }},
	{"SIGKILL of a broker", 3, 0, func(s *storm, nth int) func() { return s.killNodes(s.nodes[nth]) }},
	{"SIGKILL of a stream's leader", 4, 0, func(s *storm, nth int) func() { return s.killNodes(s.leader(nth)...) }},
	{"SIGKILL of every broker", 1, 0, func(s *storm, _ int) func() { return s.killNodes(s.nodes...) }},
	{"a worker that is too small", 4, 3 * time.Second, func(s *storm, _ int) func() { return s.visit(s.machine, "--device-memory", "1MiB") }},
	{"a worker that cannot build the source", 3, 3 * time.Second, func(s *storm, _ int) func() { return s.visit(s.with(cannotBuild)) }},
	{"a worker with a broken compiler", 3, 3 * time.Second, func(s *storm, _ int) func() { return s.visit(s.with(brokenCompiler)) }},
	{"a worker under ulimit -f", 3, 3 * time.Second, func(s *storm, _ int) func() { return s.visit(s.limited(smallFiles)) }},
	{"a worker that reaches no file", 3, 3 * time.Second, func(s *storm, _ int) func() { return s.visit(s.with("CLFLEET_SPOOL=", "CLFLEET_SHARE=")) }},
	{"a vanished spool", 3, 2 * time.Second, func(s *storm, _ int) func() { return s.unmount() }},
	{"a hung driver", 3, 11 * time.Second, func(s *storm, nth int) func() { return freeze(s.executor(nth)) }},
	{"SIGSTOP of a worker and its executor, past the timeout", 2, stormTimeout + time.Second, func(s *storm, nth int) func() {
		return freezeAll(s.executor(nth), s.workers[nth].Load().Process)
	}},
}

// rage strikes with each kind of fault once, then with random ones, and counts them.
// Faults overlap, and each waits until a device is running jobs.
func (s *storm) rage() map[string]int {
	defer s.healing.Wait()
	defer s.calm.Store(true)
	random, counts := rand.New(rand.NewPCG(*seed, 1<<32)), map[string]int{}
	var weighted []fault
	for _, f := range faults {
		weighted = append(weighted, slices.Repeat([]fault{f}, f.weight)...)
	}
	order := random.Perm(len(faults))
	for n := 0; !s.Failed() && (n < max(*wantFaults, len(faults)) || int(s.jobs.Load()) < *wantJobs); n++ {
		f, nth, lasts := weighted[random.IntN(len(weighted))], random.IntN(3), time.Duration(random.IntN(1500))*time.Millisecond
		if n < len(order) {
			f = faults[order[n]]
		} else if random.IntN(16) == 0 {
			lasts += 11 * time.Second // past the ack wait, so that a frozen worker's batches go to another
		}
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		var heal func()
		for deadline := time.Now().Add(must.Patience); heal == nil && !s.Failed(); nth = (nth + 1) % 3 {
			s.revive()
			if s.busy() {
				heal = f.strike(s, nth)
			} else if time.Now().After(deadline) {
				s.Error("no job runs any more")
			}
		}
		if heal != nil {
			counts[f.name]++
			s.healing.Go(func() { time.Sleep(max(lasts, f.least)); heal() })
		}
	}
	return counts
}

// revive replaces the workers that were killed, as a service manager would. No other may have ended.
func (s *storm) revive() {
	for _, w := range s.workers {
		if p := w.Load(); !p.running() {
			if !p.wasStruck() {
				s.Errorf("a worker ended by itself:\n%s", p.output())
			}
			w.Store(s.start("worker"))
		}
	}
}

// busy reports whether a device is running jobs at this moment, which Client.Workers is too patient to tell.
func (s *storm) busy() bool {
	time.Sleep(20 * time.Millisecond)
	nc := s.observer.Conn().NATS
	sub := must.Get(nc.SubscribeSync(nats.NewInbox()))
	defer sub.Unsubscribe()
	for err := nc.PublishRequest("clfleet.workers", sub.Subject, nil); err == nil; {
		var msg *nats.Msg
		var info jobs.WorkerInfo
		if msg, err = sub.NextMsg(100 * time.Millisecond); err == nil && msgpack.Unmarshal(msg.Data, &info) == nil && info.Devices[0].Pool.Leased > 0 {
			return true
		}
	}
	return false
}

// executor passes over a worker that is starting, which would rightly give up.
func (s *storm) executor(nth int) *os.Process {
	w := s.workers[nth].Load()
	if all := w.executors(); len(all) > 0 && strings.Contains(w.output(), "msg=serving") {
		return all[0]
	}
	return nil
}

// submitter takes each in turn, as there are more than three.
func (s *storm) submitter(nth int) *os.Process {
	s.struck++
	return s.submitters[(nth+s.struck)%len(s.submitters)].Load().Process
}

// unmount takes the spool away from every process.
func (s *storm) unmount() (heal func()) {
	if !s.unmounted.TryLock() {
		return nil
	}
	must.Do(os.Rename(s.path("spool"), s.path("unmounted")))
	return func() {
		defer s.unmounted.Unlock()
		must.Do(os.Rename(s.path("unmounted"), s.path("spool")))
	}
}

func kill(p *os.Process) (heal func()) {
	if p == nil || p.Kill() != nil {
		return nil
	}
	return func() {}
}

func freeze(p *os.Process) (heal func()) {
	if p == nil || p.Signal(syscall.SIGSTOP) != nil {
		return nil
	}
	return func() { _ = p.Signal(syscall.SIGCONT) } // it may have been killed since
}

// freezeAll stops an executor and then its worker, as a suspended machine does.
func freezeAll(executor, worker *os.Process) (heal func()) {
	thawExecutor := freeze(executor)
	if thawExecutor == nil {
		return nil
	}
	thawWorker := freeze(worker)
	if thawWorker == nil {
		return thawExecutor
	}
	return func() { thawWorker(); thawExecutor() }
}

// visit adds a worker to the fleet, until it is healed by a kill or a drain.
func (s *storm) visit(m *machine, args ...string) (heal func()) {
	p := m.start("worker", args...)
	s.unfit++
	signal := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[s.unfit%2]
	return func() { p.signal(signal); p.wait() }
}

// leader returns the node that leads the nth stream, if that can be learned now.
func (s *storm) leader(nth int) []*node {
	ctx, cancel := context.WithTimeout(s.Context(), time.Second)
	defer cancel()
	stream, err := s.observer.Conn().JS.Stream(ctx, []string{"CLFLEET_RUNS", "CLFLEET_JOBS", "CLFLEET_DATA"}[nth])
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return err != nil || n.name != stream.CachedInfo().Cluster.Leader })
}

// killNodes waits for no earlier outage: it strikes only when there is none.
func (s *storm) killNodes(nodes ...*node) (heal func()) {
	if len(nodes) == 0 || !s.outage.TryLock() {
		return nil
	}
	for _, n := range nodes {
		n.kill()
	}
	return func() {
		defer s.outage.Unlock()
		for _, n := range nodes {
			n.restart()
		}
	}
}
