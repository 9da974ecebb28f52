package sweep

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// writeWithPython moves to a new folder, and runs a program there.
func writeWithPython(t *testing.T, program string) {
	python := must.Get(filepath.Abs(cmp.Or(os.Getenv("PYTHON"), "../bin/python/bin/python")))
	t.Chdir(t.TempDir())
	if out, err := exec.Command(python, "-c", "import h5py, tifffile, zarr, numpy as np\n"+program).CombinedOutput(); err != nil {
		t.Fatalf("%v: run `make bin/python/bin/python`, or name such a Python in PYTHON\n%s", err, out)
	}
}

// columnOf returns the one column of a command, whose input is of floats.
func columnOf(t *testing.T, plan *graph.Plan, line string) *column {
	t.Helper()
	columns, err := parseColumns("", plan, command(line))
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return columns[0]
}

// wantJobs compares the shape of the first job's array, and all the elements of all jobs.
func wantJobs(t *testing.T, plan *graph.Plan, line, want string) {
	t.Helper()
	files := columnOf(t, plan, line).files
	var data bytes.Buffer
	if _, err := files.WriteTo(&data); err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	values := make([]float32, data.Len()/4)
	must.Get(binary.Decode(data.Bytes(), binary.LittleEndian, values))
	if got := fmt.Sprint(files.count(), " of ", files.shapes[0], values); got != want {
		t.Errorf("%s: got %s, want %s", line, got, want)
	}
}

const linkedScans = `
with h5py.File("other.h5", "w") as f:
    f["scan/data"], f["scan/x"] = [2], [9]
with h5py.File("m.h5", "w") as f:
    f["scan1/data"], f["raw/s/data"], f["raw/t/data"], f["scan10/data"] = [1], [3], [4], [5]
    f["scan2"], f["scan3"], f["scan4"] = h5py.ExternalLink("other.h5", "/scan"), h5py.SoftLink("/raw/s"), f["raw/t"]
    f["raw/top"], f["raw/up"], f["scanner"] = h5py.SoftLink("/"), f["raw"], [0]
with h5py.File("e.h5", "w") as f:
    f["e/data_1"], f["e/data_2"], f["e/data_3"] = [[1], [2]], np.zeros((0, 1)), [[3]]
    f["g1/a"], f["g2/a"], f["g[12]/a"], f["h1/a"], f["h2/a"] = [1], [2], [7], [3], [4]
with h5py.File("broken.h5", "w") as f:
    f["scan1/data"], f["scan2"] = [1], h5py.ExternalLink("gone.h5", "/scan")
np.savez("k.npz", a1=[1], a2=[2], b=[[3], [4]], b1=[5])
`

func TestAPatternOfDatasetsGoesThroughLinks(t *testing.T) {
	writeWithPython(t, linkedScans)
	vector := planOf("x: float[n]")
	for line, want := range map[string]string{
		"--each x=m.h5:/scan*/data":       "5 of [1] [1 2 3 4 5]",
		"--each x=m.h5:/**/scan*/data":    "5 of [1] [1 2 3 4 5]",
		"--each x=m.h5:/**/data":          "5 of [1] [3 4 1 2 5]",
		"--each x=m.h5:/scan2/*":          "2 of [1] [2 9]",
		"--each x=m.h5:/{raw/s,scan2}/d*": "2 of [1] [3 2]",
		"--each x=m.h5:/scan[23]/data":    "2 of [1] [2 3]",
		"x=m.h5":                          "1 of [1] [9]",
		"x=e.h5:/g[12]/a":                 "1 of [1] [7]",
		"--each x=e.h5:/h[12]/a":          "2 of [1] [3 4]",
		"--each x=e.h5:/h[12]/a[:1]":      "2 of [1] [3 4]",
		"--each x=k.npz:a[12]":            "2 of [1] [1 2]",
		"x=k.npz:b[1]":                    "1 of [1] [4]",
		"--each x=e.h5:/e/data_*[*]":      "3 of [1] [1 2 3]",
		"--each x=broken.h5:/scan1/*":     "1 of [1] [1]",
	} {
		wantJobs(t, vector, line, want)
	}
	wantJobs(t, planOf("x: float[h, w]"), "x=m.h5:/scan*/data", "1 of [5 1] [1 2 3 4 5]")
	wantFault(t, vector, "--each x=broken.h5:/scan*/data", "/scan2 may have arrays that match, but cannot be opened: its link's target gone.h5:/scan is missing")
	wantFault(t, vector, "x=m.h5:/nothing", "only /raw/s/data, /raw/t/data, /scan1/data, /scan10/data, /scan2/data, /scan2/x, /scanner;")
	wantFault(t, vector, "--each x=e.h5:/e/*2[*]", "a starred axis is empty in all that match")
	wantFault(t, vector, "x=k.npz:c[12]", "it has no array called c")

	for line, want := range map[string][]string{
		"--each x=m.h5:/scan[12]/data": {"m_scan1_data", "m_scan2_data"},
		"--each x=e.h5:/e/data_*[*]":   {"e_data_1_0", "e_data_1_1", "e_data_3_0"},
		"--each x=k.npz:a*":            {"k_a1", "k_a2"},
	} {
		if got := must.Get(columnOf(t, vector, line).origin("")).Labels; !slices.Equal(got, want) {
			t.Errorf("%s has the labels %q, want %q", line, got, want)
		}
	}
}

