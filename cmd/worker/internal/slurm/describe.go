package slurm

import (
	"cmp"
	"fmt"
	"strings"
)

// mostNamed is how many pending requests a status names.
const mostNamed = 8

// describe says what Slurm has been asked for, and what went wrong. A waiting
// submit prints each new text, so it has nothing that changes with the clock.
func (a *Allocator) describe() string {
	var pending []string
	for _, r := range a.requests {
		switch {
		case r.state != statePending:
		case r.reason == "" || r.reason == "None":
			pending = append(pending, r.id)
		default:
			pending = append(pending, r.id+": "+r.reason)
		}
	}
	text := fmt.Sprintf("Slurm has started %d of at most %d workers", len(a.requests)-len(pending), a.cfg.Workers)
	if n := len(pending); n > 0 {
		if n > mostNamed {
			pending = append(pending[:mostNamed], "...")
		}
		text += fmt.Sprintf(", with %d pending (%s)", n, strings.Join(pending, ", "))
	}
	parts := []string{text}
	if a.listError != nil {
		parts = append(parts, a.listError.Error())
	}
	for _, b := range []backoff{a.refusals, a.deaths} {
		if b.wait > 0 {
			parts = append(parts, fmt.Sprintf("backing off for %s, as %s", b.wait, b.reason))
		}
	}
	return strings.Join(parts, "; ")
}

// lastWords returns the error with which a worker ended, or else the last line of its log.
func lastWords(log string) string {
	log = "\n" + strings.TrimSpace(log)
	start := strings.LastIndex(log, "\nworker: ")
	if start < 0 {
		start = strings.LastIndex(log, "\n")
	}
	return cmp.Or(brief(log[start:]), "nothing")
}
