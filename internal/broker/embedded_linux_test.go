package broker_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

// life is what the embedded broker says of itself in its folder.
type life struct {
	Addr, Token string
	PID         int
}

func lifeIn(home string) (l life) {
	if text, err := os.ReadFile(filepath.Join(home, "broker", "address")); err == nil {
		_ = json.Unmarshal(text, &l)
	}
	return l
}

func (l life) awaitExit(t testing.TB) {
	t.Helper()
	must.Retry(t, func() error {
		if syscall.Kill(l.PID, 0) == nil {
			return errors.New("the broker still runs")
		}
		return nil
	})
}

// embedded returns the settings for a new home, whose broker ends with the test.
func embedded(t testing.TB) broker.Config {
	home := filepath.Join(t.TempDir(), "é folder")
	t.Cleanup(func() { stopBroker(t, home) })
	return broker.Config{Home: home}
}

func stopBroker(t testing.TB, home string) {
	l := lifeIn(home)
	if cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", l.PID)); strings.HasPrefix(cwd, home) {
		_ = syscall.Kill(l.PID, syscall.SIGTERM)
		l.awaitExit(t)
	}
}

func TestEmbeddedIsSharedAndOutlivesItsStarter(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	conns, errs := make([]*broker.Conn, 8), make([]error, 8)
	var racers sync.WaitGroup
	for i := range conns {
		racers.Go(func() { conns[i], errs[i] = broker.Connect(t.Context(), cfg) })
	}
	racers.Wait()
	must.Succeed(t, errors.Join(errs...))
	last := conns[0]
	for _, conn := range conns[1:] {
		if !conn.Embedded || conn.NATS.ConnectedServerId() != last.NATS.ConnectedServerId() {
			t.Error("the clients have different brokers")
		}
		conn.Close()
	}
	first := lifeIn(cfg.Home)
	if group := must.Get(syscall.Getpgid(first.PID)); group == syscall.Getpgrp() {
		t.Error("a Ctrl-C would reach the broker")
	}

	time.Sleep(3 * time.Second) // longer than it lingers
	ensure(t, last)
	big := bytes.Repeat([]byte{7}, 512<<10)
	must.Retry(t, func() error { return publish(last, "data.a", big) })
	if lifeIn(cfg.Home) != first {
		t.Error("the broker left while it had a client")
	}
	last.Close()
	first.awaitExit(t)

	if got := must.Get(ensure(t, brokertest.Connect(t, cfg)).GetMsg(t.Context(), 1)).Data; !bytes.Equal(got, big) {
		t.Error("the message did not survive")
	}
}

// A client that arrives as the broker decides to exit gets a broker that stays.
func TestArrivalAsTheBrokerLeaves(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	brokertest.Connect(t, cfg).Close()
	leaving := lifeIn(cfg.Home)
	address := must.Get(os.Open(filepath.Join(cfg.Home, "broker", "address")))
	defer address.Close()
	must.Succeed(t, syscall.Flock(int(address.Fd()), syscall.LOCK_SH)) // returns as its shutdown begins

	conn := brokertest.Connect(t, cfg)
	ensure(t, conn)
	leaving.awaitExit(t)
	must.Succeed(t, publish(conn, "data.a", nil))
	if n := conn.NATS.Stats().Reconnects; n != 0 {
		t.Errorf("%d reconnections", n)
	}
}

func TestKilledBrokerIsRestartedAndLosesNothing(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	conn, other := brokertest.Connect(t, cfg), brokertest.Connect(t, cfg)
	stream := ensure(t, conn)
	for i := range 3 {
		subject := fmt.Sprint("data.", i)
		must.Retry(t, func() error { return publish(conn, subject, []byte(subject)) })
		killed := lifeIn(cfg.Home)
		must.Succeed(t, syscall.Kill(killed.PID, syscall.SIGKILL))
		killed.awaitExit(t)
	}
	must.Retry(t, func() error { return errors.Join(publish(other, "data.x", nil), publish(conn, "data.x", nil)) })
	for i := range 3 {
		subject := fmt.Sprint("data.", i)
		if got := must.Get(stream.GetLastMsgForSubject(t.Context(), subject)).Data; string(got) != subject {
			t.Errorf("%s holds %q", subject, got)
		}
	}
}

