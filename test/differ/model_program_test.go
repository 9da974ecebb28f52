package differ

import (
	"embed"
	"path"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
)

//go:embed testdata/kernels
var kernelFiles embed.FS

func kernelFile(name string) string {
	return string(must.Get(kernelFiles.ReadFile("testdata/kernels/" + name)))
}

// A program is the OpenCL C of a job file. There are few, since each takes a driver long to compile.
type program struct {
	sources []string // files in testdata/kernels
	code    string
	header  string // a file there, whose folder is searched
	define  string // a param that the compiler gets as the macro SALT
	kernels []func(*generator) *step
}

func (p *program) files() []string {
	if p.header == "" {
		return p.sources
	}
	return slices.Concat(p.sources, []string{p.header})
}

// keys returns the program's lines of a job file.
func (p *program) keys() (lines []string) {
	switch len(p.sources) {
	case 0:
	case 1:
		lines = append(lines, "source: "+p.sources[0])
	default:
		lines = append(lines, "source: ["+strings.Join(p.sources, ", ")+"]")
	}
	if p.code != "" {
		lines = append(append(lines, "code: |"), indent(strings.Split(p.code, "\n"))...)
	}
	if p.header != "" {
		lines = append(lines, "include: ["+path.Dir(p.header)+"]")
	}
	if p.define != "" {
		lines = append(lines, "options: -DSALT=${"+p.define+"} -w")
	}
	return lines
}
