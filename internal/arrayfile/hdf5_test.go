package arrayfile

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
)

func TestHDF5(t *testing.T) {
	dir := t.TempDir()
	python(t, dir, "-c", string(contents(t, "testdata/hdf5.py")))
	checkSamples(t, dir)
	checkDatasets(t, dir)
}

func checkDatasets(t *testing.T, dir string) {
	for _, c := range []struct {
		key, input string
		want       int32
	}{{"", "x", 0}, {"", "z", 3}, {":/b/y", "x", 2}, {":a/y", "z", 1}} {
		_, got, err := readPath(filepath.Join(dir, "several.h5"+c.key), Input{Name: c.input, Type: graph.Int32, Rank: 1})
		if err != nil || !bytes.Equal(got, le(c.want)) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	values, err := ReadValues("", filepath.Join(dir, "several.h5"), "", "z")
	if err != nil || !slices.Equal(values, []graph.Value{graph.Int(3)}) {
		t.Errorf("got the values %v, %v", values, err)
	}
}
