package system

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// endless is one job that never ends.
func endless(id string) load { return load{id: id, jobs: 1, in: 1, out: 1, how: hang} }

// slow is jobs of a tenth of a second or more each.
func slow(id string, jobs int) load {
	return load{id: id, jobs: jobs, in: 1, out: 1, spins: 100_000_000}
}

// hold submits a load, and keeps the worker's first batch of it from ending until release.
func (w standing) hold(l load) (release func()) {
	release = freeze(w.executors()[0])
	w.machine.submit(0, w.machine.command(l, "--detach")...)
	must.Eventually(w.machine, "a batch is with the executor", func() bool { return w.scrape().sum("clfleet_device_busy_seconds") > 0 })
	return release
}

func (m *machine) fetch(l load) {
	m.Helper()
	m.submit(0, "get", l.id, "--out", l.id)
	must.Succeed(m, m.verifyFiles(l))
}

func TestAKilledWorkerLosesNoJob(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	l, doomed := slow("run", 20), m.worker()
	doomed.hold(l)
	submit := m.start("submit", m.command(l)...)
	executor := doomed.executors()[0]
	doomed.kill()
	must.Eventually(m, "its executor is gone", func() bool { return procFile(executor.Pid, "cmdline") == "" })
	m.worker()
	submit.exits(0)
	must.Succeed(m, m.verifyFiles(l))
}

func TestOneSignalDrainsAndTwoStop(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	w, l := m.worker(), slow("drained", 1)
	release := w.hold(l)
	w.signal(syscall.SIGTERM)
	w.awaitProbe("/readyz", http.StatusServiceUnavailable, "draining")
	release()
	w.exits(0)
	if status := m.submit(0, "status", l.id, "--json"); !strings.Contains(status, `"state":"succeeded"`) {
		t.Errorf("after a drain: %s", status)
	}

	w = m.worker()
	m.submit(0, m.command(endless("stopped"), "--detach")...)
	w.awaitKernel()
	w.signal(syscall.SIGTERM)
	w.says("draining")
	w.signal(syscall.SIGINT)
	w.exits(0)
	m.worker().awaitKernel() // the job was handed back
}

func (w standing) awaitProbe(path string, code int, text string) {
	w.machine.Helper()
	must.Eventually(w.machine, path+" says "+text, func() bool {
		got, body := get(w.http, path)
		return got == code && strings.Contains(body, text)
	})
}

func TestMetricsAndProbesTellTheTruth(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	broker, drivers := m.node("broker", ""), m.path("drivers")
	must.Succeed(m, os.CopyFS(drivers, os.DirFS(cmp.Or(os.Getenv("OCL_ICD_VENDORS"), "/etc/OpenCL/vendors"))))
	m = m.with("NATS_URL="+broker.address, "OCL_ICD_VENDORS="+drivers)
	w := m.worker()
	shows := func(series string, want float64) {
		t.Helper()
		must.Eventually(m, fmt.Sprint(series, " is ", want), func() bool {
			s := w.scrape()
			return s.sum(series) == want && strings.Contains(string(s), "clfleet_device_up")
		})
	}
	w.awaitProbe("/readyz", http.StatusOK, "ok")
	m.submit(1, m.command(load{id: "bad", jobs: 1000, in: 1, out: 1, how: overrun, from: 5, to: 6})...)
	shows(`clfleet_jobs_total\{.*outcome="succeeded"`, 998)
	shows(`clfleet_jobs_total\{.*outcome="out_of_bounds"`, 2)
	m.submit(0, m.command(load{id: "stuck", jobs: 7, in: 1, out: 1, how: hang, to: 6}, "--detach")...)
	w.awaitKernel()
	shows("clfleet_backlog_jobs", 7)
	m.submit(0, "cancel", "stuck")
	shows("clfleet_backlog_jobs", 0)
	shows("clfleet_executor_restarts_total", 1)

	// A restart of the worker would not bring the broker back, so it stays healthy.
	broker.kill()
	w.awaitProbe("/readyz", http.StatusServiceUnavailable, "broker")
	w.awaitProbe("/healthz", http.StatusOK, "ok")
	broker.restart()
	w.awaitProbe("/readyz", http.StatusOK, "ok")

	must.Succeed(m, os.Rename(drivers, drivers+".gone"))
	kill(w.executors()[0])
	w.awaitProbe("/healthz", http.StatusServiceUnavailable, "device")
	w.awaitProbe("/readyz", http.StatusServiceUnavailable, "device")
	must.Succeed(m, os.Rename(drivers+".gone", drivers))
	w.awaitProbe("/healthz", http.StatusOK, "ok")
	shows("clfleet_device_up", 1)
}

