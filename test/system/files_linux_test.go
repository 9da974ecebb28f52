package system

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

// framed is a load whose inputs and results are each large enough for a file.
func framed(id string) load { return load{id: id, jobs: 4, in: 300_000, out: 300_000, own: true} }

func TestMachinesThatCannotReachTheSpoolStillWork(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start("worker", "--listen", freeAddress(), "--device", "none").says("join")
	joined := m.with("CLFLEET_JOIN="+m.path("home/join.json"), "CLFLEET_HOME="+m.path("joined"))
	joined.useHome(m.path("joined"))

	// The first run's inputs and results are in the spool, and the second's inputs.
	here, there, sent := framed("here"), framed("there"), framed("sent")
	m.submit(0, m.command(here, "--out", "first")...)
	m.submit(0, m.command(there, "--detach")...)
	joined.start("worker").says("msg=serving")
	joined.fetch(here)
	joined.fetch(there)
	joined.submit(0, m.command(sent, "--in-place")...)
	must.Succeed(m, m.verifyFiles(sent))
}

// TestFaultsOfFolders takes the spool and an output folder away from runs that are already stored.
func TestFaultsOfFolders(t *testing.T) {
	brokertest.OnSmallDisk(t, func(small string) {
		m := newMachine(t)
		spool := filepath.Join(small, "spool")
		must.Succeed(m, os.Mkdir(spool, 0o700))
		m = m.with("NATS_URL="+m.node("server", "").address, "CLFLEET_SPOOL="+spool)
		copied, full, vanished := framed("copied"), framed("full"), framed("vanished")
		m.submit(0, m.command(copied, "--detach")...)
		m.submit(0, m.command(full, "--detach", "--in-place", "--out", filepath.Join(small, "out"))...)
		m.submit(0, m.command(vanished, "--detach", "--in-place", "--out", "gone")...)

		var disk syscall.Statfs_t
		must.Succeed(m, errors.Join(syscall.Statfs(small, &disk), os.RemoveAll(m.path("gone"))))
		_ = os.WriteFile(filepath.Join(small, "hog"), make([]byte, int64(disk.Bavail)*disk.Bsize), 0o600) // the refusal shows that it is full
		m.submit(3, m.command(framed("refused"))...)
		m.start("worker", "--share", m.dir, "--share", small)
		for _, l := range []load{copied, full, vanished} {
			m.fetch(l)
			m.submit(0, "delete", l.id)
		}
		if left := must.Get(os.ReadDir(spool)); len(left) > 0 {
			t.Errorf("the spool still has %v", left)
		}
	})
}
