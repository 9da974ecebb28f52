//go:build linux

package examples_test

import "testing"

func TestEscape(t *testing.T) {
	sh := newShell(t)
	sh.runExample("escape/job.yaml")
	sh.run(`/usr/bin/python3 examples/escape/check.py examples/escape/walkers.csv out/*`)
}

func TestEscapeOfFiftyThousandRows(t *testing.T) {
	sh := newShell(t)
	sh.run(`/usr/bin/python3 examples/escape/draw.py 50000 walkers.csv
		submit run examples/escape/job.yaml --rows walkers.csv --grid seed=1..100 --out many
		/usr/bin/python3 examples/escape/check.py walkers.csv many`)
}
