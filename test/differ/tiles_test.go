package differ

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// tiledJob has an input without the first cut dimension, one that is not cut, and an output whose axes are in another order.
const tiledJob = `code: |
  kernel void mix(global const uint *vol, global const uint *flat, global const uint *ramp, global uint *mixed, global uint *turned,
                  int d, int h, int w, int c, int reach, int z0, int width) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    for (int n = 0; n < c; n++) {
      uint sum = ramp[z0 + z] + width;
      for (int k = max(z - reach, 0); k <= min(z + reach, d - 1); k++)
        for (int j = max(y - reach, 0); j <= min(y + reach, h - 1); j++)
          for (int i = max(x - reach, 0); i <= min(x + reach, w - 1); i++)
            sum = 31 * sum + vol[((k * h + j) * w + i) * c + n] * flat[j * w + i];
      mixed[((z * h + y) * w + x) * c + n] = turned[((x * c + n) * h + y) * d + z] = sum;
    }
  }
  kernel void odd(global const uint *mixed, global uint *count, int h, int w, int c) {
    atomic_add(count, mixed[((get_global_id(2) * h + get_global_id(1)) * w + get_global_id(0)) * c] & 1);
  }
params: {reach: 1}
inputs:
  vol: uint[d, h, w, c]
  flat: uint[h, w]
  ramp: uint[whole(d)]
buffers:
  mixed: uint[d, h, w, c]
  turned: uint[w, c, h, d]
  count: uint[1]
tiles: {w: reach + 1, d: reach, h: reach}
steps:
  - kernel: mix(vol, flat, ramp, mixed, turned, d, h, w, c, reach, origin(d), whole(w))
    global: w, h, d
  - kernel: odd(mixed, count, h, w, c)
    offset: before(w), before(h), before(d)
    global: w - before(w) - after(w), h - before(h) - after(h), d - before(d) - after(d)
outputs: [mixed.%s, turned.%s, odd = sum(count)]
`

// A tiledCase is a sweep over volumes, each with one reach or several.
type tiledCase struct {
	route   *route
	volumes []volume
	format  string   // of vol and flat
	outputs []string // the formats of mixed and turned
	reaches []int
	tile    map[string]int
}

type volume struct{ vol, flat, ramp array }

// TestTiledRunsAgreeWithWholeOnes takes -seed too, and a tenth of -cases, as its cases vary less.
// Its reference is plain Go, on whole arrays.
func TestTiledRunsAgreeWithWholeOnes(t *testing.T) {
	t.Setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
	product := newFleet(t, commands(t), t.TempDir())
	cases := (*casesFlag + 9) / 10
	if cases == 0 {
		cases = 4 * len(routes)
	}
	for seed := *seedFlag; seed < *seedFlag+cases; seed++ {
		c := generateTiled(seed)
		got := product.runTiled(c, seed)
		if got.ending != succeeded {
			t.Fatalf("-seed %d, through %s with %v: %s: %s", seed, c.route, c.tile, got.ending, got.message)
		}
		for name, want := range c.solve() {
			if arrays := got.arraysOf(name); !slices.EqualFunc(arrays, want, sameArray) {
				t.Fatalf("-seed %d, through %s with %v: %s is\n%.500s\nand not\n%.500s", seed, c.route, c.tile, name, fmt.Sprint(arrays), fmt.Sprint(want))
			}
		}
	}
}

func sameArray(a, b array) bool {
	return slices.Equal(a.shape, b.shape) && slices.Equal(a.data, b.data)
}

func generateTiled(seed int) *tiledCase {
	random := rand.New(rand.NewPCG(uint64(seed), 23))
	noise := func(shape ...int) array {
		a := zeros(uintType, shape...)
		for i := range a.len() {
			a.set(i, integer(random.IntN(60_000)))
		}
		return a
	}
	c := &tiledCase{route: routes[seed%len(routes)], format: []string{"npy", "zarr", "narrow.npy"}[random.IntN(3)], tile: map[string]int{}}
	var d, h, w, channels int
	for job := range 1 + random.IntN(3) {
		if job == 0 || random.IntN(2) == 0 {
			d, h, w, channels = 1+random.IntN(9), 1+random.IntN(12), 1+random.IntN(12), 1+random.IntN(2)
		}
		c.volumes = append(c.volumes, volume{noise(d, h, w, channels), noise(h, w), noise(d)})
	}
	c.reaches = random.Perm(4)[:1+random.IntN(2)]
	for _, dim := range []string{"d", "h", "w"} {
		if random.IntN(4) > 0 {
			c.tile[dim] = 1 + random.IntN(7)
		}
	}
	if random.IntN(4) == 0 { // so that rows have more tiles than are written together
		c.tile["w"] = 1
	}
	c.outputs = mapped(random.Perm(4), func(nth int) string { return []string{"npy", "zarr", "h5", "tif"}[nth] })
	return c
}

