package results

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

const draftPrefix = "unfinished-"

// A draft is a hidden folder whose files move into the output folder once all are whole. It is safe for concurrent use.
type draft struct {
	dir   string
	stamp time.Time // for all of its files that take it
	inUse *flock.Flock

	mu    sync.Mutex // guards the list, and the sums of files that are filled in
	files []*file
}

func newDraft(dir string, folders []string) (*draft, error) {
	state := filepath.Join(dir, disk.StateFolder)
	if err := disk.MkdirAll(state); err != nil {
		return nil, err
	}
	// Each writer holds a shared lock. Whoever gets it exclusively is alone, and
	// clears what killed writers left. Where the file system has no locks,
	// nothing is cleared.
	d := &draft{inUse: flock.New(filepath.Join(state, "writers.lock"), flock.SetPermissions(0o666))}
	if alone, _ := d.inUse.TryLock(); alone {
		disk.InheritInGroup(d.inUse.Path())
		entries, _ := os.ReadDir(state)
		for _, e := range entries {
			if isLeftover(e) {
				_ = os.RemoveAll(filepath.Join(state, e.Name())) // it may be another user's
			}
		}
		_ = d.inUse.Unlock()
	}
	_ = d.inUse.RLock()
	if err := d.make(dir, folders); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

// draftSuffix ends the names of this machine's drafts.
func draftSuffix() string {
	host, _ := os.Hostname() // then all machines are one
	return "@" + url.PathEscape(host)
}

// isLeftover reports whether an entry of a state folder that no writer has locked is a killed writer's draft.
// Another machine's lock may not show here, so its draft must be old too.
func isLeftover(e fs.DirEntry) bool {
	const week = 7 * 24 * time.Hour
	if !strings.HasPrefix(e.Name(), draftPrefix) {
		return false
	}
	if !strings.Contains(e.Name(), "@") || strings.HasSuffix(e.Name(), draftSuffix()) {
		return true
	}
	info, err := e.Info()
	return err == nil && time.Since(info.ModTime()) > week
}

func (d *draft) make(dir string, folders []string) error {
	name := draftPrefix + rand.Text()[:10] + draftSuffix()
	d.dir = filepath.Join(dir, disk.StateFolder, name)
	if err := disk.MkdirInState(dir, name); err != nil {
		return err
	}
	// The file system rounds the time, as it will for the files.
	d.setTime(".", time.Now())
	info, err := os.Stat(d.dir)
	if err != nil {
		return err
	}
	d.stamp = info.ModTime()
	for _, folder := range append(folders, disk.StateFolder) {
		if err := d.mkdir(folder); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) path(name string) string { return filepath.Join(d.dir, name) }

func (d *draft) mkdir(name string) error {
	if err := os.Mkdir(d.path(name), 0o777); err != nil {
		return err
	}
	disk.InheritInGroup(d.path(name))
	return nil
}

// setTime leaves a file the time that it has if it is another user's, or if its file system cannot set times.
func (d *draft) setTime(name string, t time.Time) { _ = os.Chtimes(d.path(name), t, t) }

// add lists a file that is in the draft.
func (d *draft) add(f file, sum files.Sum) *file {
	f.Sum = sum
	d.mu.Lock()
	defer d.mu.Unlock()
	d.files = append(d.files, &f)
	return &f
}

// open calls write with a file. No file stays open, so a graph may have any number of outputs.
func (d *draft) open(name string, flags int, write func(*os.File) error) error {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|flags, 0o666)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// create writes a new file. Two names that the file system takes for one are an error.
func (d *draft) create(f file, write func(io.Writer) error) error {
	return d.open(f.Name, os.O_CREATE|os.O_EXCL, func(out *os.File) error {
		var sum files.Sum
		if err := buffered(io.MultiWriter(out, &sum), write); err != nil {
			return errors.Join(err, os.Remove(out.Name()))
		}
		d.add(f, sum)
		return nil
	})
}

// begin makes a file with a header and so many zeros, for fill to replace.
func (d *draft) begin(f file, header []byte, size int64) (*file, error) {
	var sum files.Sum
	err := d.open(f.Name, os.O_CREATE|os.O_EXCL, func(out *os.File) error {
		_, err := io.MultiWriter(out, &sum).Write(header)
		return errors.Join(err, out.Truncate(sum.Bytes+size))
	})
	return d.add(f, sum.Then(files.Zeros(size))), err
}

// fill writes size bytes, once, from an offset of a file that was begun.
func (d *draft) fill(f *file, offset, size int64, write func(io.Writer) error) error {
	return d.open(f.Name, 0, func(out *os.File) error {
		var sum files.Sum
		direct := files.NewDirectWriter(out, offset)
		direct.Reserve(size)
		if err := errors.Join(write(io.MultiWriter(direct, &sum)), direct.Close()); err != nil {
			return err
		}
		if sum.Bytes != size {
			return io.ErrUnexpectedEOF
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		f.Sum.Replace(offset, sum)
		return nil
	})
}

// sync gives the new files their modification time, and flushes all. It returns the new ones.
func (d *draft) sync() (added []*file, _ error) {
	var all, fresh, folders []string
	for _, f := range d.files {
		parts, err := catalog.PartsOf(d.path(f.Name))
		if err != nil {
			return nil, err
		}
		for i, part := range parts {
			parts[i] = filepath.Join(f.Name, part)
		}
		all = append(all, parts...)
		if f.Stamp == 0 { // else it is an earlier file, under another name
			added, fresh = append(added, f), append(fresh, parts...)
		}
		if catalog.IsZarr(f.Name) {
			folders = append(folders, d.path(f.Name))
		}
	}
	_ = inParallel(len(fresh), func(i int) error {
		disk.InheritInGroup(d.path(fresh[i]))
		d.setTime(fresh[i], d.stamp)
		return nil
	})
	if err := inParallel(len(added), func(i int) error { return d.readStamp(added[i]) }); err != nil {
		return nil, err
	}
	return added, d.flush(all, folders)
}

// flush makes files and folders durable. One sync of the file system is far
// quicker for many, but for a few it would wait on what other programs are writing.
func (d *draft) flush(all, folders []string) error {
	const few = 16
	if len(all) > few {
		if err := files.SyncAll(d.dir); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	if err := inParallel(len(all), func(i int) error { return d.open(all[i], 0, (*os.File).Sync) }); err != nil {
		return err
	}
	return inParallel(len(folders), func(i int) error { return files.SyncFolder(folders[i]) })
}

func (d *draft) readStamp(f *file) error {
	info, err := catalog.Lstat(d.path(f.Name))
	if err != nil {
		return err
	}
	f.Stamp = info.ModTime().UnixNano()
	return nil
}

func (d *draft) close() error { return errors.Join(os.RemoveAll(d.dir), d.inUse.Close()) }

// diskTasks is how many goroutines work on files at once. Some wait for the disk.
func diskTasks() int { return runtime.GOMAXPROCS(0) + 4 }

// inParallel calls do for each number below n, and returns the first error.
func inParallel(n int, do func(i int) error) error { return panics.Each(n, diskTasks(), do) }

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// buffered turns a small file into one write.
func buffered(w io.Writer, write func(io.Writer) error) error {
	b := buffers.Get().(*bufio.Writer)
	defer buffers.Put(b)
	b.Reset(w)
	if err := write(b); err != nil {
		return err
	}
	return b.Flush()
}
