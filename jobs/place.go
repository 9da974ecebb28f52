package jobs

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Placement says whether a run owns copies of its files, or uses them where they lie.
type Placement int

const (
	// Copy makes the run independent of its files as soon as it is stored.
	Copy Placement = iota
	// InPlace leaves inputs in their files, and puts large results in Options.Folder.
	// A job whose file changes or goes fails as input_changed.
	InPlace
	// InPlaceIfLarge is InPlace when inputs and results pass 1 GiB, and every worker of
	// the queue can reach the files. It is for a program that waits, with worker.Assist.
	InPlaceIfLarge
)

// resolver gives paths as any process would open them: absolute, and without links.
type resolver map[string]string // by folder

func (r resolver) resolve(path string) (string, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink != 0 {
		return realPath(path)
	}
	folder, name := filepath.Split(path)
	if _, known := r[folder]; !known {
		resolved, err := realPath(folder + ".")
		if err != nil {
			return "", err
		}
		r[folder] = resolved
	}
	return filepath.Join(r[folder], name), nil
}

// realPath allows for last elements that do not exist yet.
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if parent := filepath.Dir(path); os.IsNotExist(err) && parent != path {
		resolved, err = realPath(parent)
		return filepath.Join(resolved, filepath.Base(path)), err
	}
	if err != nil || filepath.IsAbs(resolved) {
		return resolved, err
	}
	// A path that starts with .. is taken from where the working folder truly is.
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	return filepath.Join(here, resolved), err
}

// place decides whether a checked run works in place, and if so resolves its paths.
func (c *Client) place(ctx context.Context, l *layout, o Options) error {
	if o.Transient {
		c.memories.lend(l)
	}
	if o.Placement == Copy || o.Placement == InPlaceIfLarge && l.size+l.root.OutputBytes <= threshold.InPlaceRunBytes {
		return nil
	}
	resolved, paths, err := l.resolveParts()
	var folder string
	if err == nil && o.Folder != "" {
		folder, err = realPath(o.Folder)
		paths = append(paths, filepath.Join(folder, files.StateFolder))
	}
	if err != nil {
		return &InvalidError{err}
	}
	if o.Placement == InPlaceIfLarge {
		if reached, err := c.allReach(ctx, l.root.Queue, paths); err != nil || !reached {
			return err
		}
	}
	l.parts, l.inPlace, l.root.Place.Folder = resolved, true, folder
	return nil
}

// resolveParts returns the parts of each column with resolved paths, and those paths.
func (l *layout) resolveParts() (all [][]Part, paths []string, err error) {
	known := resolver{}
	for _, parts := range l.parts {
		parts = slices.Clone(parts)
		for i, p := range parts {
			if p.Path == "" {
				continue
			}
			parts[i].Path, err = known.resolve(p.Path)
			if err != nil {
				return nil, nil, err
			}
			paths = append(paths, parts[i].Path)
		}
		all = append(all, parts)
	}
	return all, paths, nil
}

// allReach reports whether every worker of a queue has all of some paths among its shares.
func (c *Client) allReach(ctx context.Context, queue string, paths []string) (bool, error) {
	workers, err := c.Workers(ctx)
	workers = slices.DeleteFunc(workers, func(w WorkerInfo) bool {
		return w.Draining || len(w.Devices) == 0 || !slices.Contains(w.Queues, queue) || w.Assists
	})
	if err != nil || len(workers) == 0 { // then only this machine's devices are sure to come
		return c.Embedded() && queue == DefaultQueue, err
	}
	for _, w := range workers {
		reach := files.Access{Shares: w.Shares}
		if slices.ContainsFunc(paths, func(path string) bool { return !reach.Covers(path) }) {
			return false, nil
		}
	}
	return true, nil
}

// InPlace reports whether any of the run's inputs or results are in the user's own files.
func (r *Run) InPlace() bool { return r.stored.InPlace() }
