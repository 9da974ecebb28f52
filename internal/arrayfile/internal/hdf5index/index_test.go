package hdf5index

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
)

const writer = `
import h5py, json, numpy, os, sys
samples = []
for version, chunks, most in [
    ("earliest", (1, 1), None), ("v110", (1, 1), None), ("v110", (1, 1), (None, 50)), ("v110", (1, 1), (None, None)), ("v110", (40, 30), None),
]:
    for compression in None, "gzip":
        path = os.path.join(sys.argv[1], str(len(samples)))
        with h5py.File(path, "w", libver=(version, "v110")) as file:
            x = file.create_dataset("x", (40, 30), "u2", chunks=chunks, maxshape=most, compression=compression)
            x[3:] = numpy.ones((37, 30))
            infos = [x.id.get_chunk_info_by_coord(corner) for corner in numpy.ndindex(40 // chunks[0], 30 // chunks[1])]
            samples.append(dict(
                Path=path, Header=h5py.h5o.get_info(x.id).addr, Shape=x.shape, MaxShape=[size or -1 for size in x.maxshape], Chunk=chunks,
                ChunkBytes=2 * chunks[0] * chunks[1], Filtered=bool(compression), Want=[(info.byte_offset or 0, info.size) for info in infos]))
json.dump(samples, sys.stdout)`

// A sample has the offset and size that libhdf5 gives for each chunk.
type sample struct {
	Dataset
	Path string
	Want [][2]int64
}

// locateAll checks all chunks, and so returns an Index that has all its blocks.
func (s sample) locateAll(t testing.TB) *Index {
	file, err := os.Open(s.Path)
	must.Succeed(t, err)
	defer file.Close()
	info, _ := file.Stat()
	super, _ := FindSuperblock(file)
	x, err := New(&chunks.File{Path: s.Path, Version: disk.VersionOf(info)}, super, s.Dataset)
	for nth, want := range s.Want {
		if at, fault := x.Locate([]int{nth / 30, nth % 30}); cmp.Or(err, fault) != nil || want != [2]int64{at.Offset, at.Size} {
			t.Fatalf("%+v: chunk %d is at %+v, %v; want %v", s.Dataset, nth, at, cmp.Or(err, fault), want)
		}
	}
	return x
}

// FuzzIndex changes blocks after their checksums were verified, as a faulty writer would have.
func FuzzIndex(f *testing.F) {
	cmd := exec.Command(cmp.Or(os.Getenv("PYTHON"), filepath.FromSlash("../../../../bin/python/bin/python")), "-c", writer, f.TempDir())
	cmd.Stderr = os.Stderr
	var samples []sample
	if out, err := cmd.Output(); err != nil || json.Unmarshal(out, &samples) != nil {
		f.Fatalf("%v: run `make bin/python/bin/python`, or name a Python with h5py in PYTHON", err)
	}
	var sound []*Index
	for i, s := range samples {
		sound = append(sound, s.locateAll(f))
		f.Add(uint8(i), []byte{2, 0, 7, 255})
	}
	f.Fuzz(func(t *testing.T, nth uint8, edits []byte) {
		old := sound[int(nth)%len(sound)]
		x := &Index{Dataset: old.Dataset, Superblock: old.Superblock, file: old.file, blocks: maps.Clone(old.blocks)}
		keys := slices.SortedFunc(maps.Keys(x.blocks), func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
		for ; len(edits) >= 4; edits = edits[4:] { // a block, an offset in two bytes, and a value
			key := keys[int(edits[0])%len(keys)]
			block := slices.Clone(x.blocks[key])
			block[(int(edits[1])<<8|int(edits[2]))%len(block)] = edits[3]
			x.blocks[key] = block
		}
		x.readLayout(x.layoutMessage())
		for nth := 0; nth < 40*30 && x.err == nil; nth += 37 {
			at, err := x.Locate([]int{nth / 30, nth % 30})
			if err == nil && (at.Offset < 0 || at.Size < 0 || at.Offset+at.Size > x.file.Version.Size) {
				t.Fatalf("chunk %d is at %+v", nth, at)
			}
		}
	})
}
