package panics

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
)

func explode() error { panic("boom") }

func TestAGoroutinesPanicIsItsGroupsErrorAndIsLoggedWithItsStack(t *testing.T) {
	g, ctx := WithContext(t.Context())
	g.Go(explode)
	g.Go(func() error {
		<-ctx.Done()
		return ctx.Err()
	})
	err := fmt.Errorf("reading: %w", g.Wait())
	if !Is(err) || !Is(context.Cause(ctx)) {
		t.Fatalf("got %v", err)
	}
	var text strings.Builder
	log := slog.New(slog.NewTextHandler(&text, nil))
	Log(log, Catch(func() error { return io.EOF }))
	Log(log, err)
	if got := text.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "boom") || !strings.Contains(got, "panics.explode") {
		t.Errorf("logged %s", got)
	}
}

func TestEachCallsEveryNumberOnceAndReturnsTheLowestFault(t *testing.T) {
	for _, goroutines := range []int{0, 1, 4} {
		calls := make([]int, 100)
		err := Each(len(calls), goroutines, func(i int) error {
			calls[i]++
			return nil
		})
		if err != nil || slices.Min(calls) != 1 || slices.Max(calls) != 1 {
			t.Errorf("%d goroutines made the calls %v, and the error %v", goroutines, calls, err)
		}
		err = Each(100, goroutines, func(i int) error {
			switch {
			case i == 40:
				return explode()
			case i > 40:
				return io.EOF
			}
			return nil
		})
		if !Is(err) {
			t.Errorf("%d goroutines gave the error %v", goroutines, err)
		}
	}
}
