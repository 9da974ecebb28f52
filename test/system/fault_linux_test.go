package system

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the runs and faults of TestFaults; 0 picks one")
	wantJobs   = flag.Int("jobs", 50_000, "least number of jobs in TestFaults")
	wantFaults = flag.Int("faults", 0, "least number of faults in TestFaults, which always has one of each kind")
)

// stormTimeout is far more than any job takes, and less than some freezes.
const stormTimeout = 12 * time.Second

// A storm is a fleet under faults. Every client reaches the cluster through the proxies.
type storm struct {
	*machine
	nodes      []*node
	proxies    []*proxy
	workers    []*slot
	submitters []*slot
	// Only the observer goes past the proxies.
	client, observer *jobs.Client

	healing sync.WaitGroup
	// outage is held while a node is down, since a cluster of three bears the loss of one.
	outage sync.Mutex
	// unmounted is held while the spool is away.
	unmounted sync.Mutex
	jobs      atomic.Int64 // in the runs begun so far
	calm      atomic.Bool  // no more faults will come
	struck    int          // submitters
	unfit     int          // workers that the faults have started

	mu     sync.Mutex
	stored map[*jobs.Run]load
}

// slot holds the latest of the processes that take each other's place.
type slot = atomic.Pointer[process]

// TestFaults checks every result of sweeps, runs through the spool and in place, and
// open runs, while processes are killed and frozen, connections are cut, the spool vanishes, and
// workers join that are too small or broken.
// The seed fixes the runs and the order of faults, and the scheduler the rest.
func TestFaults(t *testing.T) {
	t.Parallel()
	if *seed == 0 {
		*seed = rand.Uint64N(1e9)
	}
	t.Log("seed", *seed)
	s, start := newStorm(t), time.Now()
	var feeders atomic.Int32
	for i, next := range []func(*rand.Rand) load{
		func(r *rand.Rand) load {
			return load{jobs: *wantJobs/16 + r.IntN(*wantJobs/8), in: 100, out: 1, spins: 10_000}
		},
		func(r *rand.Rand) load {
			return load{jobs: 200 + r.IntN(800), in: 1000, out: 1000, own: true, spins: 500_000}
		},
		func(r *rand.Rand) load {
			// Most of these have enough inputs to start before all are stored.
			return load{jobs: 4 + r.IntN(4), in: 500_000 + r.IntN(1_000_000), out: 300_000, own: true, spins: 50_000_000}
		},
		func(r *rand.Rand) load {
			return load{jobs: 4 + r.IntN(20), in: 100_000, out: 100_000 + r.IntN(300_000), own: true, inPlace: true, spins: 20_000_000}
		},
		func(r *rand.Rand) load {
			return load{jobs: 1000 + r.IntN(4000), in: 4, out: 4, own: true, spins: 50_000}
		},
	} {
		feeders.Add(1)
		go func() { defer feeders.Add(-1); s.feed(i, next) }()
	}
	counts := s.rage()
	// The feeders bound their own waits, and their last runs may take longer than must.Patience.
	for ; feeders.Load() > 0; time.Sleep(100 * time.Millisecond) {
		s.revive()
	}
	// A drain stores whatever late results the workers still hold, for the audit to see.
	for _, w := range s.workers {
		p := w.Load()
		p.signal(syscall.SIGTERM)
		if p.wait() != 0 && !p.wasStruck() {
			t.Errorf("a worker did not drain:\n%s", p.output())
		}
	}
	s.audit()
	total := 0
	for _, f := range faults {
		total += counts[f.name]
		t.Logf("%4d %s", counts[f.name], f.name)
	}
	t.Logf("%d jobs in %d runs, through %d faults, in %v", s.jobs.Load(), len(s.stored), total, time.Since(start).Round(time.Second))
}

func newStorm(t *testing.T) *storm {
	m := newMachine(t)
	s := &storm{nodes: m.cluster(), stored: map[*jobs.Run]load{}, submitters: []*slot{{}, {}, {}, {}}}
	var direct, cabled []string
	for _, n := range s.nodes {
		p := m.proxy(n.address)
		s.proxies, direct, cabled = append(s.proxies, p), append(direct, n.address), append(cabled, p.Addr().String())
	}
	m.spool = m.path("spool")
	must.Succeed(m, os.Mkdir(m.spool, 0o700))
	s.observer = m.connect(strings.Join(direct, ","))
	s.machine, s.client = m.with("NATS_URL="+strings.Join(cabled, ","), "CLFLEET_SPOOL="+m.spool, "CLFLEET_SHARE="+m.dir), m.connect(strings.Join(cabled, ","))
	// The first compile takes seconds, which the faults would seldom leave it.
	first := s.start("worker")
	s.submit(0, s.command(load{id: "first", jobs: 100, in: 1, out: 1})...)
	for _, p := range []*process{first, s.start("worker"), s.start("worker")} {
		p.says("msg=serving")
		s.workers = append(s.workers, new(slot))
		s.workers[len(s.workers)-1].Store(p)
	}
	return s
}

