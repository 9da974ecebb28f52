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

// Limit is the most text that End returns, before its closing line.
const Limit = 64 << 10

// Capture gives the text to one owner at a time.
type Capture struct {
	// drain moves all that has been printed so far into text.
	drain func()
	turn  *semaphore.Weighted

	mu      sync.Mutex // guards the rest
	owner   string
	holders int
	waiting int
	text    []byte
	dropped int64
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
	c.text, c.dropped = nil, 0
	return nil
}

// End returns what has been printed since the turn began or End was last called.
func (c *Capture) End() string {
	c.drain()
	c.mu.Lock()
	defer c.mu.Unlock()
	text := strings.ToValidUTF8(string(c.text), "\uFFFD")
	if c.dropped > 0 {
		text += fmt.Sprintf("\n(%d more bytes of printf text are left out)\n", c.dropped)
	}
	c.text, c.dropped = nil, 0
	c.holders--
	if c.holders == 0 {
		c.turn.Release(1)
	}
	return text
}

func (c *Capture) add(text []byte) {
	kept := min(len(text), Limit-len(c.text))
	c.text = append(c.text, text[:kept]...)
	c.dropped += int64(len(text) - kept)
}
