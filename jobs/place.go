package jobs

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/disk"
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
	// InPlaceIfReached is InPlaceIfLarge from 16 MiB on.
	InPlaceIfReached
)

// Applies reports whether a run of so many bytes is to work in place, if its workers can.
func (p Placement) Applies(bytes int64) bool {
	return p == InPlace || p == InPlaceIfLarge && bytes > threshold.InPlaceRunBytes || p == InPlaceIfReached && bytes > threshold.InPlaceCallBytes
}

// place returns a checked layout as it is to be stored: in place with resolved paths, or else to be copied.
func (c *Client) place(ctx context.Context, l *layout, o Options) (*layout, error) {
	if o.Transient {
		c.lend(l)
	}
	copied := sync.OnceValues(func() (*layout, error) { return l.mapped(false) })
	if !o.Placement.Applies(l.size + l.root.OutputBytes) {
		// The chunks under a thin slice may be far larger than it is.
		if own, err := copied(); err != nil || !o.Placement.Applies(own.size+l.root.OutputBytes) {
			return own, err
		}
	}
	placed, err := l.mapped(true)
	if err != nil {
		return nil, err
	}
	resolved, paths, err := placed.resolveParts()
	if err != nil {
		return nil, &InvalidError{err}
	}
	var folder string
	if o.Folder != "" {
		if folder, err = disk.RealPath(o.Folder); err != nil {
			return nil, &InvalidError{err}
		}
		paths = append(paths, filepath.Join(folder, disk.StateFolder))
	}
	if o.Placement != InPlace {
		reached, err := c.allReach(ctx, l.root.Queue, paths)
		if err != nil {
			return nil, err
		}
		if !reached {
			return copied()
		}
	}
	placed.parts, placed.inPlace, placed.root.Place.Folder = resolved, true, folder
	if wait := timeToSettle(resolved, o); wait > 0 {
		if err := broker.Sleep(ctx, wait); err != nil {
			return nil, err
		}
		if placed.parts, _, err = placed.resolveParts(); err != nil {
			return nil, &InvalidError{err}
		}
	}
	return placed, nil
}

// resolveParts returns the parts of each column with resolved paths and whole versions, and those paths.
func (l *layout) resolveParts() (all [][]Part, paths []string, err error) {
	known, mounts := disk.RealPaths{}, disk.Mounts{}
	for _, parts := range l.parts {
		parts = slices.Clone(parts)
		for i := range parts {
			p := &parts[i]
			if p.Path == "" {
				continue
			}
			if err := p.resolve(known); err != nil {
				return nil, nil, err
			}
			p.mount = mounts.Of(filepath.Dir(p.Path)).ID
			paths = append(paths, p.Path)
		}
		all = append(all, parts)
	}
	return all, paths, nil
}

// resolve gives a part its real path, and completes its version if the file still has that. If not, its jobs find out.
func (p *Part) resolve(known disk.RealPaths) error {
	now := time.Now()
	info, statErr := os.Lstat(p.Path)
	realPath := known.OfRegular
	if statErr == nil && info.Mode()&os.ModeSymlink != 0 {
		realPath = disk.RealPath
		info, statErr = os.Stat(p.Path)
	}
	if statErr == nil {
		v := disk.VersionOf(info)
		if p.Changed == 0 {
			p.Changed, p.Inode = v.Changed, v.Inode
		}
		unchanged := v.Size == p.FileSize && v.Modified == p.Modified && v.Changed == p.Changed
		p.settled = unchanged && now.Sub(time.Unix(0, p.Changed)) >= disk.SettleTime
	}
	path, err := realPath(p.Path)
	p.Path = path
	return err
}

// timeToSettle is how long a run must wait for files that were just written. Where their times are whole seconds,
// nobody would see a write until then. A worker that has only such times of them needs the submitter, unless that waits.
func timeToSettle(all [][]Part, o Options) (wait time.Duration) {
	for _, parts := range all {
		for _, p := range parts {
			if p.Path != "" && !p.settled && (o.Detached || disk.Version{Modified: p.Modified, Changed: p.Changed}.Coarse()) {
				wait = max(wait, time.Until(time.Unix(0, p.Changed).Add(disk.SettleTime)))
			}
		}
	}
	return min(wait, disk.SettleTime) // the file server's clock may be ahead
}

// allReach reports whether every worker of a queue has all of some paths among its shares.
func (c *Client) allReach(ctx context.Context, queue string, paths []string) (bool, error) {
	// One that asks Slurm for workers has no device, and stands for those to come: they get its shares.
	slurm := c.askSlurm(ctx, queue) != ""
	workers, err := c.knownWorkers(ctx)
	workers = slices.DeleteFunc(workers, func(w WorkerInfo) bool {
		return w.Draining || len(w.Devices) == 0 && !slurm || !slices.Contains(w.Queues, queue) || w.Assists
	})
	if err != nil || len(workers) == 0 { // then only this machine's devices are sure to come
		return c.Embedded() && queue == DefaultQueue && !slurm, err
	}
	for _, w := range workers {
		access := files.Access{Shares: w.Shares}
		if slices.ContainsFunc(paths, func(path string) bool { return !access.Covers(path) }) {
			return false, nil
		}
	}
	return true, nil
}

// InPlace reports whether any of the run's inputs or results are in the user's own files.
func (r *Run) InPlace() bool { return r.stored.InPlace() }
