package jobs

// SetMemoryLimit stands for a machine with little memory.
func (c *Client) SetMemoryLimit(bytes int64) { c.store.MemoryLimit = bytes }
