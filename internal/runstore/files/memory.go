package files

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/clfleet/clfleet/internal/hostmemory"
)

// InMemory returns this user's spool for transient runs, which has no Dir where the system has no place for one.
func InMemory() Spool {
	s := Spool{prefix: memoryPrefix}
	if memoryFolder == "" {
		return s
	}
	dir := filepath.Join(memoryFolder, fmt.Sprint("clfleet-", os.Geteuid()))
	_ = os.Mkdir(dir, 0o700) // mostly it is there
	if isPrivate(dir) {
		s.Dir = dir
	}
	return s
}

// Occupy gives a run a folder that lasts until leave is called, or RemoveUnoccupied finds that this process has died.
func (s Spool) Occupy(key string) (leave func(), err error) {
	dir := filepath.Join(s.Dir, key)
	// The lock comes first and goes last, so a folder without a held lock has no living owner.
	lock := flock.New(dir + lockSuffix)
	leave = func() {
		_ = s.Remove(key) // else the next RemoveUnoccupied does
		_ = os.Remove(lock.Path())
		_ = lock.Close()
	}
	for {
		if err := lock.Lock(); err != nil {
			return nil, err
		}
		if isCurrent(lock) {
			break
		}
		_ = lock.Unlock() // it was removed before it was locked
	}
	if err := os.MkdirAll(filepath.Join(dir, spareFolder), 0o700); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

const lockSuffix = ".lock"

// RemoveUnoccupied removes the folders of processes that died, and returns their keys.
func (s Spool) RemoveUnoccupied() (keys []string) {
	entries, _ := os.ReadDir(s.Dir) // without a spool there are none
	for _, e := range entries {
		if key := strings.TrimSuffix(e.Name(), lockSuffix); s.removeUnoccupied(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// removeUnoccupied reports whether it has removed a folder. A lock without one is also removed,
// but is no sign of a death: its owner may be about to take it.
func (s Spool) removeUnoccupied(key string) bool {
	dir := filepath.Join(s.Dir, key)
	lock := flock.New(dir + lockSuffix)
	defer lock.Close()
	if free, _ := lock.TryLock(); !free || !isCurrent(lock) {
		return false
	}
	_, missing := os.Lstat(dir)
	if s.Remove(key) != nil {
		return false
	}
	_ = os.Remove(lock.Path())
	return missing == nil
}

// isCurrent reports whether a held lock is on the file that has its name. One that was removed between opening and locking guards nothing.
func isCurrent(lock *flock.Flock) bool {
	held, heldErr := lock.Stat()
	named, err := os.Stat(lock.Path())
	return heldErr == nil && err == nil && os.SameFile(held, named)
}

// Fresh pages cost far more than the copy that fills them, so a file whose bytes
// have been used becomes a spare, which the run's next body of its size takes.
const (
	spareFolder = "spare"
	maxSpares   = 32
	spareShare  = 16 // of the memory, but for the newest
)

func sparePrefix(length int64) string { return fmt.Sprint(length, "-") }

func spareLength(name string) int64 {
	text, _, _ := strings.Cut(name, "-")
	length, _ := strconv.ParseInt(text, 10, 56) // only Recycle names them
	return length
}

// Recycle frees a file of this spool, whose bytes nobody needs any more.
func (s Spool) Recycle(path string) {
	name, ok := strings.CutPrefix(path, s.prefix)
	if !ok || IsShared(path) {
		return
	}
	_ = s.in(func(root *os.Root) error { // what stays goes with its run
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		dir := filepath.Join(filepath.Dir(name), spareFolder)
		spares, bytes := namesIn(root, dir), info.Size()
		rand.Shuffle(len(spares), func(i, j int) { spares[i], spares[j] = spares[j], spares[i] })
		for i, spare := range spares {
			if bytes += spareLength(spare); i+1 >= maxSpares || bytes > hostmemory.Limit()/spareShare {
				_ = root.Remove(filepath.Join(dir, spare)) // it may have been taken
			}
		}
		return root.Rename(name, filepath.Join(dir, sparePrefix(info.Size())+filepath.Base(name)))
	})
}

// takeSpare renames a spare of this length and opens it, or returns nil.
func takeSpare(root *os.Root, name string, length int64) *os.File {
	dir := filepath.Join(filepath.Dir(name), spareFolder)
	for _, spare := range namesIn(root, dir) {
		if strings.HasPrefix(spare, sparePrefix(length)) && root.Rename(filepath.Join(dir, spare), name) == nil {
			file, _ := root.OpenFile(name, os.O_RDWR, 0)
			return file
		}
	}
	return nil
}

// namesIn returns none for a folder that cannot be read.
func namesIn(root *os.Root, folder string) []string {
	dir, err := root.OpenFile(folder, readOnly, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(2 * maxSpares)
	return names
}
