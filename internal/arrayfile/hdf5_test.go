package arrayfile

import (
	"bufio"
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

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
)

var (
	hdf5Seed  = flag.String("hdf5.seed", "1", "of the random HDF5 files")
	hdf5Count = flag.String("hdf5.count", "120", "how many random HDF5 files to read")
)

// h5py returns a command that runs a program, in a folder, in the Python that has hdf5plugin.
func h5py(t testing.TB, dir, program string, args ...string) *exec.Cmd {
	path, err := filepath.Abs(cmp.Or(os.Getenv("PYTHON"), "../../bin/python/bin/python"))
	must.Succeed(t, err)
	cmd := exec.Command(path, append([]string{"-c", program}, args...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	return cmd
}

func writeHDF5(t testing.TB, program string, args ...string) (dir string) {
	dir = t.TempDir()
	if err := h5py(t, dir, program, args...).Run(); err != nil {
		t.Fatalf("%v: run `make bin/python/bin/python`, or name a Python with hdf5plugin in PYTHON", err)
	}
	return dir
}

// An hdf5Case is what testdata/hdf5.py says of a name.
type hdf5Case struct {
	Name, Input       string
	Want, Note        string // a .npy file, and part of a note
	Complex, Produced bool
	Others            []string
	Error             string
	Unsupported       bool
}

func checkHDF5Cases(t *testing.T, args ...string) (dir string) {
	script, err := os.ReadFile("testdata/hdf5.py")
	must.Succeed(t, err)
	dir = writeHDF5(t, string(script), args...)
	var cases []hdf5Case
	if text, err := os.ReadFile(filepath.Join(dir, "cases.json")); err != nil || json.Unmarshal(text, &cases) != nil || len(cases) == 0 {
		t.Fatalf("there are no cases: %v", err)
	}
	for _, c := range cases {
		if err := c.check(dir); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
	return dir
}

func readIn(name string, in Input) (*File, []byte, error) {
	path, key := SplitKey(in.Folder, name)
	f, err := Open(path, key, in)
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	_, err = f.WriteTo(&out)
	return f, out.Bytes(), err
}

func (c hdf5Case) check(dir string) error {
	in := Input{Name: cmp.Or(c.Input, "x"), Type: graph.Double, Folder: dir}
	if c.Complex {
		in.Last = 2
	}
	if c.Error != "" {
		_, _, err := readIn(c.Name, in)
		if !strings.Contains(fmt.Sprint(err), c.Error) || errors.Is(err, errors.ErrUnsupported) != c.Unsupported {
			return fmt.Errorf("want an error with %q that is unsupported: %t, got %w", c.Error, c.Unsupported, err)
		}
		return nil
	}
	header, err := inspect(c.Want, "", in)
	if err != nil {
		return err
	}
	for _, in.Type = range []graph.Type{graph.Char, graph.UChar, graph.Short, graph.UShort, graph.Int32, graph.UInt32, graph.Long, graph.ULong, graph.Half, graph.Float32, graph.Double, graph.Record} {
		if header.from.Is(in.Type) {
			break
		}
	}
	want, wantData, err := readIn(c.Want, in)
	if err != nil {
		return err
	}
	got, data, err := readIn(c.Name, in)
	if err != nil {
		return err
	}
	var others []string
	for _, other := range got.Others() {
		others = append(others, filepath.Base(other.Path))
	}
	switch {
	case !slices.Equal(got.Shape, want.Shape) || !bytes.Equal(data, wantData):
		return fmt.Errorf("got %v %.40x, want %v %.40x", got.Shape, data, want.Shape, wantData)
	case strings.Count(got.Fields(), "(") != strings.Count(want.Fields(), "("):
		return fmt.Errorf("got the fields %s, want %s", got.Fields(), want.Fields())
	case got.array.Produced() != c.Produced:
		return fmt.Errorf("the library reads it: %t", !c.Produced)
	case !strings.Contains(strings.Join(got.Notes(), "\n"), c.Note):
		return fmt.Errorf("got the notes %q, want %q", got.Notes(), c.Note)
	case c.Others != nil && !slices.Equal(others, c.Others):
		return fmt.Errorf("it depends on %q, want %q", others, c.Others)
	}
	return nil
}

func TestRandomHDF5EqualsNumPy(t *testing.T) { checkHDF5Cases(t, "random", *hdf5Seed, *hdf5Count) }

func TestHDF5(t *testing.T) {
	dir := checkHDF5Cases(t, "known")
	in := Input{Name: "x", Type: graph.UShort, Folder: dir}

	t.Run("lists broken links", func(t *testing.T) {
		paths, err := Match(dir, "broken.h5", "*")
		if err != nil || !slices.Equal(paths, []string{"/dark", "/loop", "/soft", "/x"}) {
			t.Errorf("got %q, %v", paths, err)
		}
	})
	t.Run("gives a param's values", func(t *testing.T) {
		values, err := ReadValues(dir, "several.h5", "", "z")
		if err != nil || !slices.Equal(values, []graph.Value{graph.Int(3)}) {
			t.Errorf("got %v, %v", values, err)
		}
	})
	t.Run("gives nothing wrong when cut short", func(t *testing.T) {
		rapid.Check(t, func(r *rapid.T) {
			name := rapid.SampledFrom([]string{"first.h5", "masked.h5", "edges.h5", "implicit.h5"}).Draw(r, "name")
			whole, _ := os.ReadFile(filepath.Join(dir, name))
			_, want, _ := readIn(name, in)
			_, got, err := read(t, name, whole[:rapid.IntRange(0, len(whole)-1).Draw(r, "size")], Input{Name: "x", Type: graph.UShort})
			if err == nil && !bytes.Equal(got, want) || errors.Is(err, errors.ErrUnsupported) {
				r.Fatalf("got %d bytes and %v, where the whole file has %d", len(got), err, len(want))
			}
		})
	})
	t.Run("refuses a damaged index", func(t *testing.T) {
		for name, signature := range map[string]string{"old0.h5": "TREE\x01\x00", "fixed0.h5": "FADB", "extensible0.h5": "EADB", "tree0.h5": "BTLF"} {
			content, _ := os.ReadFile(filepath.Join(dir, name))
			content[bytes.Index(content, []byte(signature))+36] ^= 0x40
			_, _, err := read(t, name, content, Input{Name: "x", Type: graph.UShort})
			wantError(t, err, "damaged")
		}
	})
	t.Run("names a library that is too old", func(t *testing.T) {
		content, _ := os.ReadFile(filepath.Join(dir, "first.h5"))
		content[8] = 9 // the superblock's version
		_, _, err := read(t, "a.h5", content, Input{Name: "x", Type: graph.UShort})
		if wantError(t, err, "is too old"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is not unsupported", err)
		}
	})
	t.Run("is read as far as a writer has come", func(t *testing.T) { checkGrowing(t, in) })
	t.Run("notices a change to a part", func(t *testing.T) {
		f, _, err := readIn("whole.h5", in)
		if err != nil || os.Truncate(filepath.Join(dir, "second.h5"), 1<<16) != nil {
			t.Fatal(err)
		}
		if _, err := f.WriteTo(io.Discard); !errors.Is(err, chunks.ErrChanged) {
			t.Errorf("got %v", err)
		}
	})
}

// startWriter runs a program that waits at each input(). It goes on to the next when step is called.
func startWriter(t *testing.T, dir, program string) (step func()) {
	cmd := h5py(t, dir, "import h5py\n"+program)
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	must.Succeed(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	prompts := bufio.NewReader(stdout)
	wait := func() {
		if _, err := prompts.ReadString('>'); err != nil {
			t.Fatal(err)
		}
	}
	wait()
	return func() {
		fmt.Fprintln(stdin)
		wait()
	}
}

func checkGrowing(t *testing.T, in Input) {
	step := startWriter(t, in.Folder, `
file = h5py.File("growing.h5", "w", libver=("v110", "v110"))
x = file.create_dataset("x", (0, 6, 7), "u2", maxshape=(None, 6, 7), chunks=(2, 6, 7), compression="gzip")
file.swmr_mode = True
while True:
    x.resize(len(x) + 3, 0)
    x[-3:] = len(x)
    x.flush()
    input(">")`)
	var want []byte
	for frames := uint16(3); frames < 12; {
		for _, name := range []string{"growing.h5", "follows.h5"} {
			want = append(want, bytes.Repeat(le(frames), 3*6*7)...)
			f, _, err := readIn(name, in)
			must.Succeed(t, err)
			step() // which writes the last chunk again
			var got bytes.Buffer
			if _, err := f.WriteTo(&got); err != nil || !bytes.Equal(got.Bytes(), want) || len(f.Notes()) != 1 || f.Mapped() {
				t.Errorf("%s: got %v with the notes %q and %v, want %d frames", name, f.Shape, f.Notes(), err, frames)
			}
			frames += 3
		}
	}
}

func TestHDF5WithAWriter(t *testing.T) {
	in := Input{Name: "x", Type: graph.Long, Folder: os.Getenv("LOCKED_HDF5")}
	if in.Folder != "" { // the library reads its variable once, so this is another process
		if _, got, err := readIn("old.h5", in); err != nil || !bytes.Equal(got, le[int64](5)) {
			t.Errorf("got %v, %v", got, err)
		}
		_, _, err := readIn("new.h5", in)
		wantError(t, err, "its writer has not closed it")
		return
	}
	in.Folder = t.TempDir()
	startWriter(t, in.Folder, `
files = h5py.File("old.h5", "w"), h5py.File("new.h5", "w", libver=("v110", "v110"))
for file in files:
    file["x"] = [5]
    file.flush()
input(">")`)
	_, _, err := readIn("old.h5", in)
	wantError(t, err, "it is locked", "HDF5_USE_FILE_LOCKING=FALSE")
	again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), "HDF5_USE_FILE_LOCKING=FALSE", "LOCKED_HDF5="+in.Folder)
	if out, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func BenchmarkOpenHDF5(b *testing.B) {
	dir := writeHDF5(b, `
import h5py, numpy
for name, version, most in ("old", "earliest", None), ("fixed", "v110", None), ("extensible", "v110", (None, 1000)), ("tree", "v110", (None, None)):
    with h5py.File(name + ".h5", "w", libver=(version, "v110")) as file:
        x = file.create_dataset("x", (1000, 1000), "u1", chunks=(1, 1), maxshape=most)
        for row in range(1000):
            x[row] = numpy.ones(1000, "u1")
with h5py.File("small.h5", "w") as file:
    for name in ["x", *range(1000)]:
        file.create_dataset(str(name), data=numpy.ones((9, 9), "u1"), compression="gzip")`)
	for _, name := range []string{"old", "fixed", "extensible", "tree", "small"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := Open(name+".h5", "", Input{Name: "x", Type: graph.UChar, Folder: dir}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