func TestFilesThatOnlySubmitReadsAreJoined(t *testing.T) {
	writeWithPython(t, `
for i in 0, 1:
    np.savez(f"a{i}.npz", x=[i, 5])
    h5py.File(f"a{i}.h5", "w").create_dataset("x", data=[i, 5], scaleoffset=0).file.close()`)
	matrix := planOf("x: float[h, w]")
	for _, extension := range []string{".npz", ".h5"} {
		wantJobs(t, matrix, "x=a*"+extension+":x", "1 of [2 2] [0 5 1 5]")
		files := columnOf(t, matrix, "x=a*"+extension+":x").files
		must.Do(os.WriteFile("a1"+extension, append(must.Get(os.ReadFile("a1"+extension)), 0), 0o600))
		if _, err := files.WriteTo(&bytes.Buffer{}); err == nil {
			t.Errorf("a change to a1%s was not noticed", extension)
		}
	}
}

func TestAnIndexOfPagesIsThatOfTifffile(t *testing.T) {
	writeWithPython(t, `
tifffile.imwrite("h.tif", np.arange(6, dtype="f4").reshape(2, 3, 1, 1).repeat(2, 2).repeat(2, 3), imagej=True, metadata={"axes": "TZYX"})
planes = np.arange(24, dtype="u1").reshape(2, 3, 2, 2)
for name, array in ("planes.tif", planes[0]), ("pages.tif", planes):
    tifffile.imwrite(name, array, photometric="rgb", planarconfig="separate", metadata=None)
tifffile.imwrite("rgb.tif", np.zeros((2, 2, 2, 3), "u1"), photometric="rgb")`)
	vector, matrix := planOf("x: float[n]"), planOf("x: float[h, w]")
	for _, index := range []string{"[1]", "[1:]", "[1:2]", "[-1:,:]", "[1:,...]"} {
		wantJobs(t, matrix, "--each x=h.tif"+index, "3 of [2 2] [3 3 3 3 4 4 4 4 5 5 5 5]")
	}
	wantJobs(t, vector, "--each x=h.tif[:,1,0]", "2 of [2] [1 1 4 4]")
	wantJobs(t, matrix, "--each x=planes.tif[*]", "3 of [2 2] [0 1 2 3 4 5 6 7 8 9 10 11]")
	wantJobs(t, planOf("x: float[c, h, w]"), "x=planes.tif[1:]", "1 of [2 2 2] [4 5 6 7 8 9 10 11]")
	wantJobs(t, planOf("x: float[h, w, 3]"), "--each x=pages.tif[:1]", "1 of [2 2 3] [0 4 8 1 5 9 2 6 10 3 7 11]")
	wantFault(t, matrix, "--each x=rgb.tif[1]", "it has the shape [2, 2, 3]") // its rows are no jobs
}

func TestAJoinedZarrIsKnownByItsChunksPlaces(t *testing.T) {
	writeWithPython(t, `
for i in 0, 1:
    zarr.create_array(f"j{i}.zarr", shape=(2, 2), chunks=(1, 2), dtype="f4")[0] = 5`)
	line, elsewhere := "x="+must.Get(filepath.Abs("j?.zarr")), t.TempDir()
	version := func() []byte {
		return must.Get(must.Get(parseColumns(elsewhere, planOf("x: float[d, h, w]"), command(line)))[0].origin(elsewhere)).Versions
	}
	before := version()
	must.Do(os.Rename("j1.zarr/c/0", "j1.zarr/c/1"))
	if bytes.Equal(before, version()) {
		t.Error("the version is the same")
	}
}
