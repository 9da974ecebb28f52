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
	"github.com/clfleet/clfleet/internal/disk/disktest"
	"github.com/clfleet/clfleet/internal/must"
)

// TestANodeWithOtherMountsFailsNoJobAndUsesNoOtherFile gives a worker its own mounts, as another node has.
func TestANodeWithOtherMountsFailsNoJobAndUsesNoOtherFile(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		m := withServer(t)
		lacking, own := framed("lacking"), framed("own")
		commands := map[load][]string{}
		mount := func(l load) {
			dir := m.path(l.id + "-data")
			must.Succeed(m, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
			m.Cleanup(func() { must.Succeed(m, syscall.Unmount(dir, syscall.MNT_DETACH)) })
		}
		must.Succeed(m, errors.Join(os.Mkdir(m.path("lacking-data"), 0o700), os.Mkdir(m.path("own-data"), 0o700)))

		// The worker keeps the mounts of this moment: a bare mount point, and a disk with the same inode numbers.
		mount(own)
		other := own
		other.seed++
		_, decoy := m.commandOnMount(other)
		node := m.with()
		node.ownMounts = true
		node.start("worker", "--share", m.dir).says("msg=serving")
		written := must.Get(os.Stat(decoy)).ModTime()
		must.Succeed(m, os.Remove(m.path("own.npy")))
		for _, l := range []load{lacking, own} {
			mount(l)
			command, input := m.commandOnMount(l)
			must.Succeed(m, os.Chtimes(input, time.Time{}, written))
			commands[l] = command
		}

		m.submit(0, append(commands[own], "--detach")...)
		must.Eventually(m, "the run waits", func() bool { return strings.Contains(m.submit(0, "status", own.id), "another mount") })
		m.fetch(own)
		m.submit(0, commands[lacking]...)
		must.Succeed(m, m.verifyFiles(lacking))
	})
}

func TestAWorkerWhoseMountRoundsTimesReadsTheFiles(t *testing.T) {
	for _, tick := range []time.Duration{100, time.Second} {
		t.Run(tick.String(), func(t *testing.T) {
			brokertest.OnSmallDisk(t, func(string) {
				m, l := withServer(t), framed("rounded")
				server, data := t.TempDir(), m.path("rounded-data")
				must.Succeed(m, os.Mkdir(data, 0o700))
				must.Succeed(m, syscall.Mount(disktest.Mount(t, server, disktest.Faults{Tick: tick}), data, "", syscall.MS_BIND, ""))
				node := m.with()
				node.ownMounts = true
				node.start("worker", "--share", m.dir).says("msg=serving")
				must.Succeed(m, errors.Join(syscall.Unmount(data, 0), syscall.Mount(server, data, "", syscall.MS_BIND, "")))
				t.Cleanup(func() { must.Succeed(m, syscall.Unmount(data, syscall.MNT_DETACH)) })

				command, _ := m.commandOnMount(l)
				m.submit(0, append(command, "--detach")...) // so nobody else can give it the file
				must.Eventually(m, "the run ends", func() bool { return strings.Contains(m.submit(0, "status", l.id), "succeeded") })
				m.fetch(l)
				m.pipeline(data)
			})
		})
	}
}

func TestAnUpdateSeesAWriteWithinTheSameSecond(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		m, l := withServer(t), load{id: "out", jobs: 2, in: 4, out: 4}
		m.worker()
		m.submit(0, m.command(l, "--id", "warm", "--out", "warm")...)
		coarse := disktest.Mount(t, t.TempDir(), disktest.Faults{Tick: time.Second})
		must.Succeed(m, errors.Join(os.Remove(m.path("out.npy")), os.Symlink(filepath.Join(coarse, "x.npy"), m.path("out.npy"))))
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(1050 * time.Millisecond)))
		m.submit(0, m.command(l, "--update")...)
		l.seed++
		m.submit(0, m.command(l, "--update", "--id", "again")...)
		must.Succeed(m, m.verifyFiles(l))
	})
}

func TestARepeatedIDSeesAnotherFileWithTheSameTimes(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		m, l := newMachine(t), load{id: "out", jobs: 2, in: 300_000, out: 4, own: true, inPlace: true}
		coarse := disktest.Mount(t, t.TempDir(), disktest.Faults{Tick: time.Second})
		command, link := m.command(l), m.path("out.npy")
		data := must.Get(os.ReadFile(link))
		write := func(folder string) time.Time {
			path := filepath.Join(coarse, folder, "x.npy")
			data[len(data)-1]++
			must.Succeed(m, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)))
			return must.Get(os.Stat(path)).ModTime()
		}
		must.Eventually(m, "two files are of one second", func() bool { return write("night").Equal(write("next")) })
		night := filepath.Join(coarse, "night")
		must.Succeed(m, errors.Join(os.Remove(link), os.Symlink(filepath.Join(night, "x.npy"), link)))
		m.submit(0, command...)
		m.submit(0, command...)
		must.Succeed(m, errors.Join(os.Rename(night, night+"~"), os.Rename(filepath.Join(coarse, "next"), night)))
		m.submit(2, command...)
	})
}

// commandOnMount is command for a run in place, whose input is in the folder ID-data.
func (m *machine) commandOnMount(l load) (args []string, input string) {
	args, link := m.command(l, "--in-place"), m.path(l.id+".npy")
	input = filepath.Join(m.path(l.id+"-data"), "x.npy")
	must.Succeed(m, errors.Join(os.WriteFile(input, must.Get(os.ReadFile(link)), 0o600), os.Remove(link), os.Symlink(input, link)))
	return args, input
}
