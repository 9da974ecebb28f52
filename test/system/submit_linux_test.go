package system

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

func TestCtrlCOnTheFirstSubmitSparesTheSecond(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	first := m.start("submit", m.command(endless("first"))...)
	first.says("is stored")
	l := slow("second", 10)
	second := m.start("submit", m.command(l)...)
	second.says("is stored")
	thaw := freeze(second.Process) // so that it cannot finish first
	// A terminal signals the whole group, with any child that has not left it.
	must.Succeed(m, syscall.Kill(-first.Process.Pid, syscall.SIGINT))
	if out := first.exits(1); !strings.Contains(out, "cancelled") {
		t.Errorf("the first said:\n%s", out)
	}
	thaw()
	second.exits(0)
	must.Succeed(m, m.verifyFiles(l))
}

// bulky has inputs of so many MiB.
func bulky(id string, mib int) load {
	return load{id: id, jobs: mib, in: 1 << 18, out: 1000, own: true}
}

func TestAnUploadThatIsKilledHalfwayCanBeRepeated(t *testing.T) {
	t.Parallel()
	t.Run("detached", func(t *testing.T) { repeatKilledUpload(t, true) })
	t.Run("with its first jobs begun", func(t *testing.T) { repeatKilledUpload(t, false) })
}

func repeatKilledUpload(t *testing.T, detached bool) {
	t.Parallel()
	m := newMachine(t)
	broker := m.node("broker", "")
	cable := m.proxy(broker.address)
	// The store has room for the run only if the dead upload gives way.
	m = m.with("NATS_URL="+broker.address, "CLFLEET_STORE_LIMIT=48MiB")
	m.worker()
	l, client := bulky("run", 32), m.connect(broker.address)
	stored := func() int { return int(must.Get(client.Conn().JS.AccountInfo(t.Context())).Store >> 20) }
	cable.left.Store(24 << 20)
	args := m.command(l)
	first := args
	if detached {
		first = append(slices.Clip(args), "--detach")
	}
	dying := m.with("NATS_URL="+cable.Addr().String()).start("submit", first...)
	must.Eventually(m, "half is stored", func() bool { return cable.stalled.Load() && stored() >= 16 })
	dying.kill()
	if detached {
		m.submit(2, "status", l.id)
	}

	m.submit(0, args...)
	must.Succeed(m, m.verifyFiles(l))
	if mib := stored(); mib > 36 {
		t.Errorf("the store holds %d MiB for a run of 32", mib)
	}
}

func TestAFullStore(t *testing.T) {
	t.Parallel()
	m := newMachine(t).with("CLFLEET_STORE_LIMIT=48MiB")
	m.survivesBeingFull(func() {})
}

func TestADiskThatAnotherProgramFills(t *testing.T) {
	brokertest.OnSmallDisk(t, func(dir string) {
		m := newMachine(t)
		m.useHome(dir)
		m.survivesBeingFull(func() {
			var disk syscall.Statfs_t
			must.Succeed(m, syscall.Statfs(dir, &disk))
			_ = os.WriteFile(filepath.Join(dir, "hog"), make([]byte, int64(disk.Bavail)*disk.Bsize), 0o600) // the refusal shows that it is full
		})
	})
}

func (m *machine) survivesBeingFull(fill func()) {
	kept, deleted, refused := bulky("kept", 4), bulky("deleted", 32), bulky("refused", 16)
	for _, l := range []load{kept, deleted, slow("cancelled", 1000)} {
		m.submit(0, m.command(l, "--detach")...)
	}
	fill()
	if out := m.submit(3, m.command(refused)...); !strings.Contains(out, "the run needs 16 MiB") || !strings.Contains(out, "there is room for") {
		m.Errorf("the refusal does not give both sizes:\n%s", out)
	}
	m.submit(2, "status", refused.id)
	m.submit(0, "cancel", "cancelled")
	m.submit(0, "delete", deleted.id)
	m.submit(0, m.command(refused)...)
	must.Succeed(m, m.verifyFiles(refused))
	m.fetch(kept)
	if out := m.submit(1, "get", "cancelled", "--json"); !strings.Contains(out, `"cancelled":1000`) {
		m.Errorf("the cancelled run:\n%s", out)
	}
}

func TestPrintfArrivesCappedAndADivisionByZeroIsSurvived(t *testing.T) {
	t.Parallel()
	if out := newMachine(t).submit(0, "run", "chatter.yaml"); !strings.Contains(out, "has a great deal to say") || len(out) > 2<<20 {
		t.Errorf("submit printed %d bytes: %.500s", len(out), out)
	}
}
