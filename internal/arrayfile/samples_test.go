package arrayfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
)

// python runs the system's Python, which has the packages that make test installs.
func python(t testing.TB, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command("/usr/bin/python3", args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v; scripts/ensure-formats installs what this test needs\n%s", err, out)
	}
}

// samples returns a folder of files that tifffile and tiffcp wrote.
func samples(t testing.TB) string {
	script, err := os.ReadFile("testdata/samples.py")
	must.Succeed(t, err)
	dir := t.TempDir()
	python(t, dir, "-c", string(script))
	return dir
}

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must.Succeed(t, err)
	return data
}

// readPath reads a file, which may have a key.
func readPath(name string, in Input) (*File, []byte, error) {
	path, key := SplitKey("", name)
	f, err := Open(path, key, in)
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	_, err = f.WriteTo(&out)
	return f, out.Bytes(), err
}

var numberTypes = []graph.Type{
	graph.Char, graph.UChar, graph.Short, graph.UShort, graph.Int32, graph.UInt32, graph.Long, graph.ULong, graph.Half, graph.Float32, graph.Double,
}

// inputLike declares an input for just what a .npy holds.
func inputLike(t *testing.T, path string) Input {
	f, err := inspect(path, "", Input{})
	must.Succeed(t, err)
	in := Input{Name: "x", Type: graph.Record, Rank: len(f.Shape)}
	if i := slices.IndexFunc(numberTypes, func(t graph.Type) bool { return chunks.TypeOf(t).Code() == f.from.Code() }); i >= 0 {
		in.Type = numberTypes[i]
	}
	if strings.Contains(path, "complex.") {
		in.Last = 2
	}
	return in
}

func TestFilesOfOtherPrograms(t *testing.T) {
	dir := samples(t)
	t.Run("hold the same arrays", func(t *testing.T) { checkSamples(t, dir) })
	t.Run("take the shape that the input asks for", func(t *testing.T) { checkShapes(t, dir) })
	t.Run("are refused with the cause", func(t *testing.T) { checkRefusals(t, dir) })
	t.Run("give nothing wrong when cut short", func(t *testing.T) { checkTruncation(t, dir) })
}

func checkSamples(t *testing.T, dir string) {
	references, _ := filepath.Glob(filepath.Join(dir, "*.npy"))
	if len(references) < 50 {
		t.Fatalf("there are only %d samples", len(references))
	}
	for _, reference := range references {
		path, in := strings.TrimSuffix(reference, ".npy"), inputLike(t, reference)
		name := filepath.Base(path)
		want, wantData, err := readPath(reference, in)
		must.Succeed(t, err)
		got, data, err := readPath(path, in)
		if err != nil {
			t.Error(err)
			continue
		}
		if !slices.Equal(got.Shape, want.Shape) || !bytes.Equal(data, wantData) {
			t.Errorf("%s has the shape %v, want %v; the data is equal: %t", name, got.Shape, want.Shape, bytes.Equal(data, wantData))
		}
		checkSections(t, got, wantData)
		if strings.HasPrefix(name, "large") && len(got.Sections()) < 2 {
			t.Errorf("%s is one section", name)
		}
		for _, f := range []*File{got, want} {
			at, ok := f.Range()
			if !ok && strings.HasPrefix(name, "range-") || ok && !bytes.HasPrefix(contents(t, at.File.Path)[at.Offset:], wantData) {
				t.Errorf("%s: Range gives %d, %t", f, at.Offset, ok)
			}
		}
	}
}

func checkShapes(t *testing.T, dir string) {
	f, _, err := readPath(filepath.Join(dir, "range-u2.tif"), Input{Type: graph.Float32, Rank: 3})
	if _, ok := f.Range(); err != nil || ok {
		t.Errorf("data that is converted is a range, or has the error %v", err)
	}
	for _, c := range []struct {
		name       string
		rank, last int
		shape      []int
		picture    bool
	}{
		{"range-big.TIFF", 2, 0, []int{9, 7}, true},
		{"range-big.TIFF", 1, 0, []int{9, 7}, true},
		{"range-big.TIFF", 3, 1, []int{9, 7, 1}, true},
		{"range-u2.tif", 2, 0, []int{5, 37, 50}, false},
		{"range-u2.tif", 3, 0, []int{5, 37, 50}, true},
		{"imagej.tif", 2, 0, []int{30, 6, 7}, false},
		{"imagej.tif", 4, 0, []int{3, 5, 2, 6, 7}, false},
		{"range-planes.tif", 3, 3, []int{2, 37, 50, 3}, false},
	} {
		f, _, err := readPath(filepath.Join(dir, c.name), Input{Type: graph.UShort, Rank: c.rank, Last: c.last})
		if err != nil || !slices.Equal(f.Shape, c.shape) || f.Image() != c.picture {
			t.Errorf("%+v: got %+v, %v", c, f, err)
		}
	}
}

