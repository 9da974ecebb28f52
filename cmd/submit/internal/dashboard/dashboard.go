// Package dashboard serves one live, read-only page about a fleet.
//
// One poller reads the broker and keeps a snapshot that all browsers share. The
// page is the files in page/, as they are written.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

//go:embed page
var files embed.FS

// policy lets the page load its own files and nothing else. Trusted types make
// the browser refuse to parse a string as markup, should a script ever try.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Serve serves the page on l until ctx ends. It answers requests that are
// addressed to an IP address, to localhost or to one of hosts.
func Serve(ctx context.Context, l net.Listener, client *jobs.Client, hosts ...string) error {
	ctx, stop := context.WithCancel(ctx)
	var duties sync.WaitGroup
	defer duties.Wait()
	defer stop()

	page, err := fs.Sub(files, "page")
	if err != nil {
		return err
	}
	details, err := newDetails(ctx, client)
	if err != nil {
		return err
	}
	fleet := newPoller(client)
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /api/fleet", func(w http.ResponseWriter, _ *http.Request) { reply(w, fleet.snapshot(), nil) })
	mux.HandleFunc("GET /api/run", func(w http.ResponseWriter, r *http.Request) {
		detail, err := details.get(r.FormValue("id"))
		reply(w, detail, err)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { reply(w, "ok", fleet.health()) })

	server := &http.Server{Handler: guard(mux, hosts), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	duties.Go(func() { fleet.run(ctx) })
	duties.Go(func() {
		<-ctx.Done()
		_ = server.Close() // Serve reports a listener that broke
	})
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func reply[T any](w http.ResponseWriter, value T, err error) {
	switch _, invalid := errors.AsType[*jobs.InvalidError](err); {
	case invalid, errors.Is(err, jobs.ErrNotFound), errors.Is(err, jobs.ErrDeleted):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the browser has gone
	}
}

// guard refuses other host names: any web site can point its own name at this
// address, and its scripts could then read the page. It does so on every
// address, because a container's port may be published on its host's loopback.
func guard(next http.Handler, hosts []string) http.Handler {
	hosts = append([]string{"localhost"}, hosts...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")

		host := (&url.URL{Host: r.Host}).Hostname()
		_, err := netip.ParseAddr(host)
		if err != nil && !slices.ContainsFunc(hosts, func(allowed string) bool { return strings.EqualFold(allowed, host) }) {
			http.Error(w, "This host name is not allowed. Use an IP address or localhost, or start the dashboard with --allow-host NAME.",
				http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
