package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// frames is a folder of .npy files of floats, each with its own window of a random pool.
type frames struct {
	dir         string
	count, size int // of frames, and the elements of one
	stacked     bool
	swapped     bool // big-endian, so that submit has to convert it
	pool        []float32
}

const (
	frameSize = 2 << 20
	// plainThreads is how many threads a plain copy has.
	plainThreads = 8
)

func (f frames) name(i int) string { return fmt.Sprintf("%06d.npy", i) }
func (f frames) mib() float64      { return float64(f.count) * float64(f.size) * 4 / (1 << 20) }

// pieces visits a frame's elements, in pieces that the pool can hold.
func (f frames) pieces(i int, visit func([]float32) error) (err error) {
	for done := 0; done < f.size && err == nil; done += frameSize {
		err = visit(window(f.pool, int64(i+done/frameSize), min(f.size-done, frameSize)))
	}
	return err
}

func inThreads(n int, do func(i int) error) error {
	var threads errgroup.Group
	threads.SetLimit(plainThreads)
	for i := range n {
		threads.Go(func() error { return do(i) })
	}
	return threads.Wait()
}

// numpyHeader is as short as NumPy writes it, where ours would pad a large array's.
func (f frames) numpyHeader(shape string) []byte {
	order := "<"
	if f.swapped {
		order = ">"
	}
	return fmt.Appendf(nil, "\x93NUMPY\x01\x00\x76\x00%-117s\n", "{'descr': '"+order+"f4', 'fortran_order': False, 'shape': ("+shape+"), }")
}

// makeFrames writes the files and syncs them, so that no measurement waits for that.
func (b *bench) makeFrames(f frames) (frames, error) {
	f.dir, f.pool = filepath.Join(b.dir, "frames"), randomPool(1)
	if err := errors.Join(os.RemoveAll(f.dir), os.Mkdir(f.dir, 0o700)); err != nil {
		return f, err
	}
	names, each, shape := f.count, 1, fmt.Sprint(f.size, ",")
	if f.stacked {
		names, each, shape = 1, f.count, fmt.Sprint(f.count, ", ", f.size)
	}
	err := inThreads(names, func(name int) error {
		file, err := os.Create(filepath.Join(f.dir, f.name(name)))
		if err != nil {
			return err
		}
		_, err = file.Write(f.numpyHeader(shape))
		for i := name; i < name+each && err == nil; i++ {
			err = f.pieces(i, func(x []float32) error {
				if f.swapped {
					return binary.Write(file, binary.BigEndian, x)
				}
				_, err := file.Write(graph.ArrayOf(x).Data)
				return err
			})
		}
		return errors.Join(err, file.Close())
	})
	return f, errors.Join(err, files.SyncAll(f.dir))
}

func (f frames) each() []string {
	if f.stacked {
		return []string{"--each", "x=" + filepath.Join(f.dir, f.name(0))}
	}
	return []string{"--each", "x=" + filepath.Join(f.dir, "*.npy")}
}

func framesJob(rest string) string {
	return "code: |\n  " + strings.ReplaceAll(kernels, "\n", "\n  ") + "\ninputs: {x: \"float[n]\"}\n" + rest
}

// affineJob writes a frame for each frame, and countJob a table of one count each.
var (
	affineJob = framesJob("buffers: {y: \"float[n]\"}\nsteps: [{kernel: \"affine(x, y)\", global: n}]\noutputs: [y]\n")
	countJob  = framesJob("buffers: {y: \"int[1]\"}\nsteps: [{kernel: \"count(x, y)\", global: n / 256}]\noutputs: [counts.csv = y]\n")
)

