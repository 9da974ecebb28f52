package arrayfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math"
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
	zarrSeed  = flag.Int("zarr.seed", 1, "of the random Zarr arrays")
	zarrCount = flag.Int("zarr.count", 100, "how many random Zarr arrays to write")
)

func TestZarrBoxesEqualNumPys(t *testing.T) {
	interpreter, err := filepath.Abs(cmp.Or(os.Getenv("PYTHON"), "../../bin/python/bin/python"))
	must.Succeed(t, err)
	cmd := exec.Command(interpreter, "-c", string(contents(t, "testdata/zarrs.py")), fmt.Sprint(*zarrSeed), fmt.Sprint(*zarrCount))
	cmd.Dir, cmd.Stderr = t.TempDir(), os.Stderr
	out, err := cmd.Output()
	var cases []struct {
		Name, Code string
		Shape      []int
		Bytes      []byte
	}
	if err = cmp.Or(err, json.Unmarshal(out, &cases)); err != nil || len(cases) < *zarrCount {
		t.Fatalf("%d cases: %v; PYTHON must have zarr", len(cases), err)
	}
	types := map[string]graph.Type{
		"b1": graph.UChar, "i1": graph.Char, "i2": graph.Short, "i4": graph.Int32, "i8": graph.Long,
		"u1": graph.UChar, "u2": graph.UShort, "u4": graph.UInt32, "u8": graph.ULong,
		"f2": graph.Half, "f4": graph.Float32, "f8": graph.Double, "c8": graph.Float32, "c16": graph.Double, "V13": graph.Record,
	}
	for _, c := range cases {
		in := Input{Name: "x", Type: types[c.Code]}
		if c.Code[0] == 'c' {
			in.Last, c.Shape = 2, append(c.Shape, 2)
		}
		f, got, err := readPath(filepath.Join(cmd.Dir, c.Name), in)
		if err != nil {
			t.Errorf("%s: %v", c.Name, err)
		} else if !slices.Equal(f.Shape, c.Shape) || !bytes.Equal(got, c.Bytes) {
			t.Errorf("%s of %s: got %v %x, want %v %x", c.Name, c.Code, f.Shape, got, c.Shape, c.Bytes)
		}
	}
}

