package sweep

import (
	"errors"
	"fmt"
	"strings"
)

// shownFaults is how many kinds of fault are shown for the files of one input.
const shownFaults = 5

// sumUp gives each of the first few kinds of fault once, with the number of files that have it.
// faults has nil for a good file. where, if it is not nil, says where a file was named.
func sumUp(faults []error, path, where func(i int) string) error {
	var kinds []error
	var counts []int
	kindOf := map[string]int{}
	others := 0
	for i, fault := range faults {
		if fault == nil {
			continue
		}
		cause := strings.ReplaceAll(fault.Error(), path(i), "")
		kind, seen := kindOf[cause]
		switch {
		case seen:
			counts[kind]++
		case len(kinds) == shownFaults:
			others++
		default:
			if where != nil {
				fault = fmt.Errorf("%s: %w", where(i), fault)
			}
			kindOf[cause], kinds, counts = len(kinds), append(kinds, fault), append(counts, 0)
		}
	}
	for kind, more := range counts {
		if more > 0 {
			kinds[kind] = fmt.Errorf("%w\n  and the same for %d more", kinds[kind], more)
		}
	}
	if others > 0 {
		kinds = append(kinds, fmt.Errorf("and other faults in %d more", others))
	}
	return errors.Join(kinds...)
}
