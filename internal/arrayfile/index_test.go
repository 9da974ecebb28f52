package arrayfile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestIndexesAreThoseOfNumPy(t *testing.T) {
	dir := t.TempDir()
	bound := rapid.SampledFrom([]string{"", "", "0", "1", "3", "9", "-1", "-2", "-9"})
	term := rapid.Custom(func(t *rapid.T) string {
		slice := bound.Draw(t, "start") + ":" + bound.Draw(t, "stop") + rapid.SampledFrom([]string{"", ":", ":2", ":-1", ":-3"}).Draw(t, "step")
		return rapid.SampledFrom([]string{slice, slice, slice, "2", "-3", "None", "..."}).Draw(t, "term")
	})
	var indexes []string
	for seed := range 300 {
		if terms := rapid.SliceOfN(term, 1, 3).Example(seed); strings.Count(strings.Join(terms, ""), "...") < 2 {
			indexes = append(indexes, "["+strings.Join(terms, ", ")+"]")
		}
	}
	python(t, dir, append([]string{"-c", `
import sys, numpy
a = numpy.arange(60, dtype="i4").reshape(3, 4, 5)
numpy.save("a.npy", a)
for nth, index in enumerate(sys.argv[1:]):
    numpy.save(f"{nth}.npy", numpy.array(eval("a" + index), order="C"))`}, indexes...)...)
	for nth, index := range indexes {
		want, wantData, _ := readPath(filepath.Join(dir, fmt.Sprint(nth, ".npy")), Input{Type: graph.Int32})
		got, data, err := readPath(filepath.Join(dir, "a.npy"+index), Input{Type: graph.Int32})
		if err != nil || !slices.Equal(got.Shape, want.Shape) || !bytes.Equal(data, wantData) {
			t.Errorf("%s: got %v, %v; want %v of %v", index, data, err, wantData, want.Shape)
		}
	}
}

func TestANameIsPartedFromItsKey(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"odd.npy[1]", "12:30.npy", "scan.dat"} {
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	for name, key := range map[string]string{
		"odd.npy[1]": "", "odd.npy[1][2:3]": "[2:3]", "12:30.npy": "", "12:30.npy[1:2]": "[1:2]", "f[0-9].npy": "", "*:*.npy": "",
		"a.npz:x[1:2]": "x[1:2]", "scan.dat:/x": "/x", "run*.nx:/a/b_*[*]": "/a/b_*[*]", "plate.zarr/A/1[0]": "[0]", "f*.tif[*]": "[*]",
	} {
		if gotPath, got := SplitKey(dir, name); got != key || JoinKey(gotPath, got) != name {
			t.Errorf("%s is parted into %q and %q", name, gotPath, got)
		}
	}
}

// FuzzIndex checks that an index which is accepted lies within the array.
func FuzzIndex(f *testing.F) {
	f.Add("1:-1:2, *, None, ...")
	f.Add("::-2305843009213693951, -1")
	f.Fuzz(func(t *testing.T, text string) {
		x, err := parseIndex("[" + text + "]")
		if err != nil {
			return
		}
		shape := []int{3, 0, 5}
		box, _, _, _ := x.resolve(shape)
		for axis, r := range box {
			if last := r.Start + (r.Count-1)*r.Step; r.Count < 0 || r.Count > 0 && (min(r.Start, last) < 0 || max(r.Start, last) >= shape[axis]) {
				t.Errorf("axis %d has %+v", axis, r)
			}
		}
	})
}