// solve returns each job's arrays, and the reduction.
func (c *tiledCase) solve() map[string][]array {
	want, odd := map[string][]array{}, 0
	for _, v := range c.volumes {
		for _, reach := range c.reaches {
			mixed := v.mix(reach)
			d, h, w, channels := mixed.shape[0], mixed.shape[1], mixed.shape[2], mixed.shape[3]
			turned := rearranged(mixed, []int{w, channels, h, d}, func(i []int) { i[0], i[1], i[2], i[3] = i[3], i[2], i[0], i[1] })
			want["mixed"], want["turned"] = append(want["mixed"], mixed), append(want["turned"], turned)
			for voxel := range d * h * w {
				odd += int(mixed.data[4*voxel*channels] & 1)
			}
		}
	}
	total := zeros(ulongType, 1)
	total.set(0, integer(odd))
	want["odd"] = []array{total}
	return want
}

func (v volume) mix(reach int) array {
	at := func(a array, i int) uint32 { return binary.LittleEndian.Uint32(a.data[4*i:]) }
	mixed := zeros(uintType, v.vol.shape...)
	d, h, w, channels := v.vol.shape[0], v.vol.shape[1], v.vol.shape[2], v.vol.shape[3]
	for nth := range mixed.len() {
		index := indexOf(nth, mixed.shape)
		z, y, x := index[0], index[1], index[2]
		sum := at(v.ramp, z) + uint32(w)
		for k := max(z-reach, 0); k <= min(z+reach, d-1); k++ {
			for j := max(y-reach, 0); j <= min(y+reach, h-1); j++ {
				for i := max(x-reach, 0); i <= min(x+reach, w-1); i++ {
					sum = 31*sum + at(v.vol, ((k*h+j)*w+i)*channels+index[3])*at(v.flat, j*w+i)
				}
			}
		}
		binary.LittleEndian.PutUint32(mixed.data[4*nth:], sum)
	}
	return mixed
}

// writeFiles returns the values of the command, with names from the case's folder on.
func (c *tiledCase) writeFiles(dir string, seed int) (values []assignment) {
	w := workspace{dir: dir}
	w.write(jobFileName, fmt.Appendf(nil, tiledJob, c.outputs[0], c.outputs[1]))
	for job, v := range c.volumes {
		for name, a := range map[string]array{"vol": v.vol, "flat": v.flat, "ramp": v.ramp} {
			file := fmt.Sprintf("%s%d.%s", name, job, c.format)
			if c.format == "zarr" {
				w.writeZarr(file, a, uint64(seed))
				continue
			}
			if c.format == "narrow.npy" {
				wide := a
				a = zeros(ushortType, a.shape...)
				for i := range a.len() {
					a.set(i, wide.get(i))
				}
			}
			w.write(file, encodeNPY(a.typ.descr, "False", a.shape, a.data))
		}
	}
	for _, name := range []string{"vol", "flat", "ramp"} {
		if len(c.volumes) == 1 {
			values = append(values, assignment{mode: setMode, text: name + "=" + name + "0." + c.format})
		} else {
			values = append(values, assignment{mode: eachMode, text: name + "=" + name + "*." + c.format})
		}
	}
	reach := assignment{mode: gridMode, text: "reach=" + strings.Join(mapped(c.reaches, func(n int) string { return fmt.Sprint(n) }), ",")}
	if len(c.reaches) == 1 {
		reach.mode = setMode
	}
	return append(values, reach)
}