// checkAffine compares each frame's output with its file or its part of the stack.
func (f frames) checkAffine(out string) error {
	like := graph.Array{Type: graph.Float32, Shape: []int{f.size}}
	return inThreads(f.count, func(i int) error {
		path, offset := filepath.Join(out, "y", f.name(i)), int64(len(arrayfile.Header(like, "")))
		if f.stacked {
			whole := graph.Array{Type: like.Type, Shape: []int{f.count, f.size}}
			path, offset = filepath.Join(out, "y.npy"), int64(len(arrayfile.Header(whole, "")))+int64(i)*like.Size()
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		stored := io.NewSectionReader(file, offset, like.Size())
		return f.pieces(i, func(x []float32) error {
			want, got := make([]float32, len(x)), make([]byte, 4*len(x))
			for k, v := range x {
				want[k] = 2*v + 1
			}
			if _, err := io.ReadFull(stored, got); err != nil || !bytes.Equal(got, graph.ArrayOf(want).Data) {
				return errors.Join(fmt.Errorf("the output of frame %d is wrong", i), err)
			}
			return nil
		})
	})
}

func (f frames) checkCounts(out string) error {
	table, err := os.ReadFile(filepath.Join(out, "counts.csv"))
	rows := strings.Fields(string(table))
	if err != nil || len(rows) != 1+f.count {
		return errors.Join(fmt.Errorf("the table has %d lines", len(rows)), err)
	}
	return inThreads(f.count, func(i int) error {
		above := 0
		err := f.pieces(i, func(x []float32) error {
			for _, v := range x {
				if v > 0.5 {
					above++
				}
			}
			return nil
		})
		if !strings.HasSuffix(rows[1+i], fmt.Sprint(",", above)) {
			return fmt.Errorf("the count of frame %d is wrong", i)
		}
		return err
	})
}

// runFrames returns the MiB of frames a second of a whole `submit run`.
func (b *bench) runFrames(ctx context.Context, f frames, job string, check func(string) error, flags ...string) (float64, error) {
	took, err := b.runFile(ctx, job, check, append(f.each(), flags...)...)
	return f.mib() / took, err
}

// plainCopy reads the files and writes them back, each synced, and returns MiB a second.
func (b *bench) plainCopy(f frames) (float64, error) {
	out := filepath.Join(b.dir, "out")
	entries, err := os.ReadDir(f.dir)
	if err := errors.Join(err, b.clear(out), os.Mkdir(out, 0o700)); err != nil {
		return 0, err
	}
	start := time.Now()
	err = inThreads(len(entries), func(i int) error {
		from, err := os.Open(filepath.Join(f.dir, entries[i].Name()))
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := os.Create(filepath.Join(out, entries[i].Name()))
		if err != nil {
			return err
		}
		_, err = io.Copy(to, from)
		return errors.Join(err, to.Sync(), to.Close())
	})
	return f.mib() / time.Since(start).Seconds(), err
}

// clear removes a folder and waits for the disk, so that the next measurement starts alike.
func (b *bench) clear(dir string) error { return errors.Join(os.RemoveAll(dir), files.SyncAll(b.dir)) }

// diskRate is the MiB a second at which eight threads write files of 32 MiB from memory, past the system's cache, and sync them.
func (b *bench) diskRate(d time.Duration) (float64, error) {
	out := filepath.Join(b.dir, "out")
	if err := errors.Join(b.clear(out), os.Mkdir(out, 0o700)); err != nil {
		return 0, err
	}
	data := graph.ArrayOf(randomPool(1)[:bulkSize]).Data
	start, written := time.Now(), make([]int, plainThreads)
	err := inThreads(plainThreads, func(thread int) error {
		for ; time.Since(start) < d; written[thread]++ {
			file, err := os.Create(filepath.Join(out, fmt.Sprint(thread, "-", written[thread])))
			if err != nil {
				return err
			}
			w := files.NewDirectWriter(file, 0)
			_, err = w.Write(data)
			if err := errors.Join(err, w.Close(), file.Sync(), file.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	took, total := time.Since(start).Seconds(), 0
	for _, n := range written {
		total += n * len(data) >> 20
	}
	return float64(total) / took, errors.Join(err, b.clear(out))
}
