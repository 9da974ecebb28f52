//go:build linux

package examples_test

import (
	"strings"
	"testing"
)

// python/tests/test_tiles.py compares this example with SciPy.
func TestVolume(t *testing.T) {
	sh := newShell(t)
	sh.runExample("volume/beads.yaml")
	sh.runExample("volume/job.yaml")
	if out := sh.run("submit run examples/volume/job.yaml vol=out/beads/vol.zarr --tile d=100 --out out/whole"); !strings.HasPrefix(out, "1 job done") {
		t.Errorf("the whole run printed %q", out)
	}
	smooth, _ := sh.load("out/whole/smooth.zarr", 3)
	sh.compare("out/volume/smooth.zarr", 3, smooth, 0, 0)
	var bright float64
	for _, v := range smooth {
		if v > 0.5 {
			bright++
		}
	}
	sh.compare("out/volume/bright.npy", 1, []float64{bright}, 0, 0)
}
