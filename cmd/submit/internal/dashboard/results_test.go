package dashboard

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/sweep"
	"github.com/clfleet/clfleet/worker"
)

var examples = must.Get(filepath.Abs("../../../../examples"))

// command returns what `submit run` would make of a job file and some words, in a folder. The run's id is the one given.
func command(dir, id, jobFile string, words ...string) jobs.Spec {
	var all []sweep.Assignment
	var mode sweep.Mode
	for _, word := range words {
		if next, isFlag := map[string]sweep.Mode{"--each": sweep.Each, "--grid": sweep.Grid, "--rows": sweep.Rows}[word]; isFlag {
			mode = next
		} else {
			all, mode = append(all, sweep.Assignment{Mode: mode, Text: word}), sweep.Set
		}
	}
	plan := must.Get(graph.Compile(must.Get(jobfile.Load(filepath.Join(examples, jobFile)))))
	spec := must.Get(sweep.ParseIn(dir, plan, all)).Spec
	spec.ID = id
	return spec
}

// save runs a spec into the subfolder that has its id.
func save(t *testing.T, c *jobs.Client, dir string, spec jobs.Spec) {
	must.Get(results.Folder{Dir: filepath.Join(dir, spec.ID)}.Run(t.Context(), c, spec, results.Wait{}))
}

// tableOf is an expression for the table under a name, with a line a row and | between cells.
func tableOf(name string) string {
	return fmt.Sprintf(`[...[...document.querySelectorAll(".file")].find((f) => f.querySelector(".name").innerText === %q)?.querySelectorAll("tr") ?? []]
		.map((row) => [...row.cells].map((cell) => cell.textContent).join("|")).join("\n")`, name)
}

// showsStartOf waits until the page has the first rows of a table's file.
func (b browser) showsStartOf(path string) {
	b.Helper()
	rows := must.Get(csv.NewReader(strings.NewReader(string(must.Get(os.ReadFile(path))))).ReadAll())
	var lines []string
	for _, row := range rows[:min(len(rows), 1+results.ExcerptRows)] {
		lines = append(lines, strings.Join(row, "|"))
	}
	b.is(tableOf(filepath.Base(path)), strings.Join(lines, "\n"))
}

// ofPixels is an expression for what a function makes of the first picture's bytes: red, green, blue and alpha for each pixel.
func ofPixels(function string) string {
	return `((img) => {
		if (!img?.naturalWidth) return "no picture";
		const canvas = new OffscreenCanvas(img.naturalWidth, img.naturalHeight).getContext("2d");
		canvas.drawImage(img, 0, 0);
		return (` + function + `)([...canvas.getImageData(0, 0, img.naturalWidth, img.naturalHeight).data]);
	})(document.querySelector("#results img"))`
}

