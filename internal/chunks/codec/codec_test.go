package codec

import (
	"bytes"
	oldlzw "compress/lzw"
	"encoding/hex"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
	"github.com/clfleet/clfleet/internal/must"
)

func (s sample) outermost() string {
	if len(s.Codecs) == 0 {
		return ""
	}
	return s.Codecs[len(s.Codecs)-1].Name
}

func TestMoreBytesThanAChunkAreAnError(t *testing.T) {
	for i, s := range samples(t) {
		for _, size := range []int{max(len(s.Want)-1, 0), len(s.Want) / 2, 0} {
			if _, err := decodeWithin(t, size, 0, s.Stored, s.Codecs); err == nil {
				t.Errorf("%d %s %v: %d bytes fit in %d", i, s.Name, s.Codecs, len(s.Want), size)
			}
		}
	}
}

func TestATruncatedChunkNeverPasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for i, s := range samples(t) {
		for _, kept := range []int{0, len(s.Stored) - 1, random.IntN(len(s.Stored))} {
			got, err := decodeWithin(t, len(s.Want), 0, s.Stored[:kept], s.Codecs)
			lostEndCode := slices.ContainsFunc(s.Codecs, func(c Codec) bool { return c.Name == "lzw" }) && bytes.Equal(got, s.Want)
			if err == nil && len(got) == len(s.Want) && !lostEndCode {
				t.Errorf("%d %s %v: %d of %d bytes pass", i, s.Name, s.Codecs, kept, len(s.Stored))
			}
		}
	}
}

func TestTrailingBytesAreAnError(t *testing.T) {
	for i, s := range samples(t) {
		if slices.Contains([]string{"zlib", "lzw", "reverse-bits", "png", "jpeg"}, s.outermost()) { // their readers stop at an end mark
			continue
		}
		if _, err := decodeWithin(t, len(s.Want), 0, slices.Concat(s.Stored, []byte{1, 2, 3}), s.Codecs); err == nil {
			t.Errorf("%d %s %v passes", i, s.Name, s.Codecs)
		}
	}
}

func TestAChecksumCatchesAFlippedBit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i, s := range samples(t) {
		if !slices.Contains([]string{"zlib", "gzip", "bzip2", "fletcher32", "crc32c", "png"}, s.outermost()) {
			continue
		}
		damaged := slices.Clone(s.Stored)
		damaged[random.IntN(len(damaged))] ^= 1 << random.IntN(8)
		if got, err := decodeWithin(t, len(s.Want), 0, damaged, s.Codecs); err == nil && !bytes.Equal(got, s.Want) {
			t.Errorf("%d %s %v gives other bytes", i, s.Name, s.Codecs)
		}
	}
}

func deflated(data []byte) []byte {
	var out bytes.Buffer
	w := zlib.NewWriter(&out)
	_, _ = w.Write(data) // to memory
	_ = w.Close()
	return out.Bytes()
}