// feed submits one run after another. The last feeder is a Go program, and the others are submit.
func (s *storm) feed(feeder int, next func(*rand.Rand) load) {
	random := rand.New(rand.NewPCG(*seed, uint64(feeder)))
	for n := 0; !s.Failed() && (!s.calm.Load() || int(s.jobs.Load()) < *wantJobs); n++ {
		l := next(random)
		l.id, l.seed = fmt.Sprint("feeder", feeder, "-", n), random.Uint32()
		s.jobs.Add(int64(l.jobs))
		var r *jobs.Run
		var err error
		if feeder == len(s.submitters) {
			r, err = runOpen(s.Context(), s.client, l, 100*time.Millisecond)
		} else if err = s.submitUntilDone(s.submitters[feeder], l); err == nil {
			r, err = s.observer.Run(s.Context(), l.id)
		}
		if err != nil {
			s.Error(err)
			return
		}
		s.mu.Lock()
		s.stored[r] = l
		s.mu.Unlock()
	}
}

// submitUntilDone repeats a command that was killed or found no broker, as its user would.
func (s *storm) submitUntilDone(in *slot, l load) error {
	for args := s.command(l, "--timeout", stormTimeout.String()); ; {
		p := s.start("submit", args...)
		in.Store(p)
		switch code := p.wait(); {
		case code == 0 && l.inPlace: // its results go with its files
			return errors.Join(verifyResults(s.Context(), must.Get(s.observer.Run(s.Context(), l.id)), l), s.verifyFiles(l))
		case code == 0:
			return s.verifyFiles(l)
		case !p.wasStruck():
			return fmt.Errorf("%v exited with %d:\n%s", args, code, p.output())
		}
	}
}

// wasStruck reports whether a signal ended the process, or the failure of its first connection.
func (p *process) wasStruck() bool {
	code := p.ProcessState.ExitCode()
	return code == -1 || code == 3 && strings.Contains(p.output(), "broker unavailable: NATS at ")
}

// audit reads the raw stream, where each job must be in exactly one record of results.
func (s *storm) audit() {
	stream := must.Get(s.observer.Conn().JS.Stream(s.Context(), "CLFLEET_DATA"))
	consumer := must.Get(stream.OrderedConsumer(s.Context(), jetstream.OrderedConsumerConfig{FilterSubjects: []string{"clfleet.data.*.out.*.*"}, HeadersOnly: true}))
	messages := must.Get(consumer.Messages())
	defer messages.Stop()
	subjects, results := map[string]bool{}, map[string][]records.Range{}
	for more := true; more; {
		msg := must.Get(messages.Next(jetstream.NextMaxWait(must.Patience)))
		more = must.Get(msg.Metadata()).NumPending > 0
		if subjects[msg.Subject()] {
			s.Errorf("%s is stored twice", msg.Subject())
		}
		subjects[msg.Subject()] = true
		var key string
		var span records.Range
		must.Get(fmt.Sscanf(strings.ReplaceAll(msg.Subject(), ".", " "), "clfleet data %s out %d %d", &key, &span.First, &span.Last))
		if msg.Headers().Get("Clfleet-Counts") != "" {
			results[key] = append(results[key], span)
		}
	}
	for r, l := range s.stored {
		spans, next := results[r.Fingerprint()], int64(0)
		slices.SortFunc(spans, func(a, b records.Range) int { return cmp.Compare(a.First, b.First) })
		for _, span := range append(spans, records.Range{First: int64(l.jobs)}) {
			if span.First != next {
				s.Errorf("run %s: after the results before job %d come those from job %d", l.id, next, span.First)
			}
			next = span.Last + 1
		}
		// Results that were right when they were fetched must have survived the later faults.
		if !l.inPlace {
			must.Succeed(s, verifyResults(s.Context(), must.Get(s.observer.Run(s.Context(), l.id)), l))
		}
		must.Succeed(s, r.Delete(s.Context()))
	}
	// Killed submitters may have left uploads, but no attempt's results outlast their run.
	if left := must.Get(filepath.Glob(s.path("spool/*/out-*"))); len(left) > 0 {
		s.Errorf("the spool still has %v", left)
	}
}
