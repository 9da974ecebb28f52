package system

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/disk/disktest"
	"github.com/clfleet/clfleet/internal/must"
)

func (m *machine) mustSay(output string, phrases ...string) {
	m.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			m.Fatalf("%q is not in:\n%s", phrase, output)
		}
	}
}

// withHomeIn returns the same machine with its home in a mount.
func (m *machine) withHomeIn(mount string) *machine {
	other := m.with()
	other.useHome(filepath.Join(mount, "home"))
	return other
}

func (m *machine) awaitNoBroker(mount string) {
	must.Eventually(m, "the broker has left", func() bool { return len(processesWith("clfleet-broker\x00"+mount)) == 0 })
}

func TestHomeOnTwoNodesHasOneBroker(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		m, folder := newMachine(t), t.TempDir()
		here, there := disktest.Mount(t, folder, disktest.Faults{}), disktest.Mount(t, folder, disktest.Faults{})
		first, second := m.withHomeIn(here), m.with("CLFLEET_HOME="+filepath.Join(there, "home"))
		keeper := first.worker("--device", "none", "--listen", freeAddress())
		l := framed("stored")
		first.submit(0, m.command(l, "--detach")...)
		m.mustSay(second.submit(3, "status"), "it runs on "+must.Get(os.Hostname()))

		keeper.kill()
		m.awaitNoBroker(here)
		second.fetch(l)
		m.awaitNoBroker(there)
	})
}

func TestHomeAtItsQuota(t *testing.T) {
	for _, state := range []string{"running", "stopped"} {
		t.Run(state, func(t *testing.T) {
			brokertest.OnSmallDisk(t, func(string) {
				const quota = 96 << 20
				folder := t.TempDir()
				mount := disktest.Mount(t, folder, disktest.Faults{Quota: quota})
				m := newMachine(t).withHomeIn(mount)
				keeper := m.worker("--device", "none", "--listen", freeAddress())
				kept, doomed := framed("kept"), load{id: "doomed", jobs: 4, in: 2_000_000, out: 1, own: true}
				m.submit(0, m.command(kept, "--detach")...)
				m.submit(0, m.command(doomed, "--detach")...)
				if state == "stopped" {
					keeper.kill()
					m.awaitNoBroker(mount)
				}
				hog := filepath.Join(folder, "hog")
				must.Succeed(m, errors.Join(os.WriteFile(hog, nil, 0o600), os.Truncate(hog, quota-disktest.Used(folder))))

				m.mustSay(m.submit(0, "status"), "doomed", "kept")
				m.submit(0, "delete", "doomed")
				m.fetch(kept)
			})
		})
	}
}

func TestFileSystemWithoutTimesLinksOrLocks(t *testing.T) {
	brokertest.OnSmallDisk(t, func(string) {
		lockless := disktest.Mount(t, t.TempDir(), disktest.Faults{NoTimes: true, NoLinks: true, NoLocks: true})
		m := newMachine(t).withHomeIn(disktest.Mount(t, t.TempDir(), disktest.Faults{NoTimes: true, NoLinks: true}))
		m.mustSay(m.with("CLFLEET_HOME="+lockless).submit(3, "status"), "CLFLEET_HOME")

		for _, l := range []load{framed("copied"), {id: "placed", jobs: 4, in: 300_000, out: 300_000, inPlace: true}} {
			must.Succeed(m, errors.Join(os.Mkdir(filepath.Join(lockless, l.id), 0o700), os.Symlink(filepath.Join(lockless, l.id), m.path(l.id))))
			m.submit(0, m.command(l)...)
			m.submit(0, "get", l.id, "--out", l.id) // which must know the files as its own
			l.salt++
			m.submit(0, m.command(l, "--id", l.id+"-again", "--update")...)
			must.Succeed(m, m.verifyFiles(l))
		}
		m.pipeline(lockless)
	})
}