func TestDeadBrokersPortIsNotDialled(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	brokertest.Connect(t, cfg).Close()
	dead := lifeIn(cfg.Home)
	must.Succeed(t, syscall.Kill(dead.PID, syscall.SIGKILL))
	dead.awaitExit(t)
	var successor net.Listener
	must.Retry(t, func() (err error) {
		successor, err = new(net.ListenConfig).Listen(t.Context(), "tcp", dead.Addr)
		return err
	})
	defer successor.Close()

	ensure(t, brokertest.Connect(t, cfg))
	must.Succeed(t, successor.(*net.TCPListener).SetDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := successor.Accept(); err == nil {
		t.Error("the client went to the process that took the port")
	}
	if lifeIn(cfg.Home).Token == dead.Token {
		t.Error("the token was used again")
	}
}

func TestEmbeddedIsPrivate(t *testing.T) {
	t.Setenv("NATS_PASSWORD", secret)
	cfg := embedded(t)
	dir := filepath.Join(cfg.Home, "broker")
	must.Succeed(t, os.MkdirAll(dir, 0o755))
	t.Setenv("CLFLEET_HOME", cfg.Home)
	brokertest.Connect(t, broker.Config{})

	if mode := must.Get(os.Stat(dir)).Mode().Perm(); mode != 0o700 {
		t.Errorf("the folder has mode %v", mode)
	}
	l := lifeIn(cfg.Home)
	if _, err := nats.Connect(l.Addr); !errors.Is(err, nats.ErrAuthorization) || !strings.HasPrefix(l.Addr, "127.0.0.1:") {
		t.Errorf("connecting to %s without the token: %v", l.Addr, err)
	}
	for _, name := range []string{"cmdline", "environ"} {
		if text := string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", l.PID, name)))); strings.Contains(text, l.Token) || strings.Contains(text, secret) {
			t.Errorf("the broker's %s holds a secret", name)
		}
	}
}

func TestUnusableHome(t *testing.T) {
	t.Parallel()
	refused(t, broker.Config{Home: tempFile(t, nil)}, "CLFLEET_HOME")

	cfg := embedded(t)
	must.Succeed(t, os.MkdirAll(filepath.Join(cfg.Home, "broker"), 0o700))
	must.Succeed(t, os.WriteFile(filepath.Join(cfg.Home, "broker", "jetstream"), nil, 0o600))
	refused(t, cfg, "JetStream")
}

func TestHomeSharedWithAnotherMachine(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	brokertest.Connect(t, cfg)
	path := filepath.Join(cfg.Home, "broker", "address")
	must.Succeed(t, os.WriteFile(path, bytes.Replace(must.Get(os.ReadFile(path)), []byte(`"network":"`), []byte(`"network":"other`), 1), 0o600))
	refused(t, cfg, "CLFLEET_JOIN")
}

func TestDeletedHomeStartsAfresh(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	conn := brokertest.Connect(t, cfg)
	ensure(t, conn)
	must.Succeed(t, publish(conn, "data.old", nil))
	conn.Close()
	old := lifeIn(cfg.Home)
	must.Retry(t, func() error { return os.RemoveAll(cfg.Home) })

	conn = brokertest.Connect(t, cfg)
	ensure(t, conn)
	old.awaitExit(t)
	must.Succeed(t, syscall.Kill(lifeIn(cfg.Home).PID, syscall.SIGKILL))
	if n := ensure(t, brokertest.Connect(t, cfg)).CachedInfo().State.LastSeq; n != 0 {
		t.Errorf("the old broker wrote into the new store, up to sequence %d", n)
	}
}

func BenchmarkColdStart(b *testing.B) {
	for b.Loop() {
		cfg := embedded(b)
		conn := brokertest.Connect(b, cfg)
		ensure(b, conn)
		must.Succeed(b, publish(conn, "data.a", nil))
		b.StopTimer()
		conn.Close()
		stopBroker(b, cfg.Home)
		b.StartTimer()
	}
}

// BenchmarkBulk stores 256 MiB, 16 MiB at a time, and reads it back.
func BenchmarkBulk(b *testing.B) {
	const total, window = 256 << 20, 16 << 20
	for _, size := range []int{64 << 10, 256 << 10, 1000 << 10} {
		b.Run(broker.Size(size).String(), func(b *testing.B) {
			cfg := embedded(b)
			conn := brokertest.Connect(b, cfg)
			stream, chunk := ensure(b, conn), make([]byte, size)
			var put, get time.Duration
			for b.Loop() {
				start := time.Now()
				for range total / window {
					for range window / size {
						must.Get(conn.JS.PublishAsync("data.a", chunk))
					}
					<-conn.JS.PublishAsyncComplete()
				}
				put, start = put+time.Since(start), time.Now()
				consumer := must.Get(stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true}))
				for n := 0; n < total; {
					for msg := range must.Get(consumer.Fetch(window / size)).Messages() {
						n += len(msg.Data())
					}
				}
				get += time.Since(start)
				must.Succeed(b, stream.DeleteConsumer(b.Context(), consumer.CachedInfo().Name))
				must.Succeed(b, stream.Purge(b.Context()))
			}
			b.ReportMetric(float64(b.N*total>>20)/put.Seconds(), "put-MiB/s")
			b.ReportMetric(float64(b.N*total>>20)/get.Seconds(), "get-MiB/s")
			pid := lifeIn(cfg.Home).PID
			var peak, user, system float64
			_, status, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "VmHWM:")
			must.Get(fmt.Sscan(status, &peak))
			must.Get(fmt.Sscan(strings.Join(strings.Fields(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))))[13:15], " "), &user, &system))
			b.ReportMetric(peak/1024, "broker-peak-MiB")
			b.ReportMetric((user+system)*10/float64(b.N), "broker-cpu-ms/op")
		})
	}
}
