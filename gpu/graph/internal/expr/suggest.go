package expr

import (
	"fmt"
	"slices"
	"strings"
)

// Suggest returns the end of a message about an unknown word: the nearest valid
// spelling if one is close, else the valid words if they are few.
func Suggest(word string, valid []string) string {
	valid = slices.Sorted(slices.Values(valid))
	best, least := "", max(2, len(word)/3)+1
	for _, candidate := range valid {
		if len(word) > 64 || len(candidate) > len(word)+least {
			continue
		}
		if d := distance(strings.ToLower(word), strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("; did you mean %q?", best)
	case len(valid) == 0 || len(valid) > 20:
		return ""
	default:
		return "; the choices are " + strings.Join(valid, ", ")
	}
}

// distance counts the insertions, deletions, changes and swaps of neighbours
// that turn a into b.
func distance(a, b string) int {
	width := len(b) + 1
	rows := make([]int, 3*width)
	older, above, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range above {
		above[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, above, row = above, row, older
	}
	return above[len(b)]
}