func TestTheExamplesShowEveryOutput(t *testing.T) {
	t.Parallel()
	c, dir := connect(t, brokertest.Server(t).Config()), t.TempDir()
	startWorker(t, c, worker.Config{})
	b := openBrowser(t, serve(t, c))

	save(t, c, dir, command(examples, "exposure", "exposure/job.yaml", "--each", "photo=photos/pictures/*.png"))
	b.open("exposure")
	b.sees("#results", "exposure.csv peak uint[1], bright uint[1] for each job", "hills.png")
	b.showsStartOf(filepath.Join(dir, "exposure", "exposure.csv"))

	save(t, c, dir, command(examples, "pi", "montecarlo/job.yaml", "--each", "seed=5,900,1,7"))
	b.open("pi")
	b.sees("#summary", "seed=5,900,1,7", "4 jobs succeeded")
	b.sees("#results", "pi.npy float[1] for each job", "job\tseed\tpi\n0\t5\t3.1", "1\t900\t3.1", "2\t1\t3.1", "3\t7\t3.1")

	save(t, c, dir, command(examples, "escape", "escape/job.yaml", "--rows", "escape/walkers.csv", "--grid", "seed=1..100"))
	b.open("escape")
	b.sees("#summary", "seed=1 to 100 (100 values)")
	b.sees("#results", "times.csv", "of 400 jobs, over seed", "steady", "shaken", "slow", "far", "histogram.npy ulong[64] of 400 jobs")
	b.showsStartOf(filepath.Join(dir, "escape", "times.csv"))
	reductions := must.Get(must.Get(c.Run(t.Context(), "escape")).Reductions(t.Context()))
	histogram := reductions[slices.IndexFunc(reductions, func(r jobs.Reduction) bool { return r.Name == "histogram" })]
	var counts []uint64
	for element := range slices.Chunk(histogram.Data, 8) {
		counts = append(counts, graph.ULong.Get(element).Bits)
	}
	b.is(`[...document.querySelectorAll("#results .chart span")].map((label) => label.innerText)`, fmt.Sprintf("%d,%d,0,63", slices.Max(counts), slices.Min(counts)))

	save(t, c, dir, command(dir, "closed", "frames/camera.yaml", "lit=0", "--each", "shot=1001..1004"))
	save(t, c, dir, command(dir, "sample", "frames/camera.yaml", "--each", "shot=1..3"))
	save(t, c, dir, command(dir, "dark", "frames/dark.yaml", "--each", "frame=closed/frame/*.tif"))
	save(t, c, dir, command(dir, "frames", "frames/job.yaml", "dark=dark:dark", "--each", "frame=sample/frame/*.tif"))
	b.open("frames")
	b.sees("#summary", "frame=sample/frame/0.tif … sample/frame/2.tif (3 arrays)")
	b.sees("#results", "clean.tif ushort[512, 512] for each job", "job 2 frame=sample/frame/2.tif", "spots.csv x ushort[up to 65792]", "There are more rows")
	b.showsStartOf(filepath.Join(dir, "frames", "figures.csv"))
	b.showsStartOf(filepath.Join(dir, "frames", "spots.csv"))

	// The noise can be seen, and only the spots are white.
	firstSpots := strings.Split(strings.Split(b.eval(tableOf("figures.csv")), "\n")[1], "|")[5]
	b.is(ofPixels(`(p) => p.filter((x, i) => i % 4 === 0 && x > 40).length > 512 * 512 / 4`), "true")
	b.is(ofPixels(`(p) => p.filter((x, i) => i % 4 === 0 && x === 255).length`), firstSpots)
	const enlarged = `document.querySelector(":popover-open img")?.clientHeight > 2 * document.querySelector("#results img").clientHeight`
	b.click("#results figure > button")
	b.is(enlarged, "true")
	b.click(":popover-open button")
	b.is(howMany(":popover-open"), "0")
	must.Succeed(t, chromedp.Do(b.tab, chromedp.KeyEvent(kb.Enter)))
	b.is(enlarged, "true")

	b.fitsAPhone()
	b.is(`[...document.querySelectorAll(".values th:last-child")].map((th) => th.getBoundingClientRect().right <= 360)`, "true,true")
}

func TestATableGrowsWithExactNumbersAndWithoutFailedJobs(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	startWorker(t, c, worker.Config{})
	g := must.Get(graph.New("numbers").Code(`
kernel void f(global ulong *big, global float *x, global long *wide, ulong a) {
	big[a == 13] = a;
	*x = a == 1 ? NAN : a == 2 ? -INFINITY : 0.1f;
	for (int i = 0; i < 20; i++) wide[i] = LONG_MIN + i;
}`).Param("a", "").Buffer("big", "ulong[1]").Buffer("x", "float[1]").Buffer("wide", "long[20]").
		Steps(graph.Kernel("f(big, x, wide, a)", "1")).Output("t.csv = big, x", "wide", "most = max(big)").Build())
	writer := must.Get(c.Open(ctx, jobs.Spec{Graph: g, Options: jobs.Options{ID: "growing"}}))
	add := func(values ...uint64) {
		for _, a := range values {
			must.Get(writer.Add(ctx, jobs.Param("a", graph.Uint(a))))
		}
		must.Succeed(t, writer.Flush(ctx))
	}
	b := openBrowser(t, serve(t, c))
	b.open("growing")
	b.sees("#results", "No job has a result")

	add(1, 13)
	b.is(tableOf("t.csv"), "job|a|big|x\n0|1|1|nan")
	add(2, math.MaxUint64)
	b.is(tableOf("t.csv"), "job|a|big|x\n0|1|1|nan\n2|2|2|-inf\n3|18446744073709551615|18446744073709551615|0.1")
	b.sees("#summary", "3 jobs succeeded")
	b.sees("#results", "wide.npy long[20] for each job", "wide_7\n0\t1\t-9223372036854775808\t-9223372036854775807", "There are more columns.",
		"most.npy ulong[1] of 3 jobs\n18446744073709551615")

	add(20, 21, 22, 23, 24, 25, 26, 27)
	b.sees("#results", "10\t26\t26\t0.1\n\nThere are more rows.")
	must.Succeed(t, writer.Seal(ctx))
}

