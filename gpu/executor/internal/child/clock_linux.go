package child

import (
	"sync"
	"time"
)

// A clockReporter tells the parent that a request has started only once it has
// run for a while, which spares quick requests a message.
type clockReporter struct {
	tell func(clockChange)

	mu            sync.Mutex
	state, theirs clockChange // 0 before the start and after the end
	timer         *time.Timer
}

func (c *clockReporter) set(state clockChange) {
	const delay = 5 * time.Millisecond
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
	if c.timer != nil {
		c.timer.Stop()
	}
	if state != clockStarted {
		c.catchUp()
		return
	}
	c.timer = time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.catchUp()
	})
}

func (c *clockReporter) catchUp() {
	if c.state == clockStarted && c.theirs != clockStarted || c.state == clockPaused && c.theirs == clockStarted {
		c.theirs = c.state
		c.tell(c.state)
	}
}
