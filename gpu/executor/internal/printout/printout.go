// Package printout collects what kernels print, which drivers write to the
// process's standard output with no sign of which launch it came from.
package printout

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Limit is the most bytes that a Text keeps.
const Limit = 64 << 10

// A Text is the start of what was printed, and a count of the other bytes.
type Text struct {
	Kept    []byte
	Dropped int64
}

// Append adds what was printed next.
func (t *Text) Append(next Text) {
	kept := min(len(next.Kept), Limit-len(t.Kept))
	t.Kept = append(t.Kept, next.Kept[:kept]...)
	t.Dropped += int64(len(next.Kept)-kept) + next.Dropped
}

// String ends with a line that says how much is left out, if anything is.
func (t Text) String() string {
	text := strings.ToValidUTF8(string(t.Kept), "\uFFFD")
	if t.Dropped > 0 {
		text += fmt.Sprintf("\n(%d more bytes of printf text are left out)\n", t.Dropped)
	}
	return text
}

// Capture gives the text to one owner at a time.
type Capture struct {
	// drain moves all that has been printed so far into text.
	drain func()
	turn  *semaphore.Weighted

	mu      sync.Mutex // guards the rest
	owner   string
	holders int
	waiting int
	text    Text
}

// Begin waits for owner's turn. Callers with the same owner, unless it is
// empty, share a turn while nobody else is waiting.
func (c *Capture) Begin(ctx context.Context, owner string) error {
	c.mu.Lock()
	if c.holders > 0 && c.waiting == 0 && owner != "" && owner == c.owner {
		c.holders++
		c.mu.Unlock()
		return nil
	}
	c.waiting++
	c.mu.Unlock()

	err := c.turn.Acquire(ctx, 1)
	if err == nil {
		c.drain()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting--
	if err != nil {
		return context.Cause(ctx)
	}
	c.owner, c.holders = owner, 1
	c.text = Text{}
	return nil
}

// End returns what has been printed since the turn began or End was last called.
func (c *Capture) End() Text {
	c.drain()
	c.mu.Lock()
	defer c.mu.Unlock()
	text := c.text
	c.text = Text{}
	c.holders--
	if c.holders == 0 {
		c.turn.Release(1)
	}
	return text
}
