package differ

import (
	"fmt"
	"os/exec"
	"strings"
)

// submitPath is the command that runs the steps which come before a case.
var submitPath string

// mayChain makes some inputs the output of an earlier run. It draws no number, so that the rest of a case is as without it.
func mayChain(d *declaration, c *column) {
	isOneFile := c.mode == setMode || c.spelling == asStack
	if c.format == npyFile && isOneFile && d.isNumeric() && len(d.shape) > 0 && c.values[0].seed%4 == 0 {
		c.format = earlierOutput
	}
}

// writeEarlierRun has a run copy an input's array, or a job for each of its stack, into a folder. The seed picks the output's format.
func (c *column) writeEarlierRun(w workspace, a array) {
	// With one name for the input in both runs, their indices are one column.
	outputs := []string{c.name, c.name + ".zarr", c.name + ".h5", "t.csv = " + c.name}
	args := []string{"run", c.name + "-job.yaml", "--out", c.name + "-out", "--overwrite"}
	shape := a.shape
	if c.mode == setMode {
		outputs = append(outputs, c.name+".bin", c.name+" = max(y)")
	} else {
		args, shape = append(args, "--each"), shape[1:]
	}
	output, input := outputs[c.values[0].seed/4%uint64(len(outputs))], c.name
	if strings.Contains(output, "max") && a.typ.kind != floating { // which would not keep a NaN's bits
		input = "y"
	} else if strings.Contains(output, "max") {
		output = c.name
	}
	declared := a.typ.name + strings.ReplaceAll(fmt.Sprint(shape), " ", ", ")
	w.write(c.name+"-job.yaml", fmt.Appendf(nil, "inputs: {%s: %q}\noutputs: [%q]\n", input, declared, output))
	w.write(c.file(0), encodeArray(a, npyFile))
	cmd := exec.Command(submitPath, append(args, input+"="+c.file(0))...)
	cmd.Dir = w.dir
	if said, err := cmd.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("the earlier run: %v\n%s", err, said))
	}
}