func TestOddButSoundChunks(t *testing.T) {
	want := []byte("aaab")
	var old, members bytes.Buffer
	w := oldlzw.NewWriter(&old, oldlzw.LSB, 8)
	_, _ = w.Write(want) // to memory
	_ = w.Close()
	for half := range slices.Chunk(want, 2) {
		w := gzip.NewWriter(&members)
		_, _ = w.Write(half)
		_ = w.Close()
	}
	for name, s := range map[string]sample{
		"no codec":               {Stored: want},
		"a padded strip":         {Stored: append(deflated(want), 0), Codecs: []Codec{Zlib()}},
		"two gzip members":       {Stored: members.Bytes(), Codecs: []Codec{Gzip()}},
		"old LZW":                {Stored: old.Bytes(), Codecs: []Codec{LZW()}},
		"LZW without its end":    {Stored: []byte("\x80\x18\x60\x46\x20"), Codecs: []Codec{LZW()}},
		"padded PackBits":        {Stored: []byte("\xfea\x80\x00b\x80\x00\x00"), Codecs: []Codec{PackBits()}},
		"Fletcher32":             {Stored: []byte("aaab\xc3\xc2\x25\x24"), Codecs: []Codec{Fletcher32()}},
		"old Fletcher32":         {Stored: []byte("aaab\xc2\xc3\x24\x25"), Codecs: []Codec{Fletcher32()}},
		"a byte left over":       {Stored: want, Codecs: []Codec{Shuffle(3)}},
		"less than a whole item": {Stored: want, Codecs: []Codec{Shuffle(math.MaxInt32)}},
	} {
		if got, err := decodeWithin(t, len(want), 0, s.Stored, s.Codecs); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func TestBadCodecsAreRefused(t *testing.T) {
	for want, codecs := range map[string][]Codec{
		`the codec "szip" is unknown`:             {{Name: "szip"}},
		"shuffle cannot have the arguments []":    {{Name: "shuffle"}},
		"shuffle cannot have the arguments [0]":   {Shuffle(0)},
		"zlib cannot have the arguments [1]":      {{Name: "zlib", Args: []int{1}}},
		"predictor: a sample cannot have 3 bytes": {Predictor(3, 1, 8, false)},
		"predictor: it ends within a row":         {Predictor(2, 1, 5, false)},
		"33 codecs are past the limit of 32":      slices.Repeat([]Codec{ReverseBits()}, 33),
	} {
		if _, err := Decode(make([]byte, 24), make([]byte, 24), codecs); err == nil || err.Error() != want {
			t.Errorf("got the error %v, want %s", err, want)
		}
	}
}

func TestAPictureMustHaveItsSize(t *testing.T) {
	for i, s := range samples(t) {
		if s.Refused || s.outermost() != "png" && s.outermost() != "jpeg" {
			continue
		}
		taller := Codec{s.Codecs[0].Name, slices.Clone(s.Codecs[0].Args)}
		taller.Args[0]++
		if _, err := Decode(make([]byte, 2*len(s.Want)), s.Stored, []Codec{taller}); err == nil || !strings.Contains(err.Error(), "pixels, not") {
			t.Errorf("%d %s: got the error %v", i, s.Name, err)
		}
	}
}

func TestMemoryFollowsTheChunkAndNotItsClaims(t *testing.T) {
	zeros := make([]byte, 32<<20)
	var unsized bytes.Buffer
	w, err := zstd.NewWriter(&unsized, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	must.Succeed(t, err)
	_, _ = w.Write(zeros) // to memory
	_ = w.Close()
	for name, s := range map[string]sample{
		"zlib":             {Stored: deflated(zeros), Codecs: []Codec{Zlib()}},
		"zlib twice":       {Stored: deflated(zeros), Codecs: []Codec{Zlib(), Zlib()}},
		"zstd":             {Stored: w.EncodeAll(zeros, nil), Codecs: []Codec{Zstd()}},
		"zstd as a stream": {Stored: unsized.Bytes(), Codecs: []Codec{Zstd()}},
		"lz4":              {Stored: []byte("\x00\x00\x00\x70\x00"), Codecs: []Codec{LZ4Block()}},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Decode(make([]byte, 1000), s.Stored, s.Codecs)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errTooLong) || allocated > 8<<20 {
			t.Errorf("%s: allocated %d bytes, and got the error %v", name, allocated, err)
		}
	}
}

func TestTheStoredFormat(t *testing.T) {
	stored, err := msgpack.Marshal([]Codec{Shuffle(2), Zlib()})
	if got, want := hex.EncodeToString(stored), "9282a16ea773687566666c65a161910281a16ea47a6c6962"; err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

// FuzzDecode takes one codec with any arguments, and perhaps a compressor or checksum around it.
func FuzzDecode(f *testing.F) {
	names := slices.Sorted(maps.Keys(formats))
	index := func(c Codec) byte { return byte(slices.Index(names, c.Name)) }
	for _, s := range samples(f) {
		if len(s.Codecs) == 0 || len(s.Stored) > 3000 || len(s.Want) > math.MaxUint16 {
			continue
		}
		outer := byte(len(names))
		if len(s.Codecs) > 1 {
			outer = index(s.Codecs[1])
		}
		a := append(slices.Clone(s.Codecs[0].Args), 0, 0, 0, 0)
		f.Add(s.Stored, uint16(len(s.Want)), index(s.Codecs[0]), outer, a[0], a[1], a[2], a[3])
	}
	f.Fuzz(func(t *testing.T, src []byte, size uint16, inner, outer byte, a, b, c, d int) {
		name := names[int(inner)%len(names)]
		codecs := []Codec{{name, []int{a, b, c, d}[:len(formats[name].ranges)]}}
		if int(outer) < len(names) {
			codecs = append(codecs, Codec{Name: names[outer]})
		}
		first, err := decodeWithin(t, int(size), 0, src, codecs)
		if err != nil {
			return
		}
		// Bytes that were not written would be those of the buffers.
		for size := 1; size <= 1<<17; size *= 2 {
			dirty := scratch.Borrow(size)
			for i := 0; i < size; i += 1 + i/64 {
				dirty.Bytes[i]++
			}
			dirty.Release()
		}
		if second, err := decodeWithin(t, int(size), 0xff, src, codecs); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%v gives other bytes the second time, or the error %v", codecs, err)
		}
	})
}
