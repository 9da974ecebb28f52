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
	"sync"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

//go:embed page
var files embed.FS

// Serve serves the page on l, to those whom access admits, until ctx ends.
func Serve(ctx context.Context, l net.Listener, client *jobs.Client, access Access) error {
	ctx, stop := context.WithCancel(ctx)
	var duties sync.WaitGroup
	defer duties.Wait()
	defer stop()

	page, err := fs.Sub(files, "page")
	if err != nil {
		return err
	}
	fleet := newPoller(client)
	lists, details, results := newLists(ctx, fleet), newDetails(ctx, fleet), newResults(ctx, client)
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /api/fleet", api(func(*http.Request) (overview, error) { return fleet.overview(), nil }))
	mux.Handle("GET /api/runs", api(lists.page))
	mux.Handle("GET /api/run", api(func(r *http.Request) (detail, error) { return details.get(r.FormValue("id")) }))
	mux.Handle("GET /api/results", api(func(r *http.Request) (made, error) { return madeBy(r.FormValue("id"), details, results) }))
	mux.Handle("GET /api/picture", pictures(results))
	mux.Handle("GET "+healthPath, api(func(*http.Request) (string, error) { return "ok", fleet.health() }))

	server := &http.Server{Handler: access.guard(mux), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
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

// pictures serves those that a run's results name. They come apart, so that the page fetches each only when it changes.
func pictures(results *cache[string, made]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		m, _ := results.get(r.FormValue("id")) // the page hears of an error with the results
		png := m.picture(r.FormValue("key"))
		if png == nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "image/png")
		_, _ = w.Write(png) // the browser has gone
	}
}

// api answers with a value as JSON, or with an error as text.
func api[T any](read func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := read(r)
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
}
