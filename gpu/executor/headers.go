package executor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
)

// headerLifetime is far longer than any compile, which may be another process's.
const headerLifetime = 24 * time.Hour

// writeHeaders puts a program's headers on disk and returns the option that
// finds them. The folder is named by its content, since the option is part of the
// compile cache's key.
func writeHeaders(cacheDir string, p graph.Program) (option string, err error) {
	root := filepath.Join(cacheDir, "headers")
	folder := filepath.Join(root, p.Hash)
	if os.Chtimes(folder, time.Time{}, time.Now()) != nil {
		removeStale(root)
		if err := writeFolder(folder, p.Headers); err != nil {
			return "", fmt.Errorf("writing the program's headers: %w", err)
		}
	}
	// Drivers split options at spaces, and some ignore quotes. A child works in the
	// cache folder, so for it the path has only names of ours.
	include := filepath.Join(folder, p.Dir)
	if cwd, err := os.Getwd(); err == nil && cwd == cacheDir {
		include = filepath.Join("headers", p.Hash, p.Dir)
	} else if strings.Contains(include, " ") {
		return "", fmt.Errorf("the compiler cannot find headers under %q: choose a CacheDir without spaces", cacheDir)
	}
	return "-I " + include, nil
}

// writeFolder makes folder appear whole or not at all.
func writeFolder(folder string, headers []graph.Header) error {
	if err := os.MkdirAll(filepath.Dir(folder), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(folder), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for _, h := range headers {
		path := filepath.Join(draft, h.Path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(h.Text), 0o600)); err != nil {
			// The path may be one that the job chose, such as a file inside a file.
			if !strings.HasPrefix(filepath.Base(path), "clfleet-") {
				return &Failure{Code: Build, Scope: ScopeDevice, Message: fmt.Sprintf("the header %s cannot be written: %v", h.Path, err)}
			}
			return err
		}
	}
	if err := os.Rename(draft, folder); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func removeStale(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > headerLifetime {
			_ = os.RemoveAll(filepath.Join(root, entry.Name())) // the next program tries again
		}
	}
}
