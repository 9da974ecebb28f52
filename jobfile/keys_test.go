package jobfile

import (
	"strings"
	"testing"
)

func TestErrorsInJSONNameKeys(t *testing.T) {
	const start = `{"buffers": {"x": "int[1]"}, "outputs": ["x"], `
	for text, want := range map[string]string{
		start + `"steps": [{"fill": "x = 1"}, {"fill": "x = 2", "if": "y"}]}`:                     `job['steps'][1]['if']: unknown name "y"`,
		start + `"steps": [{"for": "i in range(2)", "steps": [{"fill": "x = \t\u00e9\n + j"}]}]}`: `job['steps'][0]['steps'][0]['fill']: `,
		start + `"steps": [{"fil": "x = 1"}]}`:                                                    `job['steps'][0]['fil']: unknown key`,
		start + `"steps": [{"if": "1", "steps": []}]}`:                                            `job['steps'][0]: a step needs`,
		start + `"steps": [{"fill": "x = 1"}], "options": "-DA=${1 + z}"}`:                        `job['options']: unknown name "z"`,
		`{"inputs": {"x": "flot[1]"}, "outputs": ["x"]}`:                                          `job['inputs']['x']: `,
		`{"inputs": {"x": "int[1]"}, "outputs": ["x", "y = sum(z)"]}`:                             `job['outputs'][1]: `,
		`{"inputs": {"x": "int[1]"}}`:                                                             `job: a job file needs outputs`,
	} {
		if _, err := ParseJSON("job", []byte(text), "."); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
