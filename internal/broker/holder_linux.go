package broker

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// On many network file systems a lock keeps out only the processes of one machine. So the
// name of the one file in holderFolder says which machine holds the store. Only one of those
// who rename a file succeeds, on any file system, and that takes no lock, link, clock or space.
const (
	holderFolder = "holder"
	nobody       = "nobody"
	timeBase     = 36 // of the time that ends any other name

	// beat is how often a broker renames the file, to show that it lives.
	beat = 500 * time.Millisecond
	// silence is how long a name must stay the same before its machine counts as dead.
	silence = 30 * time.Second
	// leaving outlasts a broker that has just lost its last client.
	leaving = linger + 4*beat
)

// A holder is this machine's hold on a store. Only the process that has the storeLock uses one.
type holder struct {
	dir     string
	machine string // the start of each name that this machine gives the file
	name    string
}

// hold takes the store in dir, unless a broker of another machine lives.
func hold(ctx context.Context, dir string, patience time.Duration, log *slog.Logger) (*holder, error) {
	h := &holder{dir: filepath.Join(dir, holderFolder)}
	var err error
	h.machine, err = machineName(dir)
	if err != nil {
		return nil, err
	}
	began, changed, said := time.Now(), time.Now(), false
	err = poll(ctx, func() (bool, error) {
		name, err := h.read()
		if name == "" {
			return false, err
		}
		if name != h.name {
			h.name, changed = name, time.Now()
		}
		host, _, _ := strings.Cut(name, "+")
		switch {
		case name == nobody, strings.HasPrefix(name, h.machine), time.Since(changed) > patience, h.leftLongAgo(patience):
			err := h.renew()
			if errors.Is(err, fs.ErrNotExist) { // another machine came first
				return false, nil
			}
			return true, err
		case changed.Sub(began) > leaving:
			return false, runsOn(host)
		case time.Since(changed) > leaving && !said:
			said = true
			log.Warn("the last broker has gone silent; waiting to take over its store", "machine", host, "for", patience)
		}
		return false, nil
	})
	return h, err
}

// leftLongAgo reports whether this host last renewed the name over so long ago, as before a restart.
// The time in another host's name says nothing, since its clock may differ.
func (h *holder) leftLongAgo(patience time.Duration) bool {
	host, _, _ := strings.Cut(h.machine, "+")
	renewed, err := strconv.ParseInt(h.name[strings.LastIndex(h.name, "+")+1:], timeBase, 64)
	return err == nil && strings.HasPrefix(h.name, host+"+") && time.Since(time.Unix(0, renewed)) > patience
}

// runsOn is the error for a broker that this process cannot reach.
func runsOn(host string) error {
	return fmt.Errorf("it runs on %s, which shares this folder: "+
		"work there, or run worker --listen there and set CLFLEET_JOIN here, or set another CLFLEET_HOME", host)
}

// machineName is equal for the processes that are sure to see each other's locks in dir: those of one kernel and one mount.
func machineName(dir string) (string, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	host, _ := os.Hostname()
	return fmt.Sprintf("%s+%x+%x+", url.PathEscape(host), crc32.ChecksumIEEE([]byte(bootID())), stat.Dev), nil
}

// read returns the file's name, or none if it must be asked again.
func (h *holder) read() (string, error) {
	entries, err := os.ReadDir(h.dir)
	for _, e := range entries {
		if e.Name() == nobody || strings.Count(e.Name(), "+") == 3 {
			return e.Name(), nil
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	// The folder appears with its file. It cannot replace one that has a file.
	draft, err := os.MkdirTemp(filepath.Dir(h.dir), ".new-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := os.WriteFile(filepath.Join(draft, nobody), nil, 0o600); err != nil {
		return "", err
	}
	if err := syscall.Rename(draft, h.dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", &fs.PathError{Op: "rename", Path: h.dir, Err: err}
	}
	return "", nil
}

// renew returns fs.ErrNotExist if another machine has taken the store.
func (h *holder) renew() error {
	return h.rename(h.machine + strconv.FormatInt(time.Now().UnixNano(), timeBase))
}

func (h *holder) rename(name string) error {
	to := filepath.Join(h.dir, name)
	if err := os.Rename(filepath.Join(h.dir, h.name), to); err != nil {
		if _, missing := os.Lstat(to); missing != nil { // else NFS has repeated a call whose answer was lost
			return err
		}
	}
	h.name = name
	return nil
}

// keep renews the hold until release is called. It calls lost if the store has been taken.
func (h *holder) keep(lost func()) (release func()) {
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for Sleep(ctx, beat) == nil {
			if errors.Is(h.renew(), fs.ErrNotExist) {
				lost()
				return
			}
		}
	}()
	return func() {
		stop()
		<-stopped
		_ = h.rename(nobody) // else another machine waits out the silence
	}
}
