package files

import (
	"hash/crc32"
	"testing"

	"pgregory.net/rapid"
)

func sumOf(data []byte) Sum { return Sum{crc32.Checksum(data, castagnoli), int64(len(data))} }

func TestSumsOfPartsMakeThatOfTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := make([]byte, rapid.SampledFrom([]int{0, 1, 77, Block, 2*Block + 5}).Draw(t, "size"))
		part := rapid.SliceOfN(rapid.Byte(), 0, min(len(data), 50)).Draw(t, "part")
		at := rapid.IntRange(0, len(data)-len(part)).Draw(t, "at")
		copy(data[at:], part)
		filled := Zeros(int64(len(data)))
		filled.Replace(int64(at), sumOf(part))
		var blocks summer
		blocks.add(data)
		blocks.endBlock()
		for way, got := range map[string]Sum{
			"joined": sumOf(data[:at]).Then(sumOf(data[at:])), "filled": filled, "by blocks": Range{Size: int64(len(data)), Sums: blocks.sums}.Sum(),
		} {
			if want := sumOf(data); got != want {
				t.Fatalf("%s: got %v, want %v", way, got, want)
			}
		}
	})
}
