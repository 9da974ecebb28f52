// Package clfleet_test checks rules that hold across the whole module.
package clfleet_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/clfleet/clfleet/"

// layers lists the folders from the top down. A package belongs to the longest
// folder that holds it, and imports only from its own row and the rows below.
var layers = [][]string{
	{"bench", "deploy", "docs", "examples", "test"},
	{"cmd"},
	{"results"},
	{"arrays", "jobfile", "sweep"},
	{"internal"},
	{"worker"},
	{"jobs"},
	{"internal/runstore"},
	{"internal/chunks"},
	{"internal/pngfile"},
	{"telemetry"},
	{"internal/broker"},
	{"gpu/executor"},
	{"gpu/reduce"},
	{"gpu/graph"},
	{"gpu/streams"},
	{"gpu/opencl"},
	{"gpu/internal", "internal/disk", "internal/hostmemory", "internal/inorder", "internal/must", "internal/panics", "internal/settings", "internal/sharedlib", "internal/sizeclass", "internal/threshold", "internal/tiling", "internal/version"},
}

// bans names what a folder may not import, even through other packages of ours.
var bans = map[string][]string{
	"internal/arrayfile": {"github.com/nats-io", module + "gpu/executor"},
	"gpu":                {"github.com/nats-io", "go.opentelemetry.io"},
	"gpu/graph":          {module + "gpu/opencl", "github.com/ebitengine/purego", "C"},
}

func TestImportsPointDown(t *testing.T) {
	for pkg, imports := range moduleImports(t) {
		if layer(pkg) < 0 {
			t.Errorf("%s is in no layer: add it to the table", pkg)
			continue
		}
		for _, imported := range imports {
			if dep, ours := strings.CutPrefix(imported, module); ours && layer(dep) < layer(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, dep)
			}
		}
	}
}

func TestBannedImports(t *testing.T) {
	imports := moduleImports(t)
	for folder, banned := range bans {
		seen := map[string]bool{}
		var visit func(pkg, chain string)
		visit = func(pkg, chain string) {
			if seen[pkg] {
				return
			}
			seen[pkg] = true
			for _, imported := range imports[pkg] {
				dep, ours := strings.CutPrefix(imported, module)
				if slices.ContainsFunc(banned, func(ban string) bool { return within(imported, ban) }) {
					t.Errorf("%s may not depend on %s: %s imports it", folder, dep, chain)
				} else if ours {
					visit(dep, chain+" -> "+dep)
				}
			}
		}
		for pkg := range imports {
			if within(pkg, folder) {
				visit(pkg, pkg)
			}
		}
		if len(seen) == 0 {
			t.Errorf("there is no package in %s", folder)
		}
	}
}

func within(pkg, folder string) bool {
	return pkg == folder || strings.HasPrefix(pkg, folder+"/")
}

func layer(pkg string) int {
	for ; pkg != "."; pkg = path.Dir(pkg) {
		if row := slices.IndexFunc(layers, func(row []string) bool { return slices.Contains(row, pkg) }); row >= 0 {
			return row
		}
	}
	return -1
}

// moduleImports maps each package's folder to its imports on every platform,
// leaving tests out. It reads the files itself, so that go test's cache notices
// when one changes.
func moduleImports(t *testing.T) map[string][]string {
	t.Helper()
	imports := map[string][]string{}
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "dist", "out", "testdata"}, entry.Name()):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		paths := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			if err != nil {
				return err
			}
			if !slices.Contains(paths, imported) {
				paths = append(paths, imported)
			}
		}
		imports[path.Dir(name)] = paths
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}
