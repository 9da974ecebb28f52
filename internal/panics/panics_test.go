package panics

import (
	"context"
	"fmt"
	"io"
	"log/slog"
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
