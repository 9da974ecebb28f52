package pngfile

import (
	"bytes"
	"compress/flate"
	"hash/adler32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// skewed draws bytes of any spread, from all alike to all as likely.
func skewed(t *rapid.T) []byte {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	data, scale := make([]byte, rapid.IntRange(0, 300_000).Draw(t, "size")), rapid.SampledFrom([]float64{0, 0.7, 1.5, 8, 1e4}).Draw(t, "scale")
	for i := range data {
		data[i] = ^byte(int(random.ExpFloat64() * scale))
	}
	return data
}

func TestCodedBlocksInflate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := skewed(t)
		if rapid.Bool().Draw(t, "unlike its sample") { // so that most bytes have the longest codes
			for i := range data {
				if i%13 != 0 {
					data[i] = byte(i % 100)
				}
			}
		}
		stream := append(appendCoded(appendCoded(nil, data), data), 3, 0)
		if got, err := io.ReadAll(flate.NewReader(bytes.NewReader(stream))); err != nil || !bytes.Equal(got, slices.Concat(data, data)) {
			t.Fatalf("got %d bytes, and the error %v", len(got), err)
		}
	})
}

func TestChecksumsAreAdlers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := skewed(t)
		cut := rapid.IntRange(0, len(data)).Draw(t, "cut")
		if got, want := checksumOf(data[cut:]).after(checksumOf(data[:cut]).sum), adler32.Checksum(data); got != want {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	shape, random := Shape{1080, 1920, 3, 1}, rand.New(rand.NewPCG(1, 2))
	photo := make([]byte, shape.Height*shape.rowBytes())
	for i := range photo {
		photo[i] = byte(i%shape.rowBytes()/27 + random.IntN(8))
	}
	var file bytes.Buffer
	b.SetBytes(int64(len(photo)))
	for b.Loop() {
		file.Reset()
		if err := Encode(&file, shape, func(w io.Writer) error { _, err := w.Write(photo); return err }); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(file.Len()), "bytes")
}