// pipeline takes an array through tiles into a Zarr array and from there into a .npy,
// in place: with updates, and when the array has changed with watches. It returns a chunk's file.
func (m *machine) pipeline(folder string) fs.FileInfo {
	input, tiled, chained := filepath.Join(folder, "x.npy"), filepath.Join(folder, "tiled"), filepath.Join(folder, "chained")
	for seed, flags := range [][]string{{"--update"}, {"--watch", "--exit-when-idle", "1s"}} {
		x := graph.Array{Type: graph.UInt32, Shape: []int{1024, 1024}, Data: make([]byte, 4<<20)}
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(x.Data) // noise, so that the chunks are large enough to be files
		must.Succeed(m, errors.Join(os.WriteFile(input, append(arrayfile.Header(x, ""), x.Data...), 0o600), os.Chmod(input, 0o660)))
		run := func(x, out string) {
			m.submit(0, append([]string{"run", "tiles.yaml", "x=" + x, "--tile", "h=512", "--in-place", "--out", out}, flags...)...)
		}
		run(input, tiled)
		run(tiled+":y", chained)
		if !bytes.HasSuffix(must.Get(os.ReadFile(filepath.Join(chained, "x.npy"))), x.Data) {
			m.Fatalf("with %v, the last output is not the input", flags)
		}
	}
	return must.Get(os.Stat(must.Get(filepath.Glob(filepath.Join(tiled, "y.zarr", "c*")))[0]))
}

// A writer on another node holds a lock that may not show here.
func TestAnotherNodesDraftStays(t *testing.T) {
	t.Parallel()
	m, l := newMachine(t), framed("out")
	theirs, ours := m.path("out/.clfleet/unfinished-A@elsewhere"), m.path("out/.clfleet/unfinished-A@"+must.Get(os.Hostname()))
	must.Succeed(m, errors.Join(os.MkdirAll(theirs, 0o700), os.MkdirAll(ours, 0o700)))
	m.submit(0, m.command(l)...)
	if left := must.Get(filepath.Glob(m.path("out/.clfleet/unfinished-*"))); len(left) != 1 || left[0] != theirs {
		t.Errorf("the drafts that are left: %v", left)
	}
}

const group = 61000

// as returns the same machine for a user of the group. It takes root, and no account.
func (m *machine) as(user uint32, umask string) *machine {
	home := m.path(fmt.Sprint("home", user))
	must.Succeed(m, errors.Join(os.Mkdir(home, 0o700), os.Chown(home, int(user), int(user))))
	other := m.with("CLFLEET_HOME=" + home)
	other.user, other.umask = &syscall.Credential{Uid: user, Gid: user, Groups: []uint32{group}}, umask
	return other
}

func (m *machine) groupFolder(name string) string {
	must.Succeed(m, errors.Join(os.Mkdir(m.path(name), 0o700), os.Chown(m.path(name), 0, group), os.Chmod(m.path(name), fs.ModeSetgid|0o770)))
	return m.path(name)
}

func TestTwoUsersOfOneGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can play two users")
	}
	for _, umask := range []string{"022", "077"} {
		t.Run(umask, func(t *testing.T) {
			t.Parallel()
			m := withServer(t)
			must.Succeed(m, errors.Join(os.Chmod(scratch, 0o755), os.Chmod(filepath.Dir(m.dir), 0o755), os.Chmod(m.dir, 0o755)))
			spool, share := m.groupFolder("spool"), m.groupFolder("share")
			m = m.with("CLFLEET_SPOOL=" + spool)
			submitter, worker := m.as(61001, umask), m.as(61002, umask).worker("--share", share)

			for _, l := range []load{framed("copied"), {id: "placed", jobs: 4, in: 1, out: 300_000, inPlace: true}} {
				out := filepath.Join(share, "new", l.id)
				command := m.command(l, "--out", out)
				must.Succeed(m, errors.Join(os.Chmod(m.path(l.id+".npy"), 0o644), os.Symlink(out, m.path(l.id))))
				submitter.submit(0, command...)
				must.Succeed(m, errors.Join(checkOpenToGroup(spool), checkOpenToGroup(share), m.verifyFiles(l)))
				submitter.submit(0, "delete", l.id)
			}
			private := load{id: "private", jobs: 2, in: 300_000, out: 1, inPlace: true}
			command, input := m.command(private, "--detach", "--out", filepath.Join(share, private.id)), filepath.Join(share, "private.npy")
			must.Succeed(m, errors.Join(os.Rename(m.path("private.npy"), input), os.Chown(input, 61001, group), os.Symlink(input, m.path("private.npy"))))
			submitter.submit(0, command...)
			must.Eventually(m, "the run gives the cure", func() bool {
				return strings.Contains(submitter.submit(0, "status", private.id), "`chmod g+rX`, and submit a new run")
			})
			submitter.submit(0, "get", private.id)
			submitter.submit(0, "delete", private.id)
			must.Succeed(m, os.Remove(input))

			if left := must.Get(os.ReadDir(spool)); len(left) > 0 {
				t.Errorf("the spool has %v", left)
			}
			if owner := submitter.pipeline(share).Sys().(*syscall.Stat_t).Uid; owner != 61002 {
				t.Errorf("a chunk is a copy by user %d, and not the worker's own file", owner)
			}
			m.as(61003, umask).pipeline(share) // a colleague updates the same folders
			must.Succeed(m, errors.Join(checkOpenToGroup(spool), checkOpenToGroup(share)))
			if strings.Contains(worker.output(), "through the broker") {
				t.Errorf("the worker said:\n%s", worker.output())
			}
		})
	}
}

