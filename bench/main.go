// Command bench measures clfleet, with its default settings, beside what it is compared with.
//
//	bench [-bin DIR] [-only NAME,...] SUITE...
//
// The suites are peers, python, hosts, volumes, gpu, scale, wide, shapes, decoding and huge; docs/performance.md describes each.
// Every result is checked, and a wrong one ends the benchmark.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

type bench struct {
	bin, peers, chart string
	only              string
	duration          time.Duration
	repeats, frames   int
	broker            []string // the flags that name an outside one, while there is one
	dir               string   // scratch
	table             *tabwriter.Writer
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := &bench{table: tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)}
	flag.StringVar(&b.bin, "bin", "bin", "`folder` with submit and worker")
	flag.StringVar(&b.peers, "peers", "bench/peers/run", "the peers' run `script`; empty measures clfleet alone")
	flag.StringVar(&b.chart, "chart", "", "write the peers suite's chart to this SVG `file`")
	flag.StringVar(&b.only, "only", "", "`names` of the workloads to run, separated by commas")
	flag.DurationVar(&b.duration, "duration", 3*time.Second, "length of a timed run")
	flag.IntVar(&b.repeats, "repeats", 3, "timed runs, of which the median counts")
	flag.IntVar(&b.frames, "frames", 256, "frames of 8 MiB in the workloads of files")
	flag.Parse()
	// Inputs and expected results take most of a gigabyte. By default as much garbage again would
	// pile up before each collection, and a short run would measure the faults of its fresh pages.
	debug.SetGCPercent(10)
	b.bin, err = filepath.Abs(b.bin)
	if err != nil {
		return err
	}
	// The store must be on a disk: a temporary folder may be in memory, where a sync costs nothing.
	cache, err := os.UserCacheDir()
	if err == nil {
		err = os.MkdirAll(cache, 0o700)
	}
	if err == nil {
		b.dir, err = os.MkdirTemp(cache, "clfleet-bench")
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()

	// Compiled kernels outlast the scratch folder, as they would outlast a user's run.
	compiled := filepath.Join(cache, "clfleet", "kernels")
	if err := errors.Join(os.MkdirAll(compiled, 0o700), os.Mkdir(b.home(), 0o700), os.Symlink(compiled, filepath.Join(b.home(), "kernels"))); err != nil {
		return err
	}

	suites := map[string]func(context.Context) error{
		"peers": b.peersSuite, "python": b.pythonSuite, "hosts": b.hostsSuite, "volumes": b.volumesSuite, "gpu": b.gpuSuite, "scale": b.scaleSuite, "wide": b.wideSuite, "shapes": b.shapesSuite, "decoding": b.decodingSuite, "huge": b.hugeSuite,
		// These two are the other process of a measurement.
		"cold-client": coldClient, "bare-worker": bareWorker,
	}
	if flag.NArg() == 0 {
		return errors.New("name a suite: peers, python, hosts, volumes, gpu, scale, wide, shapes, decoding or huge")
	}
	for _, name := range flag.Args() {
		if suites[name] == nil {
			return fmt.Errorf("there is no suite %q", name)
		}
		if err := errors.Join(suites[name](ctx), b.table.Flush()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *bench) wants(workload string) bool {
	return b.only == "" || slices.Contains(strings.Split(b.only, ","), workload)
}

// row adds a line to the Markdown table that a suite prints at its end.
func (b *bench) row(cells ...string) {
	_, _ = fmt.Fprintln(b.table, "| "+strings.Join(cells, "\t| ")+"\t|") // Flush has the error
}

func (b *bench) heading(cells ...string) {
	b.row(cells...)
	b.row(slices.Repeat([]string{"---"}, len(cells))...)
}

// median repeats a measurement.
func (b *bench) median(name string, measure func() (float64, error)) (float64, error) {
	values := make([]float64, b.repeats)
	for i := range values {
		var err error
		values[i], err = measure()
		if err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
	}
	fmt.Fprintf(os.Stderr, "%s: %.4g\n", name, values)
	return middle(values), nil
}

func middle(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
