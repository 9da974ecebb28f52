package chunks

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

// memory is a Store of one file, which counts the bytes that are read.
type memory struct {
	Files
	file File
	data []byte
	read atomic.Int64
}

func (m *memory) ReadAt(_ context.Context, dst []byte, _ *File, offset int64) error {
	m.read.Add(int64(copy(dst, m.data[offset:])))
	return nil
}

// A model is an array with the value that each index must have.
type model struct {
	Array
	at func(index []int) uint16
}

// grid stores numbers from first on, as big-endian or little-endian uint16, in chunks of a shape.
func (m *memory) grid(shape, chunk []int, first int, compressed, bigEndian bool) model {
	value := func(index []int) uint16 { return uint16(first + int(Ravel(index, shape))) }
	g := &Grid{Name: "test", Shape: shape, Chunk: chunk, Type: Type{Kind: 'u', Size: 2}}
	order := binary.AppendByteOrder(binary.LittleEndian)
	if bigEndian {
		g.Type, order = g.Type.BigEndian(), binary.BigEndian
	}
	counts := make([]int, len(shape))
	for axis := range shape {
		counts[axis] = (shape[axis] + chunk[axis] - 1) / chunk[axis]
	}
	var locations []Location
	for place := range Indexes(counts) {
		var data []byte
		for index := range Indexes(chunk) {
			index = slices.Clone(index)
			for axis := range index {
				index[axis] += place[axis] * chunk[axis]
			}
			data = order.AppendUint16(data, value(index))
		}
		if compressed {
			var packed bytes.Buffer
			z, _ := zlib.NewWriterLevel(&packed, zlib.NoCompression)
			_, _ = z.Write(data)
			_ = z.Close()
			data, g.Codecs = packed.Bytes(), []codec.Codec{codec.Zlib()}
		}
		locations = append(locations, Location{File: &m.file, Offset: int64(len(m.data)), Size: int64(len(data))})
		m.data = append(m.data, data...)
	}
	m.file.Version.Size = int64(len(m.data))
	g.Locate = func(index []int) (Location, error) { return locations[Ravel(index, counts)], nil }
	return model{Whole(g), value}
}

func (m *memory) drawGrid(t *rapid.T, shape []int, first int) model {
	chunk := rapid.SliceOfN(rapid.IntRange(2, 12), len(shape), len(shape)).Draw(t, "chunk")
	return m.grid(shape, chunk, first, rapid.Bool().Draw(t, "compressed"), rapid.Bool().Draw(t, "big-endian"))
}

// drawInterleaved returns grids that take turns along an axis, with gaps between them.
func (m *memory) drawInterleaved(t *rapid.T, shape []int) model {
	const gap = 0x0201
	axis, period := rapid.IntRange(0, len(shape)-1).Draw(t, "axis"), rapid.IntRange(1, 3).Draw(t, "period")
	whole := Array{Shape: slices.Clone(shape)}
	whole.Shape[axis] *= period
	whole.Parts = Background("gaps", whole.Shape, Type{Kind: 'u', Size: 2}, []byte{1, 2})
	grids := make([]model, rapid.IntRange(1, period).Draw(t, "grids"))
	for i := range grids {
		grids[i] = m.drawGrid(t, shape, 10000*i)
		box := All(shape)
		box[axis] = Range{Start: i, Step: period, Count: shape[axis]}
		whole.Parts = append(whole.Parts, grids[i].At(box)...)
	}
	return model{whole, func(index []int) uint16 {
		index, turn := slices.Clone(index), index[axis]%period
		if index[axis] /= period; turn >= len(grids) {
			return gap
		}
		return grids[turn].at(index)
	}}
}

