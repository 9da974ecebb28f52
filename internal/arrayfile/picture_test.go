package arrayfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
)

var (
	tiffSeed  = flag.Int("tiff.seed", 1, "of the random TIFFs")
	tiffCount = flag.Int("tiff.count", 150, "how many random TIFFs to write")
)

// A pictureCase is a file, an input, and what is right for them.
type pictureCase struct {
	Name, Code    string
	Rank, Last    int
	Shape         []int
	Bytes         []byte
	Note, Refusal string
	Sound         bool // although it is refused
}

// toolsPython is the Python that has tifffile with imagecodecs, and Pillow.
func toolsPython(t testing.TB) string {
	path, err := filepath.Abs(cmp.Or(os.Getenv("PYTHON"), "../../bin/python/bin/python"))
	must.Succeed(t, err)
	return path
}

func writePictures(t testing.TB, count int) (dir string, cases []pictureCase) {
	cmd := exec.Command(toolsPython(t), "-c", string(contents(t, "testdata/pictures.py")), fmt.Sprint(*tiffSeed), fmt.Sprint(count))
	cmd.Dir, cmd.Stderr = t.TempDir(), os.Stderr
	out, err := cmd.Output()
	if err = cmp.Or(err, json.Unmarshal(out, &cases)); err != nil || len(cases) <= count {
		t.Fatalf("%d cases: %v; PYTHON must have tifffile, imagecodecs and Pillow", len(cases), err)
	}
	return cmd.Dir, cases
}

func TestPicturesMeanWhatTheirWritersMeant(t *testing.T) {
	dir, cases := writePictures(t, *tiffCount)
	for _, c := range cases {
		own := slices.IndexFunc(numberTypes, func(t graph.Type) bool { return chunks.TypeOf(t).Code() == c.Code })
		f, got, err := readPath(filepath.Join(dir, c.Name), Input{Name: "x", Type: numberTypes[own], Rank: c.Rank, Last: c.Last})
		switch {
		case c.Refusal != "":
			if err == nil || !strings.Contains(err.Error(), c.Refusal) || errors.Is(err, errors.ErrUnsupported) != c.Sound {
				t.Errorf("%s: got the error %v, want %+v", c.Name, err, c)
			}
		case err != nil:
			t.Errorf("%s: %v", c.Name, err)
		case !slices.Equal(f.Shape, c.Shape) || !bytes.Equal(got, c.Bytes):
			t.Errorf("%s of %s: got %v %.40x, want %v %.40x", c.Name, c.Code, f.Shape, got, c.Shape, c.Bytes)
		case c.Note == "" && f.Notes() != nil, c.Note != "*" && !strings.Contains(strings.Join(f.Notes(), "\n"), c.Note):
			t.Errorf("%s: got the notes %q, want %q", c.Name, f.Notes(), c.Note)
		}
	}
}

func TestSuggestedCommandsWork(t *testing.T) {
	dir, _ := writePictures(t, 0)
	check := func(name string, in Input, want []byte) {
		t.Helper()
		_, _, err := readPath(name, in)
		_, command, found := strings.Cut(fmt.Sprint(err), "with: python3")
		if !found {
			t.Fatalf("%s: got the error %v", name, err)
		}
		if out, err := exec.Command("sh", "-c", `"$0"`+command, toolsPython(t)).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
		if f, got, err := readPath(name+".npy", in); err != nil || !bytes.Equal(got, want) || len(f.Shape) != in.Rank {
			t.Errorf("%s: got %v, %v", command, got, err)
		}
	}
	texts := map[string]string{".txt": "1 2\n3 4\n", ".tsv": "1\t2\n3\t4\n", ".csv": "\ufeff1,2\r\n3,4\r\n", ".json": "[[1, 2], [3, 4]]"}
	for extension := range recipes {
		name := filepath.Join(dir, "it's $a"+extension)
		must.Succeed(t, os.WriteFile(name, []byte(texts[extension]), 0o600))
		check(name, Input{Type: graph.UChar, Rank: 2}, []byte{1, 2, 3, 4})
	}
	const pixels = 9 * 11
	check(filepath.Join(dir, "turned.png"), Input{Type: graph.UChar, Rank: 2}, bytes.Repeat([]byte{128}, pixels))
	check(filepath.Join(dir, "cmyk.jpg"), Input{Type: graph.UChar, Rank: 3}, bytes.Repeat([]byte{128}, 3*pixels))
	for name, pixel := range map[string][]byte{"turned.JPEG": {128}, "turned.png": {128, 255}, "grey.png": {128, 128, 128}, "grey.JPEG": {128, 128, 128, 255}} {
		check(filepath.Join(dir, name), Input{Type: graph.UChar, Rank: 3, Last: len(pixel)}, bytes.Repeat(pixel, pixels))
	}
}

// FuzzPictures checks that whatever is accepted has as many bytes as its shape says.
func FuzzPictures(f *testing.F) {
	extensions := []string{".tif", ".png", ".jpg"}
	dir, _ := writePictures(f, 30)
	names, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, name := range names {
		if content := contents(f, name); len(content) < 8<<10 {
			f.Add(content, uint8(max(slices.Index(extensions, extension(name)), 0)), uint8(2))
		}
	}
	f.Fuzz(func(t *testing.T, content []byte, format, last uint8) {
		path := filepath.Join(dir, "fuzzed"+extensions[int(format)%len(extensions)])
		must.Succeed(t, os.WriteFile(path, content, 0o600))
		file, err := Open(path, "", Input{Type: graph.Double, Rank: 2 + int(last/4%2), Last: int(last % 4)})
		large := func(p chunks.Part) bool { return slices.Max(p.Grid.Chunk) > 1<<10 }
		if err != nil || file.Array().Size() > 1<<20 || slices.ContainsFunc(file.array.Parts, large) {
			return
		}
		n, err := file.WriteTo(io.Discard)
		if err == nil && n != file.Array().Size() || strings.Contains(fmt.Sprint(err), "runtime error") {
			t.Errorf("wrote %d bytes for the shape %v: %v", n, file.Shape, err)
		}
	})
}
