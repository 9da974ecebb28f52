package dashboard

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// home is shared, so that each kernel is compiled once.
var home string

func TestMain(m *testing.M) {
	home = must.Get(os.MkdirTemp("", "dashboard"))
	defer os.RemoveAll(home)
	m.Run()
}

func connect(t testing.TB, cfg broker.Config) *jobs.Client {
	if cfg.Server != "" {
		cfg.Home = home
	}
	c := must.Get(jobs.Connect(t.Context(), jobs.Config(cfg)))
	t.Cleanup(func() { must.Succeed(t, c.Close()) })
	return c
}

const token = "a token; with=anything"

// serve returns the address of a dashboard that runs until the test ends.
func serve(t *testing.T, c *jobs.Client) string {
	l := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	served := make(chan error)
	go func() { served <- Serve(t.Context(), l, c, Access{Token: token}) }()
	t.Cleanup(func() { must.Succeed(t, <-served) })
	return l.Addr().String()
}

func link(address, path string) string {
	return "http://" + address + path + "token=" + url.QueryEscape(token)
}

func startWorker(t *testing.T, c *jobs.Client, cfg worker.Config) *worker.Worker {
	cfg.Device = []string{"cpu"}
	w := must.Get(worker.Start(t.Context(), c, cfg))
	t.Cleanup(func() { must.Succeed(t, w.Drain(t.Context())) })
	return w
}

const kernel = "kernel void f(global long *y, long a) { *y = a; }"

// counting returns a run whose jobs have the values from 1 to n.
func counting(id, name, code string, n int64) jobs.Spec {
	g := must.Get(graph.New(name).Code(code).Param("a", "0").Buffer("y", "long[1]").Steps(graph.Kernel("f(y, a)", "1")).Output("y").Build())
	return jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(n))}, Options: jobs.Options{ID: id}}
}

func status(method, link string) int {
	response, err := http.DefaultClient.Do(must.Get(http.NewRequest(method, link, nil)))
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestOnlyKnownHostsWithTheTokenAreAnswered(t *testing.T) {
	ask := func(a Access, host, target string, cookies ...*http.Cookie) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
		r.Host = host
		for _, cookie := range cookies {
			r.AddCookie(cookie)
		}
		a.guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		return w
	}
	access := Access{Token: "right", Hosts: []string{"fleet.example"}}
	for host, allowed := range map[string]bool{
		"localhost": true, "LOCALHOST:8420": true, "127.0.0.1:8420": true, "[::1]:8420": true, "192.0.2.7": true, "fleet.example:80": true,
		"": false, "other.example:8420": false, "localhost.other.example": false, "127.0.0.1.other.example": false,
	} {
		if code := ask(access, host, "/?token=right").Code; (code == http.StatusOK) != allowed {
			t.Errorf("Host: %s got %d", host, code)
		}
	}
	for target, want := range map[string]int{"/": 403, "/api/fleet": 403, "/main.js": 403, "/?token=": 403, "/?token=righ": 403, "/healthz": 200} {
		if w := ask(access, "localhost", target); w.Code != want || w.Header().Get("Set-Cookie") != "" {
			t.Errorf("%s got %d and %v", target, w.Code, w.Header())
		}
	}
	cookie := must.Get(http.ParseSetCookie(ask(access, "localhost", "/?token=right").Header().Get("Set-Cookie")))
	if ask(access, "localhost", "/api/fleet", cookie).Code != 200 || ask(Access{Token: "new"}, "localhost", "/api/fleet", cookie).Code != 403 {
		t.Error("the cookie does not last exactly as long as its token")
	}
	if ask(Access{}, "localhost", "/?token=").Code != 403 {
		t.Error("an empty token admits")
	}
}

