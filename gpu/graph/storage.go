package graph

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/threshold"
)

// A lifetime is the top-level tasks that use an array.
type lifetime struct {
	users      []int
	firstReads bool // the first user only reads, so later ones need not follow it
	swapped    bool
	output     bool
}

// placeArrays decides which arrays need storage and zeros, and which can take
// over the storage of one that is done with. That never adds a wait.
func (s *Schedule) placeArrays(l *queueLayout, opts ScheduleOptions) {
	p := s.plan
	lives := s.lifetimes(opts.ReadOnly)
	starts, ends := make([][]int, len(l.tasks)), make([][]int, len(l.tasks))
	for array, life := range lives {
		info := p.arrays[array]
		place := &s.Arrays[array]
		place.Owner = array
		place.Used = life.output || len(life.users) > 0
		place.Zero = place.Used && !info.Input
		if info.Input || len(life.users) == 0 {
			continue
		}
		first, last := life.users[0], life.users[len(life.users)-1]
		if n := l.tasks[first].Node; n.overwrites() && n.Dst.Array == array {
			place.Zero = false
		}
		if opts.NoReuse || life.swapped || info.Image != 0 {
			continue
		}
		if !life.firstReads {
			starts[first] = append(starts[first], array)
		}
		if !life.output {
			ends[last] = append(ends[last], array)
		}
	}
	free := map[string][]int{} // by declaration
	for i := range l.tasks {
		for _, array := range starts[i] {
			key := p.declaration(array)
			if k := l.reusable(free[key], lives, i); k >= 0 {
				s.takeOver(array, free[key][k], &l.tasks[i])
				free[key] = slices.Delete(free[key], k, k+1)
			}
		}
		for _, array := range ends[i] {
			key := p.declaration(array)
			free[key] = append(free[key], array)
		}
	}
}

// reusable returns the place among arrays of a late one whose users have all ended when task starts, or -1.
func (l *queueLayout) reusable(arrays []int, lives []lifetime, task int) int {
	mayOverlap := func(user int) bool { return !l.follows(task, user) }
	for k := len(arrays) - 1; k >= max(0, len(arrays)-threshold.ReuseCandidateArrays); k-- {
		if !slices.ContainsFunc(lives[arrays[k]].lastUsers(l), mayOverlap) {
			return k
		}
	}
	return -1
}

// lastUsers shortens users to the last one on each queue, and returns it.
func (life *lifetime) lastUsers(l *queueLayout) []int {
	var seen [maxQueues]bool
	kept := len(life.users)
	for _, j := range slices.Backward(life.users) {
		if !seen[l.queue[j]] {
			seen[l.queue[j]] = true
			kept--
			life.users[kept] = j
		}
	}
	life.users = life.users[kept:]
	return life.users
}

func (s *Schedule) takeOver(array, previous int, first *Task) {
	place := &s.Arrays[array]
	place.Owner = s.Arrays[previous].Owner
	s.Arrays[place.Owner].Written = true
	if place.Zero {
		place.Zero = false
		first.Clear = append(first.Clear, array)
	}
}

// lifetimes also makes Arrays, with Written set.
func (s *Schedule) lifetimes(readOnly Access) []lifetime {
	p := s.plan
	s.Arrays = make([]Placement, len(p.arrays))
	lives := make([]lifetime, len(p.arrays))
	for _, array := range p.results() {
		lives[array].output = true
	}
	for _, n := range p.nodes {
		if n.Kind == StepSwap {
			lives[n.Dst.Array].swapped, lives[n.Src.Array].swapped = true, true
		}
	}
	var touches []touch
	for i, task := range s.Tasks {
		touches = task.Node.allTouches(touches[:0], readOnly)
		for _, t := range touches {
			life := &lives[t.array]
			if len(life.users) == 0 {
				life.firstReads = true
			}
			if len(life.users) == 0 || life.users[len(life.users)-1] != i {
				life.users = append(life.users, i)
			}
			if t.writes {
				s.Arrays[t.array].Written = true
				life.firstReads = life.firstReads && len(life.users) > 1
			}
		}
	}
	return lives
}

// declaration returns an array's type and shape, such as "float[h, w]".
func (p *Plan) declaration(array int) string {
	info := p.arrays[array]
	dims := make([]string, info.Rank)
	for i, dim := range p.shapes[array] {
		dims[i] = oneLine(dim.text)
	}
	text := fmt.Sprintf("%s[%s]", info.Type, strings.Join(dims, ", "))
	if info.Image != 0 {
		return fmt.Sprintf("image%dd(%s)", info.Image, text)
	}
	return text
}