// drawView returns a slice of an array, with its axes in some order.
func drawView(t *rapid.T, a model) model {
	box := make([]Range, len(a.Shape))
	for axis, size := range a.Shape {
		r := Range{Start: rapid.IntRange(0, size-1).Draw(t, "start"), Step: rapid.SampledFrom([]int{1, 1, 2, 3, 5, -1, -2}).Draw(t, "step"), Count: size}
		r.Count = r.between(0, size-1).Count
		box[axis] = rapid.SampledFrom([]Range{r, Span(0, size)}).Draw(t, "range")
	}
	axes := rapid.Permutation(Axes(len(box))).Draw(t, "axes")
	return model{a.Slice(box).Rearrange(axes), func(index []int) uint16 {
		old := make([]int, len(index))
		for i, axis := range axes {
			old[axis] = box[axis].at(index[i])
		}
		return a.at(old)
	}}
}

func stackOf(t rapid.TB, a Array, leading int, to graph.Type) *Stack {
	located, err := a.Located()
	s := &Stack{Array: located, Leading: leading, Input: "x", Type: to, ElementSize: to.Size()}
	if err := errors.Join(err, s.Check()); err != nil {
		t.Fatal(err)
	}
	return s
}

func (m *memory) items(s *Stack, first, count int64) ([]byte, error) {
	dst := bytes.Repeat([]byte{0xee}, int(count*s.ItemBytes()))
	reading := Reading{Store: m}
	reading.Add(dst, s, first, count)
	return dst, reading.Run(context.Background())
}

func TestItemsOfAnyViewHaveTheirValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &memory{}
		a := drawView(t, drawView(t, m.drawInterleaved(t, rapid.SliceOfN(rapid.IntRange(1, 11), 1, 3).Draw(t, "shape"))))
		to := rapid.SampledFrom([]graph.Type{graph.UShort, graph.Float32, graph.Long}).Draw(t, "type")
		s := stackOf(t, a.Array, rapid.IntRange(0, len(a.Shape)).Draw(t, "leading"), to)
		first := rapid.Int64Range(0, s.Items()-1).Draw(t, "first")
		count := rapid.Int64Range(1, s.Items()-first).Draw(t, "count")

		// Only the chunks that EachChunk names may be needed.
		all := make([][]Location, len(s.Array.Parts))
		for i, p := range s.Array.Parts {
			if p.Locations != nil {
				all[i], s.Array.Parts[i].Locations = p.Locations, make([]Location, len(p.Locations))
			}
		}
		s.EachChunk(first, count, func(part int, nth int64) { s.Array.Parts[part].Locations[nth] = all[part][nth] })
		got, err := m.items(s, first, count)
		if err != nil {
			t.Fatal(err)
		}
		each := elements(a.Shape[s.Leading:])
		for i := range count * each {
			index := Unravel(first*each+i, a.Shape)
			if value := to.Get(got[i*int64(to.Size()):]).Float(); value != float64(a.at(index)) {
				t.Fatalf("%v is %v, want %d", index, value, a.at(index))
			}
		}
		if start, n := s.Band(first); start < 0 || first < start || first >= start+n || start+n > s.Items() {
			t.Fatalf("item %d of %d is in the band of %d from %d on", first, s.Items(), n, start)
		}
	})
}

func TestARangeOfAFileHasTheArray(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, shape := &memory{}, rapid.SliceOfN(rapid.IntRange(1, 4), 1, 3).Draw(t, "shape")
		whole := m.grid(shape, shape, 0, false, false)
		whole.Array = Whole(Raw("test", &m.file, 0, shape, whole.Parts[0].Grid.Type))
		a := drawView(t, whole)
		want, err := m.items(stackOf(t, a.Array, 0, graph.UShort), 0, 1)
		at, ok := a.Range()
		if err != nil || ok != bytes.Contains(m.data, want) || ok && !bytes.Equal(m.data[at.Offset:][:at.Size], want) {
			t.Fatalf("Range gives %v, %t; %v", at, ok, err)
		}
	})
}

