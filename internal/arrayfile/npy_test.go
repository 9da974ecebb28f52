package arrayfile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

// npy makes a file by hand, so that the reader is not tested against Header.
func npy(version byte, header string, data []byte) []byte {
	out := append([]byte(npyMagic), version, 0)
	if version == 1 {
		out = binary.LittleEndian.AppendUint16(out, uint16(len(header)))
	} else {
		out = binary.LittleEndian.AppendUint32(out, uint32(len(header)))
	}
	return append(append(out, header...), data...)
}

func plain(descr, shape string, data []byte) []byte {
	return npy(1, fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", descr, shape), data)
}

func encode[T any](order binary.ByteOrder, values []T) []byte {
	data, err := binary.Append(nil, order, values)
	must.Do(err)
	return data
}

func le[T any](values ...T) []byte { return encode(binary.LittleEndian, values) }
func be[T any](values ...T) []byte { return encode(binary.BigEndian, values) }

func npz(method uint16, members ...string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for member := range slices.Chunk(members, 2) {
		w, _ := archive.CreateHeader(&zip.FileHeader{Name: member[0] + ".npy", Method: method})
		_, _ = io.WriteString(w, member[1])
	}
	_ = archive.Close()
	return out.Bytes()
}

// read saves content under name, which may have a key, and reads it for an input called x.
func read(t testing.TB, name string, content []byte, in Input) (*File, []byte, error) {
	t.Helper()
	path, key := SplitKey("", filepath.Join(t.TempDir(), name))
	must.Succeed(t, os.WriteFile(path, content, 0o600))
	in.Name = "x"
	f, err := Open(path, key, in)
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	n, err := f.WriteTo(&out)
	if err == nil && (n != int64(out.Len()) || n != f.Array().Size()) {
		t.Fatalf("wrote %d bytes and reported %d, for an array of %d", out.Len(), n, f.Array().Size())
	}
	return f, out.Bytes(), err
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func TestEverySpellingOfAnArrayReadsAlike(t *testing.T) {
	want := le[float32](1, 2, 3, 4, 5, 6)
	const header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n"
	simple := string(npy(1, header, want))
	fortran := npy(1, "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3)}", be[float32](1, 4, 2, 5, 3, 6))
	other := string(plain("'<f4'", "(1,)", le[float32](9)))
	for name, content := range map[string][]byte{
		"plain.npy":      []byte(simple),
		"UPPER.NPY":      []byte(simple),
		"version2.npy":   npy(2, header, want),
		"version3.npy":   npy(3, header, want),
		"big-endian.npy": plain("'>f4'", "(2, 3)", be[float32](1, 2, 3, 4, 5, 6)),
		"fortran.npy":    fortran,
		"key-order.npy":  npy(1, `{"shape":(2,3,),"fortran_order":False,"descr":"<f4"}`, want),
		"python2.npy":    npy(1, "{u'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }", want),
		"only.npz":       npz(zip.Store, "arr_0", simple),
		"by-name.npz":    npz(zip.Deflate, "a", other, "x", simple),
		"KEYED.NPZ:b":    npz(zip.Deflate, "x", other, "b", string(fortran)),
	} {
		f, got, err := read(t, name, content, Input{Type: graph.Float32, Rank: 2})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !bytes.Equal(got, want) || !slices.Equal(f.Shape, []int{2, 3}) || len(f.Notes()) > 0 {
			t.Errorf("%s: got %v of the shape %v, with the notes %q", name, got, f.Shape, f.Notes())
		}
	}
}

func TestTheLastOfANameInAnArchiveCounts(t *testing.T) {
	archive := npz(zip.Store, "x", string(plain("'|u1'", "(1,)", []byte{1})), "x", string(plain("'|u1'", "(1,)", []byte{2})))
	if _, got, err := read(t, "twice.npz", archive, Input{Name: "x", Type: graph.UChar, Rank: 1}); err != nil || !bytes.Equal(got, []byte{2}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestConversions(t *testing.T) {
	inf := math.Inf(1)
	for _, c := range []struct {
		descr string
		data  []byte
		to    graph.Type
		want  []byte
		err   string
	}{
		{descr: "<f8", data: le(0.1, 1e-60, -inf), to: graph.Float32, want: le(0.1, 0, float32(-inf))},
		{descr: ">i8", data: be[int64](1, -2, math.MaxInt32), to: graph.Int32, want: le[int32](1, -2, math.MaxInt32)},
		{descr: "|b1", data: []byte{1, 0, 1}, to: graph.UChar, want: []byte{1, 0, 1}},
		{descr: "<f8", data: le(3.0, 0, 255), to: graph.UChar, want: []byte{3, 0, 255}},
		{descr: "<i8", data: le[int64](0, 7, 255), to: graph.Unorm8, want: []byte{0, 7, 255}},
		{descr: "<u8", data: le[uint64](0, 1<<53+1, math.MaxInt64), to: graph.Long, want: le[int64](0, 1<<53+1, math.MaxInt64)},
		{descr: "<f2", data: le[uint16](0x3c00, 0xc000, 1), to: graph.Double, want: le(1, -2, 0x1p-24)},
		{descr: "<f8", data: le(1, 65504, 1+0x1p-11+0x1p-40), to: graph.Half, want: le[uint16](0x3c00, 0x7bff, 0x3c01)},

		{descr: "<f8", data: le(0, 0, 1e39), to: graph.Float32, err: "1e+39 at index [2]"},
		{descr: "<f8", data: le(0, 7e4, 0), to: graph.Half, err: "70000 at index [1]"},
		{descr: "<f8", data: le(1, 2.5, 3), to: graph.Int32, err: "2.5 at index [1]"},
		{descr: "<f8", data: le(math.NaN(), 0, 0), to: graph.Int32, err: "NaN at index [0]"},
		{descr: "<f8", data: le(0, 0x1p63, 0), to: graph.Long, err: "at index [1]"},
		{descr: "<i8", data: le[int64](0, 0, 1<<31), to: graph.Int32, err: "2147483648 at index [2]"},
		{descr: "<i4", data: le[int32](0, -1, 0), to: graph.UInt32, err: "-1 at index [1]"},
		{descr: "<u8", data: le[uint64](math.MaxUint64, 0, 0), to: graph.Long, err: "18446744073709551615 at index [0]"},
		{descr: "<f4", data: le[float32](0, 1, 1), to: graph.Unorm8, err: "255 for 1.0"},
		{descr: "|u1", data: []byte{0, 1, 255}, to: graph.Unorm16, err: "65535 for 1.0"},
		{descr: "<c8", data: make([]byte, 24), to: graph.Float32, err: "last axis of 2"},
		{descr: "<U1", data: make([]byte, 12), to: graph.Int32, err: "it holds text"},
		{descr: "<f4", data: make([]byte, 12), to: graph.Record, err: "align=True"},
	} {
		t.Run(c.descr+" to "+c.to.String(), func(t *testing.T) {
			f, got, err := read(t, "a.npy", plain("'"+c.descr+"'", "(3,)", c.data), Input{Type: c.to, Rank: 1})
			if c.err != "" {
				wantError(t, err, "a.npy", c.err)
			} else if err != nil || !bytes.Equal(got, c.want) || len(f.Notes()) != 1 {
				t.Errorf("got %v and %v, want %v and one note", got, err, c.want)
			}
		})
	}
}

func TestMisfitIsFoundPastTheFirstChunk(t *testing.T) {
	values := make([]int16, 300*400)
	values[299*400+7] = 256
	_, _, err := read(t, "a.npy", plain("'<i2'", "(300, 400)", le(values...)), Input{Type: graph.UChar, Rank: 2})
	wantError(t, err, "256 at index [299, 7]")
}

func TestALargeFileIsConvertedInSections(t *testing.T) {
	values, want := make([]float64, 3*threshold.DecodeSectionBytes/8+5), make([]int32, 3*threshold.DecodeSectionBytes/8+5)
	for i := range values {
		values[i], want[i] = float64(i), int32(i)
	}
	shape, in := fmt.Sprintf("(%d,)", len(values)), Input{Type: graph.Int32, Rank: 1}
	f, whole, err := read(t, "a.npy", plain("'>f8'", shape, be(values...)), in)
	if err != nil || !bytes.Equal(whole, le(want...)) || len(f.Sections()) != 4 {
		t.Fatalf("the whole array is wrong, or has the error %v", err)
	}
	checkSections(t, f, whole)
	values[threshold.DecodeSectionBytes/8+7], values[len(values)-1] = 0.5, 0.25
	_, _, err = read(t, "a.npy", plain("'>f8'", shape, be(values...)), in)
	wantError(t, err, fmt.Sprintf("0.5 at index [%d]", threshold.DecodeSectionBytes/8+7))
}

func checkSections(t *testing.T, f *File, whole []byte) {
	t.Helper()
	for _, s := range slices.Backward(f.Sections()) {
		var part bytes.Buffer
		if _, err := s.WriteTo(&part); err != nil || int64(part.Len()) != s.Size() || !bytes.HasSuffix(whole, part.Bytes()) {
			t.Fatalf("%s: the section from %d on is wrong, or has the error %v", f, s.first, err)
		}
		whole = whole[:len(whole)-part.Len()]
	}
	if len(whole) > 0 {
		t.Errorf("%s: its sections lack %d bytes", f, len(whole))
	}
}

func TestComplexNumbersArePairs(t *testing.T) {
	content := npy(1, "{'descr': '>c16', 'fortran_order': True, 'shape': (2, 2)}", be[float64](1, 2, 5, 6, 3, 4, 7, 8))
	f, got, err := read(t, "a.npy", content, Input{Type: graph.Float32, Rank: 3, Last: 2})
	if err != nil || !bytes.Equal(got, le[float32](1, 2, 3, 4, 5, 6, 7, 8)) || !slices.Equal(f.Shape, []int{2, 2, 2}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRecordsKeepPaddingAndBecomeLittleEndian(t *testing.T) {
	const descr = "[('é', '|u1'), ('', '|V1'), ('v', '>i2', (2,)), (('title', 'in'), [('a', '>u2'), ('b', '<u2')], (2,))]"
	item := []byte{1, 2, 4, 3, 6, 5, 8, 7, 9, 10, 12, 11, 13, 14}
	content := npy(3, "{'descr': "+descr+", 'fortran_order': False, 'shape': (2,)}", slices.Repeat(item, 2))
	f, got, err := read(t, "a.npy", content, Input{Type: graph.Record, Rank: 1})
	must.Succeed(t, err)
	slices.Sort(item)
	if !bytes.Equal(got, slices.Repeat(item, 2)) || f.Array().ItemSize != len(item) {
		t.Errorf("got %v in items of %d bytes", got, f.Array().ItemSize)
	}
	const fields = `[('\U000000e9', '|u1'), ('', '|V1'), ('v', '<i2', (2,)), ('in', [('a', '<u2'), ('b', '<u2')], (2,))]`
	if header := Header(f.Array(), f.Fields()); !bytes.Contains(header, []byte(fields)) {
		t.Errorf("the header is %q", header)
	}
	for _, wrong := range []string{"", "[('a', '<f4')]", "'<f4', 'shape': (9,)"} {
		if header := Header(f.Array(), wrong); !bytes.Contains(header, []byte("{'descr': '|V14', 'f")) {
			t.Errorf("with the fields %q the header is %q", wrong, header)
		}
	}
	_, _, err = read(t, "a.npy", content, Input{Type: graph.Float32, Rank: 1})
	wantError(t, err, "declare x as record")
}

func bomb() []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	_, _ = archive.CreateRaw(&zip.FileHeader{Name: "x.npy", Method: zip.Deflate, UncompressedSize64: 1 << 40})
	_ = archive.Close()
	return out.Bytes()
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	good := plain("'<f4'", "(2, 3)", le[float32](1, 2, 3, 4, 5, 6))
	flipped := npz(zip.Store, "x", string(good))
	flipped[bytes.Index(flipped, good)+len(good)-1] ^= 1
	for _, c := range []struct {
		name    string
		content []byte
		want    string
	}{
		{"empty.npy", nil, "truncated"},
		{"half-header.npy", good[:30], "truncated"},
		{"short.npy", good[:len(good)-1], "float32[2, 3] takes 24 bytes, but the file has 23"},
		{"text.npy", []byte("1,2,3"), "not a NumPy array file"},
		{"objects.npy", plain("'|O'", "(2,)", nil), "Python objects"},
		{"object-field.npy", plain("[('a', '|O')]", "(2,)", nil), "Python objects"},
		{"negative.npy", plain("'<f4'", "(-1,)", nil), `"-1" is not a size`},
		{"overflow.npy", plain("'<f4'", "(4611686018427387904, 4)", nil), "too large"},
		{"version.npy", npy(4, "", nil), "version 4"},
		{"long-header.npy", []byte(npyMagic + "\x02\x00\xff\xff\xff\xff"), "past the limit"},
		{"deep.npy", plain(strings.Repeat("[", 9999), "()", nil), "deeper than the limit"},
		{"huge-item.npy", plain("[('a', '<f8', (99999999,))]", "()", nil), "larger than the limit"},
		{"no-order.npy", npy(1, "{'descr': '<f4', 'shape': ()}", nil), "fortran_order"},
		{"two.npz", npz(zip.Store, "a", string(good), "b", string(good)), "no array called x, only a, b"},
		{"cut.npz", npz(zip.Store, "x", string(good))[:99], "truncated"},
		{"bomb.npz", bomb(), "1.0 TiB, past the limit of 16 GiB"},
		{"flipped.npz", flipped, "checksum"},
		{"odd.bin", make([]byte, 7), "7 bytes are not a whole number of 4-byte float elements"},
		{"photo.BMP", nil, "with Pillow"},
		{"photo.png", []byte("\xff\xd8\xff\xe0 a JPEG"), "not a PNG"},
		{"it's.csv", nil, `it'\''s.csv'`},
		{"data", nil, "np.save"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, _, err := read(t, c.name, c.content, Input{Type: graph.Float32, Rank: 2})
			wantError(t, err, c.name+": ", c.want)
			if err != nil && strings.Contains(err.Error(), "\n") {
				t.Errorf("the message has several lines: %v", err)
			}
		})
	}
}

func TestFileThatChangesAfterItsCheck(t *testing.T) {
	f, _, err := read(t, "a.npy", plain("'<f4'", "(2, 3)", make([]byte, 24)), Input{Type: graph.Float32, Rank: 2})
	must.Succeed(t, err)
	later := time.Now().Add(time.Second)
	must.Succeed(t, errors.Join(os.WriteFile(f.Path, plain("'<f4'", "(3, 2)", make([]byte, 24)), 0o600), os.Chtimes(f.Path, later, later)))
	_, err = f.WriteTo(io.Discard)
	wantError(t, err, "changed")
}

// meddler rewrites the end of a file when the first of its data goes by.
type meddler struct{ path string }

func (m *meddler) Write(p []byte) (int, error) {
	content, err := os.ReadFile(m.path)
	if err == nil {
		content[len(content)-1]++
		err = os.WriteFile(m.path, content, 0o600)
	}
	return len(p), err
}

func TestFileThatChangesWhileItIsRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.npy")
	old := time.Now().Add(-time.Minute)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the last section is read after the first is written
	content := plain("'<f4'", fmt.Sprintf("(%d,)", threshold.DecodeSectionBytes), make([]byte, 4*threshold.DecodeSectionBytes))
	must.Succeed(t, errors.Join(os.WriteFile(path, content, 0o600), os.Chtimes(path, old, old)))
	f, err := Open(path, "", Input{Type: graph.Float32, Rank: 1})
	must.Succeed(t, err)
	_, err = f.WriteTo(&meddler{path})
	wantError(t, err, "a.npy", "changed")
	_, err = f.WriteTo(io.Discard) // its shape and size are as they were
	wantError(t, err, "changed")
}

func TestReadValuesKeepsEveryBit(t *testing.T) {
	for _, c := range []struct {
		descr string
		data  []byte
		want  []graph.Value
	}{
		{"'<u8'", le[uint64](1, math.MaxUint64), []graph.Value{graph.Int(1), graph.Uint(math.MaxUint64)}},
		{"'>i2'", be[int16](-1, 2), []graph.Value{graph.Int(-1), graph.Int(2)}},
		{"'<f4'", le[float32](0.1, 2), []graph.Value{graph.Float(float64(float32(0.1))), graph.Float(2)}},
	} {
		path := filepath.Join(t.TempDir(), "a.npy")
		must.Succeed(t, os.WriteFile(path, plain(c.descr, "(2,)", c.data), 0o600))
		if got, err := ReadValues("", path, "", "a"); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v", c.descr, got, err)
		}
	}
}

func TestFortranOrderIsTurned(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		shape := rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 3, 9, 24}), 2, 4).Draw(r, "shape")
		count, _ := chunks.Product(shape, 1)
		// Each element holds its own position in C order.
		stored, want := make([]int32, count), make([]int32, count)
		for i := range want {
			want[i] = int32(i)
			stored[chunks.Ravel(reversed(chunks.Unravel(int64(i), shape)), reversed(shape))] = want[i]
		}
		file := npy(1, "{'descr': '<i4', 'fortran_order': True, 'shape': "+tuple(shape)+"}", le(stored...))
		if _, got, err := read(t, "a.npy", file, Input{Type: graph.Int32, Rank: len(shape)}); err != nil || !bytes.Equal(got, le(want...)) {
			r.Fatalf("wrong order, with the error %v", err)
		}
	})
}

