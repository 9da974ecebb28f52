//go:build linux

package files

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestOnlyTheFoldersOfTheDeadAreRemoved(t *testing.T) {
	spool := Spool{Dir: t.TempDir(), prefix: memoryPrefix}
	must.Do(os.Mkdir(filepath.Join(spool.Dir, "dead"), 0o700))
	must.Do(os.WriteFile(filepath.Join(spool.Dir, "starting"+lockSuffix), nil, 0o600))
	if keys := spool.RemoveUnoccupied(); !slices.Equal(keys, []string{"dead"}) {
		t.Errorf("it removed %v", keys)
	}

	var owners sync.WaitGroup
	for owner := range 8 {
		owners.Go(func() {
			for i := range 150 {
				key := strconv.Itoa(1000*owner + i)
				leave := must.Get(spool.Occupy(key))
				if keys := spool.RemoveUnoccupied(); keys != nil {
					t.Errorf("it removed %v, whose owners live", keys)
				}
				if _, err := os.Stat(filepath.Join(spool.Dir, key)); err != nil {
					t.Error(err)
				}
				leave()
			}
		})
	}
	owners.Wait()
}
