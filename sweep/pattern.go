package sweep

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/disk"
)

// expand lists the files that path stands for.
func (c *column) expand(path string) (paths []string, pattern bool, err error) {
	wild := strings.ContainsAny(path, "*?[")
	_, statErr := os.Stat(disk.From(c.base, path))
	if !wild && (statErr == nil || !choices.MatchString(path)) {
		return []string{path}, false, nil
	}
	if c.Mode == Set && statErr == nil {
		return []string{path}, false, nil
	}
	if wild {
		paths, err = glob(c.base, path)
	} else {
		paths, err = spellOut(path)
	}
	switch {
	case errors.Is(err, doublestar.ErrBadPattern):
		return nil, false, errors.New(`the pattern has an unclosed [ or {; write \[ for the character itself`)
	case err != nil:
		return nil, false, err
	case len(paths) == 0 && statErr == nil:
		return []string{path}, false, nil
	case len(paths) == 0:
		return nil, false, errors.New("the pattern matches no files")
	}
	return c.inNaturalOrder(paths, "files"), true, nil
}

func (c *column) inNaturalOrder(names []string, what string) []string {
	slices.SortFunc(names, compareNaturally)
	for i := 1; i < len(names) && c.notes == nil; i++ {
		if names[i] < names[i-1] {
			c.notes = []string{fmt.Sprintf("the %s of %s are in natural order: %s comes before %s", what, c.Name, names[i-1], names[i])}
		}
	}
	return slices.Compact(names)
}

// expandArrays lists the arrays that a path and a key stand for. Either may be a pattern.
func (c *column) expandArrays(path, key string) (names []fileName, pattern bool, err error) {
	if name := (fileName{path, key}); c.namesOutput(name) {
		return []fileName{name}, false, nil
	}
	paths, pattern, err := c.expand(path)
	if err != nil {
		return nil, false, err
	}
	within, index, isPattern := c.splitPattern(paths, key)
	if !isPattern {
		for _, path := range paths {
			names = append(names, fileName{path, key})
		}
		return names, pattern, nil
	}
	c.listed, c.matched = true, true
	for _, path := range paths {
		keys, err := c.matchKeys(path, within)
		if err != nil {
			return nil, false, inFile(path, err)
		}
		if keys == nil {
			return nil, false, inFile(path, fmt.Errorf("none of its arrays matches %s", within))
		}
		for _, key := range c.inNaturalOrder(keys, "arrays") {
			names = append(names, fileName{path, key + index})
		}
	}
	return names, true, nil
}

// splitPattern parts a key that is a pattern from its index. The first file settles what the key leaves open: whether it is
// an array's very name, and whether brackets at its end are an index. A fault of that file is told once it is opened.
func (c *column) splitPattern(paths []string, key string) (within, index string, isPattern bool) {
	within, index = arrayfile.SplitIndex(key)
	matches := func(pattern string) bool {
		keys, _ := arrayfile.Match(c.base, paths[0], pattern)
		return len(keys) > 0
	}
	exists := func(name string) bool { return matches(special.ReplaceAllString(name, `\$0`)) }
	switch {
	case strings.ContainsAny(within, "*?") || choices.MatchString(within):
		return within, index, len(paths) > 1 || !exists(within)
	case within == "" || !strings.Contains(key, "[") || exists(within) || exists(key):
		return within, index, false
	case matches(within):
		return within, index, true
	}
	return key, "", !strings.ContainsAny(index, "*:,") && matches(key)
}

// special matches the characters that mean something in a pattern.
var special = regexp.MustCompile(`[*?[\]{}\\]`)

// matchKeys returns the keys of a file's arrays that match a pattern. With braces alone, every one must exist.
func (c *column) matchKeys(path, pattern string) (keys []string, _ error) {
	patterns, err := spellOut(pattern)
	if err != nil || !strings.ContainsAny(pattern, "*?[") {
		return patterns, err
	}
	for _, pattern := range patterns {
		some, err := arrayfile.Match(c.base, path, pattern)
		if err != nil {
			return nil, err
		}
		keys = append(keys, some...)
	}
	return keys, nil
}

// choices matches the innermost braces that have a comma.
var choices = regexp.MustCompile(`\{[^{}]*,[^{}]*\}`)

// spellOut lists every path that braces stand for, so that a missing file is reported and not passed over.
func spellOut(pattern string) (paths []string, err error) {
	const most = 1_000_000
	for queue := []string{pattern}; len(queue) > 0; queue = queue[1:] {
		path := queue[0]
		at := choices.FindStringIndex(path)
		if at == nil {
			paths = append(paths, path)
			continue
		}
		for choice := range strings.SplitSeq(path[at[0]+1:at[1]-1], ",") {
			queue = append(queue, path[:at[0]]+choice+path[at[1]:])
		}
		if len(queue)+len(paths) > most {
			return nil, fmt.Errorf("the braces stand for more than the limit of %d files", most)
		}
	}
	return paths, nil
}

// glob leaves out hidden files, such as the ._a.png that macOS adds. A folder
// that exists as typed, such as "run [1]", stands only for itself.
func glob(base, pattern string) ([]string, error) {
	dir, rest := doublestar.SplitPattern(filepath.ToSlash(filepath.Clean(pattern)))
	for own := filepath.Dir(pattern); strings.ContainsAny(own, "*?[{}") && own != filepath.Dir(own); own = filepath.Dir(own) {
		if _, err := os.Stat(disk.From(base, own)); err == nil {
			dir, rest = own, filepath.ToSlash(filepath.Clean(pattern)[len(own)+1:])
			break
		}
	}
	paths, err := doublestar.Glob(os.DirFS(disk.From(base, dir)), rest, doublestar.WithNoHidden(), doublestar.WithFailOnIOErrors())
	for i, path := range paths {
		paths[i] = filepath.Join(dir, path)
	}
	return paths, err
}

// expandHome does what the shell would have done without the quotes around a pattern.
func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}
