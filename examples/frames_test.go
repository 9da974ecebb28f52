//go:build linux

package examples_test

import (
	"strings"
	"testing"
)

func TestFrames(t *testing.T) {
	sh := newShell(t)
	commands := snippets("frames/README.md", "sh")
	sh.run(commands[0] + commands[1])
	sh.run("/usr/bin/python3 examples/testdata/frames.py 40")
	if out := sh.run(commands[2]); strings.Count(out, "60 jobs done, 40 of them kept") != 2 {
		t.Errorf("the updates printed %q", out)
	}
	sh.run("/usr/bin/python3 examples/testdata/frames.py 60")
}
