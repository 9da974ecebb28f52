package system

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
)

// What the bad jobs of a load do.
const (
	crash = iota + 1
	hang
	overrun
)

// A load is a run of testdata/mix.yaml, in which job a has the param a.
type load struct {
	id            string
	jobs          int
	in, out       int  // elements of x and y
	own           bool // each job has an x of its own
	inPlace       bool
	seed          uint32
	salt, spins   int
	how, from, to int
}

func (l load) x(job, i int) uint32 {
	if !l.own {
		job = 0
	}
	return (l.seed+uint32(job))*2246822519 + uint32(i)*3266489917
}

func (l load) input(first, jobs int) []uint32 {
	x := make([]uint32, jobs*l.in)
	for i := range x {
		x[i] = l.x(first+i/l.in, i%l.in)
	}
	return x
}

func (l load) bad(job int) bool { return l.how != 0 && l.from <= job && job <= l.to }

// verify checks the outputs of the jobs from first on. Those of a bad job are zero.
func (l load) verify(first int, y []uint32) error {
	for k, got := range y {
		job, i := first+k/l.out, k%l.out
		want := (uint32(job)*2654435761 + l.x(job, i%l.in)) ^ uint32(i*40503+l.salt)
		if l.bad(job) {
			want = 0
		}
		if got != want {
			return fmt.Errorf("run %s: y[%d] of job %d is %d, want %d", l.id, i, job, got, want)
		}
	}
	return nil
}

func (l load) params() map[string]int {
	return map[string]int{"m": l.out, "salt": l.salt, "spins": l.spins, "how": l.how, "from": l.from, "to": l.to}
}

// command writes the load's input, and returns the arguments that submit it.
func (m *machine) command(l load, more ...string) []string {
	args := []string{"run", "mix.yaml", "--id", l.id, "--out", l.id, "--each", fmt.Sprint("a=0..", l.jobs-1)}
	for _, name := range slices.Sorted(maps.Keys(l.params())) {
		args = append(args, fmt.Sprint(name, "=", l.params()[name]))
	}
	if l.inPlace {
		args = append(args, "--in-place")
	}
	x := graph.ArrayOf(l.input(0, 1))
	if l.own {
		x, args = graph.ArrayOf(l.input(0, l.jobs), l.jobs, l.in), append(args, "--each")
	}
	must.Do(os.WriteFile(m.path(l.id+".npy"), append(arrayfile.Header(x, ""), x.Data...), 0o600))
	return append(append(args, "x="+l.id+".npy"), more...)
}

// verifyFiles checks every result in the load's folder, and then removes its files.
func (m *machine) verifyFiles(l load) error {
	name := "y.npy"
	if l.how != 0 {
		name = "y.partial.npy"
	}
	file, err := os.ReadFile(filepath.Join(m.dir, l.id, name))
	if err != nil {
		return err
	}
	y := graph.Array{Type: graph.UInt32, Shape: []int{l.jobs, l.out}}
	y.Data = bytes.TrimPrefix(file, arrayfile.Header(y, ""))
	values, err := graph.Elements[uint32](y)
	if err != nil {
		return fmt.Errorf("run %s: %w", l.id, err)
	}
	return errors.Join(l.verify(0, values), os.RemoveAll(m.path(l.id)), os.Remove(m.path(l.id+".npy")))
}

// runOpen adds a load's jobs from Go in ten bursts, and checks their results meanwhile.
func runOpen(ctx context.Context, c *jobs.Client, l load, pause time.Duration) (*jobs.Run, error) {
	spec := jobs.Spec{Graph: must.Get(jobfile.Load("testdata/mix.yaml")), Options: jobs.Options{ID: l.id}}
	for name, value := range l.params() {
		spec.Set = append(spec.Set, jobs.Param(name, graph.Int(int64(value))))
	}
	w, err := c.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*must.Patience)
	defer cancel()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		for job := 0; job < l.jobs && err == nil; job++ {
			if job%(l.jobs/10) == 0 {
				time.Sleep(pause)
			}
			_, err = w.Add(ctx, jobs.Param("a", graph.Int(int64(job))), jobs.Input("x", graph.ArrayOf(l.input(job, 1))))
		}
		return errors.Join(err, w.Seal(ctx))
	})
	g.Go(func() error { return verifyResults(ctx, w.Run, l) })
	return w.Run, g.Wait()
}

// verifyResults checks that each job of a run has one result, and the right one.
func verifyResults(ctx context.Context, r *jobs.Run, l load) error {
	seen := make([]bool, l.jobs)
	for result, err := range r.Results(ctx) {
		if err != nil {
			return fmt.Errorf("run %s: %w", l.id, err)
		}
		y, _ := graph.Elements[uint32](result.Output("y"))
		if result.Failure != nil {
			return fmt.Errorf("run %s: job %d: %w", l.id, result.Job, result.Failure)
		}
		if seen[result.Job] || len(y) != l.out {
			return fmt.Errorf("run %s: job %d came twice, or with %d elements", l.id, result.Job, len(y))
		}
		if err := l.verify(int(result.Job), y); err != nil {
			return err
		}
		seen[result.Job] = true
	}
	if job := slices.Index(seen, false); job >= 0 {
		return fmt.Errorf("run %s: job %d has no result", l.id, job)
	}
	return nil
}
