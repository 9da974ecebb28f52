package main

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// fileRows compares whole commands over frames in files with the peers, and with a plain copy.
func (b *bench) fileRows(ctx context.Context) (rows []comparison, err error) {
	if !b.wants("files") && !b.wants("files-copied") && !b.wants("files-count") {
		return nil, nil
	}
	f, err := b.makeFrames(frames{count: b.frames, size: frameSize})
	if err != nil {
		return nil, err
	}
	for _, w := range []struct {
		name, job, flag string
		check           func(string) error
	}{
		{"files", affineJob, "--in-place", f.checkAffine},
		{"files-copied", affineJob, "--copy", f.checkAffine},
		{"files-count", countJob, "--in-place", f.checkCounts},
	} {
		if !b.wants(w.name) {
			continue
		}
		c := comparison{name: w.name, unit: "MiB/s"}
		err := b.withFleet(ctx, func(fleet) (err error) {
			c.ours, err = b.warmMedian(w.name, func(time.Duration) (float64, error) { return b.runFrames(ctx, f, w.job, w.check, w.flag) })
			return err
		})
		if err == nil && w.flag == "--in-place" {
			var all map[string]measurement
			all, err = b.others(ctx, w.name, false, "--folder="+f.dir)
			c.peers = pick(all, func(m measurement) float64 { return m.MiB })
		}
		if err != nil {
			return nil, err
		}
		rows = append(rows, c)
	}
	plain := comparison{name: "files, a plain copy", unit: "MiB/s"}
	plain.ours, err = b.warmMedian("plain copy", func(time.Duration) (float64, error) { return b.plainCopy(f) })
	return append(rows, plain), errors.Join(err, b.clear(f.dir))
}

// shapesSuite times folders of other shapes: with one worker, and with three on an outside server.
func (b *bench) shapesSuite(ctx context.Context) error {
	b.heading("Inputs", "Plain copy", "In place", "Copied", "In place, three workers", "Copied, three workers")
	for _, s := range []struct {
		key, name   string
		count, size int
		stacked     bool
	}{
		{"small", "100,000 files of 4 KiB", 100_000, 1 << 10, false},
		{"huge", "Four files of 2 GiB", 4, 512 << 20, false},
		{"stack", "One stack of 2,000 rows of 1 MB", 2000, 250_112, true},
	} {
		if !b.wants(s.key) {
			continue
		}
		f, err := b.makeFrames(frames{count: s.count, size: s.size, stacked: s.stacked})
		if err != nil {
			return err
		}
		plain, err := b.median("plain copy", func() (float64, error) { return b.plainCopy(f) })
		cells := []string{s.name, figure(plain)}
		both := func() error {
			for _, place := range []string{"--in-place", "--copy"} {
				rate, err := b.median(s.key+" "+place, func() (float64, error) {
					return b.runFrames(ctx, f, affineJob, f.checkAffine, place)
				})
				if err != nil {
					return err
				}
				cells = append(cells, figure(rate))
			}
			return nil
		}
		if err == nil {
			err = b.withFleet(ctx, func(fleet) error { return both() })
		}
		if err == nil {
			err = b.withOutsideFleet(ctx, both)
		}
		if err != nil {
			return err
		}
		b.row(cells...)
	}
	return nil
}

// withOutsideFleet starts a server that syncs every write, and three workers with a spool.
func (b *bench) withOutsideFleet(ctx context.Context, use func() error) error {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: filepath.Join(b.dir, "server"), SyncAlways: true, NoSigs: true,
	})
	if err != nil {
		return err
	}
	s.Start()
	defer s.Shutdown()
	spool := filepath.Join(b.dir, "spool")
	if err := os.MkdirAll(spool, 0o700); err != nil || !s.ReadyForConnections(time.Minute) {
		return errors.Join(errors.New("the server did not start"), err)
	}
	b.broker = []string{"--server", s.Addr().(*net.TCPAddr).String(), "--spool", spool}
	defer func() { b.broker = nil }()
	for range 3 {
		stop, err := background(b.worker(ctx))
		if err != nil {
			return err
		}
		defer stop()
	}
	time.Sleep(2 * time.Second) // they open their devices
	return use()
}

// hugeSuite runs many frames in place, and shows what that adds to the home and to the processes.
func (b *bench) hugeSuite(ctx context.Context) error {
	b.heading("Frames in and out, GiB", "MiB/s", "The home's growth, MiB", "Most memory of all processes, MiB")
	for _, count := range []int{b.frames / 8, b.frames} {
		f, err := b.makeFrames(frames{count: count, size: frameSize})
		if err != nil {
			return err
		}
		if err := b.withFleet(ctx, func(fleet) error {
			before, grown := folderMiB(b.home()), 0.0
			peak := watchMemory()
			rate, err := b.runFrames(ctx, f, affineJob, func(out string) error {
				peak()
				grown = folderMiB(b.home()) - before
				return f.checkAffine(out)
			}, "--in-place")
			b.row(figure(2*f.mib()/1024), figure(rate), figure(grown), figure(peak()))
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// watchMemory samples the memory of this process's descendants until peak is first called.
func watchMemory() (peak func() float64) {
	var most float64
	var watching sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	watching.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			most = max(most, memoryMiB(family(os.Getpid())[1:]))
		}
	})
	return func() float64 {
		stop()
		watching.Wait()
		return most
	}
}

func folderMiB(dir string) (total float64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error { // a file may go meanwhile
		if err == nil {
			if info, err := e.Info(); err == nil {
				total += float64(info.Size()) / (1 << 20)
			}
		}
		return nil
	})
	return total
}
