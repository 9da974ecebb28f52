package jobs

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// gated is arrays of ones, each a part that waits for its gate and then fails with its fault.
type gated struct {
	arrays
	gates  map[int]chan struct{}
	faults map[int]error
}

const (
	gatedItems = 20
	gatedSize  = 1 << 17
)

func newGated(gate int) gated {
	return gated{slices.Repeat(arrays{ones(gatedSize)}, gatedItems), map[int]chan struct{}{gate: make(chan struct{})}, map[int]error{}}
}

func (g gated) Parts() []Part {
	parts := g.arrays.Parts()
	for i := range parts {
		parts[i].Data = gatedPart{g, i}
	}
	return parts
}

type gatedPart struct {
	gated gated
	nth   int
}

func (p gatedPart) WriteTo(w io.Writer) (int64, error) {
	if gate := p.gated.gates[p.nth]; gate != nil {
		<-gate
	}
	n, err := w.Write(p.gated.arrays[p.nth].Data)
	return int64(n), cmp.Or(err, p.gated.faults[p.nth])
}

func (g gated) spec() Spec {
	return Spec{Graph: scale(true), Each: []Arg{Range("a", graph.Int(0), graph.Int(gatedItems-1)), Stream("x", g)}, Options: Options{ID: "fed"}}
}

// startUpTo starts a run whose feed stops at an item, and waits for the jobs before it.
// Its worker then stops, since one that is played by hand does not hear of a cancel.
func startUpTo(t *testing.T, c *Client, item int) (g gated, r *Run, finished func() error) {
	g = newGated(item)
	r, finish, err := c.Start(t.Context(), g.spec())
	check(t, err)
	if status := must(r.Status(t.Context())); !status.Updated.Equal(status.Created) || status.State == Running {
		t.Errorf("before any worker it is %+v", status)
	}
	stop := serve(t, c, "w", 4, 0, nil)
	defer stop()
	var feeder errgroup.Group
	feeder.Go(func() error { return finish(t.Context()) })
	await(t, "the first jobs are done", func() bool { return must(r.Status(t.Context())).Done == int64(item) })
	return g, r, feeder.Wait
}

func spooledClient(t *testing.T) (c *Client, spool string) {
	cfg := Config(brokertest.Server(t).Config())
	cfg.Spool = t.TempDir()
	return connect(t, cfg), cfg.Spool
}

func TestJobsRunWhileLaterInputsAreRead(t *testing.T) {
	spooled, _ := spooledClient(t)
	for _, c := range []*Client{spooled, newClient(t)} {
		g, r, finished := startUpTo(t, c, 7)
		serve(t, c, "w", 4, 0, nil)
		var again errgroup.Group // it waits for the first submitter
		again.Go(func() error {
			same, err := c.Submit(t.Context(), g.spec())
			if err == nil && same.Fingerprint() != r.Fingerprint() {
				return errors.New("the same content made another run")
			}
			return err
		})
		close(g.gates[7])
		check(t, errors.Join(finished(), again.Wait()))
		wantIdentity(t, r, gatedItems)

		replay := must(r.Replay(t.Context(), ReplayOptions{}))
		g.arrays[9] = graph.ArrayOf(make([]int64, gatedSize))
		if _, err := c.Submit(t.Context(), g.spec()); !errors.Is(err, ErrConflict) {
			t.Errorf("other content gave %v", err)
		}
		check(t, r.Delete(t.Context()))
		wantIdentity(t, replay, gatedItems)
	}
}

func TestALateBadInputLeavesNoRun(t *testing.T) {
	c, spool := spooledClient(t)
	g, r, finished := startUpTo(t, c, 7)
	g.faults[7] = errors.New("damaged")
	close(g.gates[7])
	if _, invalid := errors.AsType[*InvalidError](finished()); !invalid {
		t.Errorf("got %v", finished())
	}
	if _, err := c.Run(t.Context(), r.ID()); !errors.Is(err, ErrNotFound) || len(must(os.ReadDir(spool))) > 0 {
		t.Errorf("the run or its files stay: %v", err)
	}
}

