package refcache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/internal/refcache"
)

var errCreate = errors.New("cannot create")

// names is a cache whose values are their keys.
type names struct {
	*refcache.Cache[string, string]
	t     *testing.T
	freed []string
}

func newNames(t *testing.T, limits refcache.Limits) *names {
	c := &names{t: t}
	c.Cache = refcache.New[string](limits, func(name string) {
		c.Stats() // would deadlock under the cache's lock
		c.freed = append(c.freed, name)
	})
	return c
}

func (c *names) get(name string, size int64) *refcache.Ref[string] {
	ref, err := c.Get(c.t.Context(), name, size, func() (string, error) { return name, nil })
	if err != nil || ref.Value() != name {
		c.t.Errorf("got %v, %v, want %s", ref, err, name)
	}
	return ref
}

func (c *names) expectFreed(want ...string) {
	c.t.Helper()
	if !slices.Equal(c.freed, want) {
		c.t.Errorf("freed %v, want %v", c.freed, want)
	}
}

func (c *names) expectStats(want refcache.Stats) {
	c.t.Helper()
	if got := c.Stats(); got != want {
		c.t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestLeastRecentlyUsedIdleValueGoes(t *testing.T) {
	c := newNames(t, refcache.Limits{Entries: 3})
	c.get("held", 1)
	for _, name := range []string{"a", "b", "a", "c"} {
		c.get(name, 1).Release()
	}
	c.expectFreed("b")
	c.expectStats(refcache.Stats{Entries: 3, Bytes: 3, Hits: 1, Misses: 4})
}

func TestRoomIsMadeBeforeTheValue(t *testing.T) {
	c := newNames(t, refcache.Limits{Bytes: 10})
	c.get("old", 6).Release()
	_, err := c.Get(t.Context(), "new", 6, func() (string, error) {
		c.expectFreed("old")
		return "", errCreate
	})
	if !errors.Is(err, errCreate) {
		t.Errorf("got %v", err)
	}
	c.expectStats(refcache.Stats{Misses: 2})
}

func TestDroppedValueLivesUntilItsLastRelease(t *testing.T) {
	c := newNames(t, refcache.Limits{})
	c.get("idle", 1).Release()
	c.get("kept", 2).Release()
	first, second := c.get("held", 4), c.get("held", 4)
	if n := c.Drop(func(name string) bool { return name != "kept" }); n != 2 {
		t.Errorf("dropped %d, want 2", n)
	}
	c.get("held", 8).Release()
	first.Release()
	first.Release()
	(*refcache.Ref[string])(nil).Release()
	c.expectFreed("idle")
	second.Release()
	c.expectFreed("idle", "held")
	c.expectStats(refcache.Stats{Entries: 2, Bytes: 10, Hits: 1, Misses: 4})
}

func TestWaiters(t *testing.T) {
	for name, test := range map[string]struct {
		makerErr error
		want     refcache.Stats
	}{
		"share the value":        {nil, refcache.Stats{Entries: 1, Bytes: 1, Hits: 3, Misses: 1}},
		"try when a maker fails": {errCreate, refcache.Stats{Entries: 1, Bytes: 1, Hits: 2, Misses: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newNames(t, refcache.Limits{})
				finish := make(chan struct{})
				go func() {
					_, err := c.Get(t.Context(), "a", 1, func() (string, error) {
						<-finish
						return "a", test.makerErr
					})
					if !errors.Is(err, test.makerErr) {
						t.Errorf("the maker got %v", err)
					}
				}()
				synctest.Wait()
				for range 3 {
					go c.get("a", 1)
				}
				ended, cancel := context.WithCancel(t.Context())
				cancel()
				if _, err := c.Get(ended, "a", 1, nil); !errors.Is(err, context.Canceled) {
					t.Errorf("a waiter whose context had ended got %v", err)
				}
				synctest.Wait()
				close(finish)
				synctest.Wait()
				c.expectStats(test.want)
				c.expectFreed()
			})
		})
	}
}

func TestEveryValueIsFreedOnceAndNeverWhileHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := refcache.Limits{Entries: rapid.IntRange(1, 4).Draw(t, "entries"), Bytes: rapid.Int64Range(1, 12).Draw(t, "bytes")}
		var live atomic.Int64
		c := refcache.New[int64](limits, func(freed *atomic.Bool) {
			if freed.Swap(true) {
				t.Error("a value was freed twice")
			}
			live.Add(-1)
		})
		use := func(random *rand.Rand) {
			key := random.Int64N(6)
			ref, err := c.Get(t.Context(), key, key, func() (*atomic.Bool, error) {
				if random.IntN(4) == 0 {
					return nil, errCreate
				}
				live.Add(1)
				return new(atomic.Bool), nil
			})
			defer ref.Release()
			if random.IntN(8) == 0 {
				c.Drop(func(other int64) bool { return other <= key })
			}
			if err == nil && ref.Value().Load() {
				t.Error("a held value was freed")
			}
		}
		var users sync.WaitGroup
		for range 4 {
			random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			users.Go(func() {
				for range 100 {
					use(random)
				}
			})
		}
		users.Wait()
		if s := c.Stats(); s.Entries > limits.Entries || s.Bytes > limits.Bytes || int64(s.Entries) != live.Load() {
			t.Errorf("%+v with %d live values, within %+v", s, live.Load(), limits)
		}
	})
}
