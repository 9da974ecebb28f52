package broker

import (
	"os"
	"syscall"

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
}

// bound sets the account's limit to what it holds plus what the disk can spare.
func (q quota) bound(account *server.Account) error {
	// Read in this order, a write in between lowers the limit and never raises it.
	used := int64(account.JetStreamUsage().Store)
	room, err := diskRoom()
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
func diskRoom() (int64, error) {
	var held int64
	if info, err := os.Stat(reserveFile); err == nil {
		held = info.Size()
	}
	space := disk.Of(".")
	room, plenty := spare(space.Free+held, space.Reserve())
	switch {
	case plenty && held == 0:
		allocate(space.Reserve())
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

// allocate makes the reserve. A file system that cannot goes without one.
func allocate(size int64) {
	if file, err := os.Create(reserveFile); err == nil {
		_ = syscall.Fallocate(int(file.Fd()), 0, 0, size)
		_ = file.Close()
	}
}
