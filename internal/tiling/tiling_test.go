package tiling

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
)

var dhw = []string{"d", "h", "w"}

func volume(chunk []int, elementSize int64) Array {
	a := Array{Input: true, ItemBytes: elementSize, ChunkBytes: elementSize * product(chunk)}
	for _, size := range chunk {
		a.Axes = append(a.Axes, Axis{Cut: true, Chunk: size})
	}
	return a
}

func TestTilesCoverEachArrayOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	three := func(least, most int) []int {
		return []int{least + random.IntN(most), least + random.IntN(most), least + random.IntN(most)}
	}
	for range 200 {
		var extents Extents
		for job := range int64(3) {
			extents.Add(job, three(1, 9), three(0, 4))
		}
		size := three(1, 5)
		tiles := New(dhw, extents, []Array{volume(three(1, 3), 4)}, map[string]int{"d": size[0], "h": size[1], "w": size[2]})
		tiles.Block = three(1, 4)
		must.Succeed(t, tiles.Check())
		for sweepJob := range int64(3) {
			e := extents.Of(sweepJob)
			covered := make([]int, product(e.Whole))
			for job := sweepJob * tiles.PerJob; job < (sweepJob+1)*tiles.PerJob && tiles.Has(job); job++ {
				tile := tiles.Tile(job)
				for i := range dhw {
					if tile.Origin(i) != max(tile.Start[i]-e.Halo[i], 0) || tile.Origin(i)+tile.Padded(i) != min(tile.Start[i]+tile.Count[i]+e.Halo[i], e.Whole[i]) {
						t.Fatalf("%+v has the wrong halo for %+v", tile, e)
					}
				}
				for index := range chunks.Indexes(tile.Count) {
					covered[chunks.Ravel(index, e.Whole)+chunks.Ravel(tile.Start, e.Whole)]++
				}
			}
			if slices.Min(covered) != 1 || slices.Max(covered) != 1 {
				t.Fatalf("%+v covers job %d so: %v", tiles, sweepJob, covered)
			}
		}
		var again Extents
		stored, _ := extents.MarshalBinary()
		if err := again.UnmarshalBinary(stored); err != nil || !reflect.DeepEqual(again, extents) {
			t.Fatalf("%v came back as %v: %v", extents, again, err)
		}
	}
}

func TestDefaultSizes(t *testing.T) {
	for _, c := range []struct{ whole, halo, chunk, want []int }{
		{[]int{1000, 1000, 1000}, []int{2, 2, 2}, []int{64, 64, 64}, []int{128, 128, 128}},
		{[]int{20, 30, 40}, []int{2, 2, 2}, []int{8, 8, 8}, []int{20, 30, 40}},
		{[]int{1000, 1000, 1000}, []int{2, 2, 2}, []int{200, 200, 200}, []int{200, 200, 200}},
		{[]int{1000, 2048, 2048}, []int{2, 2, 2}, []int{1, 2048, 2048}, []int{16, 1024, 1024}},
		{[]int{1000, 1024, 1024}, []int{0, 0, 0}, []int{1, 1024, 1024}, []int{2, 1024, 1024}},
	} {
		got := New(dhw, Extents{{Whole: c.whole, Halo: c.halo}}, []Array{volume(c.chunk, 4)}, nil).Size
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTheCacheDoesNotGrowWithTheVolume(t *testing.T) {
	input := volume([]int{64, 64, 64}, 4)
	for _, side := range []int{500, 1000, 1500, 3000, 100_000} {
		tiles := New(dhw, Extents{{Whole: []int{side, side, side}, Halo: []int{2, 2, 2}}}, []Array{input}, nil)
		if tiles.CacheBytes > 640<<20 {
			t.Errorf("a side of %d keeps %d MiB", side, tiles.CacheBytes>>20)
		}
	}
}

func FuzzExtents(f *testing.F) {
	f.Add([]byte{0, 1, 5, 1, 3, 1, 9, 0})
	f.Fuzz(func(t *testing.T, stored []byte) {
		tiles := &Tiling{Dims: []string{"n"}, Size: []int{2}, Block: []int{3}, PerJob: 5}
		if tiles.Extents.UnmarshalBinary(stored) != nil || tiles.Check() != nil {
			return
		}
		for job := range int64(30) {
			if tile := tiles.Tile(job); tile.Origin(0) < 0 || tile.Origin(0)+tile.Padded(0) > tile.Whole[0] {
				t.Fatalf("%+v leaves its array", tile)
			}
		}
	})
}