func TestRowsNamesStayText(t *testing.T) {
	t.Parallel()
	c, dir := connect(t, brokertest.Server(t).Config()), t.TempDir()
	startWorker(t, c, worker.Config{})
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "rows.csv"), []byte("drift,"+markup+"\n0.1,"+markup+"\n0.2,=1+1\n0.3,007\n"), 0o600))
	must.Get(c.Submit(t.Context(), command(dir, "names", "escape/job.yaml", "--rows", "rows.csv", "--grid", "seed=1..2")))
	b := openBrowser(t, serve(t, c))
	b.open("names")
	b.sees("#results", "drift\t"+markup+"\tmean_time", "0.1\t"+markup, "0.2\t=1+1\t", "0.3\t007\t")
	b.is(howMany(".injected"), "0")
}

func TestAnUpdateSaysThatItsSumsAreNotTheFolders(t *testing.T) {
	t.Parallel()
	c, dir := connect(t, brokertest.Server(t).Config()), t.TempDir()
	startWorker(t, c, worker.Config{})
	for i, seeds := range []string{"seed=1..2", "seed=1..3"} {
		spec := command(examples, fmt.Sprint("walk", i), "escape/job.yaml", "--rows", "escape/walkers.csv", "--grid", seeds)
		must.Get(results.Folder{Dir: dir, Update: true}.Run(t.Context(), c, spec, results.Wait{}))
	}
	b := openBrowser(t, serve(t, c))
	b.open("walk0")
	b.sees("#results", "histogram.npy ulong[64] of 8 jobs")
	b.is(howMany("#results .warn"), "0")
	b.open("walk1")
	b.sees("#results", "This run has only 4 of its command's 12 jobs.", "histogram.npy ulong[64] of 4 jobs")
}

func TestARunInPlaceWhoseFolderHasGoneStillHasItsOutputsNames(t *testing.T) {
	t.Parallel()
	c, dir := connect(t, brokertest.Server(t).Config()), t.TempDir()
	startWorker(t, c, worker.Config{Share: []string{dir}})
	g := must.Get(graph.New("large").Code("kernel void f(global int *y) { y[get_global_id(0)] = get_global_id(0); }").
		Buffer("y", "int[1024, 1024]").Steps(graph.Kernel("f(y)", "1024 * 1024")).Output("y", "total = sum(y)").Build())
	save(t, c, dir, jobs.Spec{Graph: g, Options: jobs.Options{ID: "gone", Placement: jobs.InPlace}})
	must.Succeed(t, os.RemoveAll(filepath.Join(dir, "gone")))

	m := must.Get(newResults(t.Context(), c).get("gone"))
	for i, name := range []string{"y.npy", "total.npy"} {
		if f := m.Files[i]; f.Name != name || !strings.Contains(f.Problem, "it is gone") {
			t.Errorf("%s is %+v", name, f)
		}
	}
}

func TestADeletedRunsResultsAreNotShownForTheNextWithItsID(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	run := must.Get(c.Submit(ctx, counting("twice", "first", kernel, 1)))
	kept := newResults(ctx, c)
	kept.version = func() time.Time { return time.Time{} } // as after a slow reading
	ask := func() (made, error) { return madeBy("twice", newDetails(ctx, newPoller(c)), kept) }
	if m := must.Get(ask()); len(m.Files) != 1 {
		t.Fatalf("the run has made %+v", m)
	}
	must.Succeed(t, run.Delete(ctx))
	if _, err := ask(); !errors.Is(err, jobs.ErrNotFound) {
		t.Errorf("the deleted run gives %v", err)
	}
	must.Get(c.Submit(ctx, counting("twice", "second", kernel, 2)))
	if m := must.Get(ask()); m.Files != nil {
		t.Errorf("the next run has made %+v", m)
	}
}

// gated is an executor that runs only the tile whose input starts with 0 until its gate opens.
type gated struct {
	worker.Executor
	open <-chan struct{}
}

func (e gated) Run(ctx context.Context, request executor.Request) (*executor.Result, error) {
	for _, batch := range request.Batches {
		if x, ok := batch.Inputs["x"]; ok && x.Type.Get(x.Data) != graph.Int(0) {
			<-e.open
		}
	}
	return e.Executor.Run(ctx, request)
}

func startGatedWorker(t *testing.T, c *jobs.Client) (open func()) {
	gate, open := context.WithCancel(t.Context())
	startWorker(t, c, worker.Config{Launch: func(ctx context.Context, device string) (worker.Executor, error) {
		p, err := executor.Start(ctx, device, executor.Config{})
		return gated{p, gate.Done()}, err
	}})
	return open
}