func TestARunThatIsCancelledWhileItIsFedKeepsItsResults(t *testing.T) {
	c := newClient(t)
	g, r, finished := startUpTo(t, c, 7)
	check(t, r.Cancel(t.Context()))
	close(g.gates[7])
	if outputs, failures := collect(t, r); !errors.Is(finished(), ErrUnfed) || len(outputs) != 7 || len(failures) != gatedItems-7 {
		t.Errorf("%d results, %d failures and %v", len(outputs), len(failures), finished())
	}
	if _, err := r.Replay(t.Context(), ReplayOptions{Failed: true}); !errors.Is(err, ErrUnfed) {
		t.Errorf("a replay gave %v", err)
	}
	serve(t, c, "w", 4, 0, nil)
	wantIdentity(t, must(c.Submit(t.Context(), g.spec())), gatedItems)
}

func TestARunWhoseFeederDiedGivesWay(t *testing.T) {
	cfg := Config(brokertest.Server(t).Config())
	c, g := connect(t, cfg), newGated(-1)
	die := func() {
		dying := connect(t, cfg)
		_, _, err := dying.Start(t.Context(), g.spec())
		check(t, err)
		dying.Conn().Close()
	}
	die()
	tidy(t, c, func(ages *runstore.Ages) { ages.Upload = 0 })
	if _, err := c.Run(t.Context(), "fed"); !errors.Is(err, ErrNotFound) {
		t.Fatalf("the fleet left it: %v", err)
	}
	die()
	serve(t, c, "w", 4, 0, nil)
	wantIdentity(t, must(c.Submit(t.Context(), g.spec())), gatedItems)
}

func TestAFedRunStoresFewPartialResults(t *testing.T) {
	g := must(graph.New("mean").Input("x", "long[n]").Output("m = mean(x)").Build())
	spec := Spec{Graph: g, Each: []Arg{Input("x", slices.Repeat([]graph.Array{ones(1 << 18)}, 40)...)}}
	l := must(spec.layOut(graph.Compile))
	must(l.check(t.Context()))
	f := must(newFeed(upload{layout: l, store: newClient(t).store}))
	want := []records.Range{{First: 0, Last: 15}, {First: 16, Last: 31}, {First: 32, Last: 39}}
	if !slices.Equal(f.batches, want) {
		t.Errorf("the batches are %v", f.batches)
	}
}

func TestNoFedBatchOpensBeforeItsInputs(t *testing.T) {
	c := newClient(t)
	g := must(graph.New("two").Input("x", "long[n]").Input("z", "long[m]").Output("x").Build())
	data := ones(threshold.FedInputBytes / 8)
	rapid.Check(t, func(t *rapid.T) {
		input := func(name string, least int) Arg {
			var each []graph.Array
			for _, size := range append(rapid.SliceOfN(rapid.SampledFrom([]int{0, 9, 1 << 16, 1 << 17, 3 << 17}), 1, 9).Draw(t, name), least) {
				each = append(each, graph.Array{Type: graph.Long, Shape: []int{size}, Data: data.Data[:8*size]})
			}
			return Input(name, rapid.Permutation(each).Draw(t, "order")...)
		}
		l := must(Spec{Graph: g, Grid: []Arg{input("x", threshold.FedInputBytes/8), input("z", 1<<18)}}.layOut(graph.Compile))
		f := must(newFeed(upload{layout: l, store: c.store}))
		if len(f.batches) > 1 && !runstore.Partitions(records.Range{Last: l.root.Jobs - 1}, f.batches) {
			t.Fatalf("the batches are %v", f.batches)
		}
		// Each item is a part.
		groupsOf := make([][]*group, len(f.inputs))
		for nth, in := range f.inputs {
			for _, own := range in.groups {
				groupsOf[nth] = append(groupsOf[nth], slices.Repeat([]*group{own}, len(own.parts))...)
			}
		}
		for _, stored := range rapid.Permutation(f.due).Draw(t, "stored") {
			for _, batch := range f.ready(stored) {
				for job := batch.First; job <= batch.Last; job++ {
					for nth := range groupsOf {
						if item := l.root.Columns[nth].Item(job); l.parts[nth][item].Size > 0 && !groupsOf[nth][item].fulfilled {
							t.Fatalf("job %d opens without its input %d", job, nth)
						}
					}
				}
			}
		}
		if len(f.batches) != 1 {
			t.Fatalf("%d batches are left", len(f.batches))
		}
	})
}
