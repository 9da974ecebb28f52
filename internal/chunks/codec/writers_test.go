package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

var (
	pythonFlag = flag.String("python", cmp.Or(os.Getenv("PYTHON"), "../../../bin/python/bin/python"), "a Python with the packages of python/environment.yml")
	seedFlag   = flag.String("seed", "1", "the seed of the writers' data")
)

func TestMain(m *testing.M) {
	// The fuzzer keeps a goroutine that waits for signals.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// A sample is a chunk that a real writer has encoded.
type sample struct {
	Name         string
	Codecs       []Codec
	Stored, Want []byte
	Tolerance    int
	Refused      bool // with an error that has its name
}

// makers lets the script name codecs as callers do.
var makers = map[string]func(a []int) Codec{
	"Zlib": without(Zlib), "Gzip": without(Gzip), "Zstd": without(Zstd), "Bzip2": without(Bzip2), "LZF": without(LZF),
	"LZ4Block": without(LZ4Block), "LZ4Blocks": without(LZ4Blocks), "Blosc": without(Blosc),
	"Fletcher32": without(Fletcher32), "CRC32C": without(CRC32C),
	"LZW": without(LZW), "PackBits": without(PackBits), "ReverseBits": without(ReverseBits),
	"Shuffle":        func(a []int) Codec { return Shuffle(a[0]) },
	"Bitshuffle":     func(a []int) Codec { return Bitshuffle(a[0], a[1]) },
	"BitshuffleLZ4":  func(a []int) Codec { return BitshuffleLZ4(a[0]) },
	"BitshuffleZstd": func(a []int) Codec { return BitshuffleZstd(a[0]) },
	"Predictor":      func(a []int) Codec { return Predictor(a[0], a[1], a[2], a[3] == 1) },
	"FloatPredictor": func(a []int) Codec { return FloatPredictor(a[0], a[1], a[2]) },
	"PackedBits":     func(a []int) Codec { return PackedBits(a[0], a[1]) },
	"PNG":            func(a []int) Codec { return PNG(a[0], a[1], a[2], byte(a[3])) },
	"JPEG":           func(a []int) Codec { return JPEG(a[0], a[1], a[2]) },
}

func without(maker func() Codec) func([]int) Codec {
	return func([]int) Codec { return maker() }
}

func write(tb testing.TB, args ...string) (written []sample) {
	tb.Helper()
	if _, err := os.Stat("testdata/write.py"); err != nil { // which also has go test's cache notice a change
		tb.Fatal(err)
	}
	cmd := exec.Command(*pythonFlag, append([]string{"-B", "testdata/write.py", *seedFlag}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("the writers need `make bin/python/bin/python`, or PYTHON: %v", err)
	}
	for line := range bytes.Lines(out) {
		var s sample
		if err := json.Unmarshal(line, &s); err != nil {
			tb.Fatal(err)
		}
		for i, c := range s.Codecs {
			s.Codecs[i] = makers[c.Name](c.Args)
		}
		written = append(written, s)
	}
	return written
}

var writtenSamples []sample

func samples(tb testing.TB) []sample {
	tb.Helper()
	if writtenSamples == nil {
		writtenSamples = write(tb)
	}
	return writtenSamples
}

// decodeWithin decodes into a buffer that is full of filler, and checks that nothing else changes.
func decodeWithin(tb testing.TB, size int, filler byte, src []byte, codecs []Codec) ([]byte, error) {
	tb.Helper()
	const margin = 64
	buffer, before := bytes.Repeat([]byte{filler}, size+2*margin), slices.Clone(src)
	n, err := Decode(buffer[margin:margin+size], src, codecs)
	margins := slices.Concat(buffer[:margin], buffer[margin+size:])
	switch {
	case n < 0 || n > size:
		tb.Fatalf("%v gave %d bytes in a buffer of %d", codecs, n, size)
	case !bytes.Equal(src, before):
		tb.Fatalf("%v changed its input", codecs)
	case bytes.Count(margins, []byte{filler}) != len(margins):
		tb.Fatalf("%v wrote outside its buffer", codecs)
	}
	return buffer[margin : margin+n], err
}

func largestDifference(a, b []byte) (largest int) {
	for i := range a {
		largest = max(largest, int(a[i])-int(b[i]), int(b[i])-int(a[i]))
	}
	return largest
}

func decodeSamples(t *testing.T) {
	largest := 0
	for i, s := range samples(t) {
		if s.Refused {
			if _, err := Decode(make([]byte, 1<<16), s.Stored, s.Codecs); err == nil || !strings.Contains(err.Error(), s.Name) {
				t.Errorf("%s: got the error %v", s.Name, err)
			}
			continue
		}
		for _, spare := range []int{0, 100} {
			got, err := decodeWithin(t, len(s.Want)+spare, 0xa5, s.Stored, s.Codecs)
			if err != nil || len(got) != len(s.Want) {
				t.Errorf("%d %s %v: got %d bytes of %d, and %v", i, s.Name, s.Codecs, len(got), len(s.Want), err)
				break
			}
			difference := largestDifference(got, s.Want)
			if difference > s.Tolerance {
				t.Errorf("%d %s %v: bytes differ by up to %d", i, s.Name, s.Codecs, difference)
				break
			}
			largest = max(largest, difference)
		}
	}
	t.Logf("%d chunks; JPEGs differ from Pillow's by up to %d", len(samples(t)), largest)
}

func TestWritersChunksDecode(t *testing.T) {
	decodeSamples(t)
	for name := range formats {
		uses := func(s sample) bool {
			return slices.ContainsFunc(s.Codecs, func(c Codec) bool { return c.Name == name })
		}
		if !slices.ContainsFunc(samples(t), uses) {
			t.Errorf("no writer has used %s", name)
		}
	}
}

func TestWritersChunksDecodeWithoutAssembly(t *testing.T) {
	defer func(was bool) { useAVX2 = was }(useAVX2)
	useAVX2 = false
	decodeSamples(t)
}

// BenchmarkFrame decodes 8 MiB of a detector's counts, on each core.
func BenchmarkFrame(b *testing.B) {
	frames := map[string][]sample{}
	var names []string
	for _, s := range write(b, "yardsticks") {
		frames[s.Name], names = append(frames[s.Name], s), append(names, s.Name)
	}
	for _, name := range slices.Compact(names) {
		b.Run(name, func(b *testing.B) {
			chunks := frames[name]
			size := len(chunks[0].Want)
			b.SetBytes(int64(size * len(chunks)))
			b.RunParallel(func(pb *testing.PB) {
				frame := make([]byte, size*len(chunks))
				for pb.Next() {
					for i, s := range chunks {
						if _, err := Decode(frame[i*size:][:size], s.Stored, s.Codecs); err != nil {
							b.Error(err)
						}
					}
				}
			})
		})
	}
}
