package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
)

// A trial prepares a case of size n, and returns what times it once.
type trial func(ctx context.Context, n int) (measure func() (float64, error), err error)

// wideSuite times whole commands with no worker running, each at a size and at ten times that.
func (b *bench) wideSuite(ctx context.Context) error {
	b.heading("Case", "Size", "Seconds", "At ten times the size", "Ratio")
	for _, c := range []struct {
		name, about string
		n           int
		trial       trial
	}{
		{"one", "one job, elements", 1_000_000, b.oneJob},
		{"sweep", "scalar sweep, jobs", 1_000_000, b.sweepOf(scalarSweep)},
		{"files", "small files", 2_000, b.smallFiles},
		{"update", "an update with nothing changed, files", 10_000, b.unchangedFiles},
		{"png", "512 × 512 PNG in and out, files", 20, b.pictures},
		{"loop", "a loop, passes", 20_000, b.longLoop},
		{"unfused", "a kernel with a local array, jobs", 20_000, b.sweepOf(unfusedSweep)},
		{"until", "a loop with until, jobs", 2_000, b.sweepOf(untilSweep)},
		{"shapes", "a launch size for each job, jobs", 200, b.sweepOf(raggedSweep)},
		{"steps", "one graph, steps", 100, b.manySteps},
		{"run", "one job in a store of runs", 1_000, b.amongRuns("run", "job.yaml", "--out", "out", "--overwrite")},
		{"status", "status in a store of runs", 1_000, b.amongRuns("status")},
	} {
		if !b.wants(c.name) {
			continue
		}
		var took [2]float64
		for i, n := range []int{c.n, 10 * c.n} {
			measure, err := c.trial(ctx, n)
			if err == nil {
				took[i], err = b.warmMedian(fmt.Sprint(c.name, " ", n), func(time.Duration) (float64, error) { return measure() })
			}
			if err != nil {
				return err
			}
		}
		b.row(c.about, figure(float64(c.n)), figure(took[0]), figure(took[1]), fmt.Sprintf("%.1f", took[1]/took[0]))
	}
	return nil
}

func (b *bench) timed(ctx context.Context, jobFile string, check func(string) error, args ...string) (func() (float64, error), error) {
	return func() (float64, error) { return b.runFile(ctx, jobFile, check, args...) }, nil
}

// These give the results of scalarSweep by other ways.
var (
	unfusedSweep = strings.Replace(scalarSweep, "*y = a * a + 1;", "local volatile uint t[8]; t[a % 8] = a; barrier(CLK_LOCAL_MEM_FENCE); *y = t[a % 8] * a + 1;", 1)
	untilSweep   = strings.Replace(scalarSweep, `  - {kernel: "square(y, a)", global: 1}`,
		`  - {for: i in range(9), until: "y[0] > 0", steps: [{kernel: "square(y, a)", global: 1}]}`, 1)
	raggedSweep = strings.Replace(scalarSweep, "global: 1", "global: a + 1", 1)
)

func (b *bench) sweepOf(jobFile string) trial {
	return func(ctx context.Context, n int) (func() (float64, error), error) {
		return b.timed(ctx, jobFile, checkArray("y.npy", n, squarePlusOne), "--each", fmt.Sprint("a=0..", n-1))
	}
}

const (
	incrementJob = `
code: |
  kernel void up(global uint *x) { x[get_global_id(0)]++; }
params: {passes: 1}
inputs: {x: "uint[n]"}
outputs: [x]
steps:
`
	incrementStep = "  - {kernel: up(x), global: n}\n"
	incrementLoop = "  - {for: i in range(passes), steps: [{kernel: up(x), global: n}]}\n"
)

// writeCounts writes a raw file of the n numbers from first on.
func (b *bench) writeCounts(name string, first, n int) error {
	x := make([]uint32, n)
	for i := range x {
		x[i] = uint32(first + i)
	}
	return os.WriteFile(filepath.Join(b.dir, name), graph.ArrayOf(x).Data, 0o600)
}

func checkCounts(file string, first, n int) func(string) error {
	return checkArray(file, n, func(i int) uint32 { return uint32(first + i) })
}

func (b *bench) increments(ctx context.Context, n int, steps string, passes int) (func() (float64, error), error) {
	if err := b.writeCounts("x.bin", 0, n); err != nil {
		return nil, err
	}
	return b.timed(ctx, incrementJob+steps, checkCounts("x.npy", passes, n), "x=x.bin", fmt.Sprint("passes=", passes))
}