// store returns a folder with these files.
func store(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a.zarr")
	for name, text := range files {
		path := filepath.Join(dir, name)
		must.Succeed(t, cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	return dir
}

// zarr2 and zarr3 describe four bytes in chunks of two. Further fields take the place of earlier ones.
func zarr2(fields string) string {
	return `{"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": "|u1", "fill_value": 0, "order": "C"` + fields + "}"
}

func zarr3(fields string) string {
	return `{"zarr_format": 3, "node_type": "array", "shape": [4], "data_type": "uint8", "fill_value": 0, "codecs": ["bytes"],
		"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2]}}, "chunk_key_encoding": "default"` + fields + "}"
}

func sharded(indexCodecs, location string) string {
	return zarr3(`, "fill_value": 46, "codecs": [{"name": "sharding_indexed", "configuration":
		{"chunk_shape": [1], "codecs": ["bytes"], "index_codecs": [` + indexCodecs + `], "index_location": "` + location + `"}}]`)
}

func shardIndex(order binary.AppendByteOrder, numbers ...uint64) string {
	var index []byte
	for _, n := range numbers {
		index = order.AppendUint64(index, n)
	}
	return string(binary.LittleEndian.AppendUint32(index, crc32.Checksum(index, crc32.MakeTable(crc32.Castagnoli))))
}

var zarrBytes = Input{Name: "x", Type: graph.UChar, Rank: 1}

func TestZarrFillValues(t *testing.T) {
	for _, c := range []struct {
		file, text string
		to         graph.Type
		want       string
	}{
		{"zarr.json", zarr3(`, "data_type": "float32", "fill_value": "0x7fc00123"`), graph.Float32, "2301c07f"},
		{"zarr.json", zarr3(`, "data_type": "complex64", "fill_value": ["0x3f800000", "-Infinity"]`), graph.Float32, "0000803f000080ff"},
		{"zarr.json", zarr3(`, "data_type": "bfloat16", "fill_value": 0.1`), graph.Float32, "0000cd3d"},
		{"zarr.json", zarr3(`, "data_type": "bfloat16", "fill_value": "NaN"`), graph.Float32, "0000c07f"},
		{"zarr.json", zarr3(`, "data_type": "uint64", "fill_value": 18446744073709551615`), graph.ULong, "ffffffffffffffff"},
		{".zarray", zarr2(`, "dtype": "bfloat16", "fill_value": -2`), graph.Float32, "000000c0"},
		{".zarray", zarr2(`, "dtype": "<f4", "fill_value": null`), graph.Float32, "00000000"},
		{".zarray", zarr2(`, "dtype": ">f4", "fill_value": -Infinity`), graph.Float32, "000080ff"},
		{".zarray", zarr2(`, "dtype": "\u003ei2", "fill_value": -2.0`), graph.Short, "feff"},
		{".zarray", zarr2(`, "dtype": [["a", ">u2", [2]], ["b", [["c", "<u2"]]]], "fill_value": "AQIDBAUG"`), graph.Record, "020104030506"},
	} {
		_, got, err := readPath(store(t, map[string]string{c.file: c.text})+"[3]", Input{Name: "x", Type: c.to, Last: 2})
		if err != nil || hex.EncodeToString(got) != c.want {
			t.Errorf("%s: got %x, %v; want %s", c.text, got, err, c.want)
		}
	}
}

func TestZarrRefusesByName(t *testing.T) {
	for want, text := range map[string]string{
		`codec "delta"`:                 zarr2(`, "filters": [{"id": "delta", "dtype": "|u1"}]`),
		`codec "lzma"`:                  zarr2(`, "compressor": {"id": "lzma"}`),
		`codec "crc32c at the start"`:   zarr2(`, "compressor": {"id": "crc32c", "location": "start"}`),
		`codec "numcodecs.quantize"`:    zarr3(`, "codecs": ["numcodecs.quantize", "bytes"]`),
		`data type "string"`:            zarr3(`, "data_type": "string"`),
		`storage transformer "offsets"`: zarr3(`, "storage_transformers": [{"name": "offsets"}]`),
		`chunk grid "rectilinear"`:      zarr3(`, "chunk_grid": {"name": "rectilinear"}`),
		`key encoding "fanout"`:         zarr3(`, "chunk_key_encoding": "fanout"`),
		`field "origin"`:                zarr3(`, "hint": {"must_understand": false}, "origin": {"at": 2}`),
		`index codec "gzip"`:            sharded(`"bytes", "gzip"`, "end"),
		`version "4"`:                   zarr3(`, "zarr_format": 4`),
		"encoded as a whole":            zarr3(`, "codecs": ["sharding_indexed", "gzip"]`),
		"limit of 16777216 chunks":      zarr3(`, "shape": [1000000000000]`),
	} {
		_, _, err := readPath(store(t, map[string]string{"zarr.json": text}), zarrBytes)
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestZarrDamageFailsOnlyItsOwnChunks(t *testing.T) {
	const none = math.MaxUint64
	little, checked := binary.LittleEndian, sharded(`"bytes", "crc32c"`, "end")
	sound := "ab" + shardIndex(little, 0, 1, 1, 1)
	for name, c := range map[string]struct{ metadata, first, second string }{
		"empty chunk":    {zarr3(""), "ab", ""},
		"short chunk":    {zarr3(""), "ab", "c"},
		"long chunk":     {zarr3(""), "ab", "cde"},
		"empty shard":    {checked, sound, ""},
		"cut shard":      {checked, sound, sound[:len(sound)-1]},
		"past the end":   {checked, sound, "cd" + shardIndex(little, 99, 1, 1, 1)},
		"in the index":   {checked, sound, "cd" + shardIndex(little, 2, 1, 1, 1)},
		"without a size": {checked, sound, "cd" + shardIndex(little, 0, 0, 1, 1)},
		"half missing":   {checked, sound, "cd" + shardIndex(little, none, 1, 1, 1)},
		"index first": {
			sharded(`{"name": "bytes", "configuration": {"endian": "big"}}, "crc32c"`, "start"),
			shardIndex(binary.BigEndian, 37, 1, 36, 1) + "ba", shardIndex(binary.BigEndian, 0, 1, 36, 1) + "cd",
		},
	} {
		dir := store(t, map[string]string{"zarr.json": c.metadata, "c/0": c.first, "c/1": c.second})
		if _, got, err := readPath(dir+"[:2]", zarrBytes); err != nil || string(got) != "ab" {
			t.Errorf("%s: the sound part is %q, %v", name, got, err)
		}
		f, _, err := readPath(dir, zarrBytes)
		if _, ok := errors.AsType[*chunks.Error](err); f == nil || !ok || !strings.Contains(err.Error(), "a.zarr: the chunk at [2] is damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestZarrChunkOutOfReachIsNotFill(t *testing.T) {
	for _, target := range []string{"nowhere", "1", "."} {
		dir := store(t, map[string]string{".zarray": zarr2("")})
		must.Succeed(t, os.Symlink(target, filepath.Join(dir, "1")))
		if _, _, err := readPath(dir, zarrBytes); err == nil || !strings.Contains(err.Error(), "a.zarr/1") {
			t.Errorf("a link to %s: got %v", target, err)
		}
	}
}

func TestZarrSliceOfHugeArray(t *testing.T) {
	dir := store(t, map[string]string{
		".zarray": zarr2(`, "shape": [100000000, 100000000], "chunks": [1, 2], "fill_value": 46`), "7.2": "ab",
		".zattrs": `{"scale_factor": 2, "NaN": NaN}`,
	})
	f, got, err := readPath(dir+"[7, 3:7]", zarrBytes)
	if err != nil || string(got) != ".ab." {
		t.Fatalf("got %q, %v", got, err)
	}
	if notes := f.Notes(); len(notes) != 1 || !strings.Contains(notes[0], "scale_factor") {
		t.Errorf("the notes are %q", notes)
	}
	if others := f.Others(); len(others) != 2 || others[0].Version != f.Version() || others[1].Path != dir+"/7.2" {
		t.Errorf("it depends on %v", others)
	}
}

func TestZarrGroups(t *testing.T) {
	const group2, group3 = `{"zarr_format": 2}`, `{"zarr_format": 3, "node_type": "group"}`
	const levels = `{"multiscales": [{"datasets": [{"path": "s0"}, {"path": "s1"}]}]}`
	letters := zarr2(`, "fill_value": 97`)
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{map[string]string{".zgroup": group2, "w/.zarray": zarr2(""), "x/.zarray": letters}, "aaaa"},
		{map[string]string{".zgroup": group2, "notes": "", "x/.zgroup": group2, "x/y/.zarray": letters}, "aaaa"},
		{map[string]string{"zarr.json": group3, "a/zarr.json": group3, "a/b/zarr.json": zarr3(""), "c/zarr.json": zarr3("")}, "only a/b, c; choose one, as in a.zarr/a/b"},
		{map[string]string{".zgroup": group2, ".zattrs": levels}, "levels s0, s1; choose one, as in a.zarr/s0"},
		{map[string]string{"zarr.json": `{"node_type": "group", "attributes": {"ome": ` + levels + "}}"}, "levels s0, s1"},
		{map[string]string{"zarr.json": group3}, "a Zarr group without arrays"},
		{map[string]string{"zarr.json": group3[:9]}, "its zarr.json is damaged"},
		{map[string]string{"notes": ""}, "is a folder; for a job per file"},
	} {
		t.Chdir(filepath.Dir(store(t, c.files)))
		_, got, err := readPath("a.zarr", zarrBytes)
		if !strings.Contains(fmt.Sprint(string(got), err), c.want) {
			t.Errorf("got %q, %v; want %s", got, err, c.want)
		}
	}
}

// FuzzZarr gives any metadata any first chunk or shard.
func FuzzZarr(f *testing.F) {
	shard := "ab" + shardIndex(binary.LittleEndian, 0, 1, 1, 1)
	f.Add(sharded(`"bytes", "crc32c"`, "end"), shard)
	f.Add(sharded(`"bytes"`, "end"), shard[:len(shard)-4])
	f.Add(sharded(`"bytes"`, "start"), shard[2:])
	f.Add(zarr3(`, "data_type": "complex64", "fill_value": [1, "0x10"], "codecs": [{"name": "transpose", "configuration": {"order": [0]}}, "bytes", "zstd"]`), "ab")
	f.Add(zarr2(`, "dtype": [["a", ">u2", [2]]], "fill_value": "AQIDBA==", "filters": [{"id": "shuffle", "elementsize": 2}]`), "abcdefgh")
	f.Add(zarr2(`, "shape": [3, 2], "chunks": [2, 1], "order": "F", "dtype": ">f2", "fill_value": NaN`), "abcd")
	dir := store(f, map[string]string{"c/0": ""})
	f.Fuzz(func(t *testing.T, metadata, chunk string) {
		for name, text := range map[string]string{"zarr.json": metadata, "c/0": chunk, "0": chunk} {
			must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		for _, to := range []graph.Type{graph.Double, graph.Record} {
			file, err := Open(dir, "[:3, ...]", Input{Name: "x", Type: to, Last: 2})
			if err != nil || file.Array().Len() > 1<<8 || file.from.Size > 1<<8 {
				continue
			}
			var out bytes.Buffer
			if _, err := file.WriteTo(&out); err == nil && int64(out.Len()) != file.Array().Size() {
				t.Errorf("%v came as %d bytes", file.Array(), out.Len())
			}
		}
	})
}

func BenchmarkZarrMap(b *testing.B) {
	const side = 100
	files := map[string]string{".zarray": zarr2(fmt.Sprintf(`, "shape": [%d, %[1]d], "chunks": [1, 1], "dimension_separator": "/"`, side))}
	for i := range side * side {
		files[fmt.Sprintf("%d/%d", i/side, i%side)] = "a"
	}
	dir := store(b, files)
	for b.Loop() {
		if _, err := Open(dir, "", zarrBytes); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*side*side), "ns/chunk")
}
