package results

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// tiledCopy fails in a tile that starts with -1.
const tiledCopy = `
inputs: {x: "int[h, w]"}
buffers: {y: "int[h, w]"}
tiles: {h: 0, w: 0}
steps:
  - copy: y = x
  - fill: y[0] = x[0] + 0 / (x[0] + 1)
outputs: [y, y.zarr, y.h5, y.bin]
`

func TestAnUpdateOfTiledFilesLeavesWhatAWholeRunWould(t *testing.T) {
	l := newLab(t, tiledCopy)
	random, tile := rand.New(rand.NewPCG(1, 2)), map[string]int{"h": 2, "w": 3}
	run := func(to Folder) Report {
		spec := specIn(l.dir, "--each x=*.npy")
		spec.Tile, spec.Placement = tile, []jobs.Placement{jobs.Copy, jobs.InPlace}[random.IntN(2)]
		return must.Get(to.Run(t.Context(), l.client, spec, Wait{}))
	}
	var kept, failed int64
	for step := range 30 {
		h := []int{3, 3, 3, 3, 5}[random.IntN(5)]
		values := make([]int32, h*5)
		for i := range values {
			values[i] = int32(100*step + i)
		}
		if random.IntN(5) == 0 {
			values[0] = -1
		}
		put(filepath.Join(l.dir, fmt.Sprint(random.IntN(3), ".npy")), npy(values, h, 5))
		if random.IntN(8) == 0 {
			tile["h"] = 1 + random.IntN(4)
		}
		r, whole := run(Folder{Dir: l.out, Update: true}), filepath.Join(t.TempDir(), "whole")
		run(Folder{Dir: whole})
		kept, failed = kept+r.Kept, failed+r.Failed

		got, want := contents(l.out), contents(whole)
		maps.DeleteFunc(got, func(name, _ string) bool { return strings.HasPrefix(name, "outdated") })
		if !maps.Equal(got, want) {
			t.Fatalf("step %d: got the files %q\nwant %q", step, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
		}
		if _, err := os.Stat(filepath.Join(l.out, "outdated")); r.Failed == 0 && err == nil {
			t.Fatalf("step %d: every job has succeeded, and there are outdated files", step)
		}
	}
	if kept == 0 || failed == 0 {
		t.Errorf("%d tiles were kept and %d failed, and the test needs both", kept, failed)
	}
}