func (f *fleet) runTiled(c *tiledCase, seed int) results {
	f.runs++
	dir := filepath.Join(f.cases, fmt.Sprint(f.runs))
	defer func() { must.Do(os.RemoveAll(dir)) }()
	ctx, cancel := context.WithTimeout(f.worker.alive, patience)
	defer cancel()
	run := map[language]func(context.Context, *tiledCase, string, []assignment) results{shell: f.submitTiled, golang: f.goTiled, python: f.pythonTiled}
	return run[c.route.language](ctx, c, dir, c.writeFiles(dir, seed))
}

func (f *fleet) submitTiled(ctx context.Context, c *tiledCase, dir string, values []assignment) results {
	args := append((&testCase{route: c.route}).commandLine(values), f.outputFlags(c.route)...)
	for dim, size := range c.tile {
		args = append(args, "--tile", fmt.Sprintf("%s=%d", dim, size))
	}
	cmd := exec.CommandContext(ctx, filepath.Join(f.commands, "submit"), args...)
	cmd.Dir = dir
	defer f.delete(f.runID())
	if said, err := cmd.CombinedOutput(); err != nil {
		return results{ending: failed, message: string(said)}
	}
	got := readFolder(filepath.Join(dir, "out"))
	got.ending = succeeded
	return got
}

func (f *fleet) goTiled(ctx context.Context, c *tiledCase, dir string, values []assignment) results {
	parsed := must.Get(sweep.ParseIn(dir, must.Get(graph.Compile(must.Get(jobfile.LoadIn(dir, jobFileName)))), mapped(values, func(a assignment) sweep.Assignment {
		return sweep.Assignment{Mode: sweepModes[a.mode], Text: a.text}
	})))
	spec := parsed.Spec
	spec.Tile, spec.Transient = c.tile, c.route.placement == transient
	if c.route.placement == inPlace {
		spec.Placement, spec.Folder = jobs.InPlace, filepath.Join(dir, "out")
	}
	run := must.Get(f.client.Submit(ctx, spec))
	defer func() { must.Do(run.Delete(f.t.Context())) }()
	got := results{ending: succeeded, failures: map[int]string{}, items: map[string]item{}}
	joiner, reducer := must.Get(run.Space(ctx)).NewJoiner(), must.Get(run.NewReducer())
	for tile, err := range run.Outcomes(ctx) {
		must.Do(reducer.Add(ctx, must.Get(tile, err)))
		for _, whole := range must.Get(joiner.Add(ctx, tile)) {
			if whole.Failure != nil {
				got.fail(whole.First, whole.Failure)
			}
			for _, o := range whole.Outputs {
				o.Data = make([]byte, o.Size())
				must.Do(o.ReadInto(ctx, o.Data))
				got.add(o.Name, whole.First, o.Array)
			}
		}
	}
	got.items["odd"] = fromGraph(must.Get(reducer.Reductions())[0].Array)
	return got
}

func (f *fleet) pythonTiled(ctx context.Context, c *tiledCase, dir string, values []assignment) results {
	if f.python == nil {
		f.python = f.startPython(f.home)
	}
	request := pythonRequest{Dir: dir, Method: "submit", Placement: c.route.placement, Tile: c.tile}
	if len(c.volumes)*len(c.reaches) == 1 {
		request.Method = []string{"call", "future"}[c.reaches[0]%2]
	}
	for _, a := range values {
		name, text, _ := strings.Cut(a.text, "=")
		v := pythonValue{Mode: a.mode, Name: name, Form: "text", Text: text}
		if a.mode == setMode && strings.HasSuffix(text, ".npy") {
			v.Form = "array"
		}
		request.Values = append(request.Values, v)
	}
	return f.python.ask(ctx, request)
}

// arraysOf returns an output's array for each job, whether they came as one, as a stack or each by itself.
func (r results) arraysOf(name string) (arrays []array) {
	for _, key := range slices.Sorted(maps.Keys(r.items)) {
		a := r.items[key].array
		switch {
		case strings.TrimSuffix(key, filepath.Ext(key)) != name && !strings.HasPrefix(key, name+"/"):
		case len(a.shape) < 5:
			arrays = append(arrays, a)
		default:
			for job := range a.shape[0] {
				arrays = append(arrays, array{a.typ, a.shape[1:], a.rows(job, job+1).data})
			}
		}
	}
	return arrays
}