// setACL lets one more user do all in a folder, and gives its group some permissions.
func (m *machine) setACL(folder, kind string, user, ofGroup uint32) {
	const version, owner, namedUser, ownGroup, mask, others = 2, 1, 2, 4, 16, 32
	list := []uint32{version, owner | 7<<16, 0, namedUser | 7<<16, user, ownGroup | ofGroup<<16, 0, mask | 7<<16, 0, others, 0}
	must.Succeed(m, syscall.Setxattr(folder, "system.posix_acl_"+kind, must.Get(binary.Append(nil, binary.LittleEndian, list)), 0))
}

// may reports whether the machine's user passes an option of test(1) on a file.
func (m *machine) may(option, path string) bool {
	test := exec.Command("test", option, path)
	test.SysProcAttr = &syscall.SysProcAttr{Credential: m.user}
	return test.Run() == nil
}

func TestFoldersThatAreOpenToOthersThanTheirGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can play two users")
	}
	t.Parallel()
	m := withServer(t)
	must.Succeed(m, errors.Join(os.Chmod(scratch, 0o755), os.Chmod(filepath.Dir(m.dir), 0o755), os.Chmod(m.dir, 0o755)))
	submitter, named, colleague := m.as(61001, "077"), m.as(61002, "077"), m.as(61003, "077")
	submitter.user.Gid, named.user.Gid, colleague.user.Gid = group, group, group
	listed, defaulted := m.groupFolder("listed"), m.groupFolder("defaulted")
	must.Succeed(m, errors.Join(os.Chown(listed, 61001, group), os.Mkdir(m.path("public"), 0o700), os.Chmod(m.path("public"), fs.ModeSticky|0o777)))
	m.setACL(listed, "access", 61002, 5)
	m.setACL(defaulted, "default", 61002, 5)
	named.worker()

	for _, dir := range []string{listed, defaulted} {
		command := m.command(load{id: filepath.Base(dir), jobs: 2, in: 1, out: 1}, "--out", dir)
		must.Succeed(m, os.Chmod(dir+".npy", 0o644))
		submitter.submit(0, command...)
		if y := filepath.Join(dir, "y.npy"); !named.may("-w", y) || !colleague.may("-r", y) || colleague.may("-w", y) {
			t.Errorf("%s does not have its folder's list", y)
		}
	}

	// The group of these spools is root's, so a run's folder has another.
	must.Succeed(m, errors.Join(os.Mkdir(m.path("invited"), 0o700), os.Chown(m.path("invited"), 61001, 0)))
	m.setACL(m.path("invited"), "access", 61002, 7)
	for spool, public := range map[string]bool{"public": true, "invited": false} {
		command := m.command(framed(spool), "--out", filepath.Join(listed, spool), "--spool", m.path(spool), "--detach")
		must.Succeed(m, os.Chmod(m.path(spool+".npy"), 0o644))
		submitter.submit(0, command...)
		must.Succeed(m, os.Chmod(m.path(spool), must.Get(os.Stat(m.path(spool))).Mode()|0o001))
		if run := must.Get(filepath.Glob(m.path(spool + "/*")))[0]; !named.may("-w", run) || colleague.may("-w", run) != public {
			t.Errorf("%s is not as open as its spool", run)
		}
	}
}

