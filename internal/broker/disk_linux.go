package broker

import (
	"fmt"
	"os"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// reserveFile holds disk space back while there is plenty, and gives it up
	// when there is none: deleting a run takes a few writes before it frees any.
	reserveFile = "reserve"
	maxReserve  = 32 << 20
	// trickle is what a nearly full disk still takes in one tick. It admits a
	// cancel or a tombstone, and no bulk data.
	trickle = 16 << 10
)

// disk keeps the store from running into the end of its disk, where writes would
// fail halfway, by moving the account's limit, where they are refused cleanly.
type disk struct {
	limit int64 // the user's bound on the store, or zero
}

// bound sets the account's limit to what it holds plus what the disk can spare.
func (d disk) bound(account *server.Account) error {
	// Read in this order, a write in between lowers the limit and never raises it.
	used := int64(account.JetStreamUsage().Store)
	room, err := d.room()
	if err != nil {
		return err
	}
	if d.limit > 0 { // A store at its bound must still take a tombstone, like a full disk.
		allowed, _ := spare(d.limit-used, min(maxReserve, d.limit/32))
		room = min(room, allowed)
	}
	return account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {
		MaxStore:  min(max(used+room, 1), Unbounded), // Zero would read as no limit.
		MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1,
	}})
}

// room returns how much the store may grow, after taking or giving up the reserve.
func (disk) room() (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(".", &stat); err != nil {
		return 0, fmt.Errorf("reading the disk's free space: %w", err)
	}
	if stat.Blocks == 0 {
		return Unbounded, nil // This file system does not tell its size.
	}
	var held int64
	if info, err := os.Stat(reserveFile); err == nil {
		held = info.Size()
	}
	free := int64(stat.Bavail)*stat.Frsize + held
	reserve := min(maxReserve, int64(stat.Blocks)*stat.Frsize/8)
	room, plenty := spare(free, reserve)
	switch {
	case plenty && held == 0:
		allocate(reserve)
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
