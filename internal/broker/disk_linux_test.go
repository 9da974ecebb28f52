package broker_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

var chunk = bytes.Repeat([]byte("clfleet "), 32<<10)

func onSmallDisk(t *testing.T, test func(cfg broker.Config)) {
	brokertest.OnSmallDisk(t, func(dir string) {
		t.Cleanup(func() { stopBroker(t, dir) })
		test(broker.Config{Home: dir})
	})
}

// fill adds to data.doomed until there is no room, and returns how many chunks were taken.
func fill(t *testing.T, conn *broker.Conn) (taken int) {
	t.Helper()
	must.Retry(t, func() error {
		err := publish(conn, "data.doomed", chunk)
		for ; err == nil; err = publish(conn, "data.doomed", chunk) {
			taken++
		}
		if broker.Full(err) {
			return nil
		}
		return err
	})
	return taken
}

// deleteMakesRoom checks a full store whose data.kept holds kept chunks.
func deleteMakesRoom(t *testing.T, conn *broker.Conn, kept int) {
	t.Helper()
	stream := ensure(t, conn)
	must.Retry(t, func() error { return publish(conn, "data.tombstone", []byte("small")) })
	if used, limit, err := conn.Capacity(t.Context()); err != nil || limit-used >= int64(len(chunk)) {
		t.Errorf("a full store holds %d of %d, %v", used, limit, err)
	}
	must.Succeed(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject("data.doomed")))
	must.Retry(t, func() error { return publish(conn, "data.new", chunk) })

	consumer := must.Get(stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{FilterSubject: "data.kept"}))
	for i := range kept {
		if !bytes.Equal(must.Get(consumer.Next()).Data(), chunk) {
			t.Fatalf("chunk %d is damaged", i)
		}
	}
}

// mix stores n chunks each of data.kept and data.doomed, in turn.
func mix(t *testing.T, conn *broker.Conn, n int) {
	ensure(t, conn)
	for range n {
		must.Retry(t, func() error { return publish(conn, "data.kept", chunk) })
		must.Retry(t, func() error { return publish(conn, "data.doomed", chunk) })
	}
}

// hog fills the disk, as another program might.
func hog(t *testing.T, home string) (remove func()) {
	path := filepath.Join(home, "hog")
	if err := os.WriteFile(path, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { must.Succeed(t, os.Remove(path)) }
}

func TestStoreLimit(t *testing.T) {
	t.Parallel()
	cfg := embedded(t)
	cfg.StoreLimit = 16 << 20
	conn := brokertest.Connect(t, cfg)
	mix(t, conn, 10)
	if n := 20 + fill(t, conn); n < 58 || n >= 64 {
		t.Errorf("the store took %d chunks, and has room for 64", n)
	}
	deleteMakesRoom(t, conn, 10)
}

func TestStoreFillsTheDisk(t *testing.T) {
	onSmallDisk(t, func(cfg broker.Config) {
		conn := brokertest.Connect(t, cfg)
		mix(t, conn, 20)
		fill(t, conn)
		deleteMakesRoom(t, conn, 20)
		if n := conn.NATS.Stats().Reconnects; n != 0 {
			t.Errorf("the broker restarted %d times", n)
		}
	})
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	onSmallDisk(t, func(cfg broker.Config) {
		conn := brokertest.Connect(t, cfg)
		mix(t, conn, 40)
		fill(t, conn)
		must.Succeed(t, ensure(t, conn).Purge(t.Context(), jetstream.WithPurgeSubject("data.doomed")))
		for range 80 {
			must.Retry(t, func() error { return publish(conn, "data.doomed", chunk) })
		}

		// Frozen, the broker has no chance to see it coming, so a write really fails.
		pid := lifeIn(cfg.Home).PID
		must.Succeed(t, syscall.Kill(pid, syscall.SIGSTOP))
		hog(t, cfg.Home)
		must.Get(conn.JS.PublishAsync("data.doomed", chunk))
		must.Succeed(t, syscall.Kill(pid, syscall.SIGCONT))
		fill(t, conn)
		deleteMakesRoom(t, conn, 40)
	})
}

func TestStartOnAFullDisk(t *testing.T) {
	onSmallDisk(t, func(cfg broker.Config) {
		conn := brokertest.Connect(t, cfg)
		mix(t, conn, 50)
		conn.Close()
		stopBroker(t, cfg.Home)
		hog(t, cfg.Home)
		deleteMakesRoom(t, brokertest.Connect(t, cfg), 50)
	})
}

// Even the reserve is gone here, so nothing works until the other program makes room.
func TestDiskWithNoRoomAtAll(t *testing.T) {
	onSmallDisk(t, func(cfg broker.Config) {
		conn := brokertest.Connect(t, cfg)
		mix(t, conn, 10)
		killed := lifeIn(cfg.Home)
		must.Succeed(t, syscall.Kill(killed.PID, syscall.SIGSTOP))
		must.Succeed(t, os.Remove(filepath.Join(cfg.Home, "broker", "reserve")))
		makeRoom := hog(t, cfg.Home)
		must.Succeed(t, syscall.Kill(killed.PID, syscall.SIGKILL))
		killed.awaitExit(t)
		refused(t, cfg, "no space left")

		makeRoom()
		must.Retry(t, func() error { return publish(conn, "data.new", chunk) })
		if n := ensure(t, conn).CachedInfo().State.Msgs; n < 21 {
			t.Errorf("%d of 21 messages are left", n)
		}
	})
}