func checkOpenToGroup(folder string) error {
	return filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // a worker has tidied it away
			return nil
		}
		if err == nil && info.Mode() != 0o660 && info.Mode() != fs.ModeDir|fs.ModeSetgid|0o770 {
			return fmt.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	})
}

func TestResultsThatMustGoThroughTheBroker(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m = m.with("NATS_URL=" + m.node("broker", "accounts { A { jetstream { max_file: 64MB }, users: [{user: a}] } }\nno_auth_user: a").address)
	must.Succeed(m, os.Mkdir(m.path("spool"), 0o700))
	spooling := m.with("CLFLEET_SPOOL=" + m.path("spool"))
	large, small := load{id: "large", jobs: 20, in: 1, out: 1 << 20}, load{id: "small", jobs: 4, in: 1, out: 300_000}
	spooling.submit(0, m.command(large, "--detach")...)
	m.worker().says("results must go through the broker.*it has no --spool")
	must.Eventually(m, "the run says why it waits", func() bool { return strings.Contains(m.submit(0, "status", large.id), "it has no --spool") })

	spooling.submit(0, m.command(small)...)
	must.Succeed(m, m.verifyFiles(small))
	spooling.worker()
	spooling.fetch(large)
}

// withMemory returns the same machine with its programs in a new cgroup, and a count of those that were killed for lack of memory.
func (m *machine) withMemory(bytes int) (limited *machine, killed func() string) {
	_, own, _ := strings.Cut(procFile(os.Getpid(), "cgroup"), ":memory:")
	own, _, _ = strings.Cut(own, "\n")
	cgroup, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", own), "clfleet-test-")
	if err != nil {
		m.Skipf("cannot make a cgroup of version 1: %v", err)
	}
	m.Cleanup(func() { must.Eventually(m, "the cgroup is empty", func() bool { return os.Remove(cgroup) == nil }) })
	must.Succeed(m, os.WriteFile(filepath.Join(cgroup, "memory.limit_in_bytes"), fmt.Append(nil, bytes), 0))
	limited = m.with()
	limited.cgroup = cgroup
	return limited, func() string {
		_, count, _ := strings.Cut(string(must.Get(os.ReadFile(filepath.Join(cgroup, "memory.oom_control")))), "oom_kill ")
		return strings.TrimSpace(count)
	}
}

func TestWorkerKeepsToItsCgroup(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	limited, killed := m.withMemory(640 << 20)
	m.worker("--device", "none", "--listen", freeAddress()) // so that the broker is outside
	worker := limited.worker("--share", m.dir, "--queue", "slurm")
	for seed := range uint32(7) {
		l := load{id: fmt.Sprint("run", seed), jobs: 2, in: 25_000_000, out: 16, seed: seed, inPlace: true}
		run := m.start("submit", m.command(l, "--queue", "slurm")...)
		must.Eventually(m, "the run ends", func() bool { return !run.running() || !worker.running() })
		if killed() != "0" {
			t.Fatalf("%s were killed by run %d", killed(), seed)
		}
		run.exits(0)
		must.Succeed(m, m.verifyFiles(l))
	}
}

func TestReductionsKeepToTheCgroupOrAreRefused(t *testing.T) {
	t.Parallel()
	limited, killed := newMachine(t).withMemory(640 << 20)
	limited.submit(0, "run", "spread.yaml", "n=4000000", "--each", "a=1..20", "--out", "fits")
	refusal := limited.submit(1, "run", "spread.yaml", "n=40000000", "--each", "a=1..1000", "--out", "large")
	limited.mustSay(refusal, "the run's reductions need about", "may use 640 MiB")
	if killed() != "0" {
		t.Errorf("%s were killed", killed())
	}
}
