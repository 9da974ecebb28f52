package dashboard

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/clfleet/clfleet/internal/must"
)

// markup would leave an element of this class behind, were it taken for HTML.
const markup = `<img class=injected src=x onerror=alert(1)></pre><script class=injected>alert(2)</script>&amp;`

type browser struct {
	*testing.T
	tab context.Context
}

// openBrowser follows the link of the dashboard at an address.
func openBrowser(t *testing.T, address string) browser {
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
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 1000), chromedp.WSURLReadTimeout(must.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // it does not start as root with one
	bounded, cancel := context.WithTimeout(context.Background(), 3*must.Patience)
	t.Cleanup(cancel)
	allocator, cancel := chromedp.NewExecAllocator(bounded, options...)
	t.Cleanup(cancel)
	tab, cancel := chromedp.NewContext(allocator)
	t.Cleanup(cancel)
	must.Succeed(t, chromedp.Do(tab, chromedp.Navigate(link(address, "/?"))))
	return browser{t, tab}
}

func (b browser) eval(expression string) string {
	b.Helper()
	text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
	must.Succeed(b, err)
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
		must.Eventually(b.T, fmt.Sprintf("%s showed %q", selector, text), func() bool {
			shown = b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
			return strings.Contains(shown, text)
		})
	}
}

func (b browser) click(selector string) {
	b.Helper()
	must.Succeed(b, chromedp.Do(b.tab, chromedp.Click(chromedp.CSS(selector))))
}

// is waits until an expression has a value.
func (b browser) is(expression, want string) {
	b.Helper()
	var got string
	defer func() {
		if got != want {
			b.Logf("it is %s", got)
		}
	}()
	must.Eventually(b.T, expression+" was "+want, func() bool {
		got = b.eval(expression)
		return got == want
	})
}

func (b browser) open(run string) {
	b.Helper()
	b.sees(row(run), run)
	b.click(row(run) + " .name")
}

// fitsAPhone makes the window narrow. Only tables of values may then scroll sideways.
func (b browser) fitsAPhone() {
	b.Helper()
	must.Succeed(b, chromedp.Do(b.tab, chromedp.EmulateViewport(360, 740)))
	b.is(`[...document.querySelectorAll("body :not(svg *, .values *)")]
		.filter((e) => e.getBoundingClientRect().right > 360 || !e.matches(".values") && e.clientWidth && e.scrollWidth > e.clientWidth + 1)
		.map((e) => e.outerHTML.slice(0, 80))`, "")
}

// row is the selector of a run in the list.
func row(run string) string { return fmt.Sprintf(`#runs tr[data-key=%q]`, run) }

func howMany(selector string) string {
	return fmt.Sprintf("document.querySelectorAll(%q).length", selector)
}

// A relay passes on connections, and can stand still as a stopped process does.
type relay struct {
	address string
	stopped sync.RWMutex
}

func newRelay(t *testing.T, to string) *relay {
	l := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = l.Close() })
	r := &relay{address: l.Addr().String()}
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			if far, err := net.Dial("tcp", to); err == nil {
				go r.pass(near, far)
				go r.pass(far, near)
			}
		}
	}()
	return r
}

func (r *relay) pass(from, to net.Conn) {
	defer to.Close()
	data := make([]byte, 32<<10)
	for n, err := from.Read(data); err == nil; n, err = from.Read(data) {
		r.stopped.RLock()
		_, _ = to.Write(data[:n])
		r.stopped.RUnlock()
	}
}