// FuzzNPY checks that whatever is accepted has the size that it claims, and
// comes out the same after it is written again.
func FuzzNPY(f *testing.F) {
	f.Add(plain("'>i8'", "(2,)", make([]byte, 16)), uint8(graph.Half))
	f.Add(plain("'<c8'", "(1,)", make([]byte, 8)), uint8(graph.Double))
	f.Add(npy(2, "{'descr': '<f2', 'fortran_order': True, 'shape': (2, 1, 2)}", make([]byte, 8)), uint8(graph.Int32))
	f.Add(plain("[('a', '>U1'), ('b', [('c', '>M8[ns]')], (1,))]", "()", make([]byte, 12)), uint8(graph.Record))
	f.Fuzz(func(t *testing.T, content []byte, typ uint8) {
		in := Input{Type: graph.Type(typ), Last: 2}
		if !in.Type.Valid() {
			return
		}
		file, data, err := read(t, "a.npy", content, in)
		if err != nil {
			return
		}
		if int64(len(data)) != file.Array().Size() {
			t.Fatalf("%d bytes for %+v", len(data), file.Array())
		}
		again, copied, err := read(t, "a.npy", append(Header(file.Array(), file.Fields()), data...), in)
		if len(file.Shape) <= chunks.MaxRank && (err != nil || !bytes.Equal(copied, data) || !slices.Equal(again.Shape, file.Shape)) {
			t.Fatalf("%q does not survive a round trip: %v", content, err)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for name, header := range map[string]string{
		"plain":   "{'descr': '<f4', 'fortran_order': False, 'shape': (4096, 4096)}",
		"float64": "{'descr': '<f8', 'fortran_order': False, 'shape': (4096, 4096)}",
		"swapped": "{'descr': '>f4', 'fortran_order': False, 'shape': (4096, 4096)}",
		"fortran": "{'descr': '<f4', 'fortran_order': True, 'shape': (4096, 4096)}",
	} {
		b.Run(name, func(b *testing.B) {
			f, data, err := read(b, "a.npy", npy(1, header, make([]byte, 128<<20)), Input{Type: graph.Float32, Rank: 2})
			b.SetBytes(int64(len(data)))
			for err == nil && b.Loop() {
				_, err = f.WriteTo(io.Discard)
			}
			must.Succeed(b, err)
		})
	}
}
