package executor

import (
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
)

// criticalPath returns the labels and time of the longest chain of dependent tasks.
func criticalPath(tasks []graph.Task, nodes []NodeTime) (path []string, total time.Duration) {
	type chain struct {
		previous *chain
		labels   []string
		total    time.Duration
	}
	chains, longest := map[int]*chain{}, &chain{}
	for _, t := range tasks {
		c := &chain{previous: &chain{}}
		for _, id := range t.After {
			if before := chains[id]; before != nil && before.total >= c.previous.total {
				c.previous = before
			}
		}
		if t.Body != nil {
			c.labels, c.total = criticalPath(t.Body, nodes)
		} else if t.Node != nil && nodes[t.Node.Index].Commands > 0 {
			c.labels, c.total = []string{t.Node.Label}, nodes[t.Node.Index].Total
		}
		c.total += c.previous.total
		chains[t.ID] = c
		if c.total >= longest.total {
			longest = c
		}
	}
	for c := longest; c != nil; c = c.previous {
		for _, label := range slices.Backward(c.labels) {
			path = append(path, label)
		}
	}
	slices.Reverse(path)
	return path, longest.total
}
