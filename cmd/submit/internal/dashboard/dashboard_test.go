package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/jobs"
)

const patience = 2 * time.Minute

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, server *brokertest.Node) *jobs.Client {
	c := must(jobs.Connect(t.Context(), jobs.Config(server.Config())))
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// serve returns the address of a dashboard that runs until the test ends.
func serve(t *testing.T, c *jobs.Client) string {
	l := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	served := make(chan error)
	go func() { served <- Serve(t.Context(), l, c) }()
	t.Cleanup(func() { check(t, <-served) })
	return "http://" + l.Addr().String()
}

const kernel = "kernel void f(global long *y, long a) { *y = a; }"

func sweep(id, name, code string, n int64) jobs.Spec {
	g := must(graph.New(name).Code(code).Param("a", "0").Buffer("y", "long[1]").Steps(graph.Kernel("f(y, a)", "1")).Output("y").Build())
	return jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(n))}, Options: jobs.Options{ID: id}}
}

func status(method, url string) int {
	response, err := http.DefaultClient.Do(must(http.NewRequest(method, url, nil)))
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestOnlyKnownHostNamesAreAnswered(t *testing.T) {
	guarded := guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), []string{"fleet.example"})
	for host, allowed := range map[string]bool{
		"localhost": true, "LOCALHOST:8420": true, "127.0.0.1:8420": true, "[::1]:8420": true, "192.0.2.7": true, "fleet.example:80": true,
		"": false, "other.example:8420": false, "localhost.other.example": false, "127.0.0.1.other.example": false,
	} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Host = host
		if guarded.ServeHTTP(w, r); (w.Code == http.StatusOK) != allowed {
			t.Errorf("Host: %s got %d", host, w.Code)
		}
	}
}

func TestRoutes(t *testing.T) {
	c := connect(t, brokertest.Server(t))
	must(c.Submit(t.Context(), sweep("a.b", "sweep", kernel, 1)))
	url := serve(t, c)
	for request, want := range map[string]int{
		"GET /": 200, "GET /healthz": 200, "GET /api/run?id=a.b": 200,
		"GET /api/run?id=absent": 404, "GET /api/run?id=*": 404, "GET /api/run": 404, "GET /dashboard.go": 404,
		"POST /api/fleet": 405, "DELETE /api/run?id=a.b": 405,
	} {
		if method, path, _ := strings.Cut(request, " "); status(method, url+path) != want {
			t.Errorf("%s got %d, want %d", request, status(method, url+path), want)
		}
	}
}

// requests counts what use sends to the broker.
func requests(c *jobs.Client, use func()) uint64 {
	before := c.Conn().NATS.Stats().OutMsgs
	use()
	return c.Conn().NATS.Stats().OutMsgs - before
}

func TestWatchingIsCheap(t *testing.T) {
	server, ctx := brokertest.Server(t), t.Context()
	t.Setenv("OTEL_SDK_DISABLED", "true") // spans would reach the store at a time of their own
	run := must(connect(t, server).Submit(ctx, sweep("ended", "sweep", kernel, 5)))
	check(t, run.Cancel(ctx))
	for _, err := range run.Outcomes(ctx) {
		check(t, err)
	}

	c := connect(t, server)
	p := newPoller(c)
	check(t, p.readRuns(ctx))
	if n := requests(c, func() { check(t, p.readRuns(ctx)) }); n != 1 {
		t.Errorf("polling an idle store took %d requests", n)
	}
	if n := requests(c, func() { must(json.Marshal(p.snapshot())) }); n != 0 {
		t.Errorf("a browser's poll took %d requests", n)
	}

	d := must(newDetails(ctx, c))
	first := must(d.get("ended"))
	e, _ := d.entries.Get("ended")
	e.expires = e.expires.Add(time.Hour) // however slow this machine is
	if n := requests(c, func() { must(d.get("ended")) }); n != 0 || first.Failures[0].Count != 5 {
		t.Errorf("a second browser's view of %+v took %d requests", first, n)
	}

	check(t, run.Delete(ctx))
	if check(t, p.readRuns(ctx)); len(p.snapshot().Runs) != 0 {
		t.Error("a deleted run is still listed")
	}
}

func TestUnfinishedRunsComeFirst(t *testing.T) {
	run := func(id string, state jobs.State, created int64) jobs.Status {
		return jobs.Status{Run: id, State: state, Jobs: 10, Done: 4, Created: time.Unix(created, 0)}
	}
	var f fleet
	f.list(
		[]jobs.Status{run("queued", jobs.Queued, 3), run("old", jobs.Running, 1), run("young", jobs.Running, 2), run("ending", jobs.Running, 4)},
		[]jobs.Status{run("ending", jobs.Failed, 4), run("queued", jobs.Queued, 3)},
	)
	var order []string
	for _, s := range f.Runs {
		order = append(order, s.Run)
	}
	if got := fmt.Sprint(order, f.Unfinished, f.Backlog); got != "[young old queued ending] 3 18" {
		t.Errorf("the order, unfinished runs and backlog are %s", got)
	}
}

func TestMeterCountsEachJobOnce(t *testing.T) {
	run := func(id string, created, done int64) jobs.Status {
		return jobs.Status{Run: id, Created: time.Unix(created, 0), Done: done}
	}
	var m meter
	now := time.Now()
	m.record(now, []jobs.Status{run("a", 10, 500)})
	for _, step := range []struct {
		what string
		runs []jobs.Status
		want int64
	}{
		{"progress", []jobs.Status{run("a", 10, 530)}, 30},
		{"a run that began and ended between two polls", []jobs.Status{run("a", 10, 530), run("b", 11, 7)}, 7},
		{"an old run that comes into the list", []jobs.Status{run("a", 10, 530), run("old", 2, 900)}, 0},
		{"an id that is used again", []jobs.Status{run("a", 12, 20)}, 20},
	} {
		now = now.Add(2 * time.Second)
		samples := m.record(now, step.runs)
		if got := samples[len(samples)-1]; got != (sample{now.UnixMilli(), 2, step.want}) {
			t.Errorf("%s gave %+v, want %d jobs", step.what, got, step.want)
		}
	}
	if samples := m.record(now.Add(history+time.Second), nil); len(samples) != 1 {
		t.Errorf("%d samples outlived the chart", len(samples)-1)
	}
}

func TestEachMessageIsShownOnce(t *testing.T) {
	build, crash := jobs.Failure{Code: executor.Build, Message: "log"}, jobs.Failure{Code: executor.Crashed, Message: "log"}
	got := group([]*jobs.Outcome{
		{First: 9, Count: 1, Failure: &build},
		{First: 2, Count: 3, Failure: &build},
		{First: 5, Count: 1, Failure: &crash},
		{First: 0, Count: 2, Failure: &build, Worker: "w"},
	})
	want := []failure{{build, 6, [][2]int64{{0, 4}, {9, 9}}, "w", "", ""}, {crash, 1, [][2]int64{{5, 5}}, "", "", ""}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// BenchmarkPoll reads a store of 10,000 ended runs as if it had just changed.
func BenchmarkPoll(b *testing.B) {
	c, ctx := connect(b, brokertest.Server(b)), b.Context()
	spec := sweep("", "sweep", kernel, 1)
	for range 10_000 {
		run := must(c.Submit(ctx, spec))
		check(b, run.Cancel(ctx))
		must(run.Status(ctx))
	}
	p := newPoller(c)
	for b.Loop() {
		p.listed = time.Time{}
		check(b, p.readRuns(ctx))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for ; !holds(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("it never happened that %s", what)
		}
	}
}