func TestATiledRunsMiddlePlaneFillsIn(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	open := startGatedWorker(t, c)
	g := must.Get(graph.New("tiled").Code("kernel void copy(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0)]; }").
		Input("x", "int[d, h, w]").Buffer("y", "int[d, h, w]").Tiles("d", "1").Tiles("h", "1").Tiles("w", "1").
		Steps(graph.Kernel("copy(x, y)", "d * h * w")).Output("y").Build())
	volume := make([]int32, 5*16*16)
	for i := range volume {
		volume[i] = int32(i)
	}
	must.Get(c.Submit(ctx, jobs.Spec{
		Graph: g, Set: []jobs.Arg{jobs.Input("x", graph.ArrayOf(volume, 5, 16, 16))},
		Options: jobs.Options{ID: "tiled", Tile: map[string]int{"d": 3, "h": 8, "w": 8}},
	}))
	b := openBrowser(t, serve(t, c))
	b.open("tiled")
	b.sees("#results", "y.npy int[5, 16, 16] from tiles", "at [2, :, :], from 512 to 631; 25% is there")
	b.is(ofPixels(`(p) => p.every((x, i) => i % 4 < 3 || x === (i % 64 < 32 && i < 512 ? 255 : 0))`), "true")
	b.click("#results figure > button")

	open()
	b.sees(":popover-open", "at [2, :, :], from 512 to 767")
	b.is(ofPixels(`(p) => p.every((x, i) => x === (i % 4 < 3 ? i >> 2 : 255))`), "true")
}

func TestAHugeRunIsReadOnlyAsFarAsItIsShown(t *testing.T) {
	t.Parallel()
	server, ctx := brokertest.Server(t), t.Context()
	c, watcher := connect(t, server.Config()), connect(t, server.Config())
	startWorker(t, c, worker.Config{})
	run := must.Get(c.Submit(ctx, counting("billion", "sweep", kernel, 1e9)))
	defer func() { must.Succeed(t, run.Delete(ctx)) }()

	r := &reader{run: must.Get(watcher.Run(ctx, "billion"))}
	must.Eventually(t, "the first rows were read", func() bool {
		must.Get(r.catchUp(ctx))
		return !r.wantsMore()
	})
	if table := r.made(ctx).Files[0].Table; len(table.Rows) != results.ExcerptRows || !table.MoreRows || table.Rows[9][2] != "10" {
		t.Errorf("the table is %+v", table)
	}
	if n := requests(watcher, func() { must.Get(r.catchUp(ctx)) }); n != 0 {
		t.Errorf("reading on took %d requests", n)
	}
}

func TestRecordsHaveOnlyTheirNameAndShape(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	startWorker(t, c, worker.Config{})
	g := must.Get(graph.New("records").Code("kernel void f(global char *y) {}").Input("y", "record[h, w]").
		Steps(graph.Kernel("f(y)", "1")).Output("y").Build())
	items := graph.Array{Type: graph.Record, ItemSize: 3, Shape: []int{4, 4}, Data: make([]byte, 48)}
	run := must.Get(c.Submit(ctx, jobs.Spec{Graph: g, Set: []jobs.Arg{jobs.Input("y", items)}}))
	for _, err := range run.Outcomes(ctx) {
		must.Succeed(t, err)
	}
	if got := must.Get(newResults(ctx, c).get(run.ID())).Files; !reflect.DeepEqual(got, []file{{Name: "y.npy", About: "record[4, 4] for each job"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestReductionsAreReadUpToALimit(t *testing.T) {
	c, ctx := connect(t, brokertest.Server(t).Config()), t.Context()
	for elements, want := range map[int]string{mostReduced: "", mostReduced + 1: errTooManyReduced.Error()} {
		g := must.Get(graph.New("large").Code("kernel void f(global uchar *y) {}").Buffer("y", fmt.Sprintf("uchar[%d]", elements)).
			Steps(graph.Kernel("f(y)", "1")).Output("most = max(y)").Build())
		run := must.Get(c.Submit(ctx, jobs.Spec{Graph: g}))
		m := must.Get(newResults(ctx, c).get(run.ID()))
		if f := m.Files[0]; f.Problem != want || !strings.HasPrefix(f.About, fmt.Sprintf("uchar[%d]", elements)) || m.reader.wantsMore() != (want == "") {
			t.Errorf("%d elements give %+v", elements, f)
		}
	}
}
