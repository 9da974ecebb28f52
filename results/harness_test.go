package results

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
	"github.com/clfleet/clfleet/worker"
)

// home is shared, so that each program of these tests is compiled once.
var home string

func TestMain(m *testing.M) {
	home = must.Get(os.MkdirTemp("", "results"))
	code := m.Run()
	_ = os.RemoveAll(home)
	os.Exit(code)
}

// newFleet returns a client of a broker of its own, with a worker that opens the files of runs in place.
func newFleet(t testing.TB) *jobs.Client {
	return withWorker(t, must.Get(jobs.Connect(t.Context(), jobs.Config{Server: brokertest.Server(t).URL, Home: home})))
}

func withWorker(t testing.TB, client *jobs.Client) *jobs.Client {
	w := must.Get(worker.StartAssistant(context.WithoutCancel(t.Context()), client, worker.Config{}))
	t.Cleanup(func() {
		_ = w.Drain(t.Context())
		_ = client.Close()
	})
	return client
}

// specIn reads job.yaml in a folder, and the words of a command line as they would be typed there.
func specIn(dir, line string) jobs.Spec {
	var all []sweep.Assignment
	var mode sweep.Mode
	for word := range strings.FieldsSeq(line) {
		if next, isFlag := map[string]sweep.Mode{"--each": sweep.Each, "--grid": sweep.Grid, "--rows": sweep.Rows}[word]; isFlag {
			mode = next
		} else {
			all, mode = append(all, sweep.Assignment{Mode: mode, Text: word}), sweep.Set
		}
	}
	return must.Get(sweep.ParseIn(dir, must.Get(graph.Compile(must.Get(jobfile.LoadIn(dir, "job.yaml")))), all)).Spec
}

// archived is the modification time of every file that put writes, as if all came from one archive.
var archived = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func put(path, content string) {
	must.Do(os.MkdirAll(filepath.Dir(path), 0o700))
	// A kernel's clock for files may tick only every few milliseconds.
	if info, err := os.Stat(path); err == nil {
		time.Sleep(time.Until(time.Unix(0, disk.VersionOf(info).Changed).Add(20 * time.Millisecond)))
	}
	must.Do(os.WriteFile(path, []byte(content), 0o600))
	must.Do(os.Chtimes(path, archived, archived))
}

func npy[T graph.Element](data []T, shape ...int) string {
	a := graph.ArrayOf(data, shape...)
	return string(arrayfile.Header(a, "")) + string(a.Data)
}

// walk maps each file beneath a folder to something about it.
func walk[T any](dir string, of func(path string) T) map[string]T {
	files := map[string]T{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[name] = of(filepath.Join(dir, name))
		}
		return nil
	})
	return files
}

// contents maps each file that a user sees to what it holds.
func contents(dir string) map[string]string {
	files := walk(dir, func(path string) string { return string(must.Get(os.ReadFile(path))) })
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, disk.StateFolder) })
	return files
}

func versions(dir string) map[string]disk.Version {
	return walk(dir, func(path string) disk.Version { return disk.VersionOf(must.Get(os.Lstat(path))) })
}

func wantFiles(t testing.TB, dir string, want map[string]string) {
	t.Helper()
	if got := contents(dir); !maps.Equal(got, want) {
		t.Errorf("got the files %q\nwant %q", got, want)
	}
}

// copyFolder does what cp -r does.
func copyFolder(from, to string) {
	for name, content := range walk(from, func(path string) []byte { return must.Get(os.ReadFile(path)) }) {
		must.Do(os.MkdirAll(filepath.Dir(filepath.Join(to, name)), 0o700))
		must.Do(os.WriteFile(filepath.Join(to, name), bytes.Clone(content), 0o600))
	}
}
