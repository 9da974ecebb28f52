package inorder

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/panics"
)

func TestPartsComeInOrderUpToTheFirstFault(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 1, 1, 100, 100, 100, mostHeld/2 + 1}), 0, 6).Draw(t, "halves")
		bad := rapid.IntRange(0, 2*len(sizes)).Draw(t, "first bad")
		var got, want bytes.Buffer
		parts := New(&got, rapid.IntRange(1, 4).Draw(t, "limit"))
		for nth, size := range sizes {
			half := bytes.Repeat([]byte{byte(nth)}, size)
			if nth < bad {
				want.Write(half)
				want.Write(half)
			}
			parts.Go(func(w io.Writer) error {
				if nth >= bad {
					return fmt.Errorf("part %d", nth)
				}
				_, _ = w.Write(half)
				_, err := w.Write(half)
				return err
			})
		}
		err := parts.Wait()
		if bad < len(sizes) != (err != nil) || err != nil && err.Error() != fmt.Sprint("part ", bad) || !bytes.Equal(got.Bytes(), want.Bytes()) {
			t.Fatalf("got %d bytes of %d, and the error %v", got.Len(), want.Len(), err)
		}
	})
}

func TestAPartThatPanicsIsTheStreamsError(t *testing.T) {
	parts := New(io.Discard, 1)
	parts.Go(func(io.Writer) error { panic("boom") })
	if parts.Go(func(io.Writer) error { return nil }) || !panics.Is(parts.Wait()) {
		t.Errorf("the stream went on, to end with %v", parts.Wait())
	}
}
