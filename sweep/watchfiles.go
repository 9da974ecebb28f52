package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/disk"
)

const (
	// settleTime is how long a file must stay the same before it is read.
	settleTime = 200 * time.Millisecond
	// patience is that time for a file that looks unfinished.
	patience = 10 * time.Second
	// clockError is how far a file server's clock may be behind ours.
	clockError = time.Minute
	// restingChecks is how many files that have long been the same are looked at each time. They take turns.
	restingChecks = 2000
)

var errBeingWritten = errors.New("it is still being written")

// A reading is what a file gives a column: an array's header, or a param's value.
type reading struct {
	file  *arrayfile.File
	value graph.Value
}

type watchedName struct {
	column string
	fileName
}

// A watchedFile is one array's file, with any others that have parts of it.
type watchedFile struct {
	rest
	path  string
	look  int   // the last that named it
	fault error // why it has not been taken as it is now
	// taken stands for the file until a newer version is whole, so that its jobs keep their results meanwhile.
	taken  *reading
	parts  []string
	frames *frames // nil unless it may grow
}

// rest says for how long some files have been the same.
type rest struct {
	versions []disk.Version
	since    time.Time
}

// check reports whether the files have changed since the last call.
func (r *rest) check(paths ...string) (changed bool) {
	versions := make([]disk.Version, len(paths))
	var newest int64
	for i, path := range paths {
		versions[i] = versionAt(path)
		newest = max(newest, versions[i].Modified, versions[i].Changed)
	}
	if slices.Equal(versions, r.versions) {
		return false
	}
	r.since = time.Now()
	if surely := time.Unix(0, newest).Add(clockError); r.versions == nil && surely.Before(r.since) {
		r.since = surely
	}
	r.versions = versions
	return true
}

func (r *rest) lasted(d time.Duration) bool { return time.Since(r.since) >= d }

func (f *watchedFile) check() bool { return f.rest.check(append([]string{f.path}, f.parts...)...) }

// growing reports whether the file has a writer that lets it be read.
func (r *reading) growing() bool { return r != nil && r.file != nil && r.file.HasWriter() }

// readAll reads some files side by side. Under a Watcher, those that are not whole have a fault.
func (c *column) readAll(names []fileName, read func(fileName) (reading, error)) ([]reading, []error) {
	w := c.watcher
	if w == nil {
		return openAll(names, read)
	}
	files, due := make([]*watchedFile, len(names)), []int{}
	turns := len(names)/restingChecks + 1
	for i, name := range names {
		f := w.files[watchedName{c.Name, name}]
		if f == nil {
			f = &watchedFile{path: disk.From(c.base, name.path), fault: errBeingWritten}
			w.files[watchedName{c.Name, name}] = f
		}
		resting := f.fault == nil && !w.last && i%turns != w.looks%turns && f.lasted(patience) && !f.taken.growing()
		if f.look < w.looks && !resting {
			due = append(due, i)
		}
		files[i], f.look = f, w.looks
	}
	changed, _ := openAll(due, func(i int) (bool, error) { return files[i].check(), nil })
	var pending []int
	for nth, i := range due {
		f := files[i]
		w.look.Active = w.look.Active || changed[nth]
		if changed[nth] || f.fault != nil || f.mayHaveChanged(w.last) {
			pending = append(pending, i)
		}
	}
	c.readPending(names, files, pending, read)

	readings, faults := make([]reading, len(names)), make([]error, len(names))
	for i, f := range files {
		if f.taken == nil {
			faults[i] = f.fault
			continue
		}
		readings[i] = *f.taken
		if f.fault != nil {
			w.wait(f.fault)
		}
	}
	return readings, faults
}

// mayHaveChanged reports whether a file must be read again, though the versions that are known are the same.
func (f *watchedFile) mayHaveChanged(last bool) bool {
	return f.taken.growing() || f.taken.file != nil && f.taken.file.InFolder() || f.frames.unsure(last)
}

