package threshold_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// A constant that the product no longer uses would have tests probe a size that decides nothing.
func TestEachIsExplainedAndUsed(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "threshold.go", nil, parser.ParseComments)
	must.Succeed(t, err)
	used := usedNames(t)
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok {
			continue
		}
		name := spec.Names[0].Name
		if !strings.HasPrefix(spec.Doc.Text(), name+" ") {
			t.Errorf("%s has no comment", name)
		}
		if !used[name] {
			t.Errorf("nothing uses %s: delete it", name)
		}
	}
}

// usedNames returns the constants that the module's source mentions, leaving tests out.
func usedNames(t *testing.T) map[string]bool {
	t.Helper()
	module, mention := os.DirFS("../.."), regexp.MustCompile(`\bthreshold\.(\w+)`)
	used := map[string]bool{}
	err := fs.WalkDir(module, ".", func(name string, _ fs.DirEntry, err error) error {
		if name == "bin" {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(module, name)
		for _, match := range mention.FindAllSubmatch(source, -1) {
			used[string(match[1])] = true
		}
		return err
	})
	must.Succeed(t, err)
	return used
}