func TestABandHasWholeChunks(t *testing.T) {
	m := &memory{}
	a := m.grid([]int{20, 6, 4}, []int{8, 6, 4}, 0, true, false)
	frames, sinograms := stackOf(t, a.Slice([]Range{Span(3, 17), Span(0, 6), Span(0, 4)}), 1, graph.UShort), stackOf(t, a.Rearrange([]int{1, 0, 2}), 1, graph.UShort)
	if got := fmt.Sprint(frames.Band(4)) + ", " + fmt.Sprint(frames.Band(5)) + ", " + fmt.Sprint(frames.Band(16)) + ", " + fmt.Sprint(sinograms.Band(2)); got != "0 5, 5 8, 13 4, 0 6" {
		t.Errorf("the bands are %s", got)
	}
	if _, err := m.items(sinograms, 0, 6); err != nil || m.read.Load() != int64(len(m.data)) {
		t.Errorf("%d bytes of %d were read; %v", m.read.Load(), len(m.data), err)
	}
}

func TestABandIsThatOfTheWidestPart(t *testing.T) {
	m := &memory{}
	raw, compressed := m.grid([]int{1, 6, 4}, []int{1, 6, 4}, 0, false, false), m.grid([]int{9, 6, 4}, []int{1, 6, 4}, 0, true, false)
	narrow := m.grid([]int{1, 6, 4}, []int{1, 2, 4}, 0, true, false)
	sinograms := stackOf(t, Join([]Array{raw.Array, narrow.Array, compressed.Array}).Rearrange([]int{1, 0, 2}), 1, graph.UShort)
	if first, count := sinograms.Band(3); first != 0 || count != 6 {
		t.Errorf("the band has %d items from %d on", count, first)
	}
}

func TestMisfitsAreThoseOfTheItemsAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &memory{}
		a := drawView(t, drawView(t, m.drawInterleaved(t, rapid.SliceOfN(rapid.IntRange(1, 11), 1, 3).Draw(t, "shape"))))
		s := stackOf(t, a.Array, rapid.IntRange(0, len(a.Shape)).Draw(t, "leading"), graph.Char)
		each := s.ItemBytes()
		all := make([]byte, s.Items()*each)
		reading := Reading{Store: m, Misfits: &Misfits{Bytes: int64(len(all)), ItemBytes: each}}
		reading.Add(all, s, 0, s.Items())
		if err := reading.Run(t.Context()); err != nil {
			if !slices.ContainsFunc(s.Array.Parts, func(p Part) bool { return p.Under }) {
				t.Fatal(err)
			}
			return
		}
		for item := range s.Items() {
			want, err := m.items(s, item, 1)
			if got := reading.Misfits.Among(item, 1); (got == nil) != (err == nil) || err == nil && !bytes.Equal(all[item*each:][:each], want) {
				t.Fatalf("item %d gives %v, and alone %v", item, got, err)
			}
		}
	})
}

func TestAFaultIsThatOfItsOwnItems(t *testing.T) {
	m := &memory{}
	a := m.grid([]int{6, 50}, []int{2, 25}, 0, true, false)
	_, err := m.items(stackOf(t, a.Rearrange([]int{1, 0}), 1, graph.UChar), 0, 7)
	if err == nil || err.Error() != "test: the value 256 at index [5, 6] does not fit x, which takes uchar" {
		t.Errorf("got %v", err)
	}
	if _, err := m.items(stackOf(t, a.Rearrange([]int{1, 0}), 1, graph.UChar), 0, 6); err != nil {
		t.Errorf("a value beside the items gives %v", err)
	}

	s := stackOf(t, a.Array, 1, graph.UShort)
	m.data[s.Array.Parts[0].Locations[3].Offset+20]++
	for _, c := range []struct {
		first, count int64
		fails, ofAll bool
	}{{0, 2, false, false}, {4, 2, false, false}, {2, 2, true, true}, {3, 1, true, true}, {1, 2, true, false}} {
		_, err := m.items(s, c.first, c.count)
		fault, fails := errors.AsType[*Error](err)
		if fails != c.fails || fails && (fault.OfAll != c.ofAll || !strings.HasPrefix(err.Error(), "test: the chunk at [2, 25] is damaged")) {
			t.Errorf("%+v: got %#v", c, err)
		}
	}
}
