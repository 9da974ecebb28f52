package outdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/runstore/files"
)

// The state folder lies in the output folder. It holds files that are being
// written, and the ledger.
const (
	stateFolder = files.StateFolder
	// ledgerFile has a line for each fetch: the run, and the modification time
	// that all its files were given. That stays small for a million files, and
	// a file that anyone changes afterwards no longer counts as the run's.
	ledgerFile = "runs"
)

// Target is where a run's files go.
type Target struct {
	Dir string
	// Owners identify the runs whose files may be replaced, this run first.
	Owners []string
	// Overwrite lets any other file be replaced too, except an input.
	Overwrite bool
	Inputs    []string
	// Update lets the files of any earlier run be replaced, if they are as it left them.
	Update bool
	// Sweep is the record that a later update compares its jobs with, if there is one.
	Sweep []byte
}

// RefusedError says why a folder cannot take a run's files.
type RefusedError struct {
	Reason string
	// Exists means that the only obstacle is files that Overwrite would replace.
	Exists bool
}

func (e *RefusedError) Error() string { return e.Reason }

func refuse(format string, args ...any) error {
	return &RefusedError{Reason: fmt.Sprintf(format, args...)}
}

// Check returns a *RefusedError unless the run's files can be written. It
// leaves nothing behind.
func (t Target) Check(l *Layout) error {
	if err := t.checkWritable(); err != nil {
		return err
	}
	return t.checkNames(l)
}

func (t Target) checkWritable() error {
	dir := filepath.Clean(t.Dir)
	for dir != filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		dir = filepath.Dir(dir)
	}
	probe, err := os.MkdirTemp(dir, stateFolder)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return refuse("cannot write to %s: %v", t.Dir, err)
	}
	return os.Remove(probe)
}

func (t Target) checkNames(l *Layout) error {
	own, isInput := t.stamps(), t.inputTest()
	var others []string
	count := 0
	check := func(name string) error {
		path := filepath.Join(t.Dir, name)
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return refuse("%v", err)
		case info.IsDir():
			return refuse("%s is a folder, where the run writes a file", path)
		case isInput(path):
			return refuse("%s is an input of this run, and an output would overwrite it", path)
		case !t.Overwrite && !slices.Contains(own, info.ModTime().UnixNano()):
			count++
			if count <= 5 {
				others = append(others, path)
			}
		}
		return nil
	}
	for _, name := range l.topFiles() {
		if err := check(name); err != nil {
			return err
		}
	}
	for _, folder := range l.folders() {
		path := filepath.Join(t.Dir, folder)
		if info, err := os.Lstat(path); err != nil {
			continue
		} else if !info.IsDir() {
			return refuse("%s is a file or a link, where the run writes a folder", path)
		}
		for name := range l.filesIn(folder) {
			if err := check(name); err != nil {
				return err
			}
		}
	}
	if count == 0 {
		return nil
	}
	if count > len(others) {
		others = append(others, fmt.Sprintf("and %d more", count-len(others)))
	}
	return &RefusedError{"these files already exist and are not this run's: " + strings.Join(others, ", "), true}
}

// stamps returns the modification times that the owners gave their files.
func (t Target) stamps() []int64 {
	ledger, _ := os.ReadFile(filepath.Join(t.Dir, stateFolder, ledgerFile)) // without it no file is the run's
	var stamps []int64
	for line := range strings.Lines(string(ledger)) {
		text, owner, _ := strings.Cut(strings.TrimSpace(line), " ")
		if stamp, err := strconv.ParseInt(text, 10, 64); err == nil && (t.Update || slices.Contains(t.Owners, owner)) {
			stamps = append(stamps, stamp)
		}
	}
	return stamps
}

func (t Target) record(stamp time.Time) error {
	f, err := os.OpenFile(filepath.Join(t.Dir, stateFolder, ledgerFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, stamp.UnixNano(), t.Owners[0])
	return errors.Join(err, f.Sync(), f.Close())
}

// inputTest returns a test for whether a path is one of the inputs, by any
// name or link. The inputs are only looked at if it is called.
func (t Target) inputTest() func(path string) bool {
	inputs := sync.OnceValue(func() map[uint64][]string {
		m := map[uint64][]string{}
		for _, path := range t.Inputs {
			if info, err := os.Stat(path); err == nil {
				m[identity(info)] = append(m[identity(info)], path)
			}
		}
		return m
	})
	return func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && slices.ContainsFunc(inputs()[identity(info)], func(input string) bool {
			other, err := os.Stat(input)
			return err == nil && os.SameFile(info, other)
		})
	}
}