// readPending waits for files to settle, and takes those that are whole.
func (c *column) readPending(names []fileName, files []*watchedFile, pending []int, read func(fileName) (reading, error)) {
	w := c.watcher
	var settled time.Time
	for _, i := range pending {
		if f := files[i]; !f.taken.growing() && f.since.After(settled) {
			settled = f.since
		}
	}
	_ = broker.Sleep(w.ctx, time.Until(settled.Add(settleTime))) // Look reports it
	written := sync.OnceValue(disk.BeingWritten)
	readings, faults := openAll(pending, func(i int) (reading, error) {
		f := files[i]
		if err := w.ctx.Err(); err != nil {
			return reading{}, err
		}
		r, err := read(names[i])
		busy := !r.growing() && written()[f.versions[0]]
		if changed := f.check(); busy || changed && !r.growing() {
			return r, names[i].fail(errBeingWritten)
		}
		return r, err
	})
	for nth, i := range pending {
		f, r := files[i], &readings[nth]
		if f.fault = faults[nth]; f.fault == nil {
			f.fault = c.take(f, r, files[:i+1])
		}
	}
}

// take makes a reading stand for a file, unless it is in doubt. The file is the last of those so far.
func (c *column) take(f *watchedFile, r *reading, soFar []*watchedFile) error {
	w := c.watcher
	if r.file == nil {
		w.changed = w.changed || f.taken == nil || f.taken.value != r.value
		f.taken = r
		return nil
	}
	if f.noteParts(r.file) {
		w.look.Active = true
	}
	patient := !w.last && (r.growing() || !f.lasted(patience))
	if c.mayGrow(f, r.file) {
		return w.takeFrames(f, r.file, patient)
	}
	if patient && !r.growing() && inDoubt(r.file, soFar) {
		return fmt.Errorf("%s: it looks unfinished, so it must stay the same for %v", r.file, patience)
	}
	if f.taken == nil || !slices.Equal(versionOf(f.taken.file), versionOf(r.file)) {
		w.changed = true
	}
	f.taken = r
	return nil
}

// noteParts reports whether an array has gained or lost files.
func (f *watchedFile) noteParts(array *arrayfile.File) bool {
	var parts []string
	for _, other := range array.Others() {
		parts = append(parts, other.Path)
	}
	if slices.Equal(parts, f.parts) {
		return false
	}
	first := f.parts == nil && f.taken == nil
	if f.parts = parts; first {
		f.versions = nil // their own times then count
	}
	return f.check()
}

// inDoubt reports whether a file looks unfinished, where the one before it did not.
// Frames with few counts all end in zeros, and nothing but their size tells of raw ones.
func inDoubt(f *arrayfile.File, soFar []*watchedFile) bool {
	var earlier *arrayfile.File
	for i := len(soFar) - 1; i >= 0 && earlier == nil; i-- {
		earlier = cmp.Or(soFar[i].taken, &reading{}).file
	}
	if earlier != nil && f.Raw() && f.Version().Size < earlier.Version().Size {
		return true
	}
	return f.LooksUnfinished() && (earlier == nil || earlier.Location() == f.Location() || !earlier.LooksUnfinished())
}

// readFiles is readAll for the headers of arrays.
func (c *column) readFiles(names []fileName, in arrayfile.Input) ([]*arrayfile.File, []error) {
	isOutput := func(name fileName) bool { return name.key != "" && !arrayfile.Known(name.path) && c.namesOutput(name) }
	if c.watcher == nil || slices.ContainsFunc(names, isOutput) { // an output is whole, or is refused
		for i := 0; c.watcher != nil && i < len(names); i++ {
			c.watcher.track(disk.From(c.base, names[i].path))
		}
		return openAll(names, func(name fileName) (*arrayfile.File, error) { return c.open(name, in) })
	}
	readings, faults := c.readAll(names, func(name fileName) (reading, error) {
		f, err := arrayfile.Open(name.path, name.key, in)
		return reading{file: f}, err
	})
	files := make([]*arrayfile.File, len(names))
	for i, r := range readings {
		files[i] = r.file
	}
	return files, faults
}