func (b *bench) oneJob(ctx context.Context, n int) (func() (float64, error), error) {
	return b.increments(ctx, n, incrementStep, 1)
}

func (b *bench) longLoop(ctx context.Context, n int) (func() (float64, error), error) {
	return b.increments(ctx, 256, incrementLoop, n)
}

func (b *bench) manySteps(ctx context.Context, n int) (func() (float64, error), error) {
	return b.increments(ctx, 256, strings.Repeat(incrementStep, n), n)
}

// smallName names one of a set of n files.
func smallName(n int, end string) string { return fmt.Sprint("small", n, "-", end) }

func (b *bench) smallFiles(ctx context.Context, n int) (func() (float64, error), error) {
	if err := inThreads(n, func(i int) error { return b.writeCounts(smallName(n, fmt.Sprint(i, ".bin")), i, 256) }); err != nil {
		return nil, err
	}
	return b.timed(ctx, incrementJob+incrementStep, func(out string) error {
		return inThreads(n, func(i int) error { return checkCounts("x/"+smallName(n, fmt.Sprint(i, ".npy")), i+1, 256)(out) })
	}, "--each", "x="+smallName(n, "*.bin"))
}

func (b *bench) unchangedFiles(ctx context.Context, n int) (func() (float64, error), error) {
	whole, err := b.smallFiles(ctx, n)
	if err != nil {
		return nil, err
	}
	_, err = whole()
	return func() (float64, error) {
		return b.submit(ctx, "run", "job.yaml", "--each", "x="+smallName(n, "*.bin"), "--out", "out", "--update")
	}, err
}

func (b *bench) pictures(ctx context.Context, n int) (func() (float64, error), error) {
	picture := func(seed, plus int) *image.Gray {
		img := image.NewGray(image.Rect(0, 0, 512, 512))
		for i := range img.Pix {
			img.Pix[i] = uint8(i%512/3 + i/1024 + seed + plus + int(uint32(i)*2654435761>>29))
		}
		return img
	}
	if err := inThreads(n, func(i int) error {
		var data bytes.Buffer
		return errors.Join(png.Encode(&data, picture(i, 0)), os.WriteFile(filepath.Join(b.dir, fmt.Sprint("photo", i, ".png")), data.Bytes(), 0o600))
	}); err != nil {
		return nil, err
	}
	job := strings.NewReplacer("uint[n]", "uchar[h, w]", "uint", "uchar", "[x]", "[x.png]", "global: n", "global: h * w").Replace(incrementJob + incrementStep)
	return b.timed(ctx, job, func(out string) error {
		return inThreads(n, func(i int) error {
			data, err := os.ReadFile(filepath.Join(out, fmt.Sprint("x/photo", i, ".png")))
			if err != nil {
				return err
			}
			img, err := png.Decode(bytes.NewReader(data))
			if grey, ok := img.(*image.Gray); !ok || !bytes.Equal(grey.Pix, picture(i, 1).Pix) {
				return errors.Join(fmt.Errorf("picture %d is wrong", i), err)
			}
			return nil
		})
	}, "--each", "x=photo*.png")
}

// amongRuns times a command in a store that holds at least n complete runs.
func (b *bench) amongRuns(command ...string) trial {
	return func(ctx context.Context, n int) (func() (float64, error), error) {
		b := *b
		b.dir = filepath.Join(b.dir, fmt.Sprint("runs", n))
		measure := func() (float64, error) { return b.submit(ctx, command...) }
		if err := os.Mkdir(b.dir, 0o700); errors.Is(err, os.ErrExist) {
			return measure, nil
		}
		if err := os.WriteFile(filepath.Join(b.dir, "job.yaml"), []byte(scalarSweep), 0o600); err != nil {
			return nil, err
		}
		g, err := jobfile.Load(filepath.Join(b.dir, "job.yaml"))
		if err != nil {
			return nil, err
		}
		return measure, b.withFleet(ctx, func(f fleet) error {
			filling, ctx := errgroup.WithContext(ctx)
			filling.SetLimit(4)
			for range n {
				filling.Go(func() error { return runToTheEnd(ctx, f.Client, jobs.Spec{Graph: g}) })
			}
			return filling.Wait()
		})
	}
}

func runToTheEnd(ctx context.Context, c *jobs.Client, spec jobs.Spec) error {
	run, err := c.Submit(ctx, spec)
	if err != nil {
		return err
	}
	for result, err := range run.Results(ctx) {
		if err != nil {
			return err
		}
		if result.Failure != nil {
			return result.Failure
		}
	}
	return run.Fetched(ctx)
}
