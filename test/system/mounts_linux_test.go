package system

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
)

// TestANodeWithOtherMountsFailsNoJobAndUsesNoOtherFile gives a worker its own mounts, as another node has.
func TestANodeWithOtherMountsFailsNoJobAndUsesNoOtherFile(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		m := withServer(t)
		lacking, own := framed("lacking"), framed("own")
		commands := map[load][]string{}
		mount := func(l load) {
			dir := m.path(l.id + "-data")
			m.check(syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
			m.Cleanup(func() { m.check(syscall.Unmount(dir, syscall.MNT_DETACH)) })
		}
		m.check(errors.Join(os.Mkdir(m.path("lacking-data"), 0o700), os.Mkdir(m.path("own-data"), 0o700)))

		// The worker keeps the mounts of this moment: a bare mount point, and a disk with the same inode numbers.
		mount(own)
		other := own
		other.seed++
		_, decoy := m.commandOnMount(other)
		node := m.with()
		node.ownMounts = true
		node.start("worker", "--share", m.dir).says("msg=serving")
		written := must(os.Stat(decoy)).ModTime()
		m.check(os.Remove(m.path("own.npy")))
		for _, l := range []load{lacking, own} {
			mount(l)
			command, input := m.commandOnMount(l)
			m.check(os.Chtimes(input, time.Time{}, written))
			commands[l] = command
		}

		m.submit(0, append(commands[own], "--detach")...)
		m.await("the run waits", func() bool { return strings.Contains(m.submit(0, "status", own.id), "another mount") })
		m.fetch(own)
		m.submit(0, commands[lacking]...)
		m.check(m.verifyFiles(lacking))
	})
}

// commandOnMount is command for a run in place, whose input is in the folder ID-data.
func (m *machine) commandOnMount(l load) (args []string, input string) {
	args, link := m.command(l, "--in-place"), m.path(l.id+".npy")
	input = filepath.Join(m.path(l.id+"-data"), "x.npy")
	m.check(errors.Join(os.WriteFile(input, must(os.ReadFile(link)), 0o600), os.Remove(link), os.Symlink(input, link)))
	return args, input
}
