package dashboard

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

func TestInBrowser(t *testing.T) {
	server, ctx := brokertest.Server(t), t.Context()
	c := connect(t, server.Config())
	address := serve(t, c)
	b := openBrowser(t, address)
	console := chromedp.Console(b.tab)
	b.sees("main", "No run is stored", "No worker is connected")
	b.is("location.search", "")

	must.Get(c.Submit(ctx, counting("good", markup, kernel, 20_000)))
	must.Get(c.Submit(ctx, counting("broken", "broken", "#error "+markup+"\n"+kernel, 300)))
	b.sees(row("good"), markup, "queued", "0% of 20,000 jobs", `no worker serves the queue "default"`)
	b.sees("#figures", "20.3K", "jobs in 2 runs")

	w := startWorker(t, c, worker.Config{})
	b.sees(row("good"), "succeeded", "took")
	b.sees(row("broken"), "300 failed")
	b.sees("#workers", w.ID(), "idle", "% hits", "refused jobs of broken")
	b.sees("#figures", "jobs in 0 runs")
	b.is(`[...document.querySelector("#chart polyline").points].some((p) => p.y < 100)`, "true")

	b.open("broken")
	b.sees("#detail .failure", string(executor.Build), "300 jobs", "job 299\ta=300", markup)
	b.sees("#waterfall", "FAILED")
	b.open("good")
	b.sees("#detail h2", markup)
	b.sees("#waterfall", "Batches are sampled", "In all", "send default", "wait in queue", "process default", "jobs 0-19999", "compile", "store")
	b.is(howMany(".injected"), "0")

	b.eval(`getSelection().selectAllChildren(document.querySelector("#workers .name"))`)
	must.Get(c.Submit(ctx, counting("later", "later", kernel, 1)))
	b.sees(row("later"), "succeeded")
	b.is("getSelection().toString().trim()", w.ID())

	// The console would also have any request that the page's policy refused.
	b.eval(`console.log("end")`)
	for message, err := range console {
		if must.Succeed(t, err); message.Text == "end" {
			break
		}
		t.Errorf("the console says: %s", message)
	}
	b.is(`(() => { try { document.body.innerHTML = "<b>"; } catch (e) { return e.name; } })()`, "TypeError")

	server.Stop()
	b.sees("#link", "Out of date since ", "the broker is not connected")
	if code := status(http.MethodGet, "http://"+address+"/healthz"); code != http.StatusServiceUnavailable {
		t.Errorf("without a broker, /healthz gives %d", code)
	}
	server.Start()
	b.sees("#link", "Live")
	must.Succeed(t, must.Get(c.Run(ctx, "good")).Delete(ctx))
	b.sees("#detail", "run good: not found")
}

func TestAFrozenBrokerOrDashboardIsSaidAndTheDataKept(t *testing.T) {
	t.Parallel()
	server := brokertest.Server(t)
	cfg, toBroker := server.Config(), newRelay(t, server.Server.Addr().String())
	c := connect(t, cfg)
	cfg.Server = toBroker.address
	toDashboard := newRelay(t, serve(t, connect(t, cfg)))
	w := startWorker(t, c, worker.Config{})
	must.Get(c.Submit(t.Context(), counting("kept", "sweep", kernel, 100)))
	b := openBrowser(t, toDashboard.address)
	b.open("kept")
	b.sees("#detail", "succeeded", "store")

	for cause, frozen := range map[string]*relay{"the broker does not answer": toBroker, "submit dashboard does not answer": toDashboard} {
		b.sees("body", "Live", "idle")
		func() {
			frozen.stopped.Lock()
			defer frozen.stopped.Unlock()
			b.sees("#link", "Out of date since ", cause)
			b.sees("main", w.ID(), "idle", "100 jobs", "process default")
			b.eval("scrollTo(0, 1e6)")
			b.is(`scrollY > 0 && document.getElementById("link").getBoundingClientRect().top >= 0`, "true")
		}()
	}
	b.sees("#link", "Live")
}

