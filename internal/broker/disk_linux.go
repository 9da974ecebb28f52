package broker

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/internal/disk"
)

const (
	// reserveFile holds disk space back while there is plenty, and gives it up
	// when there is none: deleting a run takes a few writes before it frees any.
	reserveFile = "reserve"
	// trickle is what a nearly full disk still takes in one tick. It admits a
	// cancel or a tombstone, and no bulk data.
	trickle = 16 << 10
)

// quota keeps the store from running into the end of its disk, where writes would
// fail halfway, by moving the account's limit, where they are refused cleanly.
type quota struct {
	limit int64 // the user's bound on the store, or zero

	// A user's quota does not show in the disk's free space. It is found by trying to take the reserve.
	tried time.Time
	found int64 // the bytes that could be taken, where that failed
	used  int64 // by the store, at the last tick
}

// tryEvery is how often a reserve that could not be had is tried for again.
const tryEvery = 10 * time.Second

// bound sets the account's limit to what it holds plus what the disk can spare.
func (q *quota) bound(account *server.Account) error {
	// Read in this order, a write in between lowers the limit and never raises it.
	used := int64(account.JetStreamUsage().Store)
	if used < q.used { // a run has been deleted
		q.tried = time.Time{}
	}
	q.found, q.used = q.found-max(used-q.used, 0), used
	room, err := q.diskRoom()
	if err != nil {
		return err
	}
	if q.limit > 0 { // A store at its bound must still take a tombstone, like a full disk.
		allowed, _ := spare(q.limit-used, min(disk.MaxReserve, q.limit/32))
		room = min(room, allowed)
	}
	return account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {
		MaxStore:  min(max(used+room, 1), Unbounded), // Zero would read as no limit.
		MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1,
	}})
}

// diskRoom returns how much the store may grow, after taking or giving up the reserve.
func (q *quota) diskRoom() (int64, error) {
	var held int64
	if info, err := os.Stat(reserveFile); err == nil {
		held = info.Size()
	}
	space := disk.Of(".")
	room, plenty := spare(space.Free+held, space.Reserve())
	switch {
	case plenty && held == 0:
		if time.Since(q.tried) > tryEvery {
			q.tried, q.found = time.Now(), takeReserve(space.Reserve(), space.Free)
		}
		left, _ := spare(q.found, space.Reserve())
		return min(room, left), nil
	case !plenty && held > 0:
		return room, os.Remove(reserveFile)
	}
	return room, nil
}

// spare returns how much of the free space the store may take, and whether there
// is enough to keep the reserve.
func spare(free, reserve int64) (room int64, plenty bool) {
	margin := reserve / 4 // for indexes and consumers, which the account does not count
	switch room = free - reserve - margin; {
	case room > trickle:
		return room, true
	case free > margin:
		return trickle, false
	}
	return 0, false
}

// takeReserve makes the reserve, if there is room to spare beside it.
// It returns the free space: less than the disk's, if that has run into a quota.
func takeReserve(size, free int64) int64 {
	file, err := os.Create(reserveFile)
	if err != nil {
		return 0
	}
	defer file.Close()
	const step = 1 << 20
	for taken := int64(0); taken < min(size+size/2, free-step); taken += step {
		if allocate(file, taken, step) != nil {
			_ = file.Truncate(0) // which frees the space even while the file is open
			return taken
		}
	}
	_ = file.Truncate(size)
	return free
}

func allocate(file *os.File, offset, size int64) error {
	err := syscall.Fallocate(int(file.Fd()), 0, offset, size)
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// Zeros might be compressed, and NFS tells of a quota only when it flushes.
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Sync())
}

// saysFull reports whether a message tells of a full disk or quota. nats-server and the child give errors only as text.
func saysFull(message string) bool {
	return strings.Contains(message, syscall.ENOSPC.Error()) || strings.Contains(message, syscall.EDQUOT.Error())
}

// freeReserve gives up the reserve in dir if a failure was for lack of room, and reports whether that has freed any.
func freeReserve(dir, failure string) bool {
	path := filepath.Join(dir, reserveFile)
	info, err := os.Stat(path)
	return saysFull(failure) && err == nil && info.Size() > 0 && os.Remove(path) == nil
}
