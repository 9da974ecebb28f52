package broker_test

import (
	"bytes"
	"encoding/json"
	"os"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

type joinFile struct {
	Version     int      `json:"version"`
	Addresses   []string `json:"addresses"`
	Certificate string   `json:"certificate"`
	Token       string   `json:"token"`
}

// listen opens a broker, and returns its connection and its join file's path and content.
func listen(t *testing.T, cfg broker.Config, addr string) (conn *broker.Conn, path string, file joinFile) {
	conn = brokertest.Connect(t, cfg)
	must.Retry(t, func() (err error) {
		path, err = conn.Listen(t.Context(), addr)
		return err
	})
	must.Succeed(t, json.Unmarshal(must.Get(os.ReadFile(path)), &file))
	return conn, path, file
}

// copied returns the settings of a machine that has a copy of the file.
func (f joinFile) copied(t *testing.T) broker.Config {
	return broker.Config{Join: tempFile(t, must.Get(json.Marshal(f))), Home: t.TempDir()}
}

func TestJoinSurvivesRestarts(t *testing.T) {
	cfg := embedded(t)
	host, path, file := listen(t, cfg, "127.0.0.1:0")
	if mode := must.Get(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the join file has mode %v", mode)
	}
	t.Setenv("CLFLEET_JOIN", file.copied(t).Join)
	guest := brokertest.Connect(t, broker.Config{Home: t.TempDir()})
	t.Setenv("CLFLEET_JOIN", "")
	ensure(t, guest)
	must.Retry(t, func() error { return publish(guest, "data.a", chunk) })
	if got := must.Get(ensure(t, host).GetMsg(t.Context(), 1)).Data; guest.Embedded || !bytes.Equal(got, chunk) {
		t.Error("the guest has another broker")
	}
	if _, limit, err := guest.Capacity(t.Context()); err != nil || limit == broker.Unbounded {
		t.Errorf("the guest sees a limit of %d, %v", limit, err)
	}
	if _, err := guest.Listen(t.Context(), "127.0.0.1:0"); err == nil {
		t.Error("a guest may listen")
	}

	killed := lifeIn(cfg.Home)
	must.Succeed(t, syscall.Kill(killed.PID, syscall.SIGKILL))
	killed.awaitExit(t)
	must.Retry(t, func() error { return publish(guest, "data.b", nil) })

	host.Close()
	stopBroker(t, cfg.Home)
	host, _, _ = listen(t, cfg, file.Addresses[0])
	must.Retry(t, func() error { return publish(guest, "data.c", nil) })

	host.Close()
	must.Succeed(t, os.Remove(path))
	listen(t, cfg, file.Addresses[0])
	refused(t, file.copied(t), "certificate")
}

func TestListenAdmitsNobodyWithoutTheJoinFile(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	_, path, file := listen(t, cfg, "127.0.0.1:0")
	_, _, other := listen(t, embedded(t), "127.0.0.1:0")

	for _, token := range []string{secret, other.Token, lifeIn(cfg.Home).Token} {
		wrong := file
		wrong.Token = token
		refused(t, wrong.copied(t), "did not accept the token")
	}
	refused(t, broker.Config{Server: file.Addresses[0], TLSFirst: true}, "certificate")

	// An address that leads to another fleet is passed over.
	moved := file
	moved.Addresses = other.Addresses
	refused(t, moved.copied(t), "certificate")
	moved.Addresses = append(moved.Addresses, file.Addresses...)
	brokertest.Connect(t, moved.copied(t))

	newer := file
	newer.Version++
	refused(t, newer.copied(t), "upgrade")
	refused(t, broker.Config{Join: secret}, "CLFLEET_JOIN")
	refused(t, broker.Config{Join: tempFile(t, []byte(secret))}, "not a join file")

	// As an editor on Windows saves it.
	saved := "\uFEFF" + string(bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("\n"), []byte("\r\n")))
	brokertest.Connect(t, broker.Config{Join: tempFile(t, []byte(saved))})
}
