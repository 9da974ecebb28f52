// Package buildlog makes every driver's compiler log name the user's own files
// and lines, in the form that editors follow.
package buildlog

import (
	"cmp"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/csource"
)

const limit = 64 << 10

var (
	// PoCL puts the severity first, and adds a macro's place in a file of its own.
	poclPlace = regexp.MustCompile(`(?m)^(error|warning): (.+?:\d+:\d+)(?: <Spelling=.*?\d>)?: `)
	// chatter is the lines in which PoCL, Intel's runtime and Mesa tell how far they got.
	chatter = regexp.MustCompile(`(?m)^(Device .* failed to build the program.*|` +
		`(Compilation|Linking|Device build) (started|done|failed)|Error executing LLVM compilation action\.)$\n?`)
	refusedFile = regexp.MustCompile(`cannot open file '(.+)': Permission denied`)
	// NVIDIA's compiler ignores #line, and counts the lines of what it was given.
	rawPlace = regexp.MustCompile(`(<kernel>|\S*/clfleet-header-\d+\.h):(\d+)`)
)

// Rewrite returns the start of the log that compiling code and headers gave.
func Rewrite(log, code string, headers []graph.Header) string {
	if len(log) > limit {
		log = log[:limit] + "\n(the rest of the log is left out)"
	}
	log = chatter.ReplaceAllString(log, "")
	log = poclPlace.ReplaceAllString(log, "$2: $1: ")
	log = strings.ReplaceAll(log, "'_cl_", "'") // PoCL's names for the built-in functions
	log = refusedFile.ReplaceAllString(log, "$0; if it is the driver's, start the worker with --driver-path '$1'")

	texts := map[string]string{"<kernel>": code}
	for _, h := range headers {
		texts[path.Base(h.Path)] = h.Text
	}
	log = rawPlace.ReplaceAllStringFunc(log, func(place string) string {
		match := rawPlace.FindStringSubmatch(place)
		line, _ := strconv.Atoi(match[2])
		return cmp.Or(origin(texts[path.Base(match[1])], line), place)
	})
	return strings.TrimSpace(strings.ToValidUTF8(log, "?"))
}

// origin returns what the #line directives of text call one of its lines, or "" if none comes before it.
func origin(text string, line int) (place string) {
	number := 0
	for content := range strings.Lines(text) {
		number++
		if number >= line {
			break
		}
		if !strings.HasPrefix(content, "#line ") || !strings.Contains(content, `"`) {
			continue
		}
		for d := range csource.Directives(content) {
			pos := d.Place(csource.Pos{})
			pos.Line += line - number
			place = pos.String()
		}
	}
	return place
}
