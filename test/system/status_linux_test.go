package system

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// awaitStatus returns the first status that holds, of the run whose id is "run".
func (m *machine) awaitStatus(what string, holds func(jobs.Status) bool) (s jobs.Status) {
	m.Helper()
	must.Eventually(m, what, func() bool {
		s = jobs.Status{}
		must.Succeed(m, json.Unmarshal([]byte(m.submit(0, "status", "run", "--json")), &s))
		return holds(s)
	})
	return s
}

func (m *machine) awaitWorkers(pattern string) {
	m.Helper()
	must.Eventually(m, "the workers show "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(m.submit(0, "workers")) })
}

func TestALoneJobIsRunningOnceAWorkerHasIt(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	w := m.worker()
	m.submit(0, m.command(endless("first"), "--detach")...)
	w.awaitKernel()
	for i := range 6 { // more than a device starts at once
		m.submit(0, m.command(endless(fmt.Sprint("later", i)), "--detach")...)
	}
	if list := m.submit(0, "status"); !regexp.MustCompile(`(?s)later5 +mix +queued .*\nfirst +mix +running`).MatchString(list) {
		t.Errorf("the runs are\n%s", list)
	}
}

func TestStatusFollowsAWorkerThatFreezesAndDies(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	w := m.worker()
	m.submit(0, m.command(load{id: "run", jobs: 5_000_000, in: 1, out: 1, spins: 10_000_000}, "--detach")...)
	moving := func(s jobs.Status) bool { return s.State == jobs.Running && s.Rate > 0 && s.Left > 0 }
	m.awaitStatus("it has a rate", moving)

	freezeAll(w.executors()[0], w.Process)
	s := m.awaitStatus("it waits", func(s jobs.Status) bool { return s.State == jobs.Waiting })
	if !strings.Contains(s.Waiting, "does not answer") || s.Rate != 0 || s.Left != 0 {
		t.Errorf("with its only worker frozen: %+v", s)
	}
	w.kill()
	m.awaitWorkers(`default .* lost, last heard \d+ \w+ ago`)

	w = m.worker()
	m.awaitStatus("it moves again", moving)
	must.Eventually(m, "the backlog has a time", func() bool { return w.scrape().sum("clfleet_backlog_seconds") > 0 })
	m.awaitWorkers(`(?s) ok .* lost, `)
	m.submit(0, "cancel", "run")
	s = m.awaitStatus("it has ended", func(s jobs.Status) bool { return s.State.Final() })
	if ran := s.Rate * s.Updated.Sub(s.Created).Seconds(); s.Rate == 0 || ran > float64(s.Cancelled)/10 {
		t.Errorf("its rate counts cancelled jobs: %+v", s)
	}
}

func TestWorkersNamesAHungExecutorAndAFrozenBroker(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	broker := m.node("broker", "")
	m = m.with("NATS_URL=" + broker.address)
	w, client := m.worker(), m.connect(broker.address)
	freeze(w.executors()[0])
	m.awaitWorkers(`its executor does not answer: the driver may hang|unwell: the driver hangs`)

	defer freeze(broker.Process)()
	if workers, err := client.Workers(t.Context()); err == nil {
		t.Errorf("a frozen broker has the workers %v", workers)
	}
}