func TestAnyRunCanBeFoundAndOpenedFromTheKeyboard(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	oldest := must.Get(c.Submit(ctx, counting("oldest", "Needle", kernel, 1)))
	for i := range 120 {
		must.Succeed(t, must.Get(c.Submit(ctx, counting(fmt.Sprint("hay-", i), "hay", kernel, 1))).Cancel(ctx))
	}
	b := openBrowser(t, serve(t, c))
	b.sees(row("oldest"), "queued")
	must.Succeed(t, oldest.Cancel(ctx))
	b.sees("#runs tbody tr", "oldest", "cancelled")

	const firstRowInView = `(({ top, bottom }) => top > 50 && bottom < innerHeight)(document.querySelector("#runs tbody tr").getBoundingClientRect())`
	for _, shown := range []string{"1 to 25", "26 to 50", "51 to 75", "76 to 100"} {
		b.sees("#pages", shown)
		b.is(firstRowInView, "true")
		b.eval("scrollTo(0, 1e6)")
		b.is(firstRowInView, "false")
		b.click("#next")
	}
	b.sees("main", "101 to 121", "hay-0")
	b.is(`document.activeElement.id + " " + document.activeElement.ariaDisabled`, "next true")

	// Clicks that come faster than pages stop at the last one.
	b.click("#previous")
	b.sees("#pages", "76 to 100")
	b.eval(`[1, 2, 3].forEach(() => document.getElementById("next").click())`)
	b.sees("#pages", "101 to 121")
	b.is("location.search", "?page=4")

	choose := func(id, value, event string) {
		b.eval(fmt.Sprintf("(e => { e.value = %q; e.dispatchEvent(new Event(%q)); })(document.getElementById(%q))", value, event, id))
	}
	const ids = `[...document.querySelectorAll("#runs a .id")].map((id) => id.innerText)`
	choose("search", "neeD", "input")
	b.is(ids, "oldest")
	choose("search", "y-10", "input")
	b.is(ids+".length", "11")
	choose("search", "hay", "input")
	choose("state", "cancelled", "change")
	b.sees("#pages", "1 to 25")
	b.click("#next")
	b.open("hay-90")
	must.Succeed(t, chromedp.Do(b.tab, chromedp.Reload()))
	b.sees("main", "Runs 26 to 50", "hay-90")
	b.is(`[document.getElementById("search").value, document.getElementById("state").value, location.hash]`, "hay,cancelled,#hay-90")
	b.click(".close")
	choose("state", "queued", "change")
	b.sees("#runs", "No run matches")

	choose("search", "", "input")
	must.Get(c.Submit(ctx, counting("wanted", "chosen", kernel, 1)))
	b.is(ids, "wanted")
	must.Succeed(t, chromedp.Do(b.tab, chromedp.Focus(chromedp.CSS("#state")), chromedp.KeyEvent(kb.Tab)))
	must.Get(c.Submit(ctx, counting("newcomer", "other", kernel, 1)))
	b.is(ids, "newcomer,wanted")
	must.Succeed(t, chromedp.Do(b.tab, chromedp.KeyEvent(kb.Enter)))
	b.is("document.title", "chosen wanted: queued · clfleet")
	b.is("document.activeElement.id", "detail")
	must.Succeed(t, chromedp.Do(b.tab, chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Enter)))
	b.is("document.title + document.activeElement.text", "clfleetchosenwanted")
}

func TestARunsPageHasWhatItMadeAndWhatFailedOnAPhoneToo(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	startWorker(t, c, worker.Config{})
	g := must.Get(graph.New(strings.Repeat("a long name ", 6)).Code(`
kernel void spin(global int *n) { *n += 1; }
kernel void paint(global uchar *rgb, global float *field, global int *y, long a) {
	int i = get_global_id(0);
	rgb[3 * i] = 200, rgb[3 * i + 1] = 100, rgb[3 * i + 2] = 50;
	field[i] = i;
	y[a % 10 == 0 ? 1 : 0] = a;
}`).Param("a", "").Param("side", "4").
		Buffer("rgb", "uchar[side, side, 3]").Buffer("field", "float[side, side]").Buffer("y", "int[1]").Buffer("n", "int[1]").
		Steps(graph.For("i in range(300)", graph.Kernel("spin(n)", "1")), graph.Kernel("paint(rgb, field, y, a)", "side * side")).
		Output("rgb.png", "field", "total = sum(y)", "passes = max(n)").Build())
	id := strings.Repeat("long-id.", 8)
	must.Get(c.Submit(ctx, jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(30))}, Options: jobs.Options{ID: id, Profile: true}}))
	b := openBrowser(t, serve(t, c))
	b.open(id)
	b.sees("#summary", "a=1 to 30 (30 values)", "side=4", "out_of_bounds 3 jobs", "job 9\ta=10", "job 19\ta=20", "job 29\ta=30")
	b.sees("#results", "rgb.png uchar[4, 4, 3]", "job 0 a=1", "float[4, 4], from 0 to 15", "total.npy long[1] of 27 jobs\n405", "passes.npy int[1] of 27 jobs\n300",
		"Profile", "% of the time", "spin\t", "paint\t")
	b.sees("#waterfall", "FAILED: ", "paint", "spin (")
	b.is(`[...document.querySelectorAll("#results figure > button img")].map((img) => img.naturalWidth).join("")`, "44444444")

	unserved := counting("unserved", "sweep", kernel, 1)
	unserved.Queue = strings.Repeat("q", 60)
	must.Get(c.Submit(ctx, unserved))
	b.sees(row("unserved"), "no worker serves")
	b.sees("#workers", "% hits")
	const headings = `[...document.querySelectorAll("#workers td .bar")].map((bar) => bar.previousSibling).filter((e) => e.checkVisibility()).map((e) => e.innerText)`
	b.is(headings, "")
	b.fitsAPhone()
	b.is(headings, "Command queues,Jobs' memory")
}
