package printout

import (
	"context"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/internal/must"
)

func TestOnlyTheSameOwnerSharesATurn(t *testing.T) {
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	for _, owners := range [][2]string{{"a", "a"}, {"a", "b"}, {"", ""}} {
		c := &Capture{drain: func() {}, turn: semaphore.NewWeighted(1)}
		must.Succeed(t, c.Begin(t.Context(), owners[0]))
		if err := c.Begin(impatient, owners[1]); (err == nil) != (owners == [2]string{"a", "a"}) {
			t.Errorf("%q: the second gets %v", owners, err)
		}
	}
}
