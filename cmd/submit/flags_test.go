package main

import (
	"testing"
	"time"
)

func TestParseSince(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "2026-03-10 09:30:00", "1.5d": "2026-03-08 23:00:00",
		"2026-03-01": "2026-02-28 23:00:00", "2026-03-01T14:00:00Z": "2026-03-01 14:00:00",
		"7": "", "-1h": "", "01/02/2026": "", "999999d": "",
	} {
		since, err := parseSince(text, now)
		if got := since.UTC().Format(time.DateTime); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
}
