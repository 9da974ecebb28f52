package slab

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestLayPackAndCheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count, size := rapid.IntRange(1, 70).Draw(t, "count"), rapid.Int64Range(0, 3*MaxGuard).Draw(t, "size")
		l, pattern := New(count, size, 1<<rapid.IntRange(0, 9).Draw(t, "align"), true), PatternFor(count)
		want := make([]byte, int64(count)*size)
		source := want[:rapid.SampledFrom([]int64{0, size, int64(len(want))}).Draw(t, "source")]
		for i := range source {
			source[i] = byte(i % 251)
		}
		if len(source) > 0 {
			Repeat(want, len(source))
		}
		block, got := bytes.Repeat([]byte{0xEE}, int(l.Bytes())), make([]byte, len(want))
		l.Lay(block, pattern, source)
		if l.Pack(got, block); !bytes.Equal(got, want) || l.Check(block, pattern) != 0 || l.Offset(count-1)%Alignment(size) != 0 {
			t.Fatalf("%+v does not hold its arrays", l)
		}
		reach := rapid.Int64Range(0, min(max(size, minGuard), MaxGuard)-1).Draw(t, "reach")
		block[l.Offset(rapid.IntRange(0, count-1).Draw(t, "job"))+size+reach]++
		if d := l.Check(block, pattern); d != After {
			t.Fatalf("a write past the end gave %d", d)
		}
		block[l.Lead-1-reach]++
		if d := l.Check(block, pattern); d != Before|After {
			t.Fatalf("a write before the start gave %d", d)
		}
	})
}
