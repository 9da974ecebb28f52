package codec

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

func TestEncodedChunksAreDecodedAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{1, 2, 13, 300, 128 << 10, 128<<10 + 1, threshold.SampledChunkBytes - 1, threshold.SampledChunkBytes, 1<<20 + 20} {
		for _, values := range []int{1, 2, 40, 256} {
			data := make([]byte, size)
			for i := range data {
				data[i] = byte(random.IntN(values))
			}
			var chosen bytes.Buffer
			must.Succeed(t, EncodeZstd(&chosen, data))
			for _, frame := range [][]byte{chosen.Bytes(), appendLiteralFrame(nil, data)} {
				got := make([]byte, size)
				if n, err := decodeZstd(got, frame); err != nil || !bytes.Equal(got[:n], data) {
					t.Errorf("%d bytes of %d values came back as %d others: %v", size, values, n, err)
				}
			}
		}
	}
}

func TestRowsThatRepeatAreStoredOnce(t *testing.T) {
	row := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(row)
	var frame bytes.Buffer
	if err := EncodeZstd(&frame, bytes.Repeat(row, 256)); err != nil || frame.Len() > 2*len(row) {
		t.Errorf("they take %d bytes: %v", frame.Len(), err)
	}
}
