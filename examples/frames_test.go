//go:build linux

package examples_test

import (
	"strings"
	"testing"
)

func TestFrames(t *testing.T) {
	sh := newShell(t)
	commands := snippets("frames/README.md", "sh")
	sh.run(commands[0])
	sh.run("/usr/bin/python3 examples/testdata/frames.py 40")
	if out := sh.run("touch before; examples/frames/analyse.sh 2>&1; find out -type f -cnewer before | sed 's/^/touched /'"); strings.Contains(out, "is stored") || strings.Contains(out, "touched") {
		t.Errorf("the script did something again: %s", out)
	}
	// The camera, the correction and the search for spots each have 20 new jobs.
	if out := sh.run(commands[1]); strings.Count(out, "60 jobs done, 40 of them kept") != 3 {
		t.Errorf("the updates printed %q", out)
	}
	sh.run("/usr/bin/python3 examples/testdata/frames.py 60")
	sh.run(commands[2])
	if live, want := sh.run("cut -d, -f1,2,4- out/live/spots.csv"), sh.run("cut -d, -f1,2,5- out/spots/spots.csv"); live != want {
		t.Errorf("one pass finds the spots\n%s\nand the pipeline\n%s", live, want)
	}
}
