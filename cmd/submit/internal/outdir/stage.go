package outdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/clfleet/clfleet/internal/runstore/files"
)

const stagePrefix = "unfinished-"

// stage is a hidden folder whose files move into the target once all are whole.
type stage struct {
	target Target
	dir    string
	stamp  time.Time
	inUse  *flock.Flock
	count  atomic.Int64 // of files
	begun  []string     // the files in folders that are written to after they are made

	kept   map[string]int64 // the target's files that stay, with their stamps
	hidden []string         // staged files that go to the state folder
}

func newStage(t Target) (*stage, error) {
	state := filepath.Join(t.Dir, stateFolder)
	if err := os.MkdirAll(state, 0o777); err != nil {
		return nil, err
	}
	// Each writer holds a shared lock. Whoever gets it exclusively is alone, and
	// clears what killed writers left. Where the file system has no locks,
	// nothing is cleared.
	s := &stage{target: t, kept: map[string]int64{}, inUse: flock.New(filepath.Join(state, "writers.lock"), flock.SetPermissions(0o666))}
	if alone, _ := s.inUse.TryLock(); alone {
		entries, _ := os.ReadDir(state)
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), stagePrefix) {
				_ = os.RemoveAll(filepath.Join(state, e.Name())) // it may be another user's
			}
		}
		_ = s.inUse.Unlock()
	}
	_ = s.inUse.RLock()

	var err error
	s.dir, err = os.MkdirTemp(state, stagePrefix)
	if err == nil {
		s.stamp, err = storedTime(s.dir, time.Now())
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// storedTime rounds t as the file system at path does.
func storedTime(path string, t time.Time) (time.Time, error) {
	if err := os.Chtimes(path, t, t); err != nil {
		return t, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return t, err
	}
	return info.ModTime(), nil
}

func (s *stage) path(name string) string { return filepath.Join(s.dir, name) }

// create writes a new file. Two names that the file system takes for one are an error.
func (s *stage) create(name string, write func(*os.File) error) error {
	return s.add(name, os.O_CREATE|os.O_EXCL, write)
}

// createHidden writes a file for the state folder.
func (s *stage) createHidden(name string, write func(*os.File) error) error {
	s.hidden = append(s.hidden, name)
	return s.create(name, write)
}

// begin makes a file with a header and so many zeros, for update to fill.
func (s *stage) begin(name string, header []byte, size int64) error {
	if filepath.Dir(name) != "." {
		s.begun = append(s.begun, name)
	}
	return s.create(name, func(f *os.File) error {
		if _, err := f.Write(header); err != nil {
			return err
		}
		return f.Truncate(int64(len(header)) + size)
	})
}

// adopt gives a header to a file that was linked into the stage.
func (s *stage) adopt(name string, header []byte) error {
	return s.add(name, 0, func(f *os.File) error {
		_, err := f.Write(header)
		return err
	})
}

func (s *stage) add(name string, flags int, write func(*os.File) error) error {
	if err := s.open(name, flags, write); err != nil {
		return err
	}
	s.count.Add(1)
	return s.stampFile(name)
}

// update writes into a file that was created before. No file stays open, so a
// graph may have any number of outputs.
func (s *stage) update(name string, write func(*os.File) error) error { return s.open(name, 0, write) }

func (s *stage) open(name string, flags int, write func(*os.File) error) error {
	f, err := os.OpenFile(s.path(name), os.O_WRONLY|flags, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}

// commit makes the staged files durable, moves them into the target, and
// removes the files of the run's names that this fetch did not write.
func (s *stage) commit(l *Layout) error {
	// These may have been written to since they were created.
	if err := eachIn(s.dir, s.stampFile); err != nil {
		return err
	}
	for _, name := range s.begun {
		if err := s.stampFile(name); err != nil {
			return err
		}
	}
	if err := s.sync(l); err != nil {
		return err
	}
	turn := flock.New(filepath.Join(s.target.Dir, stateFolder, "commit.lock"), flock.SetPermissions(0o666))
	_ = turn.Lock() // see newStage
	defer turn.Close()
	if err := s.target.checkNames(l); err != nil {
		return err
	}
	for name, stamp := range s.kept {
		if err := checkStamp(filepath.Join(s.target.Dir, name), stamp); err != nil {
			return err
		}
	}
	if err := s.target.record(s.stamp); err != nil {
		return err
	}
	for _, folder := range l.folders() {
		if err := s.moveFolder(l, folder); err != nil {
			return err
		}
	}
	for _, name := range l.topFiles() {
		if err := s.move(name); err != nil {
			return err
		}
	}
	for _, name := range s.hidden {
		if err := os.Rename(s.path(name), filepath.Join(s.target.Dir, stateFolder, name)); err != nil {
			return err
		}
	}
	// The target and its parent may be new too.
	return errors.Join(files.SyncFolder(s.target.Dir), files.SyncParent(s.target.Dir))
}

// eachFile visits the staged files, and never holds a folder's whole listing.
func (s *stage) eachFile(l *Layout, visit func(name string) error) error {
	for _, folder := range append(l.folders(), ".") {
		if err := eachIn(s.path(folder), func(name string) error { return visit(filepath.Join(folder, name)) }); err != nil {
			return err
		}
	}
	return nil
}

func eachIn(folder string, visit func(name string) error) error {
	dir, err := os.Open(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	for {
		entries, err := dir.ReadDir(1024)
		for _, e := range entries {
			if e.IsDir() {
				continue
			}
			if err := visit(e.Name()); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (s *stage) stampFile(name string) error { return os.Chtimes(s.path(name), s.stamp, s.stamp) }

// sync flushes the staged files. One sync of the file system is far quicker for
// many, but for a few it would wait on what other programs are writing.
func (s *stage) sync(l *Layout) error {
	if s.count.Load() > 16 {
		if err := files.SyncAll(s.dir); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return s.eachFile(l, func(name string) error { return s.update(name, (*os.File).Sync) })
}

func (s *stage) moveFolder(l *Layout, folder string) error {
	to := filepath.Join(s.target.Dir, folder)
	if _, err := os.Lstat(to); errors.Is(err, fs.ErrNotExist) {
		if err := os.Rename(s.path(folder), to); errors.Is(err, fs.ErrNotExist) {
			return nil // no job succeeded
		} else if err != nil {
			return err
		}
		return files.SyncFolder(to)
	}
	for name := range l.filesIn(folder) {
		if err := s.move(name); err != nil {
			return err
		}
	}
	return files.SyncFolder(to)
}

// move puts a staged file in place. Where there is none, an older file of that
// name must not pass for a result of this run.
func (s *stage) move(name string) error {
	if _, stays := s.kept[name]; stays {
		return nil
	}
	to := filepath.Join(s.target.Dir, name)
	err := os.Rename(s.path(name), to)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Remove(to)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return err
}

func (s *stage) close() error { return errors.Join(os.RemoveAll(s.dir), s.inUse.Close()) }
