package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/worker"
)

// markup would leave an element of this class behind, were it taken for HTML.
const markup = `<img class=injected src=x onerror=alert(1)></pre><script class=injected>alert(2)</script>&amp;`

type browser struct {
	*testing.T
	tab context.Context
}

func openBrowser(t *testing.T) browser {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if found, err := exec.LookPath(name); err == nil && path == "" && exec.Command(found, "--version").Run() == nil {
			path = found
		}
	}
	if path == "" {
		t.Fatal("Chromium is not on the PATH: `make test` installs it")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 1000), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // it does not start as root with one
	bounded, cancel := context.WithTimeout(context.Background(), 5*patience)
	t.Cleanup(cancel)
	allocator, cancel := chromedp.NewExecAllocator(bounded, options...)
	t.Cleanup(cancel)
	tab, cancel := chromedp.NewContext(allocator)
	t.Cleanup(cancel)
	return browser{t, tab}
}

func (b browser) eval(expression string) string {
	b.Helper()
	text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
	check(b, err)
	return text
}

// sees waits until the element that selector picks shows all of texts.
func (b browser) sees(selector string, texts ...string) {
	b.Helper()
	var shown string
	defer func() {
		if b.Failed() {
			b.Logf("%s shows:\n%s", selector, shown)
		}
	}()
	for _, text := range texts {
		eventually(b.T, fmt.Sprintf("%s showed %q", selector, text), func() bool {
			shown = b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
			return strings.Contains(shown, text)
		})
	}
}

func (b browser) click(selector string) {
	b.Helper()
	check(b, chromedp.Do(b.tab, chromedp.Click(chromedp.CSS(selector))))
}

// withSensors gives a real executor the readings that a CPU device lacks.
type withSensors struct{ worker.Executor }

func (e withSensors) Status(ctx context.Context) (executor.Status, error) {
	s, err := e.Executor.Status(ctx)
	s.Info.Name, s.Sensors.TemperatureC, s.Sensors.PowerW = markup, new(61.0), nil
	s.Sensors.Throttled, s.Sensors.ThrottleReasons = new(true), []string{"power cap"}
	return s, err
}

func TestInBrowser(t *testing.T) {
	server, ctx := brokertest.Server(t), t.Context()
	c := connect(t, server)
	url, b := serve(t, c), openBrowser(t)
	console := chromedp.Console(b.tab)
	check(t, chromedp.Do(b.tab, chromedp.Navigate(url)))
	b.sees("main", "No run is stored", "No worker is connected")

	const good, broken = `#runs tr:has(a[href="#good"])`, `#runs tr:has(a[href="#broken"])`
	must(c.Submit(ctx, sweep("good", markup, kernel, 20_000)))
	must(c.Submit(ctx, sweep("broken", "broken", "#error "+markup+"\n"+kernel, 300)))
	b.sees(good, markup, "0% of 20,000 jobs", `no worker serves the queue "default"`)
	b.sees("#figures", "20.3K", "jobs in 2 runs")

	w := must(worker.Start(ctx, c, worker.Config{Device: []string{"cpu"}, Launch: func(ctx context.Context, device string) (worker.Executor, error) {
		p, err := executor.Start(ctx, device, executor.Config{})
		return withSensors{p}, err
	}}))
	t.Cleanup(func() { check(t, w.Drain(ctx)) })
	b.sees(good, "succeeded", "took")
	b.sees(broken, "300 failed")
	b.sees("#workers", w.ID(), markup, "idle", "% hits", "61 °C\n", "throttled · power cap")
	b.sees("#figures", "jobs in 0 runs")
	if b.eval(`[...document.querySelector("#chart polyline").points].some((p) => p.y < 100)`) != "true" {
		t.Error("the chart is flat")
	}

	b.click(broken + " a")
	b.sees("#detail .failure", string(executor.Build), "jobs 0–299", "job 0 has ", markup)
	b.sees("#detail .waterfall", "FAILED")
	b.click(good + " a")
	b.sees("#detail h2", markup)
	b.sees("#detail .waterfall", "send default", "wait in queue", "process default", "compile", "store")
	if n := b.eval(`document.querySelectorAll(".injected").length`); n != "0" {
		t.Errorf("users' text became %s elements", n)
	}

	b.eval(`getSelection().selectAllChildren(document.querySelector("#workers .name"))`)
	must(c.Submit(ctx, sweep("later", "later", kernel, 1)))
	b.sees(`#runs tr:has(a[href="#later"])`, "succeeded")
	if got := b.eval("getSelection()"); strings.TrimSpace(got) != w.ID() {
		t.Errorf("an update changed the selected text to %q", got)
	}

	// The console would also have any request that the page's policy refused.
	b.eval(`console.log("end")`)
	for message, err := range console {
		if check(t, err); message.Text == "end" {
			break
		}
		t.Errorf("the console says: %s", message)
	}
	if got := b.eval(`(() => { try { document.body.innerHTML = "<b>"; } catch (e) { return e.name; } })()`); got != "TypeError" {
		t.Error("the page's policy lets a script parse markup")
	}

	server.Stop()
	b.sees("#link", "Out of date: the broker is not connected")
	if code := status(http.MethodGet, url+"/healthz"); code != http.StatusServiceUnavailable {
		t.Errorf("without a broker, /healthz gives %d", code)
	}
	server.Start()
	b.sees("#link", "Live")
	check(t, must(c.Run(ctx, "good")).Delete(ctx))
	b.sees("#detail", "run good: not found")
}