func checkRefusals(t *testing.T, dir string) {
	for _, name := range []string{"text.tif"} {
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte("these are just words"), 0o600))
	}
	damaged := contents(t, filepath.Join(dir, "large.tif"))
	clear(damaged[len(damaged)/2:][:2000])
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "damaged.tif"), damaged, 0o600))
	for name, want := range map[string]string{
		"damaged.tif":  "is damaged",
		"text.tif":     "not a TIFF",
		"unlike.tif":   "the first is [6, 7, 1] of 16-bit samples, and page 1 is [6, 8, 1]",
		"range-f4.tif": "at index [0, 0, 0] does not fit y",
	} {
		_, _, err := readPath(filepath.Join(dir, name), Input{Name: "y", Type: graph.Int32, Rank: 3})
		wantError(t, err, name, want)
	}
}

func checkTruncation(t *testing.T, dir string) {
	names := []string{"range-u2.tif", "lzw.tif", "tiles-u2.tif", "imagej.tif", "range-imagej-one-directory.tif"}
	in := Input{Type: graph.UShort, Rank: 2}
	rapid.Check(t, func(r *rapid.T) {
		name := rapid.SampledFrom(names).Draw(r, "name")
		whole := contents(t, filepath.Join(dir, name))
		_, want, _ := readPath(filepath.Join(dir, name), in)
		cut := whole[:len(whole)*rapid.IntRange(0, 999).Draw(r, "thousandths")/1000]
		f, got, err := read(t, name, cut, in)
		// A stack that ends just after its first page is the same as a page that was cut out of one.
		if err == nil && !bytes.Equal(got, want) && (f.Notes() == nil || !bytes.HasSuffix(cut, got)) {
			r.Fatalf("got %d bytes and no error, where the whole file has %d", len(got), len(want))
		}
	})
}

func TestWrittenTIFFsReadBack(t *testing.T) {
	dir, n := t.TempDir(), 0
	rapid.Check(t, func(r *rapid.T) {
		a := graph.Array{Type: rapid.SampledFrom(numberTypes).Draw(r, "type"), Shape: rapid.SliceOfN(rapid.IntRange(1, 5), 1, 4).Draw(r, "shape")}
		data := rapid.SliceOfN(rapid.Byte(), int(a.Size()), int(a.Size())).Draw(r, "data")
		file := append(tiffHeader(a, rapid.Bool().Draw(r, "big")), data...)
		f, got, err := read(t, "a.tif", file, Input{Type: a.Type, Rank: len(a.Shape)})
		if err != nil || !bytes.Equal(got, data) || !slices.Equal(f.Shape, a.Shape) {
			r.Fatalf("got %+v, %v", f, err)
		}
		n++
		for extension, content := range map[string][]byte{"tif": file, "npy": append(Header(a, ""), data...)} {
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d.%s", n, extension)), content, 0o600); err != nil {
				r.Fatal(err)
			}
		}
	})
	python(t, dir, "-c", fmt.Sprintf(`
import numpy, tifffile
for i in range(1, %d + 1):
    got, want = tifffile.imread(f"{i}.tif"), numpy.load(f"{i}.npy")
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes()), (got, want)`, n))
}

func TestLargeTIFFIsBig(t *testing.T) {
	for pages, magic := range map[int]string{4095: "II*", 4096: "II+"} {
		header, err := tiffPrefix(graph.Array{Type: graph.UChar, Shape: []int{pages, 1024, 1024}})
		if err != nil || !bytes.HasPrefix(header, []byte(magic)) {
			t.Errorf("%d pages of 1 MiB start with %.3q, %v", pages, header, err)
		}
	}
	wantError(t, Output{Format: "tif"}.Write(io.Discard, graph.Array{Type: graph.UChar, Shape: []int{0, 4}}, nil), "a TIFF cannot hold uchar[0, 4]")
}
