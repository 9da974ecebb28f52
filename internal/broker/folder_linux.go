package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The embedded broker and its clients meet in a private folder, through three
// files. Their locks end with their holders, so a crash leaves nothing to clean.
// Other machines are kept out by a holder.
const (
	// storeLock is held by the broker for its whole life: two servers on one
	// store would lose writes.
	storeLock = "store.lock"
	// clientsLock is shared by the clients. The broker takes it in order to exit,
	// so a client either keeps the broker alive or waits until it is gone.
	clientsLock = "clients.lock"
	// addressFile holds an address, and is locked while the broker owns that port.
	addressFile = "address"
)

// startTimeout allows for a large store that is checked after a crash.
const startTimeout = 2 * time.Minute

// address is where one life of the embedded broker listens.
type address struct {
	Addr    string `json:"addr"`
	Token   string `json:"token"`
	PID     int    `json:"pid"`
	Host    string `json:"host"`
	Network string `json:"network"`
}

// folder is a client's hold on the embedded broker.
type folder struct {
	dir     string
	limit   Size
	clients *os.File
	log     *slog.Logger
}

// enterFolder registers a client of the embedded broker in home.
func enterFolder(ctx context.Context, home string, limit Size, log *slog.Logger) (*folder, error) {
	if home == "" {
		return nil, errors.New("this user has no home folder: set CLFLEET_HOME")
	}
	f := &folder{dir: filepath.Join(home, "broker"), limit: limit, log: log}
	err := makePrivate(f.dir)
	if err == nil {
		f.clients, err = openLock(filepath.Join(f.dir, clientsLock))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: set CLFLEET_HOME to a folder of your own", err)
	}
	if err := poll(ctx, func() (bool, error) { return tryLock(f.clients, syscall.LOCK_SH) }); err != nil {
		f.leave()
		return nil, err
	}
	return f, nil
}

func (f *folder) leave() { _ = f.clients.Close() }

// dial connects to the broker, and starts it first if it is not running.
func (f *folder) dial(ctx context.Context) (conn net.Conn, token string, err error) {
	err = poll(ctx, func() (bool, error) {
		conn, token, err = f.attach(ctx)
		if conn != nil || err != nil {
			return true, err
		}
		err := f.start(ctx)
		if err == nil || freeReserve(f.dir, err.Error()) {
			return false, nil
		}
		if saysFull(err.Error()) {
			return false, fmt.Errorf("%w: free some space there, or set CLFLEET_HOME to a folder that has room", err)
		}
		return false, err
	})
	return conn, token, err
}

// poll calls try until it is done or fails.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("the process that holds the folder did not answer within %v", startTimeout))
	defer cancel()
	for wait := time.Duration(0); ; wait = min(wait+time.Millisecond, 100*time.Millisecond) {
		if done, err := try(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// attach connects to a running broker. Without one it returns no connection.
func (f *folder) attach(ctx context.Context) (net.Conn, string, error) {
	file, err := os.Open(filepath.Join(f.dir, addressFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer file.Close()
	if stale, err := tryLock(file, syscall.LOCK_SH); stale || err != nil {
		return nil, "", err
	}
	var at address
	if err := json.NewDecoder(file).Decode(&at); err != nil {
		return nil, "", fmt.Errorf("%s: %w", file.Name(), err)
	}
	if at.Network != loopbackID() {
		return nil, "", runsOn(at.Host)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", at.Addr)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return nil, "", nil // It has just died.
	} else if err != nil {
		return nil, "", err
	}
	// Any user may take a dead broker's port. If the lock is still held now, the
	// port was the broker's when it answered.
	if stale, err := tryLock(file, syscall.LOCK_SH); stale || err != nil {
		_ = conn.Close()
		return nil, "", err
	}
	return conn, at.Token, nil
}

// start runs a broker and waits until it serves, unless another holds the store.
func (f *folder) start(ctx context.Context) error {
	lock, err := openLock(filepath.Join(f.dir, storeLock))
	if err != nil {
		return err
	}
	defer lock.Close()
	// The child inherits the lock, so of many racing clients only one pays for a process.
	if ours, err := tryLock(lock, syscall.LOCK_EX); !ours {
		return err
	}
	// The child takes this over at once. A wait belongs here, where it can be told of and interrupted.
	if _, err := hold(ctx, f.dir, silence, f.log); err != nil {
		return err
	}
	report, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", // valid even after an upgrade has replaced the file
		Args: []string{childName, f.dir, strconv.FormatInt(int64(f.limit), 10)},
		Env: slices.DeleteFunc(os.Environ(), func(v string) bool {
			return strings.HasPrefix(v, "NATS_") || strings.HasPrefix(v, "OTEL_")
		}),
		ExtraFiles:  []*os.File{lock, reporter},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of the terminal's Ctrl-C
	}
	err = cmd.Start()
	_ = reporter.Close()
	if err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // Only reaps: the broker may outlive this process.

	defer context.AfterFunc(ctx, func() { _ = report.SetReadDeadline(time.Now()) })()
	switch text, err := io.ReadAll(report); {
	case err != nil:
		return err
	case len(text) == 0:
		return fmt.Errorf("it died while starting: see %s", filepath.Join(f.dir, logFile))
	case string(text) != childReady:
		return errors.New(string(text))
	}
	return nil
}

// makePrivate makes dir a folder that only this user can enter.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	if int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user", dir)
	}
	if stat.Mode&0o077 != 0 {
		return os.Chmod(dir, 0o700)
	}
	return nil
}

func openLock(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

// tryLock takes a lock without waiting. It works on an open file because these
// locks are inherited, and tested on a file that may since have been replaced.
func tryLock(file *os.File, how int) (bool, error) {
	switch err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); {
	case err == nil:
		return true, nil
	case errors.Is(err, syscall.EWOULDBLOCK):
		return false, nil
	default:
		return false, fmt.Errorf("cannot lock %s: %w: set CLFLEET_HOME to a folder on a file system that has locks, such as a local disk", file.Name(), err)
	}
}

// loopbackID is equal for two processes that mean the same by 127.0.0.1. Cluster
// nodes and containers often share a home folder and do not.
func loopbackID() string {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return bootID() + " " + namespace
}

func bootID() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot))
}
