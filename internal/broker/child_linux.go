package broker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/internal/hostmemory"
)

// The child is run as: childName FOLDER LIMIT. Descriptor 3 is the locked
// storeLock. To descriptor 4 it writes childReady, or why it cannot start.
const (
	childName  = "clfleet-broker"
	childReady = "ready"
)

const (
	// linger keeps the broker warm between the commands of a script.
	linger = 2 * time.Second
	tick   = 200 * time.Millisecond

	// maxBuffered has room for the chunks in flight of many workers that cannot reach the spool.
	maxBuffered = 512 << 20
)

func init() {
	if len(os.Args) != 3 || os.Args[0] != childName {
		return
	}
	report := os.NewFile(4, "report")
	err := runChild(os.Args[1], os.Args[2], func() {
		_, _ = report.WriteString(childReady)
		_ = report.Close()
	})
	if err != nil {
		_, _ = report.WriteString(err.Error())
		os.Exit(1)
	}
	os.Exit(0)
}

// child is the embedded broker's process.
type child struct {
	log     *serverLog
	quota   quota
	memory  memory
	clients *os.File

	server  *server.Server
	address *os.File // the locked addressFile
}

func runChild(dir, limitText string, ready func()) error {
	_ = os.WriteFile("/proc/self/comm", []byte(childName), 0) // Otherwise top shows "exe".
	syscall.Umask(0o077)
	hostmemory.BoundRuntime(4)
	limit, err := strconv.ParseInt(limitText, 10, 64)
	if err != nil {
		return err
	}
	// Every path is relative to the folder itself. If a user deletes it and starts
	// afresh, this broker cannot write into the store of the next.
	if err := os.Chdir(dir); err != nil {
		return err
	}
	holder, err := hold(context.Background(), ".", silence, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	// A shutdown would write into a store that is now another broker's.
	defer holder.keep(func() { os.Exit(1) })()
	c := &child{quota: quota{limit: limit}}
	if _, err := c.quota.diskRoom(); err != nil { // On a full disk this frees the space to start in.
		return err
	}
	c.log, err = openLog()
	if err != nil {
		return err
	}
	c.clients, err = openLock(clientsLock)
	if err != nil {
		return err
	}
	defer c.stop()
	if err := c.serve(ready); err != nil {
		c.log.Errorf("%v", err)
		return err
	}
	return nil
}

// serve starts the server, and calls ready. It returns once there has been no client for a while, or on a signal.
func (c *child) serve(ready func()) error {
	if err := c.start(); err != nil {
		return err
	}
	ready()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	for lastClient := time.Now(); Sleep(ctx, tick) == nil; {
		alone, err := tryLock(c.clients, syscall.LOCK_EX)
		switch {
		case err != nil:
			return err
		case !alone:
			lastClient = time.Now()
		case time.Since(lastClient) >= linger:
			return nil // The lock stays held, so a new client waits for this process to end.
		default:
			if _, err := tryLock(c.clients, syscall.LOCK_UN); err != nil {
				return err
			}
		}
		// After a failed write nats-server refuses every write and purge of that
		// stream until its store is opened again. The clients start the next broker.
		if reason := c.log.writeFailure.Load(); reason != nil {
			freeReserve(".", *reason)
			return errors.New("a write failed: restarting to reopen the store")
		}
		if err := c.quota.bound(c.server.GlobalAccount()); err != nil {
			return err
		}
		c.memory.tend()
	}
	return nil
}

func (c *child) start() (err error) {
	token := rand.Text()
	c.server, err = server.NewServer(&server.Options{
		ServerName:            "clfleet",
		Host:                  "127.0.0.1",
		Port:                  server.RANDOM_PORT,
		Authorization:         token,
		NoSigs:                true,
		MaxPending:            hostmemory.Fit(maxBuffered, 4),
		StreamMaxBufferedSize: hostmemory.Fit(maxBuffered, 4),

		JetStream:              true,
		DisableJetStreamBanner: true,
		StoreDir:               "/proc/self/cwd",
		SyncAlways:             true,
		JetStreamMaxMemory:     hostmemory.Limit() / 2,
		JetStreamMaxStore:      4 * Unbounded, // The account's limit follows the disk instead.
	})
	if err != nil {
		return err
	}
	c.server.SetLogger(c.log, false, false)
	c.server.Start()
	// ReadyForConnections would add its polling interval to every cold start.
	for c.server.Addr() == nil || c.log.fatal.Load() != nil {
		if reason := c.log.fatal.Load(); reason != nil {
			return errors.New(*reason)
		}
		time.Sleep(100 * time.Microsecond)
	}
	// A stream that could not be opened would look as if it had never existed.
	if reason := c.log.writeFailure.Load(); reason != nil {
		return errors.New(*reason)
	}
	if err := c.quota.bound(c.server.GlobalAccount()); err != nil {
		return err
	}
	host, _ := os.Hostname()
	return c.announce(address{Addr: c.server.Addr().String(), Token: token, PID: os.Getpid(), Host: host, Network: loopbackID()})
}

// announce writes the address file, which appears whole and already locked.
func (c *child) announce(at address) (err error) {
	c.address, err = os.Create(addressFile + ".new")
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(c.address.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking the address file: %w", err)
	}
	if err := json.NewEncoder(c.address).Encode(at); err != nil {
		return err
	}
	return os.Rename(c.address.Name(), addressFile)
}

func (c *child) stop() {
	if c.address != nil {
		_ = c.address.Close() // Unlocked before the port is free.
	}
	if c.server != nil {
		c.server.Shutdown()
	}
}
