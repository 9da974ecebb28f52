package broker

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
)

var silent = slog.New(slog.DiscardHandler)

// heldElsewhere returns a folder, and the holder of another machine that has it.
func heldElsewhere(t *testing.T) (string, *holder) {
	dir := t.TempDir()
	other, err := hold(t.Context(), dir, silence, silent)
	must.Succeed(t, err)
	other.machine = "login2+1+1+"
	must.Succeed(t, other.renew())
	return dir, other
}

func TestDeadMachinesStoreIsTakenOver(t *testing.T) {
	t.Parallel()
	dir, other := heldElsewhere(t)
	const patience = 200 * time.Millisecond
	began := time.Now()
	if _, err := hold(t.Context(), dir, patience, silent); err != nil || time.Since(began) < patience {
		t.Fatalf("after %v: %v", time.Since(began), err)
	}
	// If it was only frozen, it learns that the store is no longer its own.
	lost := make(chan struct{})
	release := other.keep(func() { close(lost) })
	<-lost
	release()
	if _, err := os.Stat(filepath.Join(dir, holderFolder, nobody)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("it has released another's store: %v", err)
	}
}

func TestOnlyThisHostsOldHoldIsTakenAtOnce(t *testing.T) {
	t.Parallel()
	dir, other := heldElsewhere(t)
	own, err := machineName(dir)
	must.Succeed(t, err)
	host, _, _ := strings.Cut(own, "+")
	at := func(t time.Time) string { return "+1+1+" + strconv.FormatInt(t.UnixNano(), timeBase) }
	const patience = time.Hour
	now, old := at(time.Now()), at(time.Now().Add(-2*patience))
	for _, name := range []string{host + now, host + "2" + old} {
		if (&holder{machine: own, name: name}).leftLongAgo(patience) {
			t.Errorf("%s counts as dead", name)
		}
	}
	must.Succeed(t, other.rename(host+old))
	if _, err := hold(t.Context(), dir, patience, silent); err != nil {
		t.Error(err)
	}
}

func TestOneOfManyMachinesTakesAStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var winners atomic.Int64
	var racers sync.WaitGroup
	for i := range 16 {
		h := &holder{dir: filepath.Join(dir, holderFolder), machine: string(rune('a'+i)) + "+1+1+"}
		racers.Go(func() {
			for err := error(nil); h.name == "" && err == nil; {
				h.name, err = h.read()
			}
			if h.name == nobody && h.renew() == nil {
				winners.Add(1)
			}
		})
	}
	racers.Wait()
	if n := winners.Load(); n != 1 {
		t.Errorf("%d machines hold the store", n)
	}
}
