// Package tell words what submit says of a run, in a terminal and to Python.
package tell

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/results"
)

// Printable escapes what a terminal would act on. The escapes are also those of JSON.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Line formats text that ends in one newline.
func Line(format string, args ...any) string {
	return strings.TrimSuffix(fmt.Sprintf(format, args...), "\n") + "\n"
}

// JobRange writes "job 3" or "jobs 3-9".
func JobRange(first, last int64) string {
	if last > first {
		return fmt.Sprintf("jobs %d-%d", first, last)
	}
	return fmt.Sprintf("job %d", first)
}

// Counts writes "8 jobs done", or "5 of 8 jobs done, 3 failed".
func Counts(total, done, failed, cancelled int64) string {
	text := results.Count(total, "job") + " done"
	if done < total {
		text = humanize.Comma(done) + " of " + text
	}
	if failed > 0 {
		text += ", " + humanize.Comma(failed) + " failed"
	}
	if cancelled > 0 {
		text += ", " + humanize.Comma(cancelled) + " cancelled"
	}
	return text
}
