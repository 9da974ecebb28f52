package executor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestHeadersAreWrittenOnceAndStaleOnesRemoved(t *testing.T) {
	cache := t.TempDir()
	write := func(hash, text string) (path string) {
		option, err := writeHeaders(cache, graph.Program{Hash: hash, Dir: "d", Headers: []graph.Header{{Path: "d/a.h", Text: text}}})
		must.Succeed(t, err)
		return filepath.Join(strings.TrimPrefix(option, "-I "), "a.h")
	}
	old, used := write("old", "1"), write("used", "2")
	for _, hash := range []string{"old", "used"} {
		must.Succeed(t, os.Chtimes(filepath.Join(cache, "headers", hash), time.Time{}, time.Now().Add(-2*headerLifetime)))
	}
	write("used", "not written again")
	for path, want := range map[string]string{write("new", "3"): "3", used: "2", old: ""} {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s has %q, want %q", path, got, want)
		}
	}
	if err := writeFolder(filepath.Join(cache, "headers", "new"), []graph.Header{{Path: "a.h"}}); err != nil {
		t.Errorf("a folder that another process has written meanwhile gives %v", err)
	}
}

func TestOnlyAHeaderThatTheJobNamedIsItsFault(t *testing.T) {
	for name, itsFault := range map[string]bool{"b.h": true, "clfleet-header-0.h": false} {
		_, err := writeHeaders(t.TempDir(), graph.Program{Hash: "h", Headers: []graph.Header{{Path: "a.h"}, {Path: "a.h/" + name}}})
		if err == nil || errors.As(err, new(*Failure)) != itsFault {
			t.Errorf("%s inside a file gives %v", name, err)
		}
	}
	if _, err := writeHeaders(filepath.Join(t.TempDir(), "a b"), graph.Program{Hash: "h"}); err == nil || !strings.Contains(err.Error(), "without spaces") {
		t.Errorf("a cache folder with a space gives %v", err)
	}
}
