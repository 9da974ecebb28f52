// Package diskcache keeps checksummed entries in a bounded folder that
// processes share. Entries appear by rename, so readers take no lock, and locks
// die with their process, so there is never one to delete by hand.
package diskcache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// ErrCorrupt is an entry whose checksum is wrong.
var ErrCorrupt = errors.New("corrupt cache entry")

const suffix = ".program"

// Cache is one group of entries in a folder. The bound covers all groups. A nil
// Cache holds nothing. Keys and groups must be fit for file names.
type Cache struct {
	dir, group string
	limit      int64
}

// Open creates the folder if need be.
func Open(dir, group string, limit int64) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("the compile cache needs a folder: %w", err)
	}
	return &Cache{dir: dir, group: group + "-", limit: limit}, nil
}

func (c *Cache) path(key string) string { return filepath.Join(c.dir, c.group+key+suffix) }

// checksum covers the key, so that a file under the wrong name is corrupt too.
func checksum(key string, data []byte) []byte {
	h := sha256.New()
	h.Write([]byte(key))
	h.Write(data)
	return h.Sum(nil)
}

// Get returns an entry, or an error that matches fs.ErrNotExist or ErrCorrupt.
func (c *Cache) Get(key string) ([]byte, error) {
	file, err := os.ReadFile(c.path(key))
	if err != nil {
		return nil, err
	}
	if len(file) < sha256.Size || !bytes.Equal(file[:sha256.Size], checksum(key, file[sha256.Size:])) {
		return nil, ErrCorrupt
	}
	_ = os.Chtimes(c.path(key), time.Time{}, time.Now()) // at worst the entry is evicted early
	return file[sha256.Size:], nil
}

// Put stores an entry and evicts the least recently used beyond the bound.
func (c *Cache) Put(key string, data []byte) error {
	if size := int64(sha256.Size + len(data)); size > c.limit {
		return fmt.Errorf("an entry of %d bytes does not fit in a cache of %d", size, c.limit)
	}
	// The suffix lets eviction collect what a killed process leaves half written.
	f, err := os.CreateTemp(c.dir, "new-*"+suffix)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name()) // it is gone after the rename
	_, err = f.Write(append(checksum(key, data), data...))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), c.path(key)); err != nil {
		return err
	}
	var total int64
	for _, e := range c.entries() {
		total += e.Size()
		if total > c.limit {
			c.remove(e)
		}
	}
	return nil
}

// entries lists the folder, most recently used first.
func (c *Cache) entries() []fs.FileInfo {
	list, _ := os.ReadDir(c.dir) // a folder that is gone is empty
	var infos []fs.FileInfo
	for _, e := range list {
		if info, err := e.Info(); err == nil && strings.HasSuffix(e.Name(), suffix) {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return infos
}

func (c *Cache) remove(e fs.FileInfo) bool { return os.Remove(filepath.Join(c.dir, e.Name())) == nil }

// Clear removes the group's entries and returns how many there were.
func (c *Cache) Clear() (removed int) {
	if c == nil {
		return 0
	}
	for _, e := range c.entries() {
		if strings.HasPrefix(e.Name(), c.group) && c.remove(e) {
			removed++
		}
	}
	return removed
}

// Lock waits until no other process is making the entry. It only saves work, so
// when ctx ends or the folder has no locks it returns all the same. Keys share
// 256 lock files, which bounds their number.
func (c *Cache) Lock(ctx context.Context, key string) (unlock func()) {
	lock := flock.New(filepath.Join(c.dir, fmt.Sprintf("%02x.lock", checksum(key, nil)[0])))
	_, _ = lock.TryLockContext(ctx, 5*time.Millisecond)
	return func() { _ = lock.Close() }
}
