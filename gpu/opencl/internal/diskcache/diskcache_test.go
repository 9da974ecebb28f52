package diskcache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
)

func TestEvictsTheLeastRecentlyUsed(t *testing.T) {
	c, err := Open(t.TempDir(), "g", 300)
	must.Succeed(t, err)
	for i, key := range []string{"used", "unused"} {
		must.Succeed(t, c.Put(key, make([]byte, 100)))
		must.Succeed(t, os.Chtimes(c.path(key), time.Time{}, time.Unix(int64(i), 0)))
	}
	_, err = c.Get("used")
	must.Succeed(t, err)
	must.Succeed(t, c.Put("new", make([]byte, 100)))
	for key, want := range map[string]error{"used": nil, "new": nil, "unused": fs.ErrNotExist} {
		if _, err := c.Get(key); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", key, err, want)
		}
	}
}

func TestClearSparesOtherGroups(t *testing.T) {
	dir := t.TempDir()
	var caches []*Cache
	for _, group := range []string{"a", "b"} {
		c, err := Open(dir, group, 1000)
		must.Succeed(t, err)
		must.Succeed(t, c.Put("key", nil))
		caches = append(caches, c)
	}
	if first, second := caches[0].Clear(), caches[1].Clear(); first != 1 || second != 1 {
		t.Errorf("removed %d and %d", first, second)
	}
}

func TestRenamedEntryIsCorrupt(t *testing.T) {
	c, err := Open(t.TempDir(), "g", 1000)
	must.Succeed(t, err)
	must.Succeed(t, c.Put("one", []byte("1")))
	must.Succeed(t, os.Rename(c.path("one"), c.path("two")))
	if _, err := c.Get("two"); !errors.Is(err, ErrCorrupt) {
		t.Error(err)
	}
}

func TestLockGivesUpOnAFrozenHolder(t *testing.T) {
	c, err := Open(t.TempDir(), "g", 1000)
	must.Succeed(t, err)
	defer c.Lock(t.Context(), "key")()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	c.Lock(ctx, "key")()
	if ctx.Err() == nil {
		t.Error("two held the lock at once")
	}
}