// revealsNo runs jobs on a worker, and looks for a secret wherever another person or a kernel might.
func (m *machine) revealsNo(secret string, w standing, queue string) {
	m.Helper()
	l := load{id: "run", jobs: 100, in: 1, out: 1, how: overrun}
	seen := map[string]string{"submit's output": m.submit(1, m.command(l, "--queue", queue)...)}
	must.Succeed(m, m.verifyFiles(l))
	must.Eventually(m, "the trace has the worker's spans", func() bool {
		seen["the trace"] = m.submit(0, "trace", l.id, "--format", "otlp")
		return strings.Contains(seen["the trace"], "process "+queue)
	})
	seen["the list of workers"], seen["the metrics"] = m.submit(0, "workers", "--json"), string(w.scrape())
	seen["the executor's environment"] = procFile(w.executors()[0].Pid, "environ")
	if pids := processesWith(secret); pids != nil {
		m.Errorf("the command lines of %v hold the secret", pids)
	}
	for _, log := range must.Get(filepath.Glob(m.path("*.log"))) {
		seen[log] = string(must.Get(os.ReadFile(log)))
	}
	for where, text := range seen {
		if strings.Contains(text, secret) || text == "" {
			m.Errorf("%s is empty or holds the secret:\n%s", where, text)
		}
	}
}

func TestAPasswordStaysSecret(t *testing.T) {
	t.Parallel()
	m, secret := newMachine(t), "s"+rand.Text()
	broker := m.node("broker", "authorization { user: fleet, password: "+secret+" }")
	m.with("NATS_URL=nats://fleet:" + secret + "x@" + broker.address).start("worker").exits(3)
	w := m.with("NATS_URL="+broker.address, "NATS_USER=fleet", "NATS_PASSWORD="+secret).worker("--log-level", "debug")
	broker.kill()
	broker.restart()
	w.says("reconnected")
	m.with("NATS_URL=nats://fleet:"+secret+"@"+broker.address).revealsNo(secret, w, "default")
}

func TestListenAdmitsOnlyTheJoinFile(t *testing.T) {
	t.Parallel()
	address := freeAddress()
	host := newMachine(t).worker("--listen", address, "--log-level", "debug")
	path := host.says(`join_file=(\S+)`)
	var join struct{ Token string }
	must.Succeed(host.machine, json.Unmarshal(must.Get(os.ReadFile(path)), &join))

	guest := newMachine(t)
	must.Succeed(guest, os.WriteFile(guest.path("wrong.json"), []byte(strings.Replace(string(must.Get(os.ReadFile(path))), join.Token, "wrong", 1)), 0o600))
	guest.with("CLFLEET_JOIN=wrong.json").start("worker").exits(3)
	guest.with("NATS_URL=" + address).start("worker").exits(3)
	guest.with("NATS_URL="+address).submit(3, "status")

	guest = guest.with("CLFLEET_JOIN=" + path)
	guest.revealsNo(join.Token, guest.worker("--queue", "guests", "--log-level", "debug"), "guests")
	if strings.Contains(host.output(), join.Token) {
		t.Errorf("the host's log holds the token:\n%s", host.output())
	}
}