func TestRoutes(t *testing.T) {
	c := connect(t, brokertest.Server(t).Config())
	must.Get(c.Submit(t.Context(), counting("a.b", "sweep", kernel, 1)))
	address := serve(t, c)
	for request, want := range map[string]int{
		"GET /?": 200, "GET /healthz?": 200, "GET /api/run?id=a.b&": 200, "GET /api/results?id=a.b&": 200,
		"GET /api/runs?page=-1&state=asleep&": 200, "GET /api/runs?page=99999999999999999999&": 200,
		"GET /api/run?id=absent&": 404, "GET /api/results?id=*&": 404, "GET /api/run?": 404, "GET /dashboard.go?": 404,
		"GET /api/picture?id=a.b&key=absent&": 404, "GET /api/picture?id=absent&": 404,
		"POST /api/fleet?": 405, "DELETE /api/run?id=a.b&": 405,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := status(method, link(address, path)); got != want {
			t.Errorf("%s got %d, want %d", request, got, want)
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
	run := must.Get(connect(t, server.Config()).Submit(ctx, counting("ended", "sweep", kernel, 5)))
	must.Succeed(t, run.Cancel(ctx))

	c := connect(t, server.Config())
	stored := must.Get(server.Server.Jsz(nil)).Bytes
	p := newPoller(c)
	must.Succeed(t, p.readStore(ctx))
	lists, details := newLists(ctx, p), newDetails(ctx, p)
	firstPage := func() page { return must.Get(lists.page(httptest.NewRequest(http.MethodGet, "/", nil))) }
	if d := must.Get(details.get("ended")); len(firstPage().Runs) != 1 || d.Failures[0].Count != 5 {
		t.Errorf("the run is %+v", d)
	}
	must.Get(newResults(ctx, c).get("ended"))
	if now := must.Get(server.Server.Jsz(nil)).Bytes; now != stored {
		t.Errorf("watching took the store from %d to %d bytes", stored, now)
	}

	time.Sleep(rest(0))
	if n := requests(c, func() {
		must.Succeed(t, p.readStore(ctx))
		p.overview()
		firstPage()
		must.Get(details.get("ended"))
	}); n != 1 {
		t.Errorf("watching an idle store took %d requests", n)
	}

	must.Succeed(t, run.Delete(ctx))
	must.Succeed(t, p.readStore(ctx))
	must.Eventually(t, "the deleted run left the list", func() bool { return len(firstPage().Runs) == 0 })
}

func TestUnfinishedRunsComeFirstAndOneThatEndsStaysInView(t *testing.T) {
	run := func(id string, state jobs.State, created, updated int64) jobs.Status {
		return jobs.Status{Run: id, State: state, Created: time.Unix(created, 0), Updated: time.Unix(updated, 0)}
	}
	old := run("old", jobs.Failed, 1, 8)
	s := store{
		unfinished: []jobs.Status{run("queued", jobs.Queued, 5, 5), run("waiting", jobs.Waiting, 4, 4), run("running", jobs.Running, 3, 9)},
		lately:     []jobs.Status{old},
	}
	var order []string
	for _, s := range arrange(s, []jobs.Status{run("newest", jobs.Succeeded, 9, 9), run("newer", jobs.Succeeded, 7, 7), run("running", jobs.Succeeded, 3, 10), old}) {
		order = append(order, s.Run)
	}
	if got := strings.Join(order, " "); got != "waiting running queued newest old newer" {
		t.Errorf("the order is %s", got)
	}
}

func TestThroughputCountsEveryJobOfAnyNumberOfRuns(t *testing.T) {
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	address := serve(t, c)
	read := func() (o overview, counted int64) {
		response := must.Get(http.Get(link(address, "/api/fleet?"))) //nolint:bodyclose // on the next line
		defer response.Body.Close()
		must.Succeed(t, json.NewDecoder(response.Body).Decode(&o))
		for _, s := range o.Throughput {
			counted += s.Jobs
		}
		return o, counted
	}
	for range 80 {
		must.Get(c.Submit(ctx, counting("", "sweep", kernel, 10)))
	}
	must.Eventually(t, "all were in the backlog", func() bool { o, _ := read(); return o.Unfinished == 80 && o.Backlog == 800 })
	startWorker(t, c, worker.Config{})
	passing := counting("", "sweep", kernel, 7)
	passing.Transient = true
	for _, err := range must.Get(c.Submit(ctx, passing)).Outcomes(ctx) {
		must.Succeed(t, err)
	}
	must.Eventually(t, "807 jobs were counted", func() bool { _, counted := read(); return counted == 807 })
}

func TestSamplesLastAsLongAsTheChart(t *testing.T) {
	var m meter
	start := time.Now()
	end := start.Add(history + 2*time.Second)
	m.sample(start, start.Add(time.Second))
	if m.sample(start.Add(time.Second), end); len(m.until(end)) != 1 {
		t.Errorf("the samples are %v", m.until(end))
	}
}

func TestEachMessageIsShownOnce(t *testing.T) {
	build, crash := jobs.Failure{Code: executor.Build, Message: "log"}, jobs.Failure{Code: executor.Crashed, Message: "log"}
	cancel := jobs.Failure{Code: executor.Cancelled}
	got := group([]*jobs.Outcome{
		{First: 9, Count: 1, Failure: &build},
		{First: 1, Count: 1, Failure: &build},
		{First: 5, Count: 1, Failure: &crash},
		{First: 10, Count: 1e9, Failure: &cancel},
		{First: 0, Count: 1, Failure: &build, Worker: "w"},
	})
	want := []failure{
		{build, 3, [][2]int64{{0, 1}, {9, 9}}, []failedJob{{Worker: "w"}, {Job: 1}, {Job: 9}}},
		{crash, 1, [][2]int64{{5, 5}}, []failedJob{{Job: 5}}},
		{cancel, 1e9, [][2]int64{{10, 1e9 + 9}}, nil},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// BenchmarkList reads a store of 10,000 ended runs: its first page, and all of it for a name that none has.
func BenchmarkList(b *testing.B) {
	c, ctx := connect(b, brokertest.Server(b).Config()), b.Context()
	spec := counting("", "sweep", kernel, 1)
	for range 10_000 {
		must.Succeed(b, must.Get(c.Submit(ctx, spec)).Cancel(ctx))
	}
	for name, target := range map[string]string{"first page": "/", "search": "/?search=no+such+name"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p := newPoller(c)
				must.Succeed(b, p.readStore(ctx))
				must.Get(newLists(ctx, p).page(httptest.NewRequest(http.MethodGet, target, nil)))
			}
		})
	}
}
