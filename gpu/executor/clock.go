package executor

import (
	"sync"
	"time"
)

// A clock measures a request's time without its compiling, and tells the caller.
type clock struct {
	started, paused func() // either may be nil

	mu     sync.Mutex
	pauses int // runners that wait for the compiler
	since  time.Time
	before time.Duration
}

func (c *clock) start() {
	c.since = time.Now()
	if c.started != nil {
		c.started()
	}
}

func (c *clock) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pauses++
	if c.pauses > 1 {
		return
	}
	c.before = c.elapsed()
	if c.paused != nil {
		c.paused()
	}
}

func (c *clock) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pauses--
	if c.pauses == 0 {
		c.start()
	}
}

func (c *clock) elapsed() time.Duration { return c.before + time.Since(c.since) }
